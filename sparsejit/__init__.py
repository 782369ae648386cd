"""Run sparse TensorFlow and ONNX models with jax.jit."""

import importlib
from typing import TYPE_CHECKING, Any

from sparsejit.converter.errors import Error, InputError, ModelError, UnsupportedOpError

for _error in (Error, InputError, ModelError, UnsupportedOpError):
    _error.__module__ = __name__  # so that a traceback names it as users do

# These names bring in JAX, so each is imported at its first use: `sparsejit --help` needs none.
_HOMES = {
    "CSRMatrix": "jax_kernels",
    "Model": "sparsejit.model",
    "RowSparseTensor": "jax_kernels",
    "SparseTensor": "jax_kernels",
    "Storage": "sparsejit.converter.custom",
    "check": "sparsejit.checking",
    "from_function": "sparsejit.api",
    "load": "sparsejit.api",
    "register_op": "sparsejit.custom_ops",
    "unregister_op": "sparsejit.custom_ops",
}
if TYPE_CHECKING:
    from jax_kernels import CSRMatrix, RowSparseTensor, SparseTensor
    from sparsejit.api import from_function, load
    from sparsejit.checking import check
    from sparsejit.converter.custom import Storage
    from sparsejit.custom_ops import register_op, unregister_op
    from sparsejit.model import Model
else:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'sparsejit' has no attribute {name!r}")
        return getattr(importlib.import_module(_HOMES[name]), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *_HOMES})


__all__ = [
    "CSRMatrix",
    "Error",
    "InputError",
    "Model",
    "ModelError",
    "RowSparseTensor",
    "SparseTensor",
    "Storage",
    "UnsupportedOpError",
    "check",
    "from_function",
    "load",
    "register_op",
    "unregister_op",
]
