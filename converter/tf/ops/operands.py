"""Reading and checking the operands of dense ops. Nothing is emitted for what is already known."""

from typing import Any

from sparsejit.converter import ir
from sparsejit.converter.errors import ModelError
from sparsejit.converter.ir import Value
from sparsejit.converter.lowering import Unsupported

_LONGEST_VECTOR = 1 << 16  # whose elements become a node each


def require_count(operands: tuple[Value, ...], count: int) -> None:
    """For a lowering that takes its many inputs as one list."""
    if len(operands) != count:
        raise Unsupported(f"malformed node: it has {len(operands)} inputs, and needs {count}")


def constant_string(operand: Value) -> bytes:
    if operand.dtype != ir.STRING or operand.static().size != 1:
        raise ModelError(f"expected a single string, not {operand.type}")
    return operand.static().item()


def static_int(operand: Value) -> int:
    return int(operand.static().item())


def static_ints(operand: Value) -> list[int]:
    return [int(item) for item in operand.static().flat]


def distinct_axes(x: Value, axes: Value) -> list[int]:
    listed = [a if x.shape is None else ir.normalize_axis(a, x.rank) for a in static_ints(axes)]
    ir.check(len(set(listed)) == len(listed), message="an axis is named more than once")
    return listed


def elements(vector: Value) -> list[int | Value]:
    """The elements of a short integer vector: numbers where known, else int64 scalars."""
    if (vector.dim(0) or 0) > _LONGEST_VECTOR:
        raise Unsupported(f"a list of sizes or axes cannot have {vector.dim(0):,} elements")
    known = vector.known_elements() or (None,) * vector.static_dim(0)
    wide = ir.int64(vector) if None in known else vector
    return [wide[i] if item is None else item for i, item in enumerate(known)]


def is_number(item: int | Value, number: int) -> bool:
    """Whether an element or a scalar is known to be this number."""
    if isinstance(item, Value):
        return item.constant is not None and item.constant.item() == number
    return item == number


def size_along(x: Value, axis: int) -> Any:
    """The size of an axis: a number where known, else an int64 scalar."""
    known = x.dim(axis)
    return ir.dim(x, axis) if known is None else known


def require_equal(a: Any, b: Any, message: str) -> None:
    """`message` may show the two sizes as {0} and {1}."""
    ir.check(ir.equal(a, b), a, b, message=message)


def require_same_shape(what: str, first: Value, *others: Value) -> None:
    """For ops that do not broadcast, lowered to core ops that do."""
    message = f"{what} must have one shape, but have sizes {{0}} and {{1}} on one axis"
    for other in others:
        if other is first:
            continue
        if first.shape is None or other.shape is None or first.rank != other.rank:
            ranks = ir.dim(ir.shape(first), 0), ir.dim(ir.shape(other), 0)
            require_equal(*ranks, message=f"{what} must have one rank, not {{0}} and {{1}}")
            require_equal(ir.shape(first), ir.shape(other), message)
            continue
        for axis in range(first.rank):
            require_equal(size_along(first, axis), size_along(other, axis), message)


def along(vector: Value, axis: int, rank: int) -> Value:
    """A vector, shaped to broadcast along one axis of a tensor of this rank."""
    trailing = rank - 1 - ir.normalize_axis(axis, rank)
    return ir.expand_dims(vector, axes=range(1, trailing + 1)) if trailing else vector


def operand_behind(value: Value | None, op: str) -> Value | None:
    """The first operand of the core op `op`, if that, give or take casts, made `value`."""
    while value is not None and value.producer is not None:
        if value.producer.op == op:
            return value.producer.inputs[0]
        value = value.producer.inputs[0] if value.producer.op == "cast" else None
    return None


def cut(x: Value, axis: int, start: Any, length: Any) -> Value:
    """`length` elements from `start` on, which the caller knows to be there."""
    piece = ir.slice_axis(x, start, length if is_number(start, 0) else start + length, axis=axis)
    if isinstance(length, int) and length >= 0 and x.shape and piece.dim(axis) is None:
        return ir.ensure_shape(piece, shape=ir.with_dim(x.shape, axis, length))
    return piece


def round_half_up(x: Value) -> Value:
    below = ir.floor(x)
    return ir.select(x - below >= 0.5, below + 1, below)
