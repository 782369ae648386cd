"""Small compositions of core ops that lowerings share. Lengths and shapes are int64."""

import string
from collections.abc import Sequence
from typing import Any

import numpy as np

from sparsejit.converter.errors import ModelError
from sparsejit.converter.ir.builder import as_value, constant
from sparsejit.converter.ir.graph import Value
from sparsejit.converter.ir.ops.control import check
from sparsejit.converter.ir.ops.elementwise import convert, equal, maximum, minimum, select
from sparsejit.converter.ir.ops.indexing import gather, nonzero, scatter_nd
from sparsejit.converter.ir.ops.linear import contract
from sparsejit.converter.ir.ops.reductions import accumulator, cumulative, reduce
from sparsejit.converter.ir.ops.shapes import (
    broadcast_to,
    concat,
    ensure_shape,
    expand_dims,
    iota,
    pad,
    reshape,
    shape,
    slice_axis,
    transpose,
)
from sparsejit.converter.ir.types import BOOL, INT64, STRING, identity_of, normalize_axis

Axes = int | Sequence[int] | None

# Slice bounds that mean "to the end", going forward and going backward.
END, BEFORE_START = 2**63 - 1, -(2**63)


def cast(x: Any, dtype: np.dtype) -> Value:
    value = as_value(x)
    return value if value.dtype == dtype else convert(value, dtype=dtype)


def int64(x: Any) -> Value:
    return cast(x, INT64)


def zero(dtype: np.dtype) -> Value:
    return constant(b"" if dtype == STRING else 0, dtype)


def zeros(dims: Any, dtype: np.dtype) -> Value:
    return broadcast_to(zero(dtype), dims)


def full_like(x: Value, fill: Any) -> Value:
    return broadcast_to(as_value(fill, x.dtype), shape(x))


def with_rank(x: Value, rank: int) -> Value:
    """`x`, which must have this rank."""
    known = x.shape is not None and len(x.shape) == rank
    return x if known else ensure_shape(x, shape=(None,) * rank)


def scalar(x: Value) -> Value:
    return x if x.shape == () else reshape(x, [])


def flatten(x: Value) -> Value:
    return x if x.shape is not None and len(x.shape) == 1 else reshape(x, [-1])


def dim(x: Value, axis: int) -> Value:
    """The size of one axis, as a scalar."""
    known = x.dim(axis)
    return shape(x)[axis] if known is None else constant(known)


def size(x: Value) -> Value:
    return reduce(shape(x), kind="prod")


def vector(*parts: Any) -> Value:
    """Integers, scalars and vectors, joined into one int64 vector."""
    pieces = [flatten(int64(part)) for part in parts]
    return pieces[0] if len(pieces) == 1 else concat(*pieces)


def stack(pieces: Sequence[Value], axis: int = 0) -> Value:
    return concat(*(expand_dims(piece, axes=(axis,)) for piece in pieces), axis=axis)


def move_axis(x: Value, source: int, destination: int) -> Value:
    perm = list(range(x.rank))
    perm.insert(normalize_axis(destination, x.rank), perm.pop(normalize_axis(source, x.rank)))
    return x if perm == sorted(perm) else transpose(x, perm=perm)


def flip(x: Value, axis: int) -> Value:
    return slice_axis(x, -1, BEFORE_START, axis=axis, step=-1)


def subscript(x: Value, key: Any) -> Value:
    """NumPy's basic indexing. Integers and slice bounds may be scalar Values; steps may not."""
    items = list(key) if isinstance(key, tuple) else [key]
    ellipsis = next((i for i, item in enumerate(items) if item is ...), len(items))
    # Axes after the ellipsis count from the back, so the rank is not needed.
    for side, direction in ((items[:ellipsis], 1), (items[:ellipsis:-1], -1)):
        axis = 0 if direction > 0 else -1
        for item in side:
            if item is None:
                x = expand_dims(x, axes=(axis,))
            elif isinstance(item, slice):
                x = _slice(x, item, axis)
            else:
                x = gather(x, item, axis=axis, out_of_range="wrap")
                continue
            axis += direction
    return x


def _slice(x: Value, item: slice, axis: int) -> Value:
    step = 1 if item.step is None else item.step
    if item.start is None and item.stop is None and step == 1:
        return x
    start = (0 if step > 0 else -1) if item.start is None else item.start
    stop = (END if step > 0 else BEFORE_START) if item.stop is None else item.stop
    return slice_axis(x, int64(start), int64(stop), axis=axis, step=step)


def _reduce(kind: str, x: Value, axes: Axes, keepdims: bool) -> Value:
    listed = (axes,) if isinstance(axes, int) else axes
    if listed is not None and not len(listed):
        return x
    return reduce(x, kind=kind, axes=listed, keepdims=keepdims)


def reduce_sum(x: Value, axes: Axes = None, keepdims: bool = False) -> Value:
    return _reduce("sum", x, axes, keepdims)


def reduce_prod(x: Value, axes: Axes = None, keepdims: bool = False) -> Value:
    return _reduce("prod", x, axes, keepdims)


def reduce_max(x: Value, axes: Axes = None, keepdims: bool = False) -> Value:
    """On bools, this is `any`."""
    return _reduce("max", x, axes, keepdims)


def reduce_min(x: Value, axes: Axes = None, keepdims: bool = False) -> Value:
    """On bools, this is `all`."""
    return _reduce("min", x, axes, keepdims)


def reduce_mean(
    x: Value, axes: Axes = None, keepdims: bool = False, or_zero: bool = False
) -> Value:
    """The mean of nothing is NaN, but 0 for integers or with `or_zero`."""
    listed = (axes,) if isinstance(axes, int) else axes
    if listed is None:
        count = size(x)
    else:
        distinct = {axis if x.shape is None else normalize_axis(axis, x.rank) for axis in listed}
        count = reduce_prod(gather(shape(x), sorted(distinct), out_of_range="wrap"))
    integer = x.dtype.kind in "iu"
    wide = np.dtype(f"{x.dtype.kind}8") if integer else accumulator(x.dtype)
    divisor = cast(maximum(count, 1) if integer or or_zero else count, wide)
    return cast(reduce_sum(cast(x, wide), listed, keepdims) / divisor, x.dtype)


def scan(x: Value, kind: str, axis: int, exclusive: bool = False, reverse: bool = False) -> Value:
    """`cumulative`, optionally from the far end or without the current element."""
    if reverse:
        return flip(scan(flip(x, axis), kind, axis, exclusive), axis)
    if exclusive:
        shifted = pad_axis(x, axis, 1, 0, identity_of(kind, x.dtype))
        x = slice_axis(shifted, 0, -1, axis=axis)
    return cumulative(x, kind=kind, axis=axis)


def pad_axis(x: Value, axis: int, before: Any, after: Any, fill: Any) -> Value:
    axis = normalize_axis(axis, x.rank)
    widths = vector([0] * (2 * axis), before, after, [0] * (2 * (x.rank - axis - 1)))
    return pad(x, fill, reshape(widths, [x.rank, 2]))


def clip(x: Value, low: Any, high: Any) -> Value:
    return minimum(maximum(x, low), high)


def divide_no_nan(x: Value, y: Value) -> Value:
    # The divisor is masked as well as the result, or the gradient would be NaN.
    is_zero = equal(y, 0)
    return select(is_zero, 0, x / select(is_zero, 1, y))


def nonzero_positions(mask: Value) -> Value:
    """Where a vector of bools is true."""
    return reshape(nonzero(with_rank(mask, 1)), [-1])


def segment_reduce(data: Value, ids: Value, count: Any, reduction: str, initial: Any) -> Value:
    """Row i of `data` goes to row ids[i] of `count` rows. An id outside them is dropped."""
    base = broadcast_to(as_value(initial, data.dtype), vector(count, shape(data)[1:]))
    return scatter_nd(base, ids[:, None], data, reduction=reduction, out_of_range="skip")


def segment_sizes(ids: Value, count: Any) -> Value:
    """How often each of 0 to `count` - 1 occurs among `ids`."""
    return segment_reduce(broadcast_to(1, shape(ids)), ids, count, "add", 0)


def require_same_length(what: str, a: Value, b: Value) -> None:
    lengths = dim(a, 0), dim(b, 0)
    check(equal(*lengths), *lengths, message=f"{what} differ in length: {{0}} and {{1}}")


def require_sorted(what: str, x: Value) -> None:
    later = x[1:]
    check(
        x[:-1] <= later,
        later,
        message=f"{what} must be sorted: {{0}} follows position {{position}}",
    )


def to_bool(x: Value) -> Value:
    return x if x.dtype == BOOL else ~equal(x, zero(x.dtype))


def einsum(equation: str, *operands: Value) -> Value:
    """NumPy's einsum, with an ellipsis or an implicit output."""
    inputs, arrow, output = equation.replace(" ", "").partition("->")
    terms = inputs.split(",")
    letters = inputs.replace("...", "").replace(",", "")
    if len(terms) != len(operands) or not set(letters) <= set(string.ascii_letters):
        raise ModelError(f"'{equation}' is not an equation for {len(operands)} operands")
    if not arrow:
        output = "..." + "".join(sorted(c for c in letters if letters.count(c) == 1))
    pairs = zip(terms, operands, strict=True)
    hidden = [x.rank - len(term) + 3 if "..." in term else 0 for term, x in pairs]
    spare = "".join(c for c in string.ascii_letters if c not in letters)[: max(hidden)]
    pairs_ = zip(terms, hidden, strict=True)
    explicit = ",".join(term.replace("...", spare[len(spare) - n :]) for term, n in pairs_)
    return contract(*operands, equation=f"{explicit}->{output.replace('...', spare)}")


def arange(start: Value, count: Value, step: Any) -> Value:
    return start + cast(iota(count), start.dtype) * step
