"""The native packer, against its Python twin."""

import numpy as np
import pytest

from jax_kernels import native
from jax_kernels.runtime import Options, Pipeline
from sparsejit.converter import ir
from sparsejit.converter.ir.interpreter import Interpreter
from tests.runtime.graphs import assert_same_runs, build, f32, floats, i64, ints


def test_arrays_of_any_layout_take_the_quick_way():
    def model(x, flags, shape):
        return [
            x + 1.0,
            ~flags,
            ir.broadcast_to(ir.reduce_sum(x), shape),
            ir.cast(x, ir.BFLOAT16)[:, 0:1],
        ]

    graph = build(model, f32(None, None), ir.TensorType(ir.BOOL, (None,)), i64(2))
    run = Pipeline(graph, Options(kernels="native", smallest_bucket=8))
    blocks = [
        floats(8, 5),
        floats(7, 4),
        floats(3, 8).T,
        floats(9, 9)[::2, ::-3],
        floats(0, 2),
        floats(4, 0),
    ]
    cases = [[x, floats(len(x)) > 0, ints([3, 9, 2, 9])[::2]] for x in blocks]
    for _ in range(2):
        assert_same_runs(run, Interpreter(graph), cases)
    (program,) = run.stages[0].programs.lanes[8]
    assert all(isinstance(program.offer(case), list) for case in cases)
    x, flags, shape = cases[0]
    misfits = [
        [floats(9, 5), flags, shape],
        [x[0], flags, shape],
        [x.astype(np.float64), flags, shape],
    ]
    misfits += [
        [x, flags, ints([-1, 2])],
        [x, flags, ints([1, 2, 3])],
        [x, flags],
        [x, None, shape],
    ]
    assert [program.offer(case) for case in misfits] == [None] * len(misfits)


def test_an_inconsistent_layout_is_refused():
    with native.using("native"):
        routines = native.module("text")
    with pytest.raises(ValueError, match="inconsistent"):
        routines.Unpacker([(ir.INT64, 2)], [(0, 0, 3, (3,))], [], [])
    with pytest.raises(ValueError, match="inconsistent"):
        routines.Unpacker([(ir.INT64, 2)], [(0, 0, 2, (2,))], [2], [])
