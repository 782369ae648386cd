"""Runs a function of Values in NumPy and, exported, in onnxruntime."""

import numpy as np
import onnxruntime
import pytest
from onnxruntime.capi import onnxruntime_pybind11_state as state

from jax_kernels.runtime.host.rules import bind_host_op
from sparsejit.converter import ir
from sparsejit.converter.errors import InputError
from sparsejit.converter.ir.interpreter import Interpreter
from sparsejit.converter.onnx.export import to_onnx

RUNTIME_ERRORS = (state.Fail, state.InvalidArgument, state.RuntimeException)
INTEGERS = [dtype for dtype in ir.DTYPES.values() if ir.is_integer(dtype)]
FLOATS = [dtype for dtype in ir.DTYPES.values() if ir.is_float(dtype)]
NUMBERS = INTEGERS + FLOATS
ALL = [*NUMBERS, ir.BOOL, ir.STRING]

_TOLERANCES = {"float16": 2e-3, "bfloat16": 2e-2, "float32": 1e-5, "float64": 1e-12}


def session(model, threads=1):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = threads
    source = str(model) if not hasattr(model, "graph") else model.SerializeToString()
    return onnxruntime.InferenceSession(source, options)


def run(model, feeds):
    def recoded(method, array):
        if array.dtype != ir.STRING:
            return array
        return np.array([method(item) for item in array.flat], object).reshape(array.shape)

    results = session(model).run(None, {k: recoded(bytes.decode, v) for k, v in feeds.items()})
    return [recoded(str.encode, result) for result in results]


def module_of(function, types):
    with ir.Builder().active() as builder:
        inputs = [builder.input(type) for type in types]
        results = function(*inputs)
        graph = builder.finish([results] if isinstance(results, ir.Value) else results)

    def specs(prefix, values):
        return {f"{prefix}{i}": ir.Spec(x.dtype, x.shape) for i, x in enumerate(values)}

    return ir.Module(graph, specs("x", graph.inputs), specs("y", graph.outputs))


class Case:
    """`knowing` says what the graph knows of its operands: "shape", "rank" or "nothing"."""

    def __init__(self, function, arrays, knowing):
        arrays = [np.asarray(array) for array in arrays]
        # onnxruntime takes no bfloat16 from NumPy.
        self.feeds = [x.astype(np.float32) if x.dtype == ir.BFLOAT16 else x for x in arrays]

        def wrapped(*inputs):
            operands = [ir.cast(x, array.dtype) for x, array in zip(inputs, arrays, strict=True)]
            results = function(*operands)
            results = [results] if isinstance(results, ir.Value) else results
            self.dtypes = [x.dtype for x in results]
            return [ir.cast(x, ir.FLOAT32) if x.dtype == ir.BFLOAT16 else x for x in results]

        shapes = [{"shape": x.shape, "rank": (None,) * x.ndim}.get(knowing) for x in self.feeds]
        self.module = module_of(wrapped, map(ir.TensorType, (x.dtype for x in self.feeds), shapes))

    def in_numpy(self):
        return Interpreter(self.module.graph, bind_host_op)(self.feeds)

    def in_onnxruntime(self):
        return run(to_onnx(self.module), dict(zip(self.module.inputs, self.feeds, strict=True)))


def agree(function, *arrays, knowing=("shape", "rank"), slack=1.0, absolute=0.0):
    """Floats may differ by `slack` times their type's tolerance, and `absolute` times it."""
    for known in knowing:
        case = Case(function, arrays, known)
        results = zip(case.in_onnxruntime(), case.in_numpy(), case.dtypes, strict=True)
        for number, (found, expected, dtype) in enumerate(results):
            where = f"result {number} of type {dtype}, knowing the {known}"
            assert (found.dtype, found.shape) == (expected.dtype, expected.shape), where
            if ir.is_float(dtype):
                rtol = _TOLERANCES[dtype.name] * slack
                atol = max(rtol * absolute, slack * np.finfo(found.dtype).tiny)
                wide = found.astype(float), expected.astype(float)
                np.testing.assert_allclose(*wide, rtol, atol, err_msg=where)
            else:
                np.testing.assert_array_equal(found, expected, where)


def both_fail(function, *arrays, match=None):
    case = Case(function, arrays, "rank")
    with pytest.raises(InputError):
        case.in_numpy()
    with pytest.raises(RUNTIME_ERRORS, match=match):
        case.in_onnxruntime()


def sample(dtype, *shape, seed=0):
    """Random elements; integers use their whole range."""
    generator = np.random.default_rng([seed, *shape])
    if ir.is_integer(dtype):
        return generator.integers(*ir.finite_range(dtype), shape, dtype, endpoint=True)
    if dtype == ir.STRING:
        return np.asarray(
            np.array([b"", b"a", b"bc", "é".encode()], object)[
                generator.integers(4, size=shape), ...
            ]
        )
    numbers = np.asarray(generator.standard_normal(shape))
    return np.asarray(numbers > 0) if dtype == ir.BOOL else numbers.astype(dtype)


def edges(dtype):
    """The values on which an implementation is most likely to go wrong."""
    if dtype in (ir.BOOL, ir.STRING):
        return np.array([False, True] if dtype == ir.BOOL else [b"", b"a", b"ab"], dtype)
    low, high = ir.finite_range(dtype)
    if ir.is_float(dtype):
        sizes = [0, 1e-3, 0.5, 1, 1.5, 2.5, 7, 300, high, np.inf]
        return np.array([np.nan, *sizes, *(-size for size in sizes[1:])]).astype(dtype)
    sizes = [0, 1, 2, 7, 33, 64, 2**31 + 1, 2**32 - 1, 2**32 + 5, 2**53 + 1, high - 1, high]
    values = {low, low + 1, *sizes, *(-size for size in sizes)}
    return np.array(sorted(v for v in values if low <= v <= high), dtype)
