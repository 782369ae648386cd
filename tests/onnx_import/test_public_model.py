"""A real transformer from Hugging Face, against onnxruntime."""

from pathlib import Path

import numpy as np
import pytest

from jax_kernels.runtime import Pipeline
from sparsejit.converter import passes
from sparsejit.converter.onnx.importer import OnnxFrontEnd
from tests.onnx_import.harness import POISONED, assert_same, session_of


@pytest.fixture(scope="module")
def path():
    hub = pytest.importorskip("huggingface_hub")
    try:
        return Path(hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    except OSError as error:
        pytest.skip(f"cannot download the model: {error}")


def test_minilm_lowers_once_and_runs_wholly_jitted(path):
    module = OnnxFrontEnd(path).lower({})
    run = Pipeline(passes.optimize(passes.freeze(module.graph)), POISONED)
    session, generator = session_of(path), np.random.default_rng(0)
    for batch, length in [(1, 1), (1, 7), (3, 5), (2, 19), (5, 17)]:
        lengths = generator.integers(1, length + 1, (batch, 1))
        inputs = {
            "input_ids": generator.integers(0, 30522, (batch, length)),
            "attention_mask": (np.arange(length) < lengths).astype(np.int64),
            "token_type_ids": generator.integers(0, 2, (batch, length)),
        }
        (got,) = run([inputs[name] for name in module.inputs])
        assert_same(got, session.run(None, inputs)[0], f"{batch} x {length}", atol=2e-5)
    assert run.demoted == [] and len(run.stages) == 1
    assert run.compilations <= 3
