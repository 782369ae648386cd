"""Whatever the size rules claim of a random graph holds when NumPy runs it."""

import collections
import contextlib
import random

import numpy as np

from jax_kernels.runtime import bind_host_op
from sparsejit.converter import ir
from sparsejit.converter.errors import InputError, ModelError
from sparsejit.converter.ir import text
from sparsejit.converter.ir.interpreter import Interpreter
from sparsejit.converter.ir.ops import tokenizers
from sparsejit.converter.ir.ops.records import Feature
from sparsejit.converter.ir.sizes import Symbol, Symbols
from sparsejit.converter.protos.descriptors import well_known
from tests.ir.forests import forest_on

KINDS = ("sum", "prod", "max", "min")
COMPUTING = [op for op in ir.ELEMENTWISE.values() if op.arithmetic]
NGRAMS = {"separator": b"", "left_pad": b"", "right_pad": b"", "keep_short_rows": False}
FEATURES = [
    Feature(name, ir.INT64, layout, shape, in_list, default)
    for name in (b"a", b"b")
    for layout, shape, default in [
        ("padded", (1,), np.int64([0])),
        ("sparse", (), None),
        ("ragged", (), None),
    ]
    for in_list in (False, True)
]


def record(count):
    """A tf.SequenceExample whose context has `count` integers under the name "a"."""

    def field(number, payload):
        return bytes([number << 3 | 2, len(payload)]) + payload

    return field(1, field(1, field(1, b"a") + field(2, field(3, field(1, b"\1" * count)))))


def letters():
    return ir.constant(np.array([b"a", b"b"], object))


def split_everywhere(x):
    """With five flags for each string, which is enough for the longest that a request has."""
    splits = ir.iota(ir.dim(x, 0) + 1) * 5
    flags = ir.iota(ir.dim(x, 0) * 5) >= 0
    return tokenizers.split_at_flags(x, flags, splits, ir.constant(True))


class Draws:
    """Operands for the next op, out of the values that the graph has so far."""

    def __init__(self, seed, inputs):
        self.rng = random.Random(seed)
        self.records, *self.values = inputs

    def one_of(self, *choices):
        return self.rng.choice(choices)

    def tensor(self, dtype=ir.INT64, rank=None):
        fitting = (x for x in self.values if x.dtype == dtype and x.shape is not None)
        return self.one_of(*(x for x in fitting if rank in (None, x.rank)))

    def strings(self, rank=None):
        return self.tensor(ir.STRING, rank)

    def axis(self):
        return self.one_of(0, 0, 1, -1)

    def size(self, x=None):
        if self.rng.random() < 0.4:
            return self.one_of(ir.constant(self.one_of(-1, 0, 1, 1, 2)), self.tensor(rank=0))
        return ir.shape(self.tensor() if x is None else x)[self.axis()]

    def sizes(self, count=None, x=None):
        return ir.vector(*(self.size(x) for _ in range(count or self.one_of(1, 2, 3))))

    def target(self, x):
        rest = [self.size(x) for _ in range(self.one_of(0, 1, 1, 2))]
        return self.one_of(ir.vector(*rest, -1), ir.vector(-1, *rest), self.sizes(x=x))

    def entries(self):
        x = self.tensor(rank=2)
        indices = ir.nonzero(x > 0)
        return indices, ir.gather_nd(x, indices), ir.shape(x)

    def splits(self, x):
        return ir.iota(ir.dim(x, 0) + 1)


def zeros_like(x):
    return ir.full_like(x, 0)


def bag(d, x):
    return ir.embedding_bag(d.tensor(), zeros_like(x), zeros_like(x), d.size())


def fill(d, indices, values, shape):
    return ir.sparse_fill_empty_rows(indices, values, 0, shape[0])


def reshape_entries(d, indices, values, shape):
    target = d.one_of([shape[0], -1], [-1, shape[1], 1], [shape[1], shape[0]], [-1], d.sizes())
    return ir.sparse_reshape(indices, shape, target)


def cross(d, x):
    dense, sparse = (x,), d.entries()
    ragged = ir.flatten(x), d.splits(x) * ir.dim(x, 1)
    layout, column = d.one_of(("dense", dense), ("sparse", sparse), ("ragged", ragged))
    return text.cross(*column, x, layouts=(layout, "dense"), ragged=d.one_of(False, True))


STEPS = [
    lambda d: d.sizes(),
    lambda d: d.one_of(*COMPUTING)(d.sizes(2), d.one_of(d.sizes(2), 0, 1, 3, -2)),
    lambda d: d.one_of(ir.negative, ir.absolute, ir.not_)(d.sizes()),
    lambda d: ir.int64(
        ir.cast(d.sizes() * d.one_of(1, 2**31 + 1), d.one_of(ir.INT32, np.dtype("u1")))
    ),
    lambda d: ir.reduce(d.sizes(), kind=d.one_of(*KINDS), keepdims=d.one_of(False, True)),
    lambda d: ir.gather(d.sizes(), [1, 0, 2], out_of_range=d.one_of("zero", "wrap")),
    lambda d: d.tensor() + d.tensor(),
    lambda d: ir.select(d.tensor() > 0, d.tensor(), 1),
    lambda d: ir.bitcast(d.tensor(), dtype=ir.INT32),
    lambda d: ir.unpack_bytes(ir.cast(d.tensor()[..., None] + np.arange(9), np.dtype("u1"))),
    lambda d: ir.ensure_shape(d.tensor(), shape=(None, d.one_of(None, 2))),
    lambda d: ir.reshape(x := d.tensor(), d.target(x)),
    lambda d: ir.reshape(x := d.tensor(rank=2), [ir.dim(x, 0), -1]),
    lambda d: ir.expand_dims(d.tensor(), axes=(d.axis(),)),
    lambda d: ir.squeeze(d.tensor(), axes=(d.axis(),)),
    lambda d: ir.move_axis(d.tensor(), 0, -1),
    lambda d: ir.broadcast_to(d.tensor(), d.sizes()),
    lambda d: ir.tile(d.tensor(rank=2), d.sizes(2)),
    lambda d: ir.concat(d.tensor(), d.tensor(), axis=d.axis()),
    lambda d: ir.slice_axis(d.tensor(), d.size(), d.size(), axis=d.axis()),
    lambda d: ir.pad_axis(d.tensor(), d.axis(), d.size(), d.one_of(0, 1), 7),
    lambda d: ir.iota(d.size()),
    lambda d: ir.reduce(d.tensor(), kind="max", axes=(d.axis(),), keepdims=d.one_of(False, True)),
    lambda d: ir.arg_reduce(d.tensor(), kind="min", axis=d.axis()),
    lambda d: ir.cumulative(d.tensor(), kind="sum", axis=d.axis()),
    lambda d: ir.softmax(ir.cast(d.tensor(), ir.FLOAT32)),
    lambda d: ir.top_k(d.tensor(), d.size()),
    lambda d: ir.search_sorted(d.tensor(rank=1), d.tensor(), side="left"),
    lambda d: ir.gather(d.tensor(), d.tensor(), axis=d.axis(), out_of_range="zero"),
    lambda d: ir.gather(x := d.tensor(rank=2), x, axis=1, batch_dims=1, out_of_range="zero"),
    lambda d: ir.gather_nd(d.tensor(), d.tensor()[..., None], out_of_range="zero"),
    lambda d: ir.gather_elements(d.tensor(), d.tensor(), axis=d.axis(), out_of_range="zero"),
    lambda d: ir.segment_sizes(d.tensor(rank=1), d.size()),
    lambda d: ir.unique(d.tensor(rank=1)),
    lambda d: ir.matmul(d.tensor(), d.tensor(), transpose_a=d.one_of(False, True)),
    lambda d: ir.matmul(x := d.tensor(), x, transpose_b=True),
    lambda d: ir.random(d.sizes(), dtype=ir.FLOAT32, distribution="uniform"),
    lambda d: forest_on(ir.cast(d.tensor(), ir.FLOAT32), 2, 1, features=2),
    lambda d: ir.sparse_product(*d.entries()[:2], *d.entries()[:2]),
    lambda d: ir.sparse_reorder(*d.entries()[:2]),
    lambda d: ir.sparse_to_dense(*(parts := d.entries())[:2], 0, parts[2]),
    lambda d: fill(d, *d.entries()),
    lambda d: reshape_entries(d, *d.entries()),
    lambda d: bag(d, d.tensor(rank=1)),
    lambda d: cross(d, d.tensor(rank=2)),
    lambda d: sum(ir.records.parse(d.records, d.rng.sample(FEATURES, 4), sequence=True), ()),
    lambda d: text.to_number(text.to_string(d.tensor()), dtype=ir.INT64),
    lambda d: text.string_index(ir.constant([b"a"]), d.strings()),
    lambda d: text.string_hash(d.strings(), function="farmhash", buckets=3),
    lambda d: text.string_length(text.string_transform(d.strings(), function="upper")),
    lambda d: text.regex_match(d.strings(), pattern=b"a"),
    lambda d: text.regex_replace(d.strings(), pattern=b"a", rewrite=b"", replace_all=True),
    lambda d: text.substring(d.strings(), start := zeros_like(d.tensor()), start),
    lambda d: text.split_at_any(d.strings(1), delimiters=b" ", skip_empty=True),
    lambda d: text.split_at_separator(d.strings(1), separator=b"b", max_splits=-1),
    lambda d: ir.words.find_tokens(d.strings(1), patterns=(b"b",), between=True, shortest=1),
    lambda d: ir.records.split_csv(
        d.strings(), columns=(0,), delimiter=b" ", quotes=True, exact=False
    ),
    lambda d: ir.messages.decode_fields(
        ir.messages.encode_fields(
            zeros_like(x := d.tensor(rank=2))[:, :1], x, fields=[(1, "int64", True)]
        ),
        0,
        0,
        fields=[(1, "int64", True), (2, "int64", False)],
    ),
    lambda d: ir.messages.rewrite_messages(
        ir.full_like(d.strings(), b""),
        descriptors=well_known(),
        name="tensorflow.Example",
        text=False,
    ),
    lambda d: ir.serialized.parse_tensor(
        ir.serialized.serialize_tensor(d.tensor()), dtype=ir.INT64
    ),
    lambda d: text.join(d.strings(), d.strings(), separator=b""),
    lambda d: text.join_last_axis(text.to_string(d.tensor()), separator=b""),
    lambda d: text.join_segments(
        text.to_string(x := d.tensor(rank=2)), ir.iota(ir.dim(x, 0)), d.size(), separator=b""
    ),
    lambda d: text.ngrams(x := d.strings(1), d.splits(x), widths=(1, 2), pad_width=1, **NGRAMS),
    lambda d: text.decode_raw(d.strings(), d.size(), dtype=np.dtype("u1"), little_endian=True),
    lambda d: text.decode_utf8(d.strings(), errors="strict", replacement=0, replace_controls=False),
    lambda d: tokenizers.normalize_utf8(d.strings(), form="NFKC"),
    lambda d: tokenizers.replace_characters(letters(), letters(), d.strings(), with_offsets=True),
    lambda d: tokenizers.split_at_matches(d.strings(), pattern=b"( )", keep=b" "),
    lambda d: tokenizers.split_at_characters(d.strings(), bitmap=bytes(4) + b"\1"),
    lambda d: split_everywhere(d.strings(1)),
    lambda d: tokenizers.word_pieces(
        letters(), d.strings(), suffix_mark=b"#", unknown=None, max_word_bytes=9
    ),
]
INPUTS = [
    ir.TensorType(ir.STRING, (None,)),
    ir.TensorType(ir.STRING, (None,)),
    *(ir.TensorType(ir.INT64, dims) for dims in [(), (2,), (None,), (None, None), (None, 2)]),
]


def random_graph(seed):
    with ir.Builder().active() as builder:
        draws = Draws(seed, [builder.input(type) for type in INPUTS])
        for _ in range(25):
            with contextlib.suppress(ModelError):  # operands that plainly do not fit
                results = draws.one_of(*STEPS)(draws)
                draws.values += [results] if isinstance(results, ir.Value) else results
        return builder.finish([])


def random_request(rng):
    def dims(type):
        return [rng.integers(4) if dim is None else dim for dim in type.shape]

    records = np.array([record(n) for n in rng.integers(1, 4, dims(INPUTS[0]))], object)
    words = rng.choice(np.array([b"", b"a", b"a b c"], object), dims(INPUTS[1]))
    return [records, words, *(np.asarray(rng.integers(-1, 4, dims(t))) for t in INPUTS[2:])]


def run_what_succeeds(graph, steps, request):
    """Each value's contents, leaving out those that come from a node that raises."""
    arrays = dict(zip(graph.inputs, request, strict=True))
    for node, step in zip(graph.nodes, steps, strict=True):
        operands = [arrays.get(x, x.data) for x in node.inputs]
        if all(x is not None and x.size < 1000 for x in operands):
            with contextlib.suppress(InputError):
                arrays.update(zip(node.outputs, map(np.asarray, step(operands)), strict=True))
    return arrays


def actual(token, arrays):
    if not isinstance(token, Symbol):
        return token
    array = arrays[token.value]
    return (array.shape if token.is_length else array.flat)[token.position]


def test_every_claim_holds_and_every_rule_makes_one(monkeypatch):
    monkeypatch.setenv("SPARSEJIT_MAX_TENSOR_BYTES", str(1 << 20))
    claims = collections.Counter()
    for seed in range(150):
        graph, symbols, rng = random_graph(seed), Symbols(), np.random.default_rng(seed)
        steps = [
            Interpreter(ir.Graph(list(node.inputs), [node], list(node.outputs)), bind_host_op)
            for node in graph.nodes
        ]
        for _ in range(5):
            arrays = run_what_succeeds(graph, steps, random_request(rng))
            for x, array in list(arrays.items())[len(INPUTS) :]:
                where = f"seed {seed}, result {x.index} of {x.producer.op}"
                dims, tokens = symbols.dims(x), symbols.tokens(x)
                if dims is not None:
                    assert [actual(t, arrays) for t in dims] == list(array.shape), where
                if tokens is not None:
                    assert [actual(t, arrays) for t in tokens] == array.ravel().tolist(), where
                for known, element in zip(x.known_elements() or (), array.flat, strict=False):
                    assert known in (None, element), where
                claims[x.producer.op] += any(
                    isinstance(t, Symbol) and t.value is not x
                    for t in (*(dims or ()), *(tokens or ()))
                )
    ruled = {
        n for n, op in ir.OPS.items() if op.copies_dims or op.derive_dims or op.derive_elements
    }
    # The elementwise ops share one rule.
    ruled = {name for name in ruled if ir.OPS[name].stored}
    assert ruled - set(ir.ELEMENTWISE) | {"add"} <= set(+claims)
