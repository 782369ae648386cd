"""Programs as bytes. They are machine code, and good only where the same stamp holds."""

import dataclasses
import functools
import hashlib
import os
import platform
from pathlib import Path

import jax
import jaxlib
from jax.experimental import serialize_executable

import jax_kernels
from jax_kernels import native
from jax_kernels.padded import dispatch
from jax_kernels.runtime.calling.program import Program
from jax_kernels.runtime.devices.placement import Weights
from jax_kernels.runtime.options import Options
from sparsejit.converter import ir, limits


def shipped(program: Program) -> Program:
    """The program in a form that pickles."""
    code = program.code or serialize_executable.serialize(program.executable)
    return dataclasses.replace(program, executable=None, code=code)


def landed(program: Program, weights: Weights, options: Options) -> Program:
    with native.using(options.kernels):
        dispatch.register_handlers()
    code, inputs, outputs = program.code
    executable = serialize_executable.deserialize_and_load(
        code, inputs, outputs, weights.device.client, weights.devices
    )
    return dataclasses.replace(program, executable=executable)


def stamp(weights: Weights, options: Options) -> dict[str, str]:
    """All that a program depends on beside its graph, under names that a message can use."""
    device = weights.device
    settings = (
        options.kernels,
        options.poison,
        options.exact,
        options.narrow,
        options.forms,
        limits.max_loop_turns(),
    )
    return {
        "JAX version": f"{jax.__version__} {jaxlib.__version__}",
        "build of sparsejit": own_build(),
        "CPU": _cpu(),
        "device": f"{device.platform} {device.device_kind} {weights.arrangement}",
        "set of options": f"{settings} {os.environ.get('XLA_FLAGS', '')}",
    }


@functools.cache
def own_build() -> str:
    """A digest of the code that makes and reads programs, since a version names many builds."""
    folders = Path(jax_kernels.__file__).parent, Path(ir.__file__).parent
    files = [file for folder in folders for file in sorted(folder.rglob("*.py"))]
    with native.using("native"):
        modules = native.module("kernels"), native.module("text")
    files += [Path(module.__file__ or "") for module in modules if module]
    return hashlib.sha256(b"".join(map(Path.read_bytes, files))).hexdigest()


@functools.cache
def _cpu() -> str:
    """XLA uses every instruction that the CPU has."""
    description = Path("/proc/cpuinfo")
    first = description.read_text().partition("\n\n")[0] if description.exists() else ""
    lines = [line for line in first.splitlines() if line.startswith(("flags", "Features"))]
    return hashlib.sha256(
        repr((platform.machine(), lines or platform.uname())).encode()
    ).hexdigest()
