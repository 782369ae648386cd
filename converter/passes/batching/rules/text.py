"""Strings and records. One that an op refuses cannot be made safe, so those ops raise at once."""

from typing import Any

from sparsejit.converter import ir
from sparsejit.converter.passes.batching.forms import Form, Layout, combine, need, stacked
from sparsejit.converter.passes.batching.rules.entries import on_one_layout
from sparsejit.converter.passes.batching.turns import Turns, rule


@rule("string_hash", "string_length", "regex_match", "regex_replace", "to_string", "normalize_utf8")
def each_string(turns: Turns, x: Form, **_: Any) -> Form:
    return x.like(turns.emit(x.data))


@rule("string_index")
def string_index(turns: Turns, keys: Form, queries: Form) -> Form:
    need(not keys.varies, "what is searched differs by turn")
    return queries.like(turns.emit(keys.data, queries.data))


@rule("to_number", "string_transform", "substring")
def each_valid_string(turns: Turns, x: Form, *rest: Form, function: str = "", **_: Any) -> Form:
    need(not any(other.varies or other.rank for other in rest), "its bounds differ by string")
    if turns.node.op != "string_transform" or "decode" in function:
        need(x.varies, "a loop of no turns would raise")
        turns.let_raise()
    return x.like(turns.emit(x.data, *(other.data for other in rest)))


@rule("join")
def join(turns: Turns, *parts: Form, **_: Any) -> Form:
    shapes = {(None, *turns.dims(x)[1:]) if x.layout else turns.dims(x) for x in parts if x.rank}
    need(len(shapes) < 2, "shapes may not fit")
    alike = on_one_layout(turns, parts, broadcasts=False)
    widest = max(alike, key=lambda x: x.rank)

    def spread(*data: ir.Value) -> ir.Value:
        shape = ir.shape(widest.data if widest.varies or not varies else turns.stack(widest))
        joined: ir.Value = turns.emit(*(ir.broadcast_to(x, shape) if x.rank else x for x in data))
        return joined

    varies = any(x.varies for x in parts)
    return combine(spread, *alike)


@rule("join_last_axis")
def join_last_axis(turns: Turns, x: Form, *, separator: bytes) -> Form:
    if x.layout is None or x.rank > 1:
        return x.like(turns.emit(x.data))
    # join_segments leaves out leading empty strings, so each turn's first gets a mark for a while.
    marks = ir.select(ir.equal(x.layout.offsets, 0), ir.constant(b"^"), ir.constant(b""))
    marked = ir.text.join(marks, x.data, separator=b"")
    whole = ir.text.join_segments(marked, x.layout.rows, turns.count, separator=separator)
    start = ir.minimum(x.layout.lengths, 1)
    return stacked(ir.text.substring(whole, start, ir.full_like(start, -1)))


@rule("ngrams")
def ngrams(turns: Turns, tokens: Form, splits: Form, **_: Any) -> list[Form]:
    one_row = tokens.rank == 1 and turns.tokens(splits) == (0, *turns.dims(tokens))
    need(one_row, "it takes several rows in a turn")
    data, layout = turns.ragged(tokens)
    return _by_splits(turns, *turns.emit(data, ir.vector(0, layout.ends)))


def _by_splits(turns: Turns, values: ir.Value, splits: ir.Value) -> list[Form]:
    """Each turn's one row of a ragged tensor: its values, and its two row splits."""
    layout = Layout(turns.count, lengths=splits[1:] - splits[:-1], total=ir.dim(values, 0))
    own_splits = ir.stack([ir.full_like(layout.lengths, 0), layout.lengths], 1)
    return [Form(values, layout=layout), stacked(own_splits)]


@rule("split_at_any", "split_at_separator")
def split(turns: Turns, x: Form, **_: Any) -> list[Form]:
    need(x.stacked and turns.dims(x) == (1,), "it splits several strings in a turn")
    indices, tokens, _shape = turns.emit(ir.squeeze(x.data, axes=(1,)))
    layout = Layout(turns.count, rows=indices[:, 0], offsets=indices[:, 1])
    shape = ir.stack([ir.full_like(layout.lengths, 1), layout.lengths], 1)
    return [Form(indices * [0, 1], layout=layout), Form(tokens, layout=layout), stacked(shape)]


@rule("parse_records")
def parse_records(turns: Turns, records: Form, *defaults: Form, **_: Any) -> list[Form]:
    need(records.stacked and not records.rank, "it does not parse one record in a turn")
    features = ir.records.features_of(turns.node)
    need(not any(f.in_list for f in features), "a feature has steps")
    lists = [f for f in features if f.layout == "padded"]
    need(all(not f.shape and f.default is not None for f in lists), "a feature has steps")
    turns.let_raise()
    unpadded = [
        f._replace(layout="ragged", default=None) if f.layout == "padded" else f for f in features
    ]
    parsed = ir.records.parse(records.data, unpadded, turns.node.attrs["sequence"])
    forms = []
    for feature, results in zip(features, parsed, strict=True):
        if feature.layout == "fixed":
            forms.append(stacked(results[0]))
        elif feature.layout == "sparse":
            indices, values, _shape = results
            layout = Layout(turns.count, rows=indices[:, 0], offsets=indices[:, 1])
            forms += [Form(indices[:, 1:], layout=layout), Form(values, layout=layout)]
            forms.append(stacked(layout.lengths[:, None]))
        else:
            forms += _by_splits(turns, *results)[: 1 + (feature.layout == "ragged")]
    return forms


@rule("decode_fields")
def decode_fields(turns: Turns, messages: Form, *defaults: Form, fields: Any) -> list[Form]:
    need(messages.stacked, "its messages are the same in each turn, or uneven")
    need(not any(repeated for _, _, repeated in fields), "a field is repeated")
    turns.let_raise()
    return [*map(stacked, turns.emit(messages.data, *(default.data for default in defaults)))]
