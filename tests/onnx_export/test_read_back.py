"""An exported model, read by our own front end."""

import numpy as np
import pytest

from jax_kernels.runtime import Options, Pipeline
from sparsejit.converter import ir, passes
from sparsejit.converter.errors import InputError, ModelError
from sparsejit.converter.ir import Module, Spec
from sparsejit.converter.ir.interpreter import Interpreter
from sparsejit.converter.onnx.export import to_onnx
from sparsejit.converter.onnx.importer import OnnxFrontEnd
from tests.onnx_export.harness import module_of, sample
from tests.onnx_import.harness import results_of, session_of

F = ir.FLOAT32


@pytest.fixture(scope="module")
def module():
    inputs = {
        "ids": Spec(ir.INT64, (None, None), sparse=True, aliases=("ids", "ids_1", "ids_2")),
        "scale": Spec(F, None, aliases=("scale:0",)),
    }
    with ir.Builder().active() as builder:
        indices, ids, shape, scale = (
            builder.input(t) for s in inputs.values() for t in s.part_types()
        )
        indices, ids = ir.sparse_reorder(indices, ids)
        indices, ids, *_ = ir.sparse_fill_empty_rows(indices, ids, 0, shape[0])
        table = ir.weight(sample(F, 9, 4), "table")
        bags = ir.embedding_bag(table, ids, indices[:, 0], shape[0], combiner="mean")
        flat_indices, flat_shape = ir.sparse_reshape(indices, shape, [-1])
        graph = builder.finish([bags * scale, flat_indices, ids, flat_shape])
    outputs = {"bags": Spec(F, None), "flat": Spec(ir.INT64, (None,), sparse=True)}
    return Module(graph, inputs, outputs)


def test_the_interface_and_the_answers_are_the_same(module):
    found = OnnxFrontEnd(to_onnx(module)).lower({})
    assert (found.inputs, found.outputs) == (module.inputs, module.outputs)
    executable = Pipeline(passes.optimize(found.graph), Options(poison=True, smallest_bucket=8))
    request = [np.array(x) for x in ([[2, 1], [0, 3], [2, 0]], [8, 1, 5], [4, 5], F.type(2))]
    for got, expected in zip(executable(request), Interpreter(module.graph)(request), strict=True):
        np.testing.assert_allclose(got, expected, rtol=1e-6, strict=True)
    assert not executable.demoted
    request[1][0] = -1
    with pytest.raises(InputError, match="an id is out of range"):
        executable(request)


def test_random_numbers_stay_fresh():
    def draw():
        return [ir.random([500], dtype=F, distribution=kind) for kind in ("uniform", "normal")]

    run = Interpreter(OnnxFrontEnd(to_onnx(module_of(draw, []))).lower({}).graph)
    (uniform, normal), (again, _) = run([]), run([])
    assert normal.min() < 0 <= uniform.min() and uniform.max() < 1 < normal.max()
    assert (uniform != again).any()


def test_parts_that_are_no_longer_whole_stay_flat(module):
    assert list(OnnxFrontEnd(to_onnx(module), ["flat/values"]).outputs) == ["flat/values"]


@pytest.mark.parametrize("text", ["{", "[]", '{"inputs": {"ids": 1}}'])
def test_bad_metadata_is_refused(module, text):
    model = to_onnx(module)
    model.metadata_props[0].value = text
    with pytest.raises(ModelError):
        OnnxFrontEnd(model)


def test_an_exported_mean_of_nothing_is_still_nan():
    """ONNX's own ReduceMean gives 0."""
    with ir.Builder().active() as builder:
        graph = builder.finish([ir.reduce_mean(builder.input(ir.TensorType(F, (2, None))), 1)])
    model = to_onnx(Module(graph, {"x": Spec(F, (2, None))}, {"y": Spec(F, (2,))}))
    x = np.zeros((2, 0), F)
    for [mean] in session_of(model).run(None, {"x": x}), results_of(model, x):
        np.testing.assert_array_equal(mean, [np.nan] * 2)
