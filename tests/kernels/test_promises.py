"""No portable form promises XLA anything false of its indices, whatever the padding holds."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jax_kernels import native
from jax_kernels.padded import platforms, repeatable
from jax_kernels.runtime import Options, Pipeline, bind_host_op
from sparsejit.converter.ir.interpreter import Interpreter
from tests.accelerators.compiling import stand_in
from tests.kernels import test_transformations as padded_kernels
from tests.kernels.promises import watched
from tests.kernels.subjects import SUBJECTS
from tests.kernels.support import compiled, quickly
from tests.runtime import test_rules as rules
from tests.runtime.graphs import assert_same_runs

# The other public kernels index through the padded ones.
OWN_INDEXING = (
    "csr_transpose",
    "embedding_bag",
    "gather_elements",
    "grouped_bag",
    "sparse_softmax",
    "sparse_sparse_matmul",
    "top_k",
)


def test_each_false_promise_is_seen():
    def liar(x, places):
        return (
            x.at[places].set(1, mode="drop", unique_indices=True),
            x.at[places].add(1, mode="drop", indices_are_sorted=True),
            x.at[places].get(mode="promise_in_bounds"),
            x.at[places].get(mode="fill"),
        )

    with watched() as promises:
        quickly(liar)(np.zeros(3), np.array([3, 3, 0]))
    assert sorted(promises.broken) == [
        "indices_are_sorted in scatter-add of float32[3]",
        "promise_in_bounds in gather of float32[3]",
        "unique_indices in scatter of float32[3]",
    ]


@pytest.mark.parametrize("platform", ["cpu", "gpu"])
def test_padded_kernels_on_poison_and_bad_indices(x64, platform, monkeypatch):
    monkeypatch.setattr(repeatable, "_LARGEST_DIRECT", 0)
    arrays = padded_kernels.INDICES, padded_kernels.VALUES, padded_kernels.DENSE

    def everything(indices, values, dense, count):
        rows = jnp.where(jnp.arange(len(values)) < count, indices[:, 0] & 1, -1)
        sparse = repeatable.segment_sum(values, rows, 99)
        return padded_kernels.everything(indices, values, dense, count), sparse

    with watched() as promises, native.using("portable"), platforms.tracing_for(platform):
        program = compiled(everything, *arrays, 0)
        for count in (0, padded_kernels.COUNT, padded_kernels.CAPACITY):
            jax.block_until_ready(program(*arrays, count))
    assert promises.checked > 20 and not promises.broken


def test_public_kernels_and_their_gradients():
    rng = np.random.default_rng(0)
    operands = {name: [draw(rng) for draw in SUBJECTS[name].operands] for name in OWN_INDEXING}

    def loss(operands):
        results = [SUBJECTS[name].call(*own) for name, own in operands.items()]
        return sum(jnp.sin(jnp.asarray(x, float)).sum() for x in jax.tree.leaves(results))

    with watched() as promises, native.using("portable"):
        gradient = jax.value_and_grad(loss, allow_int=True)
        jax.block_until_ready(quickly(gradient)(operands))
    assert promises.checked > 20 and not promises.broken


@pytest.mark.parametrize("family", [rules.moves, rules.columns])
def test_programs_for_a_gpu_are_right_on_poisoned_padding(family):
    graph = rules.graph_of(family)
    with watched() as promises, stand_in("gpu") as device:
        run = Pipeline(graph, Options(device, "portable", poison=True, smallest_bucket=8))
        assert_same_runs(run, Interpreter(graph, bind_host_op), [rules.CASES[3]])
    assert promises.checked and not promises.broken
