"""Small graphs, and the comparison of their jitted runs with the NumPy evaluators."""

import numpy as np
import pytest

from jax_kernels.runtime import Options, Pipeline, bind_host_op
from sparsejit.converter import ir
from sparsejit.converter.errors import InputError
from sparsejit.converter.ir.interpreter import Interpreter


def f32(*shape):
    return ir.TensorType(ir.FLOAT32, shape)


def i64(*shape):
    return ir.TensorType(ir.INT64, shape)


def build(function, *types):
    with ir.Builder(ir.Source("the_node", "TheOp")).active() as builder:
        results = function(*map(builder.input, types))
        graph = builder.finish([results] if isinstance(results, ir.Value) else results)
    ir.validate(graph)
    return graph


def floats(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def ints(values):
    return np.array(values, np.int64)


def assert_same_runs(run, reference, cases):
    answered = 0
    for number, case in enumerate(cases):
        try:
            expected = reference(case)
        except InputError:
            with pytest.raises(InputError):
                run(case)
            continue
        answered += 1
        for output, (got, want) in enumerate(zip(run(case), expected, strict=True)):
            where = f"case {number}, output {output}"
            assert (got.dtype, got.shape) == (want.dtype, want.shape), where
            if ir.is_float(want.dtype):
                np.testing.assert_allclose(got, want, 1e-4, 1e-5, err_msg=where)
            else:
                np.testing.assert_array_equal(got, want, err_msg=where)
    assert answered


def assert_jit_agrees(graph, cases, kernels="native", demoted=()):
    on_a_gpu = {"narrow": True, "forms": "gpu"} if kernels == "portable" else {}
    executable = Pipeline(
        graph, Options(kernels=kernels, poison=True, smallest_bucket=8, **on_a_gpu)
    )
    assert_same_runs(executable, Interpreter(graph, bind_host_op), cases)
    assert [node.op for node in executable.demoted] == list(demoted)
    return executable


def lookup_graph(table):
    """Mean embeddings of a COO batch, through a dense layer."""

    def model(indices, ids, shape):
        bags = ir.embedding_bag(
            ir.weight(table, "table"), ids, indices[:, 0], shape[0], combiner="mean"
        )
        return ir.tanh(ir.matmul(bags, ir.weight(floats(table.shape[1], 20), "dense")))

    return build(model, i64(None, 2), i64(None), i64(2))


def coo_batch(rng, batch, per_row, vocabulary):
    counts = rng.poisson(per_row, batch)
    rows = np.repeat(np.arange(batch), counts)
    columns = np.arange(len(rows)) - np.repeat(np.cumsum(counts) - counts, counts)
    ids = rng.integers(vocabulary, size=len(rows))
    return [np.stack([rows, columns], 1), ids, ints([batch, counts.max(initial=0)])]


def history_graph(readable=True):
    """Real work on a [batch, longest, 64] tensor. A float hides the longest row from the host."""

    def model(lengths):
        longest = ir.reduce_max(lengths if readable else ir.cast(lengths, ir.FLOAT32))
        seen = ir.iota(ir.int64(longest)) < lengths[:, None]
        cells = ir.cast(seen, ir.FLOAT32)[:, :, None] * ir.weight(floats(64), "scale")
        return ir.reduce_max(ir.tanh(ir.matmul(cells, ir.weight(floats(64, 64), "dense"))), 1)

    return build(model, i64(None))
