"""Each core op under poisoned padding, at lengths 0, 1, the capacity, and one more."""

import jax
import numpy as np
import pytest

from jax_kernels import QuantizedTable
from jax_kernels.runtime import Options, Pipeline
from jax_kernels.runtime.compiling.building import lowered_for
from jax_kernels.runtime.host.rules import HOST_RULES
from jax_kernels.runtime.staging.tensor import RULES
from sparsejit.converter import ir
from sparsejit.converter.errors import InputError
from tests.ir.forests import forest_on
from tests.runtime.graphs import assert_jit_agrees, build, f32, floats, i64, ints

WINDOW = {"strides": (2,), "dilations": (1,), "padding": ((1, 1),)}


def elementwise(x, n):
    whole = ir.absolute(n) + 1
    results = [
        ir.select(x > 0.0, x, 1.0),
        ir.cast(x * 100.0, ir.INT32),
        ir.bitcast(n, dtype=ir.INT32),
    ]
    for name, op in ir.ELEMENTWISE.items():
        arity = 2 if name in BINARY else 1
        operands = [whole, whole % 3 + 1] if name in INTEGER else [ir.sigmoid(x), ir.exp(x)]
        results.append(op(*operands[:arity]))
    return [*results, ir.power(whole, whole + 70), n / whole, ir.truncate_mod(n, whole)]


INTEGER = {"not", "and", "or", "xor", "shift_left", "shift_right", "floor_divide"}
BINARY = INTEGER - {"not"} | set(
    "add subtract multiply divide floor_mod truncate_mod power atan2 maximum minimum equal "  # noqa: SIM905
    "not_equal less less_equal".split()
)


def moves(x, n):
    rows, columns = ir.dim(x, 0), ir.dim(x, 1)
    flat = ir.flatten(x)
    return [
        flat,
        ir.reshape(flat, [columns, rows]),
        ir.reshape(ir.transpose(x, perm=(1, 0)), [rows, 1, columns]),
        ir.concat(x, x[1:], x[:1], axis=0),
        ir.concat(x[:, ::2], x, axis=1),
        x[::-1, -2:],
        x[rows // 2 :: 2, columns - 1 : 0 : -1],
        ir.tile(x, [2, 3]),
        ir.tile(ir.constant([1.0, 2.0]), [rows]),
        ir.pad(x, 7.0, ir.reshape([1, 2, rows, 0], [2, 2])),
        ir.broadcast_to(ir.ensure_shape(x, shape=(None, None))[:, None], [rows, 2, columns]),
        ir.squeeze(x[None], axes=(0,)),
        ir.iota(rows + columns),
    ]


def reductions(x, n):
    longer = ir.concat(x, ir.zeros([1, ir.dim(x, 1)], ir.FLOAT32))
    ordered = ir.cumulative(ir.absolute(ir.flatten(x)), kind="sum")
    image = ir.transpose(x, perm=(1, 0))[..., None]
    return [
        *(ir.reduce(x, kind=kind, axes=(0,)) for kind in ("sum", "prod", "max", "min")),
        ir.reduce_mean(x),
        ir.arg_reduce(longer, kind="min", axis=0),
        ir.softmax(x, axis=0),
        *ir.top_k(x, ir.minimum(ir.dim(x, 1), 2)),
        *ir.top_k(ir.flatten(n), ir.size(n), largest=False),
        ir.search_sorted(ordered, ir.flatten(x), side="right"),
        ir.matmul(x, x, transpose_a=True),
        ir.einsum("ab,cb,c->a", x, x, ir.reduce_sum(x, 1)),
        ir.conv(image, floats(3, 1, 2), **WINDOW),
        ir.pool(image, kind="max", window=(3,), **WINDOW),
        ir.random(ir.shape(x), dtype=ir.FLOAT32, distribution="uniform") < 1.0,
    ]


def sparse(x, n):
    cells = ir.nonzero(x > 0.0)
    values, shape = ir.gather_nd(x, cells), ir.shape(x)
    first, inverse = ir.unique(ir.flatten(n))
    turned, _ = ir.sparse_reshape(cells, shape, [ir.dim(x, 1), ir.dim(x, 0)])
    ir.check(values > 0.0, values, message="junk was checked: {0}")
    return [
        first,
        inverse,
        ir.gather(x, n, axis=1, out_of_range="zero"),
        ir.gather(x, ir.flatten(n), out_of_range="zero"),
        ir.gather(x, n, axis=1, batch_dims=1, out_of_range="zero"),
        ir.gather_elements(x, n, axis=0, out_of_range="zero"),
        ir.scatter_nd(x, n[:, :1], x, reduction="add", out_of_range="skip"),
        *ir.sparse_reorder(turned[:, ::-1], values),
        *ir.sparse_product(cells, values, cells[:, ::-1], values),
        *ir.sparse_fill_empty_rows(cells, values, -1.0, shape[0]),
        ir.sparse_to_dense(cells, values, 0.0, shape, ordered=True),
        ir.embedding_bag(
            x, cells[:, 0], cells[:, 1], shape[1], values, weighted=True, combiner="mean"
        ),
    ]


def control(x, n):
    def grow(i, total, kept):
        return i + 1, total + ir.reduce_sum(x[i]), ir.concat(kept, x[i : i + 1])

    looped = ir.loop(lambda i, *_: i < ir.dim(x, 0), grow, [0, ir.constant(0.0), x[:0]])
    # The arm that is not taken would raise on an empty batch.
    return [*looped, *ir.branch(ir.dim(x, 0) > 0, lambda: [x[0]], lambda: [ir.constant([1.0])])]


def columns(x, n):
    cells = ir.nonzero(x > 0.0)
    ids, rows, slots = (
        ir.cast(y, ir.INT32) for y in (cells[:, 1] % 5, cells[:, 0], cells[:, 1] % 4)
    )
    layout = [(0, "mean"), (1, "sum"), (0, "sqrtn"), (2, "take")]
    rest = ir.gather_nd(x, cells), floats(5, 3), floats(6, 9), floats(7, 3)
    return ir.columns.grouped_bag(
        ir.dim(x, 0), ids, rows, slots, *rest, layout=layout, weighted=True
    )


def layers(x, n):
    parts = ir.reduce_sum(x, 1)[:, None], ir.tanh(ir.reduce_sum(x, 1))[:, None] * floats(2)
    stack = [(True, ("add", "maximum")), (False, ("multiply",))]
    operands = floats(10), floats(5, 3), *parts
    return [
        ir.layers.dense(floats(14), floats(5, 3), floats(5, 4), *parts, layers=stack),
        *ir.layers.top_dense(
            ir.minimum(ir.dim(x, 1), 4), *operands, layers=stack[:1], largest=True
        ),
    ]


def small_tables(x, n):
    cells, table = ir.nonzero(x > 0.0), floats(20, 5)
    packed = ir.constant(QuantizedTable.from_dense(table).data)
    entries = cells[:, 1], cells[:, 0], ir.dim(x, 0)
    return [
        ir.unpack_bytes(ir.gather(packed, cells[:, 0])),
        ir.widening_bag(packed, *entries, combiner="mean"),
        ir.widening_bag(table.astype(np.float16), *entries),
    ]


def trees(x, n):
    features = ir.stack([ir.reduce_sum(x, 1), ir.reduce_max(x, 1), ir.reduce_min(x, 1)], 1)
    return [
        forest_on(features, groups=2, width=1),
        forest_on(ir.stack([x, -x, x * x], 2), groups=1, width=3, aggregate="max"),
    ]


FAMILIES = [trees, elementwise, moves, reductions, sparse, control, columns, layers, small_tables]
CASES = [
    [floats(rows, columns), (floats(rows, columns, seed=1) * 3).astype(np.int64)]
    for rows, columns in [(8, 3), (0, 3), (1, 1), (5, 16), (9, 2)]
]


def graph_of(family):
    return build(family, f32(None, None), i64(None, None))


@pytest.mark.parametrize("family", FAMILIES)
def test_padding_never_reaches_a_result(family):
    assert_jit_agrees(graph_of(family), CASES)


@pytest.mark.parametrize("family", FAMILIES)
def test_portable_programs_are_right_and_lower_for_accelerators(family):
    cases = CASES[:3] if family is sparse else CASES[:1]
    run = assert_jit_agrees(graph_of(family), cases, "portable")
    (pool,) = run.stages
    lowered = lowered_for(
        ["cuda", "tpu"], pool.graph, pool.programs[0].plan, run.weights, run.options
    )
    for platform, text in lowered.items():
        assert "callback" not in text and "sparsejit_" not in text, platform


def test_atan_of_more_than_the_widest_vector():
    assert_jit_agrees(build(ir.atan, f32(None)), [[floats(136)]])


def test_every_core_op_has_a_rule_and_a_case():
    assert set(ir.OPS) == {*RULES, *HOST_RULES, "join_columns"}
    covered = {node.op for family in FAMILIES for node in graph_of(family).walk()}
    assert set(RULES) - covered == {"custom"}


@pytest.mark.parametrize("padding", [((0, 0), (0, 0)), ((2, 1), (0, 3))])
def test_depthwise_convolutions(padding):
    geometry = {"strides": (2, 1), "dilations": (1, 2), "padding": padding, "groups": 3}
    graph = build(
        lambda x: [ir.conv(x, floats(3, 2, 1, filters), **geometry) for filters in (3, 6)],
        f32(None, None, None, 3),
    )
    shapes = [(2, 8, 7), (0, 3, 3), (1, 2, 2), (3, 5, 8), (1, 0, 1)]
    assert_jit_agrees(graph, [[floats(*shape, 3)] for shape in shapes])


@pytest.mark.parametrize("out_of_range", ["error", "wrap", "zero"])
def test_a_loop_takes_a_wide_row_in_each_turn(out_of_range):
    def model(x, order):
        def turn(i, state):
            return i + 1, ir.tanh(state + ir.gather(x, order[i], out_of_range=out_of_range))

        return ir.loop(lambda i, _: i < ir.dim(order, 0), turn, [0, ir.reduce_sum(x, 0)])[1]

    graph = build(model, f32(None, None, 64), i64(None))
    orders = [[2, 0, 1], [], [-1], [0, 3], [-4]]
    cases = [[floats(3, rows, 64), ints(order)] for rows in (2, 5, 0) for order in orders]
    assert_jit_agrees(graph, cases)


def test_a_length_that_is_sometimes_one_broadcasts():
    graph = build(lambda a, b: [a + b, ir.broadcast_to(a, ir.shape(a * b))], f32(None), f32(None))
    pairs = [(3, 3), (3, 2), (1, 4), (4, 1), (1, 0), (5, 5), (2, 3)]
    assert_jit_agrees(graph, [[floats(a), floats(b)] for a, b in pairs])


def test_a_reshape_follows_a_target_from_the_request():
    graph = build(ir.reshape, f32(None, None), i64(2))
    targets = [[3, 4], [-1, 2], [6, -1], [5, -1], [-1, -1], [12, 1], [0, 4], [-2, -6]]
    assert_jit_agrees(graph, [[floats(2, 6), ints(target)] for target in targets])


def test_sizes_wrap_as_int32_does():
    graph = build(lambda n: ir.iota(ir.int64(ir.cast(n, ir.INT32) * 2**16) // 2**30 + 2), i64())
    assert_jit_agrees(graph, [[ints(n)] for n in (1, 2**14, 2**15, 2**16 + 2**14, 2**40, -1)])


def test_a_rank_that_the_data_decides_runs_on_the_host():
    graph = build(
        lambda x: ir.exp(ir.squeeze(ir.gather_nd(x, ir.nonzero(x > 0.0)), axes=None)), f32(None)
    )
    assert_jit_agrees(graph, [[np.float32([1, -1])], [np.float32([1, 2])]], demoted=["squeeze"])


def test_an_error_names_the_node_the_position_and_the_value():
    run = Pipeline(
        build(lambda i: ir.gather(floats(5, 2), i), i64(None, None)), Options(poison=True)
    )
    with pytest.raises(InputError, match=r"TheOp node 'the_node': index 8589934597 at position 4 "):
        run([ints([[0, 1, 2], [3, 2**33 + 5, 9]])])
    assert run([ints([[4]])])[0].shape == (1, 1, 2)
    assert not jax.config.jax_enable_x64


def test_a_failed_check_stops_a_loop_that_would_never_end():
    def model(n):
        ir.check(n >= 0, n, message="{0} is negative")
        return ir.loop(lambda i: ir.not_equal(i, n), lambda i: [i + 1], [0])

    with pytest.raises(InputError, match="-1 is negative"):
        Pipeline(build(model, i64()))([ints(-1)])
