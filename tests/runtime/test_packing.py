"""The native packer, against its Python twin."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from jax_kernels import native
from jax_kernels.runtime import Options, Pipeline
from jax_kernels.runtime.calling import packing
from jax_kernels.runtime.calling.lanes import ResidentLane
from jax_kernels.runtime.routes import Route, noting_routes
from sparsejit.converter import ir
from sparsejit.converter.ir.interpreter import Interpreter
from tests.runtime.graphs import assert_same_runs, build, f32, floats, i64, ints


@pytest.mark.parametrize("poison", [False, True])
@pytest.mark.parametrize("kernels", ["native", "portable"])
def test_arrays_of_any_layout_are_packed(kernels, poison):
    def model(x, flags, shape):
        return [
            x + 1.0,
            ~flags,
            ir.broadcast_to(ir.reduce_sum(x), shape),
            ir.cast(x, ir.BFLOAT16)[:, 0:1],
        ]

    graph = build(model, f32(None, None), ir.TensorType(ir.BOOL, (None,)), i64(2))
    run = Pipeline(graph, Options(kernels=kernels, poison=poison, smallest_bucket=8))
    blocks = [
        floats(8, 5),
        floats(7, 4),
        floats(3, 8).T,
        floats(9, 9)[::2, ::-3],
        floats(0, 2),
        floats(4, 0),
    ]
    cases = [[x, floats(len(x)) > 0, ints([3, 9, 2, 9])[::2]] for x in blocks]
    with noting_routes() as routes:
        assert_same_runs(run, Interpreter(graph), cases)
    assert routes == {Route.NATIVE_PACKER if kernels == "native" else Route.PORTABLE_PACKER}
    (runner,) = (s.runner for s in run.stages[0].seats.in_order if all(map(s.runner.fits, cases)))
    x, flags, shape = cases[0]
    misfits = [
        [floats(999, 5), flags, shape],
        [x[0], flags, shape],
        [x.astype(np.float64), flags, shape],
    ]
    misfits += [
        [x, flags, ints([-1, 2])],
        [x, flags, ints([1, 2, 3])],
        [x, flags],
    ]
    for case in misfits:
        assert not runner.fits(case)
        with pytest.raises(ValueError, match="does not fit"):
            runner(case)


@pytest.mark.parametrize("kernels", ["native", "portable"])
def test_padding_holds_what_it_is_told_to(kernels):
    with native.using(kernels):
        routines = native.module("text") or packing
    layout = packing.Layout.of([(ir.INT64, (3,)), (ir.FLOAT32, (2, 3)), (ir.INT64, ())])
    inputs = [(ir.FLOAT32, 2, 1), (ir.INT64, 0, 2)]
    paddings = [np.int64(0).tobytes(), np.float32(7).tobytes()]
    pack = routines.Packer(layout.buffers, layout.places, inputs, [0, 0], [2, 3], paddings, 0)
    sizes, data = buffers = [np.full(size, 3, dtype) for dtype, size in layout.buffers]
    pack([np.ones((1, 2), np.float32), np.int64(9)], 5, buffers)
    assert (sizes.tolist(), data.tolist()) == ([1, 2, 5, 9], [1, 1, 7, 7, 7, 7])


@pytest.mark.parametrize("kernels", ["native", "portable"])
def test_int64_is_narrowed_only_if_all_of_it_is_small(kernels):
    with native.using(kernels):
        routines = native.module("text") or packing
    layout = packing.Layout.of([(ir.INT64, (3,)), (ir.INT32, (40, 2))])
    paddings = [bytes(8), bytes(4)]
    pack = routines.Packer(
        layout.buffers, layout.places, [(ir.INT64, 2, 1)], [0, 0], [40, 2], paddings, 99
    )
    _, data = buffers = [np.full(size, 3, dtype) for dtype, size in layout.buffers]
    ids = np.resize([99, -99, 5], (37, 2))
    for given in (ids, ids[::-1], ids[:, :1]):
        pack([given], 0, buffers)
        padded = np.pad(given, [(0, 3), (0, 2 - given.shape[1])])
        np.testing.assert_array_equal(data.reshape(40, 2), padded)
    for large in (100, -100, 1 << 32, 2**63 - 1, 2**63 - 99, -(2**63), 99 - 2**63):
        for place in (0, 36):
            spoilt = ids.copy()
            spoilt[place, 1] = large
            assert not pack.fits([spoilt])
            with pytest.raises(ValueError, match="does not fit"):
                pack([spoilt], 0, buffers)


@pytest.mark.parametrize("kernels", ["native", "portable"])
def test_narrowing_reads_the_elements_of_any_kind_of_array(kernels):
    with native.using(kernels):
        routines = native.module("text") or packing
    layout = packing.Layout.of([(ir.INT64, (2,)), (ir.INT32, ()), (ir.INT32, (3,))])
    inputs, paddings = [(ir.INT64, 0, 1), (ir.INT64, 1, 2)], [bytes(8), bytes(4)]
    pack = routines.Packer(layout.buffers, layout.places, inputs, [0], [3], paddings, 99)
    _, data = buffers = [np.full(size, 3, dtype) for dtype, size in layout.buffers]
    for vector in (
        np.array([5, 100, -6])[::2],
        np.array([5, -6], np.longlong),
        np.broadcast_to(np.int64(5), 3),
        np.frombuffer(b"\0" + np.arange(3).tobytes(), np.int64, offset=1),
        np.zeros(0, np.int64),
    ):
        pack([np.int64(-99), vector], 0, buffers)
        assert data.tolist() == [-99, *np.pad(vector, (0, 3 - len(vector)))]
        assert not pack.fits([np.int64(100), vector])
    for vector in (np.array([5, 6, 100])[::2], np.zeros(2, ">i8"), np.zeros(2, np.int32)):
        assert not pack.fits([np.int64(0), vector])


def test_small_requests_use_resident_buffers_and_share_none_with_another_thread():
    run = Pipeline(build(lambda x: ir.cumulative(x, kind="sum"), i64(None)), Options())
    run([np.arange(64)])
    (seat,) = run.stages[0].seats.in_order
    assert [type(lane) for lane in seat.runner._idle] == [ResidentLane]

    def call(number):
        request = np.full(60 + number % 5, number)
        return np.array_equal(seat.runner([request]).outputs[0], request.cumsum())

    with ThreadPoolExecutor(4) as threads:
        assert all(threads.map(call, range(2000)))
    large = np.arange(1 << 16)
    assert np.array_equal(run([large])[0], large.cumsum())
    assert not run.stages[0].seats.in_order[-1].runner._idle


def test_an_inconsistent_layout_is_refused():
    with native.using("native"):
        routines = native.module("text")
    with pytest.raises(ValueError, match="inconsistent"):
        routines.Unpacker([(ir.INT64, 2)], [(0, 0, 3, (3,))], [], [])
    with pytest.raises(ValueError, match="inconsistent"):
        routines.Unpacker([(ir.INT64, 2)], [(0, 0, 2, (2,))], [2], [])
