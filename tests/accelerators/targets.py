"""The devices that programs are compiled for, none of which needs to be present.

This module does not import JAX: a target's variables must be set before anything does.
"""

import importlib.metadata
import os
import signal
import subprocess
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[2]

_JAX = importlib.metadata.version("jax")
_H100 = """
gpu_device_info {
  threads_per_block_limit: 1024 threads_per_warp: 32 shared_memory_per_block: 49152
  shared_memory_per_block_optin: 232448 shared_memory_per_core: 233472
  threads_per_core_limit: 2048 core_count: 132 fpus_per_core: 128
  block_dim_limit_x: 2147483647 block_dim_limit_y: 65535 block_dim_limit_z: 65535
  memory_bandwidth: 3352320000000 l2_cache_size: 52428800 clock_rate_ghz: 1.98
  device_memory_size: 84978434048 cuda_compute_capability { major: 9 }
  registers_per_core_limit: 65536 registers_per_block_limit: 65536
}
platform_name: "CUDA" dnn_version_info { major: 9 minor: 7 }
device_description_str: "NVIDIA H100 80GB HBM3"
"""
# Without these, libtpu asks a cloud's metadata server who it is, and reports its uptime.
_TPU_VARIABLES = {
    "TPU_SKIP_MDS_QUERY": "1",
    "TPU_ACCELERATOR_TYPE": "v5litepod-4",
    "TPU_WORKER_HOSTNAMES": "localhost",
    "TPU_WORKER_ID": "0",
    "ENABLE_RUNTIME_UPTIME_TELEMETRY": "0",
    "TPU_LOG_DIR": "disabled",
}
_FATAL_SIGNALS = ("SIGABRT", "SIGSEGV", "SIGBUS", "SIGILL", "SIGFPE", "SIGTRAP", "SIGTERM")


class Unavailable(Exception):
    """A target's compiler cannot be run here."""


@dataclass(frozen=True)
class Target:
    name: str
    platform: str  # as JAX's lowering names it
    packages: tuple[str, ...] = ()  # with none, programs are lowered and not compiled
    topology: Mapping[str, str] | None = None
    variables: Callable[[Path], Mapping[str, str]] = lambda packages: {}

    def environment(self, packages: Path) -> dict[str, str]:
        """For the process that compiles. Only that one has the packages on its path."""
        paths = [str(packages)] if self.packages else []
        paths += filter(None, [os.environ.get("PYTHONPATH")])
        own = {"JAX_PLATFORMS": "cpu", "PYTHONPATH": os.pathsep.join(paths)}
        own["JAX_ENABLE_COMPILATION_CACHE"] = "false"  # a program from a cache proves nothing
        return {**os.environ, **own, **self.variables(packages)}

    def device(self) -> Any:
        """One that can be compiled for, and not run. For a process with `environment` only."""
        from jax.experimental import topologies

        device = topologies.get_topology_desc(platform=self.platform, **self.topology).devices[0]
        for name in _FATAL_SIGNALS:  # libtpu's own handler looks for a socket to report to
            signal.signal(getattr(signal, name), signal.SIG_DFL)
        return device


def _cuda_variables(packages: Path) -> dict[str, str]:
    cuda = packages / "nvidia" / "cuda_nvcc"
    return {"XLA_FLAGS": f"--xla_gpu_cuda_data_dir={cuda} --xla_gpu_autotune_level=0"}


H100 = Target(
    "h100",
    "cuda",
    (f"jax-cuda12-pjrt=={_JAX}", f"jax-cuda12-plugin=={_JAX}", "nvidia-cuda-nvcc-cu12==12.9.*"),
    {"topology_name": "topo", "target_config": _H100, "topology": "1x1x1"},
    _cuda_variables,
)
TPU = Target(
    "tpu-v5e", "tpu", ("libtpu==0.0.42.*",), {"topology_name": "v5e:2x2"}, lambda _: _TPU_VARIABLES
)
TPU_LOWERED = Target("tpu-lowered", "tpu", variables=lambda _: _TPU_VARIABLES)
TARGETS = {target.name: target for target in (H100, TPU, TPU_LOWERED)}


def install(target: Target, folder: Path, uv: str) -> None:
    """The target's packages alone, in a folder of their own. Nothing is done a second time."""
    record, wanted = folder / "installed.txt", "\n".join(target.packages)
    if not target.packages or (record.exists() and record.read_text() == wanted):
        return
    command = [uv, "pip", "install", "--quiet", "--no-deps", "--python", sys.executable]
    done = _run([*command, "--target", str(folder), *target.packages])
    if done.returncode:
        raise Unavailable(f"{' '.join(target.packages)} cannot be installed: {done.stderr.strip()}")
    record.write_text(wanted)


def without_network() -> list[str]:
    """What to put before a command, so that it runs in a network namespace of its own."""
    prefix = ["unshare", "-n"] if os.geteuid() == 0 else ["unshare", "-r", "-n"]
    if (done := _run([*prefix, "true"])).returncode:
        raise Unavailable(
            f"the compilers only run without a network, and `{' '.join(prefix)}` cannot make a "
            f"network namespace here: {done.stderr.strip()}"
        )
    return prefix


def _run(command: list[str]) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(command, capture_output=True, text=True)
    except OSError as error:
        return subprocess.CompletedProcess(command, 1, "", f"{command[0]}: {error.strerror}")
