"""What is known about a tensor before any input arrives."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np
import numpy.typing as npt

from sparsejit.converter.errors import ModelError

Array = npt.NDArray[Any]
Dim = int | None
Shape = tuple[Dim, ...] | None  # None: not even the rank is known

BOOL = np.dtype(np.bool_)
INT32 = np.dtype(np.int32)
INT64 = np.dtype(np.int64)
FLOAT32 = np.dtype(np.float32)
FLOAT64 = np.dtype(np.float64)
BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
STRING = np.dtype(object)  # elements are `bytes`; NumPy's own bytes type drops trailing NULs

DTYPES: dict[str, np.dtype] = {
    "bool": BOOL,
    "string": STRING,
    "bfloat16": BFLOAT16,
    **{f"float{bits}": np.dtype(f"float{bits}") for bits in (16, 32, 64)},
    **{f"{u}int{bits}": np.dtype(f"{u}int{bits}") for u in ("", "u") for bits in (8, 16, 32, 64)},
}


def dtype_name(dtype: np.dtype) -> str:
    return "string" if dtype == STRING else dtype.name


def is_float(dtype: np.dtype) -> bool:
    return dtype.kind == "f" or dtype == BFLOAT16


def is_integer(dtype: np.dtype) -> bool:
    return dtype.kind in "iu"


def finite_range(dtype: np.dtype) -> tuple[Any, Any]:
    """The lowest and the highest finite value."""
    if dtype == BOOL:
        return False, True
    info = ml_dtypes.finfo(dtype) if is_float(dtype) else np.iinfo(dtype)
    return info.min, info.max


def identity_of(kind: str, dtype: np.dtype) -> Array:
    """The result of reducing nothing with `kind`: sum, prod, max or min."""
    low, high = (-np.inf, np.inf) if is_float(dtype) else finite_range(dtype)
    return np.asarray({"sum": 0, "prod": 1, "max": low, "min": high}[kind], dtype)


@dataclass(frozen=True, slots=True)
class TensorType:
    dtype: np.dtype
    shape: Shape

    def __str__(self) -> str:
        return f"{dtype_name(self.dtype)}{format_shape(self.shape)}"


def format_shape(shape: Sequence[Dim] | None) -> str:
    if shape is None:
        return "[...]"
    return f"[{', '.join('?' if dim is None else str(dim) for dim in shape)}]"


def normalize_axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise ModelError(f"axis {axis} is out of range for rank {rank}")
    return axis % rank


def product(dims: Iterable[Dim]) -> Dim:
    total = 1
    for dim in dims:
        if dim is None:
            return None
        total *= dim
    return total


def first_known(*dims: Dim) -> Dim:
    """The size of dimensions that must be equal."""
    return next((dim for dim in dims if dim is not None), None)


def broadcast_shapes(*shapes: Shape) -> Shape:
    known = [shape for shape in shapes if shape is not None]
    if len(known) < len(shapes):
        return None
    result: list[Dim] = []
    for axis in range(-max(map(len, known), default=0), 0):
        dims = [shape[axis] for shape in known if len(shape) >= -axis and shape[axis] != 1]
        result.append(first_known(*dims) if dims else 1)
    return tuple(result)


def common_shape(a: Shape, b: Shape) -> Shape:
    """What is still known of a tensor that has one shape or the other."""
    if a is None or b is None or len(a) != len(b):
        return None
    return tuple(x if x == y else None for x, y in zip(a, b, strict=True))


def fits(shape: Sequence[Dim], expected: Shape) -> bool:
    """Whether a tensor of `shape` may have the partly known shape `expected`."""
    if expected is None:
        return True
    return len(shape) == len(expected) and all(
        want is None or dim is None or dim == want
        for dim, want in zip(shape, expected, strict=True)
    )


def with_dim(shape: Shape, axis: int, dim: Dim) -> Shape:
    if shape is None:
        return None
    axis = normalize_axis(axis, len(shape))
    return (*shape[:axis], dim, *shape[axis + 1 :])
