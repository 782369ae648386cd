"""UnicodeScript, and tensorflow-text's tokenizers on ragged rows of code points."""

import numpy as np

from sparsejit.converter import ir, unicode
from sparsejit.converter.errors import ModelError
from sparsejit.converter.ir import Value
from sparsejit.converter.lookup import key_positions
from sparsejit.converter.tf.ops import row_splits
from sparsejit.converter.tf.registry import lowers, lowers_text

_NO_SCRIPT = -1


@lowers("UnicodeScript")
def unicode_script(points: Value) -> Value:
    _require_int32(points)
    starts, scripts = unicode.script_runs()
    bounds = ir.constant(np.append(starts, unicode.CODE_POINTS), ir.INT32)
    runs = ir.search_sorted(bounds, points, side="right")
    return ir.gather(np.pad(scripts, 1, constant_values=_NO_SCRIPT), runs, out_of_range="zero")


def _require_int32(points: Value) -> None:
    if points.dtype != ir.INT32:
        raise ModelError(f"code points must be int32, not {points.type}")


def _is_space(points: Value) -> Value:
    _require_int32(points)
    spaces = ir.constant([*map(ord, unicode.white_space())], ir.INT32)
    is_space: Value = key_positions(spaces, points) >= 0
    return is_space


def _before(x: Value) -> Value:
    """Each element's predecessor, and 0 for the first."""
    return ir.gather(x, ir.iota(ir.dim(x, 0)) - 1, out_of_range="zero")


def _runs(points: Value, splits: Value, kinds: Value, kept: Value) -> list[Value]:
    """A token of the `kept` points of each run of one kind within a row.

    The results are the tokens' points and their splits, the offsets at which they start and end,
    and the row splits of the tokens.
    """
    dtype, count = splits.dtype, ir.dim(points, 0)
    splits = row_splits.checked(splits, count)
    rows = row_splits.row_ids(splits, count)
    offsets = ir.iota(count) - ir.gather(splits, rows)
    opens = ir.equal(offsets, 0) | ~ir.equal(kinds, _before(kinds))
    places = ir.nonzero_positions(kept)
    runs = ir.gather(ir.cumulative(ir.int64(opens), kind="sum"), places)
    firsts = ir.nonzero_positions(runs > _before(runs))
    inner = ir.vector(firsts, ir.dim(places, 0))
    starts, lasts = ir.gather(places, firsts), ir.gather(places, inner[1:] - 1)
    outer = ir.search_sorted(starts, splits, side="left")
    return [
        ir.gather(points, places),
        ir.cast(inner, dtype),
        ir.gather(offsets, starts),
        ir.gather(offsets, lasts) + 1,
        ir.cast(outer, dtype),
    ]


@lowers_text("WhitespaceTokenizeWithOffsets")
def whitespace_tokenize(points: Value, splits: Value) -> list[Value]:
    points = ir.with_rank(points, 1)
    is_space = _is_space(points)
    return _runs(points, splits, is_space, ~is_space)


@lowers_text("UnicodeScriptTokenizeWithOffsets")
def script_tokenize(points: Value, splits: Value, *, keep_whitespace: bool = False) -> list[Value]:
    points = ir.with_rank(points, 1)
    scripts, is_space = unicode_script(points), _is_space(points)
    if keep_whitespace:
        kinds = 2 * scripts + ir.cast(is_space, ir.INT32)
        return _runs(points, splits, kinds, ir.full_like(is_space, True))
    return _runs(points, splits, scripts, ~is_space)
