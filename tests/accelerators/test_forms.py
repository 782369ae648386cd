"""What a GPU or a TPU gets in place of what its compiler rejects: exact on the CPU, and lowered."""

from types import SimpleNamespace

import numpy as np
import pytest

from jax_kernels.runtime import Options, Pipeline, Session, bind_host_op
from jax_kernels.runtime.devices.float64 import RefusedOnDevice
from jax_kernels.runtime.devices.xla_options import compile_for
from sparsejit.converter import ir
from sparsejit.converter.errors import ModelError
from sparsejit.converter.ir.interpreter import Interpreter
from sparsejit.converter.stored import StoredModule
from tests.accelerators import counting
from tests.accelerators.compiling import Compilers, stand_in
from tests.runtime.graphs import assert_jit_agrees, build, f32, floats


def wrapping(dtype, *shape):
    """Integers of the type's whole range, so that every product and sum overflows."""
    limits = np.iinfo(dtype)
    return np.random.default_rng(shape).integers(limits.min, limits.max, shape, dtype, True)


def typed(dtype, *shape):
    return ir.TensorType(np.dtype(dtype), shape)


def lowered(platform, graph, request):
    compilers = Compilers(platform)
    with compilers.runtime() as device:
        Pipeline(graph, Options(device))(request)
    return [each.lowered for each in compilers.built]


def op_names(programs):
    return {name for program in programs for name, _, _ in counting.operations(program)}


def products(x, y):
    return [
        ir.matmul(x, y, transpose_b=True),
        ir.matmul(x, x[:1], transpose_a=True)[0],
        ir.einsum("abc,dc->dab", x, y),
        ir.einsum("abc,dc,aec->e", x, y, x),
        ir.einsum("abc,dc->", x, y[:, :1]),
        ir.einsum("aab,cb->ca", ir.matmul(y, y, transpose_b=True)[..., None], y[:, :1]),
    ]


@pytest.mark.parametrize(("dtype", "kernels"), [(np.int64, "native"), (np.uint64, "portable")])
def test_products_of_64_bit_integers_wrap_exactly_and_need_no_dot(dtype, kernels):
    graph = build(products, typed(dtype, 2, None, None), typed(dtype, None, None))
    sizes = [(3, 5, 4), (0, 5, 2), (2, 0, 3)]
    cases = [[wrapping(dtype, 2, m, k), wrapping(dtype, n, k)] for m, k, n in sizes]
    assert_jit_agrees(graph, cases, kernels)
    [program] = lowered("tpu", graph, cases[0])
    assert "stablehlo.dot_general" not in op_names([program])


@pytest.mark.parametrize("dtype", [np.uint8, np.int32, np.int64])
def test_integer_convolutions_wrap_exactly_and_need_no_convolution(dtype):
    def model(x):
        uneven = {"strides": (2, 1), "dilations": (1, 2), "padding": ((2, 1), (0, 3))}
        line = {"strides": (3,), "dilations": (1,), "padding": ((0, 0),)}
        return [
            ir.conv(x, wrapping(dtype, 3, 2, 2, 6), groups=2, **uneven),
            ir.conv(x, wrapping(dtype, 1, 2, 1, 8), groups=4, **uneven),
            ir.conv(ir.reduce_sum(x, 1), wrapping(dtype, 2, 4, 3), **line),
        ]

    graph = build(model, typed(dtype, None, None, None, 4))
    cases = [[wrapping(dtype, *shape, 4)] for shape in [(2, 8, 7), (0, 3, 3), (1, 0, 1), (3, 5, 8)]]
    assert_jit_agrees(graph, cases, "portable")
    [program] = lowered("cuda", graph, cases[0])
    assert not {"stablehlo.convolution", "stablehlo.dot_general"} & op_names([program])


def test_light_float64_work_stays_off_a_tpu_and_is_exact():
    def model(x, features):
        scaled = ir.cast(ir.minimum(x, 9.0), ir.FLOAT32)[:, None] * features
        scores = ir.matmul(scaled, ir.weight(floats(2, 1), "dense"))
        widened = ir.cast(scores, ir.FLOAT64) * 0.0 + x[:, None]
        return [*ir.unique(x), ir.bitcast(x, dtype=ir.INT64), widened]

    graph = build(model, typed(np.float64, None), f32(None, 2))
    request = [np.array([1 + 2.0**-52, 1, 1e300, 1e299, 1, 1e-300, 0]), floats(7, 2)]
    with stand_in("tpu") as device:
        results = Pipeline(graph, Options(device, "portable"))(request)
    for got, want in zip(results, Interpreter(graph, bind_host_op)(request), strict=True):
        np.testing.assert_array_equal(got, want, strict=True)
    [program] = lowered("tpu", graph, request)
    assert "stablehlo.dot_general" in op_names([program]) and not counting.beyond_a_tpu(program)
    [program] = lowered("cuda", graph, request)
    assert "float64 stablehlo.bitcast_convert" in counting.beyond_a_tpu(program)


@pytest.mark.parametrize("in_a_loop", [False, True])
def test_heavy_float64_work_is_refused_for_a_tpu_before_any_request(in_a_loop):
    def model(x):
        if not in_a_loop:
            return ir.matmul(x, x)
        return ir.loop(lambda i, _: i < 3, lambda i, y: [i + 1, ir.matmul(y, y)], [0, x])

    graph = build(model, typed(np.float64, 2, 2))
    remedy = r"TheOp \(a TPU has no exact float64: load with device='cpu' .*\) at the_node$"
    with stand_in("tpu") as device, pytest.raises(RefusedOnDevice, match=remedy):
        Pipeline(graph, Options(device))


def test_bitcast_and_random_refuse_types_that_no_program_gives():
    with pytest.raises(ModelError, match="bitcast does not give tensors of type bool"):
        build(lambda x: ir.bitcast(x, dtype=ir.BOOL), f32(None))
    with pytest.raises(ModelError, match="random gives floats, not int32"):
        build(lambda x: ir.random(ir.shape(x), dtype=ir.INT32, distribution="normal"), f32(None))


def test_a_loaded_model_gets_32_bit_programs_on_an_accelerator():
    graph = build(lambda ids: ir.gather(floats(5, 2), ids), typed(np.int64, None))
    specs = {"ids": ir.Spec(ir.INT64, (None,))}, {"y": ir.Spec(ir.FLOAT32, (None, 2))}
    with stand_in("gpu") as device:
        session = Session(StoredModule(ir.Module(graph, *specs)), Options(device, "portable"))
        np.testing.assert_array_equal(session(ids=[4, 0])["y"], floats(5, 2)[[4, 0]])
    [pool] = session.pipeline_for([]).stages
    assert pool.programs[0].narrow_inputs == (0,)


def test_a_gpu_leaves_matrix_products_to_cublas():
    options = compile_for("gpu", SimpleNamespace(compile=dict), 0.0)
    assert options == {"xla_gpu_enable_triton_gemm": False}
