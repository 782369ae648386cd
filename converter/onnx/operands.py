"""Small readings of operands and attributes that many ONNX lowerings share."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

from sparsejit.converter import ir
from sparsejit.converter.ir import Value
from sparsejit.converter.ir.ops.reductions import accumulator
from sparsejit.converter.lowering import Unsupported

_Choice = TypeVar("_Choice")


def choose(attribute: str, given: Any, choices: Mapping[Any, _Choice]) -> _Choice:
    require_choice(attribute, given, tuple(choices))
    return choices[given]


def require_choice(attribute: str, given: Any, choices: Sequence[Any]) -> None:
    if given not in choices:
        raise Unsupported(f"{attribute} {given!r}")


def integers(operand: Value | None, attribute: Sequence[int] | None = None) -> list[int] | None:
    """A list that newer opsets take as an input and older ones as an attribute."""
    if operand is None:
        return None if attribute is None else list(attribute)
    ir.shared_dtype("a list of integers", operand, kinds="i")
    listed: list[int] = [] if operand.shape == (0,) else operand.static().ravel().tolist()
    return listed


def known(size: Value | int) -> int | None:
    """The contents of an integer scalar, if folding has found them."""
    if not isinstance(size, Value):
        return size
    return None if size.constant is None else int(size.constant.item())


def wide(x: Value) -> Value:
    """Sixteen-bit floats as float32, so that a formula rounds once and not at each step."""
    return ir.cast(x, accumulator(x.dtype))


def along(vector: Value, axis: int, rank: int) -> Value:
    """A vector, shaped to broadcast along one axis of a tensor of this rank."""
    after = rank - 1 - ir.normalize_axis(axis, rank)
    return ir.expand_dims(vector, axes=range(-after, 0)) if after else vector


def positions(x: Value, axis: int) -> Value:
    """Each element's coordinate on one axis, shaped to broadcast against `x`."""
    return along(ir.iota(ir.dim(x, axis)), axis, x.rank)


def to_matrix(x: Value, axis: int) -> Value:
    """The axes before `axis` merged into one, and so the rest."""
    sizes = ir.shape(x)
    if x.shape is not None and not -x.rank <= axis <= x.rank:
        ir.normalize_axis(axis, x.rank)
    return ir.reshape(x, [ir.reduce_prod(sizes[:axis]), ir.reduce_prod(sizes[axis:])])


def pad_or_crop(x: Value, widths: Mapping[int, tuple[Any, Any]], fill: Any) -> Value:
    """Add so many elements before and after each of these axes. A negative number takes away."""
    pairs = [[ir.int64(w) for w in widths.get(axis, (0, 0))] for axis in range(x.rank)]
    added = [ir.maximum(width, 0) for pair in pairs for width in pair]
    if any(known(width) != 0 for width in added):
        x = ir.pad(x, fill, ir.reshape(ir.vector(*added), [x.rank, 2]))
    for axis, pair in enumerate(pairs):
        before, after = (ir.maximum(-width, 0) for width in pair)
        if known(before) != 0 or known(after) != 0:
            stop = ir.dim(x, axis) - after
            ir.check(before <= stop, message=f"the padding takes more than axis {axis} holds")
            x = ir.slice_axis(x, before, stop, axis=axis)
    return x
