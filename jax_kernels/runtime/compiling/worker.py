"""Compiling in a process of its own. Tracing is Python, and in a thread would hold the GIL."""

import contextlib
import multiprocessing
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from multiprocessing.connection import Connection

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
_MOST_SECONDS = 600  # for one program, which holds up all others
_LOG_SHOWN = 300  # characters


class Worker:
    """The process, seen from its parent. It ends when its connection is closed."""

    def __init__(self) -> None:
        self.compilations = 0
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        settings = {
            "JAX_PLATFORMS": "cpu",
            "JAX_ENABLE_COMPILATION_CACHE": "false",  # what comes from there cannot be serialised
            "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),
        }
        self._connection, far_end = multiprocessing.Pipe()
        script = f"import {__name__} as worker; worker.serve({far_end.fileno()})"
        with far_end:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-c", script],
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=self._log,
                env=os.environ | settings,
                pass_fds=[far_end.fileno()],
                process_group=0,  # so that Ctrl-C reaches the parent alone
            )

    def build(self, outline: Graph, plans: Sequence[Plan], options: Options) -> Program:
        """A shipped program, for the CPU."""
        settings = {k: v for k, v in os.environ.items() if k.startswith("SPARSEJIT_")}
        self.compilations += 1
        try:
            self._connection.send((shipping.own_build(), settings, outline, plans, options))
            if not self._connection.poll(_MOST_SECONDS):
                self.stop()
                raise Error(f"the compiler took more than {_MOST_SECONDS} s, and was stopped")
            result = self._connection.recv()
        except (OSError, EOFError):
            self._log.seek(0)
            said = self._log.read().decode(errors="replace").strip()[-_LOG_SHOWN:]
            raise Error(f"the compiler's process ended with status {self.stop()}. {said}") from None
        if isinstance(result, Exception):
            raise result
        program: Program = result
        return program

    def stop(self) -> int:
        """Gives its exit status."""
        self.process.kill()
        self._connection.close()
        self._log.close()
        return self.process.wait()


def serve(descriptor: int) -> None:
    os.nice(_NICENESS)
    with Connection(descriptor) as connection, contextlib.suppress(EOFError):
        while True:
            connection.send(_answer(*connection.recv()))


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
