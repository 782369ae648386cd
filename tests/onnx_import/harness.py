"""Compare an ONNX model with onnxruntime: in NumPy, and jitted with poisoned padding."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper

from jax_kernels.runtime import Options, Pipeline
from jax_kernels.runtime.host.rules import bind_host_op
from sparsejit.conformance.suites.onnx_nodes import interpret
from sparsejit.converter import ir, passes
from sparsejit.converter.errors import InputError
from sparsejit.converter.ir.interpreter import Interpreter
from sparsejit.converter.onnx.importer import OnnxFrontEnd
from sparsejit.converter.onnx.tensors import as_stored, as_text

POISONED = Options(poison=True, smallest_bucket=8)


def parse(graph, opset=21, functions="", **initializers):
    """`graph` is in ONNX's text form, from its inputs on."""
    imports = f'"" : {opset}, "ai.onnx.ml" : 4, "com.microsoft" : 1, "local" : 1'
    header = f"<ir_version: 10, opset_import: [{imports}]>"
    model = onnx.parser.parse_model(f"{header} main {graph} {functions}")
    for name, array in initializers.items():
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(array), name))
    return model


def model_of(inputs, body, opset=21, functions="", **initializers):
    """Every tensor whose name starts with `y` is an output, of whatever type it turns out to be."""
    model = parse(f"({inputs}) => () {{ {body} }}", opset, functions, **initializers)
    names = [name for node in model.graph.node for name in node.output if name.startswith("y")]
    model.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, names))
    return model


def floats(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def ints(values):
    return np.array(values, np.int64)


def session_of(model):
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    return onnxruntime.InferenceSession(source, options, ["CPUExecutionProvider"])


def runners(model, jit=True):
    """The model must lower without seeing a request."""
    module = OnnxFrontEnd(model).lower({})
    graph = passes.optimize(passes.freeze(module.graph))
    ir.validate(graph)
    found = {"NumPy": Interpreter(graph, bind_host_op)}
    return module, found | ({"jitted": Pipeline(graph, POISONED)} if jit else {})


def assert_matches(model, *cases, jit=True, rejected=(), rtol=1e-4, atol=1e-5):
    """Each case lists the inputs. Both runtimes must refuse those that are `rejected`."""
    session = session_of(model)
    module, ways = runners(model, jit)
    for number, case in enumerate(cases):
        expected = session.run(None, dict(zip(module.inputs, map(np.asarray, case), strict=True)))
        for way, run in ways.items():
            results = run([*map(as_stored, case)])
            for (name, spec), got, want in zip(
                module.outputs.items(), results, expected, strict=True
            ):
                where = f"{way}, case {number}, output {name}"
                assert ir.fits(got.shape, spec.shape), f"{where}: not of type {spec}"
                assert_same(as_text(got), want, where, rtol, atol)
    for case in rejected:
        with pytest.raises(Exception, match="ONNXRuntimeError"):
            session.run(None, dict(zip(module.inputs, map(np.asarray, case), strict=True)))
        for run in ways.values():
            with pytest.raises(InputError):
                run([*map(as_stored, case)])
    if jit:
        assert not [(node.op, node.source) for node in ways["jitted"].demoted]


def assert_same(got, want, where="", rtol=1e-4, atol=1e-5):
    assert (got.dtype, got.shape) == (want.dtype, want.shape), where
    if ir.is_float(want.dtype):
        np.testing.assert_allclose(got, want, rtol, atol, err_msg=where)
    else:
        np.testing.assert_array_equal(got, want, err_msg=where)


def results_of(model, *inputs):
    return [x.tolist() for x in interpret(model, inputs)]
