"""The arrays inside a container: taking them as given, checking them, and handing them on."""

import contextlib
import dataclasses
from collections.abc import Iterator
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np

from jax_kernels.ops import calling
from jax_kernels.padded.operands import require, widest_int
from jax_kernels.padded.status import Code, describe
from sparsejit.converter.errors import InputError

Part = Any  # A NumPy array, a JAX array, or whatever a tree map has put in its place.


class Container:
    """A frozen dataclass that unpacks into its fields. The last one is the shape."""

    __dataclass_fields__: ClassVar[dict[str, Any]]

    def __iter__(self) -> Iterator[Any]:
        return (getattr(self, field.name) for field in dataclasses.fields(self))

    def tree_flatten_with_keys(self) -> tuple[list[tuple[Any, Part]], Any]:
        *arrays, shape = self.__dataclass_fields__
        return self._keyed(*arrays), getattr(self, shape)

    @classmethod
    def tree_unflatten(cls, shape: Any, arrays: Any) -> Self:
        # JAX puts arbitrary objects in the leaves, so they must not be converted.
        container = object.__new__(cls)
        vars(container).update(zip(cls.__dataclass_fields__, (*arrays, shape), strict=True))
        return container

    def _keyed(self, *names: str) -> list[tuple[Any, Part]]:
        return [(jax.tree_util.GetAttrKey(name), getattr(self, name)) for name in names]


def as_part(name: str, value: Any) -> Part:
    """NumPy and JAX arrays as they are, and anything else as a NumPy array."""
    if isinstance(value, np.ndarray | jax.Array):
        return value
    if any(map(calling.is_traced, jax.tree.leaves(value))):
        return jnp.asarray(value)
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise InputError(f"{name} is not an array: {error}") from None
    # NumPy's own string types drop trailing zero bytes.
    return np.array(value, object) if array.dtype.kind in "SU" else array


def as_index_part(name: str, value: Any) -> Part:
    """Like `as_part`, but an empty list holds integers."""
    array = as_part(name, value)
    return array if array.size or hasattr(value, "dtype") else array.astype(np.int64)


def on_device(*arrays: Part) -> bool:
    """Whether JAX is to do the work. Strings stay on the host whatever indexes them."""
    return any(isinstance(array, jax.Array) for array in arrays) and not any(map(is_text, arrays))


def is_text(array: Part) -> bool:
    return array.dtype.kind in "OSUT"


def on_host(name: str, array: Part) -> np.ndarray:
    require(not calling.is_traced(array), f"{name} is traced: convert it outside jit and vmap")
    return np.asarray(array)


def check_integers(name: str, array: Part, shape: tuple[int, ...]) -> None:
    require(array.shape == shape, f"{name} must have shape {shape}, not {array.shape}")
    require(array.dtype.kind in "iu", f"{name} must be integers, not {array.dtype}")


def check_range(indices: Part, limits: tuple[int, ...]) -> None:
    """Refuse `indices[n, k]` outside their k limits. Traced ones cannot be checked."""
    if calling.is_traced(indices):
        return
    indices = np.asarray(indices)
    outside = (indices < 0) | (indices >= np.array(limits, np.int64))
    if outside.any():
        position, axis = np.argwhere(outside)[0]
        raise InputError(describe([Code.INDEX, position, indices[position, axis], limits[axis]]))


def blank(values: np.ndarray) -> Any:
    """What an absent cell holds: zero, or the empty string."""
    if not is_text(values):
        return 0
    return "" if values.dtype.kind in "UT" or isinstance(next(values.flat, b""), str) else b""


def for_jax(shape: tuple[int, ...], *arrays: Part) -> list[jax.Array]:
    """The arrays in the dtypes of the caller's program, if no integer changes on the way."""
    require(
        max(shape, default=0) <= np.iinfo(widest_int()).max,
        f"{widest_int()} cannot index shape {shape}: convert under jax.enable_x64(True)",
    )
    return [jnp.asarray(calling.narrowed(calling.as_array(array))) for array in arrays]


@contextlib.contextmanager
def scipy_sparse(values: np.ndarray) -> Iterator[Any]:
    """The `scipy.sparse` module, which is slow to import, with its refusals as `InputError`."""
    import scipy.sparse

    require(
        values.dtype.kind in "biufc" and values.dtype != np.float16,
        f"SciPy's sparse arrays cannot hold {values.dtype}",
    )
    try:
        yield scipy.sparse
    except (ValueError, TypeError) as error:
        raise InputError(f"SciPy refuses the array: {error}") from None


def require_type(given: Any, attribute: str, expected: str) -> None:
    require(hasattr(given, attribute), f"expected {expected}, not a {type(given).__name__}")
