"""Run sparse TensorFlow and ONNX models with jax.jit."""

from converter.errors import Error, InputError, ModelError, UnsupportedOpError
from sparsejit.api import from_function, load
from sparsejit.model import Model

__all__ = [
    "Error",
    "InputError",
    "Model",
    "ModelError",
    "UnsupportedOpError",
    "from_function",
    "load",
]
