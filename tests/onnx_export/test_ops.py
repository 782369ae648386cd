"""Each core op that is not elementwise, in onnxruntime against its NumPy evaluator."""

import itertools

import numpy as np
import pytest

from sparsejit.converter import ir
from sparsejit.converter.byte_rows import pack_rows
from sparsejit.converter.ir.ops.elementwise import ELEMENTWISE
from sparsejit.converter.onnx.export import to_onnx
from sparsejit.converter.onnx.export.rules import REFUSALS, RULES
from sparsejit.converter.onnx.export.writer import CONTROL
from tests.ir.forests import EDGES_OF_SPLITS, forest_on
from tests.onnx_export.harness import (
    ALL,
    FLOATS,
    NUMBERS,
    Case,
    agree,
    both_fail,
    edges,
    sample,
    session,
)

F, I = ir.FLOAT32, ir.INT64  # noqa: E741
KINDS = ("sum", "prod", "max", "min")
RANK = ["rank"]
ANY = ["shape", "rank", "nothing"]
reduce = ir.OPS["reduce"]
TESTED = {*ELEMENTWISE, "select", "cast", "bitcast"}  # by test_elementwise.py


def covers(*ops):
    TESTED.update(ops)
    return lambda test: test


def each(function):
    """The results of `function` for each operand in turn."""

    def applied(*operands):
        results = [function(x) for x in operands]
        return [
            x for result in results for x in ([result] if isinstance(result, ir.Value) else result)
        ]

    return applied


def samples(dtypes, *shape):
    return [sample(dtype, *shape) for dtype in dtypes]


def shuffled_edges(dtype, rows):
    generator = np.random.default_rng(0)
    return np.stack([generator.permutation(np.tile(edges(dtype), 2)) for _ in range(rows)])


def test_every_core_op_has_a_rule_or_a_refusal():
    stored = [name for name, op in ir.OPS.items() if op.stored]
    assert sorted([*RULES, *CONTROL, *REFUSALS]) == sorted([*stored, "widening_bag"])


def test_every_rule_is_tested():
    assert set(RULES) == TESTED


@covers("shape", "ensure_shape", "reshape", "expand_dims", "squeeze", "transpose")
@covers("broadcast_to", "tile", "concat", "pad")
@pytest.mark.parametrize("shape", [(2, 1, 3), (0, 1, 3)])
def test_moves(shape):
    def moves(x):
        return [
            ir.shape(x),
            ir.ensure_shape(x, shape=(None, 1, 3)),
            ir.reshape(x, [-1, 3]),
            ir.reshape(x, [ir.dim(x, 0), -1]),
            ir.reshape(x, [shape[0], -1]),
            ir.expand_dims(x, axes=(-1, 0)),
            ir.expand_dims(x, axes=()),
            *(ir.squeeze(x, axes=axes) for axes in (None, (), (-2,))),
            ir.transpose(x, perm=(2, 0, 1)),
            ir.broadcast_to(x, [2, ir.dim(x, 0), 4, 3]),
            ir.broadcast_to(x, [shape[0], 0, 3]),
            ir.tile(x, [2, 3, 1]),
            ir.tile(x, [1, 0, 2]),
            ir.concat(x, x, axis=-2),
            ir.pad(x, edges(x.dtype)[-1:].reshape(()), [[1, 0], [0, 2], [1, 1]]),
        ]

    agree(each(moves), *samples(ALL, *shape), knowing=RANK, slack=0)
    agree(moves, sample(F, *shape), knowing=["shape", "nothing"], slack=0)


def test_moves_of_a_scalar():
    def moves(x):
        padded = ir.pad(x, 1, np.zeros((0, 2), int))
        return [ir.tile(x, []), ir.transpose(x, perm=()), ir.broadcast_to(x, []), padded]

    agree(moves, 5, knowing=["shape"])


@covers("slice", "iota")
@pytest.mark.parametrize("length", [0, 4])
def test_slice_and_iota(length):
    bounds = [ir.BEFORE_START, -5, -1, 0, 2, 2**31 - 1, ir.END]
    cases = list(itertools.product(bounds, bounds, (2, -1)))
    x = sample(I, 2, length)
    agree(lambda x: [ir.slice_axis(x, a, b, axis=-1, step=step) for a, b, step in cases], x)
    for start, stop in ((-9, -9), (3, 0), (1, ir.END)):
        agree(lambda x, a, b: ir.slice_axis(x, a, b, axis=1, step=-2), x, start, stop, knowing=RANK)
    agree(ir.iota, np.int32(length), knowing=ANY)


@covers("gather", "gather_nd", "gather_elements")
@pytest.mark.parametrize("policy", ["error", "wrap", "zero"])
def test_gathers(policy):
    low, high = {"error": (0, 3), "wrap": (-3, 3), "zero": (-5, 5)}[policy]
    indices = np.random.default_rng(0).integers(low, high, (3, 3, 2))
    if policy == "zero":
        indices[0, 0] = 2**32, ir.BEFORE_START

    def plain(x, i):
        return [
            ir.gather(x, i, axis=-2, out_of_range=policy),
            ir.gather_elements(x, i, axis=-1, out_of_range=policy),
        ]

    def gathers(x, i):
        i = ir.ensure_shape(i, shape=(None, None, 2))
        return [
            *plain(x, i),
            *(
                ir.gather(x, i, axis=axis, batch_dims=batch, out_of_range=policy)
                for axis, batch in ((0, 0), (1, 1), (2, 1), (2, 2))
            ),
            *(
                ir.gather_nd(x, i[..., :depth], batch_dims=batch, out_of_range=policy)
                for depth, batch in ((0, 0), (0, 1), (1, 0), (2, 0), (2, 1), (1, 2))
            ),
        ]

    x = sample(F, 3, 3, 3)
    agree(gathers, x, indices, slack=0)
    agree(gathers, x[:0], indices[:0].astype(np.int8), slack=0)
    agree(plain, x, indices, knowing=["nothing"], slack=0)
    agree(lambda i, *xs: each(lambda x: plain(x, i))(*xs), indices, *samples(ALL, 3, 3, 3), slack=0)
    agree(gathers, sample(ir.STRING, 3, 3, 3), indices, knowing=RANK)
    if policy == "zero":
        agree(gathers, x[:, :, :0], indices, slack=0)


@covers("scatter_nd")
@pytest.mark.parametrize("reduction", ["replace", "add", "mul", "min", "max"])
def test_scatter_nd(reduction):
    indices = np.array([[1, 0], [3, 2], [1, 0], [0, 1], [1, 2], [1, 0]])
    dtypes = {"replace": ALL, "min": ALL[:-1], "max": ALL[:-1]}.get(reduction, NUMBERS)

    def scatter(i, policy, *operands):
        pairs = zip(operands[::2], operands[1::2], strict=True)
        return [ir.scatter_nd(b, i, u, reduction=reduction, out_of_range=policy) for b, u in pairs]

    def check(i, policy, *operands, knowing=("shape", "rank")):
        def function(value, *operands):
            fixed = ir.ensure_shape(value, shape=(*[None] * (i.ndim - 1), i.shape[-1]))
            return scatter(fixed, policy, *operands)

        agree(function, i, *operands, knowing=knowing, absolute=1)

    operands = [x for dtype in dtypes for x in (sample(dtype, 4, 3, 2), sample(dtype, 6, 2))]
    check(indices, "error", *operands, knowing=RANK)
    base, updates = sample(F, 4, 3, 2), sample(F, 6, 3, 2)
    base[0, 0, 0] = updates[2, 1] = updates[5, 2] = np.nan
    check(indices[:, :1] - 3, "wrap", base, updates)
    check(indices.reshape(2, 3, 2) * 2 - 2, "skip", base, updates[:, 1].reshape(2, 3, 2))
    check(indices[:, :1], "skip", base[:0], updates)
    check(indices[:0, :1], "error", base[:0], updates[:0])
    check(indices[:, :0], "error", base[0], updates)
    check(indices[0], "error", base, updates[0, 0])


def test_a_large_scatter_loses_no_update():
    operands = np.ones((200_000, 4), F), np.zeros(200_000, int)
    module = Case(lambda x, rows: ir.segment_reduce(x, rows, 1, "add", 0), operands, "rank").module
    feeds = dict(zip(module.inputs, operands, strict=True))
    assert session(to_onnx(module), threads=4).run(None, feeds)[0].tolist() == [[200_000] * 4]


@covers("nonzero", "unique")
def test_nonzero_and_unique():
    masks = [True, False, *(sample(ir.BOOL, *shape) for shape in ((7,), (2, 3, 4), (0, 2)))]
    agree(each(ir.nonzero), *masks, knowing=ANY)
    vectors = [*(shuffled_edges(dtype, 1)[0] for dtype in ALL), np.float32([0, -0.0]), sample(I, 0)]
    agree(each(ir.unique), *vectors)


@covers("reduce")
@pytest.mark.parametrize("kind", KINDS)
def test_reduce(kind):
    dtypes = NUMBERS + [ir.BOOL] * (kind in ("max", "min"))
    operands = [*samples(dtypes, 3, 20), *samples(dtypes, 3, 0)]
    agree(each(lambda x: reduce(x, kind=kind, axes=(1,))), *operands, knowing=RANK, absolute=1)
    special = np.float32([[1, np.nan, 2], [np.inf, 0, 1], [-np.inf] * 3])[:, None]
    operands = [special, sample(I, 2, 3, 9), sample(I, 0, 3, 1), sample(F, 2, 0, 3)]

    def reductions(*choices):
        return each(lambda x: [reduce(x, kind=kind, axes=a, keepdims=k) for a, k in choices])

    choices = itertools.product((None, (), (-1,), (0, 2), (1, -2, 0)), (False, True))
    agree(reductions(*choices), *operands, absolute=1)
    choices = (None, False), ((-1, -3), True), ((1,), False)
    agree(reductions(*choices), *operands, knowing=["nothing"], absolute=1)


@covers("arg_reduce")
@pytest.mark.parametrize("kind", ["max", "min"])
def test_arg_reduce(kind):
    both = each(lambda x: [ir.arg_reduce(x, kind=kind, axis=axis) for axis in (1, -1)])
    agree(both, *(shuffled_edges(dtype, 3) for dtype in ALL[:-1]), knowing=RANK)
    agree(both, np.full((1, 2), np.nan), sample(F, 0, 2), sample(I, 2, 3, 4), knowing=ANY)


@covers("cumulative")
@pytest.mark.parametrize("kind", KINDS)
def test_cumulative(kind):
    first = each(lambda x: ir.cumulative(x, kind=kind, axis=0))
    agree(first, *samples(NUMBERS, 9, 2), sample(I, 0, 2), knowing=["shape"], absolute=1)
    agree(first, np.float32([1, 3, np.nan, 2]), sample(I, 0, 2), knowing=RANK)
    agree(lambda x: ir.cumulative(x, kind=kind, axis=-1), sample(I, 2, 70), knowing=["nothing"])


@covers("softmax")
def test_softmax():
    masked = np.float32([[-np.inf, 0, 1], [-np.inf] * 3, [np.nan, 0, 1], [1000, 0, -1000]])
    every = each(
        lambda x: [ir.softmax(x, axis=a, log=log) for a in (0, -1) for log in (False, True)]
    )
    agree(every, *samples(FLOATS, 3, 4), masked, sample(F, 0, 3), knowing=ANY, absolute=0.1)


@covers("top_k")
@pytest.mark.parametrize("largest", [True, False])
def test_top_k(largest):
    def top(x):
        return [y for k in (0, 1, 5, ir.dim(x, -1)) for y in ir.top_k(x, k, largest=largest)]

    agree(each(top), *(shuffled_edges(dtype, 2) for dtype in NUMBERS), knowing=RANK, slack=0)
    agree(each(top), sample(F, 0, 6), sample(I, 2000) % 5, knowing=["shape", "nothing"], slack=0)
    agree(lambda x: ir.top_k(x, 0, largest=largest), sample(F, 2, 0), slack=0)


@covers("search_sorted")
@pytest.mark.parametrize("side", ["left", "right"])
def test_search_sorted(side):
    def search(ordered, queries):
        return ir.search_sorted(ordered, queries, side=side)

    def own(x):
        ordered = np.sort(edges(x.dtype).astype(F) if x.dtype == ir.BFLOAT16 else edges(x.dtype))
        return [search(ordered.astype(x.dtype).repeat(n), x) for n in (0, 1, 4)]

    agree(each(own), *map(edges, NUMBERS), knowing=RANK)
    agree(own, sample(I, 0, 2), knowing=["nothing"])
    for length in (0, 8):
        agree(search, np.sort(sample(I, 3, length) % 9), sample(I, 3, 5) % 11 - 1)
    agree(search, np.arange(100) * 2, np.arange(-1, 201).reshape(2, -1))


@covers("matmul", "einsum")
def test_contractions():
    def products(x):
        return [
            ir.matmul(x, x, transpose_a=True),
            ir.matmul(x, x[0], transpose_b=True),
            ir.matmul(x[0], x, transpose_a=True),
            ir.einsum("bij,bkj->kbi", x, x),
            ir.einsum("Bij,Bij,cij->B", x, x, x),
            ir.einsum("bij->j", x),
            ir.einsum("bij,bkj->ik", x[:1], x),
            ir.einsum("bij,bij->ji", x[:1], x),
            ir.einsum("ii,->i", ir.matmul(x[0], x[0], transpose_a=True), ir.constant(2, x.dtype)),
        ]

    square = each(lambda x: ir.einsum("ij,kj->ik", x, x))
    agree(square, *samples(NUMBERS, 3, 4), knowing=["shape"], absolute=4)
    for x in (sample(I, 2, 3, 4), sample(F, 2, 0, 4), sample(F, 2, 3, 0)):
        agree(products, x)
    agree(ir.matmul, sample(F, 0, 2, 3), sample(F, 3, 4), knowing=ANY)


GEOMETRIES = [
    ((7,), (3,), {"strides": (2,), "dilations": (2,), "padding": ((1, 4),)}),
    ((5, 6), (2, 3), {"strides": (1, 2), "dilations": (1, 1), "padding": ((0, 1), (0, 0))}),
    ((3, 2, 2), (1, 2, 3), {"strides": (2, 1, 2), "dilations": (1,) * 3, "padding": ((0, 0),) * 3}),
]


@covers("conv", "pool")
@pytest.mark.parametrize(("space", "window", "geometry"), GEOMETRIES)
def test_windows(space, window, geometry):
    def slide(x):
        return [
            ir.conv(x, sample(x.dtype, *window, 4, 3), **geometry),
            ir.conv(x, sample(x.dtype, *window, 2, 6), groups=2, **geometry),
            *(ir.pool(x, kind=kind, window=window, **geometry) for kind in ("sum", "max")),
        ]

    dtypes = NUMBERS if len(space) == 1 else [F, I]
    agree(each(slide), *samples(dtypes, 2, *space, 4), knowing=["shape"], absolute=4)
    holed = sample(F, 1, *space, 4)
    holed.flat[5] = np.nan
    operands = holed, sample(F, 0, *space, 4), sample(I, 1, *space, 4)
    agree(each(slide), *operands, knowing=["nothing"], absolute=4)


@covers("random")
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_random(dtype):
    def draw(shape):
        kinds = ("uniform", "uniform", "normal")
        return [ir.random(shape, dtype=dtype, distribution=kind) for kind in kinds]

    uniform, other, normal = Case(draw, [[200, 100]], "shape").in_onnxruntime()
    assert uniform.shape == normal.shape == (200, 100)
    assert 0 <= uniform.min() < 0.01 < 0.99 < uniform.max() < 1
    assert (uniform != other).mean() > 0.9
    assert abs(normal.astype(float).mean()) < 0.1 and abs(normal.astype(float).std() - 1) < 0.1


def coordinates(rows, rank):
    return np.array(rows, I).reshape(len(rows), rank)


def fixed_width(function, *arrays):
    """Only the number of entries is dynamic, as in a model."""

    def applied(indices, *rest):
        known = [
            ir.ensure_shape(x, shape=np.shape(a)) for x, a in zip(rest, arrays[1:], strict=True)
        ]
        return function(ir.ensure_shape(indices, shape=(None, arrays[0].shape[1])), *known)

    return applied, *arrays


@covers("sparse_reshape")
@pytest.mark.parametrize(
    ("rows", "old", "new"),
    [
        ([[1, 2], [0, 1], [0, 1]], [2, 3], [-1, 2]),
        ([[0, 5], [-1, 0], [9, 9]], [2, 3], [-1, 3]),
        ([[0, -1], [-1, 0], [1, -1], [-3, -2], [9, 9]], [2, 3], [3, 1, 2]),
        ([], [0, 3], [-1, 5]),
        ([], [3, 0], [5, 0]),
        ([[0, 0]], [0, 3], [0, 3]),
        ([[]], [], [1, -1]),
        ([[0, 0]], [1, 1], []),
        ([[2**63 - 2]], [2**63 - 1], [7, -1]),
        ([[3037000498] * 2], [3037000499] * 2, [-1]),
        ([[2**62, 1]], [2, 4], [4, 2]),
    ],
)
def test_sparse_reshape(rows, old, new):
    indices, old, new = coordinates(rows, len(old)), np.array(old, I), np.array(new, I)
    agree(*fixed_width(ir.sparse_reshape, indices, old, new), knowing=RANK)
    agree(lambda i, old: ir.sparse_reshape(i, old, new), indices, old, knowing=["shape"])


@pytest.mark.parametrize(
    ("old", "new"),
    [
        *(([2, 3], new) for new in ([-1, -1], [-2, -3], [4, 2], [4, -1], [0, -1])),
        ([1, 1], [-1, -1]),
        ([-2, -3], [6]),
        ([0, 3], [3, 0]),
        ([2**32, 2**32], [2**32, 2**32]),
        ([2**62, 2], [-1]),
    ],
)
def test_sparse_reshape_fails(old, new):
    both_fail(*fixed_width(ir.sparse_reshape, coordinates([[0, 0]], 2), old, new))


@covers("sparse_reorder")
@pytest.mark.parametrize(("count", "rank"), [(0, 2), (3, 0), (40, 1), (3000, 3)])
def test_sparse_reorder_is_stable(count, rank):
    indices = np.random.default_rng(0).choice(edges(I), (count, rank))
    for values in (np.arange(count), sample(ir.STRING, count)):
        agree(*fixed_width(ir.sparse_reorder, indices, values))


@covers("tree_ensemble")
@pytest.mark.parametrize("aggregate", ["sum", "min", "max"])
@pytest.mark.parametrize("shape", [(0, 3), (200, 3), (2, 4, 3)])
def test_tree_ensemble(aggregate, shape):
    x = np.random.default_rng(0).choice(EDGES_OF_SPLITS, shape)
    agree(lambda x: forest_on(ir.with_rank(x, len(shape)), 2, 2, aggregate), x)


@covers("sparse_product")
@pytest.mark.parametrize(("left", "right"), [(0, 3), (3, 0), (30, 20)])
def test_sparse_product(left, right):
    rng = np.random.default_rng(0)
    a, b = ([rng.integers(-2, 4, (n, 2)), rng.integers(-4, 5, n) / 4] for n in (left, right))
    agree(ir.sparse_product, *a, *b)


@covers("sparse_fill_empty_rows")
@pytest.mark.parametrize(
    ("rows", "count"),
    [([[2, 3], [0, 2], [2, 1], [0, -1]], 5), ([[1, 0], [0, 1]], 2), ([], 2), ([], 0)],
)
def test_sparse_fill_empty_rows(rows, count):
    for dtype in (F, ir.STRING):
        operands = coordinates(rows, 2), sample(dtype, len(rows)), sample(dtype), count
        agree(ir.sparse_fill_empty_rows, *operands, knowing=ANY, slack=0)


@covers("sparse_to_dense")
@pytest.mark.parametrize(
    ("rows", "shape", "ordered"),
    [
        ([[0, 1], [1, 0], [1, 2]], [2, 3], True),
        ([[1, 1], [0, 1], [1, 1], [1, 1]], [2, 3], False),
        ([], [0, 3], True),
        ([], [2], False),
        ([[]], [], False),
    ],
)
def test_sparse_to_dense(rows, shape, ordered):
    def densify(indices, shape, *values):
        default = [edges(x.dtype)[-1:].reshape(()) for x in values]
        pairs = zip(values, default, strict=True)
        return [ir.sparse_to_dense(indices, *pair, shape, ordered=ordered) for pair in pairs]

    operands = coordinates(rows, len(shape)), np.array(shape, I), *samples(ALL, len(rows))
    agree(*fixed_width(densify, *operands), knowing=RANK, slack=0)


@covers("embedding_bag")
@pytest.mark.parametrize("combiner", ["sum", "mean", "sqrtn"])
def test_embedding_bag(combiner):
    def bags(table, ids, rows, weights, mask):
        bag = {"combiner": combiner}
        return [
            ir.embedding_bag(table, ids, rows, 4, **bag),
            ir.embedding_bag(table, ids, rows, 4, weights, weighted=True, **bag),
            ir.embedding_bag(table, ir.select(mask, ids, -7), rows, 4, mask, masked=True, **bag),
            ir.embedding_bag(table, ids, rows, 4, weights, mask, weighted=True, masked=True, **bag),
        ]

    ids, rows = np.int32([4, 0, 4, 2, 1]), np.array([3, 0, 3, 1, 1])
    weights, mask = np.array([2, 3, 5, 1, -1]), np.array([True, False, True, True, True])
    for dtype in FLOATS + [I, np.dtype("u1")] * (combiner == "sum"):
        operands = sample(dtype, 5, 3), ids, rows, weights.astype(dtype), mask
        agree(bags, *operands, knowing=RANK, absolute=1)
    agree(bags, sample(F, 5), ids, rows, weights.astype(F), mask, knowing=["shape"], absolute=1)
    agree(bags, sample(F, 5, 2, 2), ids[:0], rows[:0], sample(F, 0), mask[:0], knowing=RANK)


def test_embedding_bag_of_maxima():
    def bag(table, ids, rows):
        return ir.embedding_bag(table, ids, rows, 4, combiner="max")

    table = np.array([[-1, np.nan], [-2, 5], [-np.inf, -3]])
    for dtype in FLOATS:
        agree(bag, table.astype(dtype), np.int32([0, 1, 2]), np.array([3, 3, 1]), knowing=RANK)


@covers("unpack_bytes", "widening_bag")
def test_small_tables():
    def lookups(packed, halves, ids):
        bags = [ir.widening_bag(x, ids, ids // 2, 3, combiner="mean") for x in (packed, halves)]
        return [ir.unpack_bytes(ir.gather(packed, ids[:, None])), *bags]

    table = np.random.default_rng(0).normal(size=(5, 3))
    operands = pack_rows(table), table.astype(np.float16), np.array([4, 0, 1])
    agree(lookups, *operands, knowing=["shape"], absolute=1)


@covers("string_index", "join", "regex_match")
def test_strings():
    def text(x):
        keys = np.array([b"bc", b"", "é".encode()], object)
        return [
            ir.text.string_index(keys, x),
            ir.text.string_index(keys[:0], x),
            ir.text.join(x, ir.constant(b"!"), x, separator=b", "),
            ir.text.join(x, separator=b""),
            ir.text.regex_match(x, pattern=b"."),
        ]

    agree(each(text), sample(ir.STRING, 3, 4), sample(ir.STRING, 0), sample(ir.STRING))


MATRIX = np.ones((2, 3), F)
PAIRS = np.array([[0, 1], [0, 0]])
GEOMETRY = {"strides": (2,), "dilations": (1,), "padding": ((0, 0),)}


def densified(ordered):
    return lambda i: ir.sparse_to_dense(i, [1, 2], 0, [2, 3], ordered=ordered)


def scattered(policy):
    return lambda i: ir.scatter_nd(
        MATRIX, ir.ensure_shape(i, shape=(None, 2)), np.ones(1, F), out_of_range=policy
    )


FAILURES = {
    "negative index": (ir.gather, MATRIX, [-1]),
    "index past the end": (ir.gather, MATRIX, [2]),
    "index that is good in 32 bits": (ir.gather, MATRIX, [2**32]),
    "index before the start": (lambda x, i: x[i], MATRIX, -3),
    "negative coordinate": (ir.gather_nd, MATRIX, [[0, -1]]),
    "coordinate past its axis": (ir.gather_nd, MATRIX, [[0, 3]]),
    "other batch size": (lambda x, i: ir.gather(x, i, axis=1, batch_dims=1), MATRIX, [[0]]),
    "negative element": (lambda x, i: ir.gather_elements(x, i, axis=1), MATRIX, [[-1]]),
    "negative scatter": (scattered("error"), [[1, -1]]),
    "scatter past its axis": (scattered("wrap"), [[0, 3]]),
    "too few updates": (scattered("skip"), PAIRS),
    "unsorted": (densified(True), PAIRS),
    "repeated": (densified(True), PAIRS * 0),
    "outside the dense shape": (densified(False), PAIRS * 3),
    "negative row": (lambda i: ir.sparse_fill_empty_rows(i, [1, 2], 0, 2), PAIRS - 1),
    "too many values": (lambda v: ir.sparse_reorder(PAIRS, v), [1, 2, 3]),
    "negative id": (lambda i: ir.embedding_bag(MATRIX, i, [0], 1), [-1]),
    "negative bag": (lambda i: ir.embedding_bag(MATRIX, [0], i, 1), [-1]),
    "other shape": (lambda x: ir.ensure_shape(x, shape=(None, 4)) + 1.0, MATRIX),
    "other size": (ir.reshape, MATRIX, [4, -1]),
    "broadcast to less": (ir.broadcast_to, MATRIX, [1, 3]),
    "broadcast to a lower rank": (ir.broadcast_to, MATRIX[:1, :1], [1]),
    "negative padding": (lambda x, widths: ir.pad(x, 0.0, widths), MATRIX, PAIRS - 1),
    "negative count": (ir.iota, -1),
    "k too large": (ir.top_k, MATRIX, 4),
    "nothing to pick": (lambda x: ir.arg_reduce(x, kind="max", axis=1), MATRIX[:, :0]),
    "small input": (lambda x: ir.conv(x, np.ones((5, 3, 1), F), **GEOMETRY), MATRIX[None]),
}


@pytest.mark.parametrize("name", FAILURES)
def test_what_numpy_refuses_fails(name):
    both_fail(*FAILURES[name])
