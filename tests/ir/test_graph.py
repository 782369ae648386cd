import numpy as np
import pytest

from sparsejit.converter import ir, passes
from sparsejit.converter.errors import ModelError
from sparsejit.converter.ir.interpreter import Interpreter
from tests.runtime.graphs import assert_same_runs, build, f32, floats, i64, ints


def ops(graph):
    return [node.op for node in graph.walk()]


def test_a_graph_prints_with_types_weights_and_origins():
    graph = build(lambda x: ir.matmul(x, ir.weight(floats(4, 2), "w")) + 1.0, f32(None, 4))
    assert str(graph).splitlines() == [
        "graph(%0: float32[?, 4]):",
        "  %1: float32[?, 2] = matmul(%0, @w, transpose_a=False, transpose_b=False)  # the_node",
        "  %2: float32[?, 2] = add(%1, 1.0)  # the_node",
        "  return %2",
    ]


def test_static_sizes_survive_shape_arithmetic():
    graph = build(lambda x: ir.reshape(x, [ir.dim(x, 0), ir.dim(x, 1) // 2, 2]), f32(None, 6))
    assert graph.outputs[0].shape == (None, 3, 2)


def test_validation_finds_a_malformed_graph():
    graph = build(lambda x: ir.log(ir.exp(x)), f32(None))
    with pytest.raises(ModelError, match="before it is defined"):
        ir.validate(ir.Graph(graph.inputs, graph.nodes[::-1], graph.outputs))
    with pytest.raises(ModelError, match="defines a value twice"):
        ir.validate(ir.Graph(graph.inputs, graph.nodes * 2, graph.outputs))
    graph.outputs[0].type = i64(None)
    with pytest.raises(ModelError, match="stated result types"):
        ir.validate(graph)


def test_dtypes_never_mix_silently():
    with pytest.raises(ModelError, match="float32 and int64"):
        build(lambda a, b: a + b, f32(), i64())


def test_prune_keeps_checks_and_drops_unused_loop_variables():
    def model(x, n):
        ir.exp(x)
        ir.check(n >= 0, message="negative")
        return ir.loop(lambda i, y: i < n, lambda i, y: [i + 1, ir.sin(y)], [0, x])[0]

    graph = passes.prune(build(model, f32(None), i64()))
    ir.validate(graph)
    assert ops(graph) == ["less_equal", "check", "while", "less", "add"]


def test_deduplicate_merges_equal_work_but_not_random_draws():
    def model(x):
        draw = [ir.random([2], dtype=ir.FLOAT32, distribution="normal") for _ in range(2)]
        return [x * 2.0, x * 2.0, x * -0.0, x * 0.0, *draw]

    assert ops(passes.deduplicate(build(model, f32(2)))) == ["random"] * 2 + ["multiply"] * 3


def test_fold_sees_that_sizes_are_equal():
    def model(x):
        y = ir.exp(x)
        narrow = ir.cast(ir.shape(y), ir.INT32)
        ir.require_same_length("x and y", x, y)
        return ir.reshape(y, ir.int64(narrow))[: ir.dim(x, 0)]

    assert ops(passes.prune(passes.fold(build(model, f32(None, None))))) == ["exp"]


def test_weights_fold_only_once_frozen():
    graph = build(lambda x: x * ir.sqrt(ir.weight(np.float32([4]), "w")), f32(None))
    assert ops(passes.optimize(graph)) == ["sqrt", "multiply"]
    assert ops(passes.optimize(passes.freeze(graph))) == ["multiply"]


def test_inline_flattens_a_guarded_check():
    def model(n):
        small = n < 3
        ir.branch(n < 5, list, lambda: ir.check(small, n, message="{0} is large"))
        return n

    graph = build(model, i64())
    flat = passes.inline(graph)
    assert "if" not in ops(flat)
    assert_same_runs(Interpreter(flat), Interpreter(graph), [[ints(n)] for n in (2, 4, 5)])
