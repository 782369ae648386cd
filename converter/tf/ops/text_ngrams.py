"""tensorflow-text's `ngrams`, where it joins strings."""

from sparsejit.converter import ir
from sparsejit.converter.ir import Value
from sparsejit.converter.lowering import Unsupported
from sparsejit.converter.tf.ops import row_splits
from sparsejit.converter.tf.registry import lowers_text


@lowers_text("TFText>NgramsStringJoin")
def ngrams_string_join(
    x: Value, *levels: Value, width: int, axis: int, string_separator: bytes, RAGGED_RANK: int = 0
) -> list[Value]:
    if axis != -1:
        raise Unsupported("n-grams along any axis but the last")
    if len(levels) != RAGGED_RANK:
        raise Unsupported("malformed node: RAGGED_RANK is not the number of its row splits")

    def ngrams(tokens: Value, splits: Value) -> tuple[Value, Value]:
        results: tuple[Value, Value] = ir.text.ngrams(
            tokens,
            splits,
            separator=string_separator,
            widths=(width,),
            left_pad=b"",
            right_pad=b"",
            pad_width=0,
            keep_short_rows=False,
        )
        return results

    if levels:
        tokens = ir.with_rank(x, 1)
        joined, splits = ngrams(tokens, row_splits.checked(levels[-1], ir.dim(tokens, 0)))
        return [joined, *levels[:-1], ir.cast(splits, levels[-1].dtype)]
    outer, length = ir.shape(x)[:-1], ir.dim(x, -1)
    joined, _ = ngrams(ir.flatten(x), ir.iota(ir.reduce_prod(outer) + 1) * length)
    return [ir.reshape(joined, ir.vector(outer, ir.maximum(length - width + 1, 0)))]
