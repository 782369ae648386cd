"""DecodeCSV, which the serving signature of many an Estimator starts with."""

from collections.abc import Sequence

from sparsejit.converter import ir
from sparsejit.converter.errors import ModelError
from sparsejit.converter.ir import Value
from sparsejit.converter.ir.ops import text
from sparsejit.converter.lowering import Unsupported
from sparsejit.converter.tf.registry import lowers

_MOST_COLUMNS = 1000  # RE2 repeats a group no more often
_BREAKS = rb"[\r\n]*"  # TensorFlow skips them before a field


@lowers("DecodeCSV", ignore=["OUT_TYPE"])
def decode_csv(
    records: Value,
    *defaults: Value,
    field_delim: bytes = b",",
    use_quote_delim: bool = True,
    na_value: bytes = b"",
    select_cols: Sequence[int] = (),
) -> list[Value]:
    columns = list(select_cols) or list(range(len(defaults)))
    if len(columns) != len(defaults) or columns != sorted(set(columns)) or columns[0] < 0:
        raise ModelError("select_cols must ascend, and name one column for each default")
    if len(field_delim) != 1 or not field_delim.isascii() or field_delim in b'"\r\n':
        raise Unsupported(f"the delimiter {field_delim!r}")
    if columns[-1] >= _MOST_COLUMNS:
        raise Unsupported(f"more than {_MOST_COLUMNS} columns")

    comma = rb"\x%02x" % field_delim[0]
    filled = rb'"(?:[^"]|"")*"|[^"%s\r\n]+' if use_quote_delim else rb"[^%s\r\n]+"
    filled = b"(?:%s)" % (filled % comma)
    closed = b"%s%s?%s" % (_BREAKS, filled, comma)
    # What follows the last selected column is never read.
    rest = rb"\C*" if select_cols else rb"[\r\n]+"
    whole = b"(?:%s){%d}(?:|%s%s|%s%s)" % (closed, columns[-1], _BREAKS, filled, closed, rest)
    fits = text.regex_match(records, pattern=whole) & (text.string_length(records) > 0)
    ir.check(fits, message=f"record {{position}} is not {columns[-1] + 1} fields of UTF-8 CSV")

    def field(column: int) -> Value:
        pattern = rb"^(?:%s){%d}%s(%s?)\C*" % (closed, column, _BREAKS, filled)
        found = _replaced(records, pattern, rb"\1")
        if use_quote_delim:
            found = _replaced(_replaced(found, rb'(?s)^"(.*)"$', rb"\1"), b'""', b'"', True)
        return found

    return [
        _converted(field(column), default, na_value, column)
        for column, default in zip(columns, defaults, strict=True)
    ]


def _replaced(x: Value, pattern: bytes, rewrite: bytes, everywhere: bool = False) -> Value:
    replaced: Value = text.regex_replace(
        x, pattern=pattern, rewrite=rewrite, replace_all=everywhere
    )
    return replaced


def _converted(field: Value, default: Value, na_value: bytes, column: int) -> Value:
    """A default with no element makes the field required."""
    missing = ir.equal(field, b"") | ir.equal(field, na_value) if na_value else ir.equal(field, b"")
    given = ir.size(default)
    ir.check(given <= 1, given, message=f"column {column} has {{0}} defaults")
    ir.check(~missing | (given > 0), message=f"record {{position}} lacks column {column}")
    if default.dtype != ir.STRING:
        field = text.to_number(ir.select(missing, b"0", field), dtype=default.dtype)
    fallback = ir.concat(ir.flatten(default), ir.zeros([1], default.dtype))[0]
    converted: Value = ir.select(missing, fallback, field)
    return converted
