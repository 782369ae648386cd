"""Reading one of the model's own assets. Its contents become a constant."""

import os
from typing import Any

import numpy as np

from sparsejit.converter import ir, remedies
from sparsejit.converter.ir import Value
from sparsejit.converter.lowering import Unsupported
from sparsejit.converter.tf.frames import Site
from sparsejit.converter.tf.handles import as_tensor
from sparsejit.converter.tf.registry import lowers


@lowers("ReadFile")
def read_file(site: Site, filename: Any) -> Value:
    name, model = as_tensor(filename), site.state.model
    if name.data is None and not site.state.loading:
        raise Unsupported(f"{remedies.READS_NO_ASSET}: its path is computed for each request")
    path = site.evaluate_strings(name)
    if path.shape != ():
        raise Unsupported(f"{remedies.MALFORMED}: its path is not a scalar")
    if path.item() not in model.assets.values():
        raise Unsupported(f"{remedies.READS_NO_ASSET}: {os.fsdecode(path.item())!r:.200}")
    return ir.constant(np.array(model.read_asset(path.item()), ir.STRING))
