"""The harness must catch a fault wherever it sits, and name the node."""

import dataclasses

import jax.numpy as jnp
import numpy as np
import pytest

from jax_kernels import native
from jax_kernels.runtime.staging.tensor import RULES
from sparsejit.conformance.checking import check_model
from sparsejit.converter import ir, passes
from sparsejit.converter.lowering import Lowering
from sparsejit.converter.onnx import export
from sparsejit.converter.passes.rewriting import rewrite
from sparsejit.converter.tf.registry import LOWERINGS
from tests.conformance.models import CHAIN_REQUEST, save_lookup

BAD_ID = {**CHAIN_REQUEST, "ids": [9, 10, 4]}


def with_data(tensor, change):
    return dataclasses.replace(tensor, source=change(tensor.data), elements=None, constant=None)


def swapped_pair(rule, trace, *operands):
    indices, values = rule(trace, *operands)
    return indices, with_data(values, lambda x: x.at[:2].set(x[:2][::-1]))


def off_by_one(rule, trace, *operands):
    indices, shape = rule(trace, *operands)
    return with_data(indices, lambda x: x.at[3, 1].add(1)), shape


def leaking_padding(rule, trace, x, **attrs):
    return rule(trace, dataclasses.replace(x, dims=x.capacities), **attrs)


def narrowed(rule, trace, x):
    return with_data(rule(trace, x), lambda y: y.astype(jnp.int32).astype(y.dtype))


def swallowed_error(rule, trace, *operands, **attrs):
    return rule(trace, *operands, **{**attrs, "out_of_range": "zero"})


def plant(monkeypatch, op, fault):
    rule = RULES[op]
    monkeypatch.setitem(RULES, op, lambda *args, **attrs: fault(rule, *args, **attrs))


def first_failure(model, request, oracles, **options):
    report = check_model(model, request, oracles=oracles, **options)
    assert not report.ok
    assert str(report.failures[0].divergence).splitlines()[0] in str(report)
    return report.failures[0]


def test_the_sound_model_passes_and_rejects_what_the_oracles_reject(chain, oracles):
    report = check_model(chain, [CHAIN_REQUEST, BAD_ID], oracles=oracles)
    assert [result.status for result in report.results] == ["pass"] * 4
    assert "both reject it" in report.results[2].message
    assert "TensorFlow is the independent witness" in str(report)


@pytest.mark.parametrize(
    ("op", "fault", "request_", "output", "node", "evidence"),
    [
        ("sparse_reorder", swapped_pair, CHAIN_REQUEST, "scaled", "reorder", "2 of 5 elements"),
        ("sparse_reshape", off_by_one, CHAIN_REQUEST, "rows", "reshape", "[3, 1]: 1, expected 0"),
        ("reduce", leaking_padding, CHAIN_REQUEST, "total", "total", "nan"),
        ("negative", narrowed, CHAIN_REQUEST, "key", "negate", "-1, expected -1099511627777"),
        ("gather", swallowed_error, BAD_ID, "found", "lookup", "answers what the oracle rejects"),
    ],
)
def test_a_fault_in_a_padded_rule(
    chain, oracles, monkeypatch, op, fault, request_, output, node, evidence
):
    plant(monkeypatch, op, fault)
    found = first_failure(chain, request_, oracles, outputs=[output]).divergence
    assert found.node.endswith(f"Call/{node}")
    assert found.stage == f"the jitted program ({op})"
    assert evidence in found.fault
    assert found.inputs


def test_a_fault_in_a_native_kernel(chain, oracles, monkeypatch):
    def only_native(rule, *args):
        return swapped_pair(rule, *args) if native.chosen() == "native" else rule(*args)

    monkeypatch.setenv("SPARSEJIT_KERNELS", "native")
    plant(monkeypatch, "sparse_reorder", only_native)
    found = first_failure(chain, CHAIN_REQUEST, oracles, outputs=["scaled"]).divergence
    assert (found.op, found.stage) == ("SparseReorder", "a native kernel (sparse_reorder)")


def test_a_fault_in_a_pass(chain, oracles, monkeypatch):
    def drop_exp(node, operands):
        return operands[0] if node.op == "exp" else None

    monkeypatch.setattr(passes, "optimize", lambda graph: rewrite(passes.prune(graph), drop_exp))
    found = first_failure(chain, CHAIN_REQUEST, oracles, outputs=["found"]).divergence
    assert (found.op, found.stage) == ("Exp", "a graph pass (exp)")


@pytest.mark.parametrize(
    ("op", "lowering", "request_", "evidence"),
    [
        ("Tanh", lambda x: ir.sigmoid(x), CHAIN_REQUEST, "the worst is at"),
        ("Neg", lambda x: -ir.cast(x, ir.INT32), CHAIN_REQUEST, "int32[2], expected int64[2]"),
        ("GatherV2", lambda x, i, axis: ir.gather(x, i % 10), BAD_ID, "the oracle raises"),
        ("GatherV2", lambda x, i, axis: ir.gather(x, i + 1), CHAIN_REQUEST, "sparsejit raises"),
    ],
)
def test_a_fault_in_a_lowering(chain, oracles, monkeypatch, op, lowering, request_, evidence):
    if op == "Neg":  # the nodes after it must still lower
        monkeypatch.setitem(LOWERINGS, "Mul", Lowering(lambda x, y: ir.cast(x, y.dtype) * y))
    monkeypatch.setitem(LOWERINGS, op, Lowering(lowering, ["batch_dims"]))
    output = {"Tanh": "total", "Neg": "key", "GatherV2": "found"}[op]
    failure = first_failure(chain, request_, oracles, outputs=[output])
    assert failure.oracle == "tensorflow"
    assert (failure.divergence.op, failure.divergence.stage) == (op, "its lowering")
    assert evidence in failure.divergence.fault


def test_a_fault_in_the_export(chain, oracles, monkeypatch):
    def faulty(module, to_onnx=export.to_onnx):
        model = to_onnx(module)
        for node in model.graph.node:
            node.op_type = "Sigmoid" if node.op_type == "Exp" else node.op_type
        return model

    monkeypatch.setattr(export, "to_onnx", faulty)
    failure = first_failure(chain, CHAIN_REQUEST, oracles, outputs=["found"])
    assert (failure.oracle, failure.divergence.op) == ("onnxruntime", "Exp")
    assert "export" in failure.divergence.stage


def test_a_fault_in_an_onnx_model(tmp_path, oracles, monkeypatch):
    monkeypatch.setattr(ir.OPS["sqrt"], "evaluate", np.cbrt)
    plant(monkeypatch, "sqrt", lambda rule, trace, x: with_data(x, jnp.cbrt))
    found = first_failure(save_lookup(tmp_path / "m.onnx"), {"ids": [3, 0]}, oracles).divergence
    assert (found.op, found.node, found.stage) == ("Sqrt", "root", "its lowering")
    assert found.inputs == ("'found:0': float32[2] = [4.0, 1.0]",)
