"""The functions that make a Model."""

from collections.abc import Sequence
from typing import Any

from jax_kernels.runtime import CUSTOM_LOWERINGS, Options, bind_host_op
from sparsejit.converter.loading import PathLike, read_model
from sparsejit.model import Model


def load(
    path: PathLike,
    signature: str | None = None,
    outputs: Sequence[str] | None = None,
    device: Any = None,
) -> Model:
    """Load a SavedModel, a folder of numbered versions, a GraphDef, an `.onnx` or a `.sjit` file.

    `signature` may be left out if there is only one, or a `serving_default`. `outputs` selects
    among its outputs; for a GraphDef they are tensor names.
    """
    options = Options(device)
    front_end = read_model(path, signature, outputs, bind=bind_host_op, custom=CUSTOM_LOWERINGS)
    return Model(front_end, options)


def from_function(function: Any, *specs: Any, device: Any = None) -> Model:
    """Convert a `tf.function`, with its variables and tables as they are now.

    `specs` are a `tf.TensorSpec`, `tf.SparseTensorSpec` or `tf.RaggedTensorSpec` per argument.
    """
    from sparsejit.live.functions import front_end_of

    options = Options(device)
    return Model(front_end_of(function, specs, bind=bind_host_op, custom=CUSTOM_LOWERINGS), options)
