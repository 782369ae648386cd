"""tensorflow-text's RoundRobinTrimmer: ragged segments share a budget of items for each row."""

from collections.abc import Sequence

from sparsejit.converter import ir
from sparsejit.converter.ir import Value
from sparsejit.converter.lowering import Unsupported
from sparsejit.converter.tf.ops import row_splits
from sparsejit.converter.tf.registry import lowers_text


def _segments(operands: Sequence[Value]) -> list[tuple[Value, Value]]:
    """The values and checked row splits of each."""
    count, odd = divmod(len(operands), 2)
    if odd or not count:
        raise Unsupported("malformed node: it needs row splits for each of its values")
    values = [ir.with_rank(x, 1) for x in operands[:count]]
    pairs = zip(values, operands[count:], strict=True)
    segments = [(x, row_splits.checked(splits, ir.dim(x, 0))) for x, splits in pairs]
    for _, splits in segments[1:]:
        ir.require_same_length("the row splits of the segments", segments[0][1], splits)
    return segments


def _shares(budget: Value, segments: Sequence[tuple[Value, Value]]) -> list[Value]:
    """How many items each row of each segment keeps, if they take one each in turn."""
    budget = ir.maximum(ir.int64(ir.scalar(budget)), 0)
    if len(segments) == 1:
        return [ir.minimum(row_splits.row_lengths(segments[0][1]), budget)]
    lengths = ir.stack([row_splits.row_lengths(splits) for _, splits in segments])
    rounds = budget / len(segments)
    # Each pass shares out what the short segments leave. It exhausts another one, or is the last.
    for _ in segments:
        taken, longer = ir.minimum(lengths, rounds), ir.int64(lengths > rounds)
        left = budget - ir.reduce_sum(taken, 0)
        rounds = rounds + left / ir.maximum(ir.reduce_sum(longer, 0), 1)
    shares = taken + longer * ir.int64(ir.cumulative(longer, kind="sum", axis=0) <= left)
    return [shares[number] for number in range(len(segments))]


@lowers_text("TFText>RoundRobinTrim")
def trim(budget: Value, *operands: Value) -> list[Value]:
    segments = _segments(operands)
    trimmed, new_splits = [], []
    for (values, splits), share in zip(segments, _shares(budget, segments), strict=True):
        kept = row_splits.laid_out(share)
        trimmed.append(ir.gather(values, ir.gather(splits, kept.rows) + kept.offsets))
        new_splits.append(ir.cast(kept.splits, operands[-1].dtype))
    return [*trimmed, *new_splits]


@lowers_text("TFText>RoundRobinGenerateMasks")
def generate_masks(budget: Value, *operands: Value) -> list[Value]:
    segments = _segments(operands)
    masks = []
    for (values, splits), share in zip(segments, _shares(budget, segments), strict=True):
        count = ir.dim(values, 0)
        ends = ir.gather(splits[:-1] + share, row_splits.row_ids(splits, count))
        masks.append(ir.iota(count) < ends)
    return masks
