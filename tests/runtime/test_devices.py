import os
import subprocess
import sys
from pathlib import Path

import jax
import pytest

from jax_kernels import native
from jax_kernels.runtime import Options, Pipeline
from jax_kernels.runtime.devices import xla_options
from sparsejit.converter import ir
from sparsejit.converter.errors import Error
from tests.runtime.graphs import build, f32, floats

GRAPH = build(ir.exp, f32(None))


def test_tables_are_split_over_a_mesh_and_never_gathered():
    four = {"XLA_FLAGS": "--xla_force_host_platform_device_count=4", "JAX_PLATFORMS": "cpu"}
    done = subprocess.run(
        [sys.executable, "-m", "tests.runtime.mesh_checks"],
        env=os.environ | four,
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
    )
    assert done.stdout.strip() == "all meshes agree", done.stderr[-3000:]


@pytest.mark.parametrize("device", ["cpu", jax.devices("cpu")[0]])
def test_a_device_is_named_or_given(device):
    run = Pipeline(GRAPH, Options(device))
    assert run([floats(2)])[0].shape == (2,) and run.weights.device.platform == "cpu"


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="this machine has an accelerator")
@pytest.mark.parametrize(("device", "extra"), [("gpu", "cuda"), ("tpu", "tpu")])
def test_an_absent_device_says_what_to_install(device, extra):
    with pytest.raises(Error, match=rf"no {device.upper()}.*sparsejit\[{extra}\]"):
        Pipeline(GRAPH, Options(device))


def test_a_tuning_option_that_xla_does_not_know_is_dropped(monkeypatch):
    run = Pipeline(GRAPH)
    monkeypatch.setitem(xla_options._CPU_OPTIONS, "xla_cpu_no_such_option", True)
    assert run([floats(2)])[0].shape == (2,)


def test_other_devices_and_mesh_axes_are_refused():
    with pytest.raises(Error, match="device must be 'cpu', 'gpu', 'tpu'"):
        Pipeline(GRAPH, Options("cuda:0"))
    with pytest.raises(Error, match=r"not \['batch'\]"):
        Pipeline(GRAPH, Options(jax.make_mesh((1,), ("batch",))))


@pytest.mark.parametrize("name", ["kernels", "text"])
def test_the_native_modules_were_built(name):
    with native.using("native"):
        assert native.module(name) is not None
