"""The functions that make a Model."""

import os
from collections.abc import Sequence
from typing import Any

from jax_kernels.runtime import CUSTOM_LOWERINGS, Options, bind_host_op
from jax_kernels.runtime.options import CompileMode
from sparsejit.converter import remote
from sparsejit.converter.loading import PathLike
from sparsejit.model import Model
from sparsejit.pickling import Source


def load(
    path: PathLike,
    signature: str | None = None,
    outputs: Sequence[str] | None = None,
    device: Any = None,
    *,
    compile: CompileMode = "wait",
    programs: bool = False,
) -> Model:
    """Load a SavedModel, a folder of numbered versions, a GraphDef, an `.onnx` or a `.sjit` file.

    `path` may be a URL that fsspec knows. `signature` may be left out if there is only one, or a
    `serving_default`. It may also name a method, such as "es.tokenize". `outputs` selects among its
    outputs; for a GraphDef they are tensor names.

    With `compile="background"`, later calls are answered while their programs compile. With
    `programs`, those stored in a `.sjit` file are used: they are machine code, so trust the file.
    """
    options = Options(device, compile=compile)
    source = Source(remote.absolute(path), signature, outputs)
    model = Model(source._replace(path=path).read(), options, source)
    if programs:
        model._session.use_stored_programs(os.fspath(path))
    return model


def from_function(
    function: Any, *specs: Any, device: Any = None, compile: CompileMode = "wait"
) -> Model:
    """Convert a `tf.function`, with its variables and tables as they are now.

    `specs` are a `tf.TensorSpec`, `tf.SparseTensorSpec` or `tf.RaggedTensorSpec` per argument.
    """
    from sparsejit.live.functions import front_end_of

    options = Options(device, compile=compile)
    return Model(front_end_of(function, specs, bind=bind_host_op, custom=CUSTOM_LOWERINGS), options)
