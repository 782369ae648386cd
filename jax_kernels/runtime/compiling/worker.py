"""Compiling in a process of its own. Tracing is Python, and in a thread would hold the GIL."""

import contextlib
import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from typing import IO, Any

from jax_kernels.runtime.calling.program import Program
from jax_kernels.runtime.compiling import shipping
from jax_kernels.runtime.compiling.building import build
from jax_kernels.runtime.devices.placement import Weights, find_device
from jax_kernels.runtime.options import Options
from jax_kernels.runtime.sizes.plan import Plan
from jax_kernels.runtime.staging.context import NeedsHost
from sparsejit.converter.errors import Error
from sparsejit.converter.ir import Graph

_NICENESS = 5  # requests come first, but must not starve the programs that would relieve them
_LOG_SHOWN = 300  # characters


class Worker:
    """The process, seen from its parent. It ends when its input is closed."""

    def __init__(self) -> None:
        self.compilations = 0
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        path = os.pathsep.join(map(os.path.abspath, sys.path))
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-c", f"import {__name__} as worker; worker.serve()"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env=os.environ | {"JAX_PLATFORMS": "cpu", "PYTHONPATH": path},
            process_group=0,  # so that Ctrl-C reaches the parent alone
        )

    def build(self, outline: Graph, plans: Sequence[Plan], options: Options) -> Program:
        """A shipped program, for the CPU."""
        assert self.process.stdin is not None and self.process.stdout is not None
        settings = {k: v for k, v in os.environ.items() if k.startswith("SPARSEJIT_")}
        self.compilations += 1
        try:
            _send(self.process.stdin, (shipping.own_build(), settings, outline, plans, options))
            result = pickle.load(self.process.stdout)
        except (OSError, EOFError, pickle.UnpicklingError):
            status = self.process.wait()
            self._log.seek(0)
            said = self._log.read().decode(errors="replace").strip()[-_LOG_SHOWN:]
            raise Error(f"the compiler's process ended with status {status}. {said}") from None
        if isinstance(result, Exception):
            raise result
        program: Program = result
        return program

    def stop(self) -> None:
        self.process.kill()
        with contextlib.suppress(BrokenPipeError), self.process, self._log:
            pass


def serve() -> None:
    os.nice(_NICENESS)
    results = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever else is printed stays out of the results
    with contextlib.suppress(EOFError):
        while True:
            _send(results, _answer(*pickle.load(sys.stdin.buffer)))


def _answer(
    parent: str, settings: dict[str, str], graph: Graph, plans: Sequence[Plan], options: Options
) -> Program | Exception:
    if parent != shipping.own_build():
        return Error("sparsejit has been changed on disk since this process started")
    for name in [name for name in os.environ if name.startswith("SPARSEJIT_")]:
        del os.environ[name]
    os.environ.update(settings)
    try:
        return shipping.shipped(build(graph, plans, Weights(find_device("cpu")), options))
    except (Error, NeedsHost) as error:
        return error
    except Exception as error:
        return Error(f"{type(error).__name__}: {error}")


def _send(stream: IO[bytes], message: Any) -> None:
    stream.write(pickle.dumps(message))
    stream.flush()
