"""Compare a TensorFlow function with its lowering: in NumPy, and jitted with poisoned padding."""

import numpy as np
import pytest
import tensorflow as tf

from jax_kernels.runtime.host.rules import bind_host_op
from sparsejit.converter import ir, passes
from sparsejit.converter.errors import InputError
from sparsejit.converter.ir.interpreter import Interpreter
from sparsejit.converter.tf.files import parse_graph_def
from sparsejit.converter.tf.importer import TfFrontEnd


def array(x):
    """As the runtime holds it: strings as objects, Python floats as float32."""
    if isinstance(x, np.ndarray | np.generic) and x.dtype.kind not in "SU":
        return np.asarray(x)
    probe = np.asarray(x)
    if probe.dtype.kind in "SU":
        encode = np.frompyfunc(lambda s: s.encode() if isinstance(s, str) else s, 1, 1)
        return np.asarray(encode(np.array(x, object)), object)
    return probe.astype(np.float32) if probe.dtype == np.float64 else probe


def batch_specs(arguments):
    """The first axis of each argument is dynamic."""
    return [
        tf.TensorSpec((None, *x.shape[1:]) if x.ndim else (), tf.as_dtype(x.dtype))
        for x in arguments
    ]


def lower(function, specs):
    """The concrete function, and its optimised graph, which takes the arguments in order."""
    names = [f"argument_{i}" for i in range(len(specs))]
    specs = [tf.TensorSpec(s.shape, s.dtype, name) for s, name in zip(specs, names, strict=True)]

    def flat(*arguments):
        return tf.nest.flatten(function(*arguments), expand_composites=True)

    concrete = tf.function(flat, autograph=False).get_concrete_function(*specs)
    model = parse_graph_def(concrete.graph.as_graph_def(add_shapes=True).SerializeToString())
    outputs = [tensor.name for tensor in concrete.outputs]
    module = TfFrontEnd(model, outputs=outputs, bind=bind_host_op).lower({})
    graph = passes.optimize(module.graph)
    ir.validate(graph)
    given = dict(zip(module.inputs, graph.inputs, strict=True))
    unused = [ir.Value(ir.TensorType(np.dtype(s.dtype.as_numpy_dtype), None)) for s in specs]
    inputs = [given.get(f"{name}:0", spare) for name, spare in zip(names, unused, strict=True)]
    return concrete, ir.Graph(inputs, graph.nodes, graph.outputs)


def assert_matches(function, *cases, specs=None, jit=True, rtol=1e-4, atol=1e-5):
    """Each case is a tuple of arguments. Where TensorFlow raises, we must raise InputError.

    By default only the first axis of each argument is dynamic. One compilation serves all cases
    of a similar size, so put many ops in `function` and many cases in one call.
    """
    cases = [[array(x) for x in case] for case in cases]
    concrete, graph = lower(function, specs or batch_specs(cases[0]))

    def oracle(case):
        return [x.numpy() for x in concrete(*map(tf.constant, case))]

    assert_runs_match(oracle, graph, cases, jit=jit, rtol=rtol, atol=atol)


def assert_runs_match(oracle, graph, cases, *, jit=True, rtol=1e-4, atol=1e-5):
    """`assert_matches`, for a lowered graph and a function that gives TensorFlow's answers."""
    runners = {"NumPy": Interpreter(graph, bind_host_op)}
    if jit:
        from jax_kernels.runtime import Options, Pipeline

        runners["jitted"] = Pipeline(graph, Options(poison=True, smallest_bucket=8))
    answered = 0
    for number, case in enumerate(cases):
        try:
            expected = [np.asarray(x, object if type(x) is bytes else None) for x in oracle(case)]
        except tf.errors.OpError:
            for run in runners.values():
                with pytest.raises(InputError):
                    run(case)
            continue
        answered += 1
        for name, run in runners.items():
            results = zip(run(case), expected, graph.outputs, strict=True)
            for output, (got, want, value) in enumerate(results):
                where = f"{name}, case {number}, output {output}"
                assert ir.fits(got.shape, value.shape), f"{where}: not of type {value.type}"
                assert_same(got, array(want), where, rtol, atol)
    assert answered, "TensorFlow rejected every case"


def assert_same(got, want, where="", rtol=1e-4, atol=1e-5):
    assert (got.dtype, got.shape) == (want.dtype, want.shape), where
    if ir.is_float(want.dtype):
        got, want = got.astype(np.float64), want.astype(np.float64)
        np.testing.assert_allclose(got, want, rtol, atol, err_msg=where)
    else:
        np.testing.assert_array_equal(got, want, err_msg=where)
