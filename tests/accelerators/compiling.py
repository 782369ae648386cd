"""The programs that the runtime builds for a device, caught on their way to its compiler."""

import contextlib
import functools
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest import mock

import jax

from jax_kernels.runtime.calling import pipeline, session
from jax_kernels.runtime.compiling import building
from jax_kernels.runtime.compiling.compiler import Compiler, Order
from jax_kernels.runtime.devices.placement import Weights
from jax_kernels.runtime.devices.xla_options import compile_for
from jax_kernels.runtime.staging.context import NeedsHost
from tests.accelerators import counting


@dataclass(frozen=True)
class Built:
    lowered: Any
    compiled: Any  # None if it was only lowered
    seconds: float
    thunks: str  # the steps of a GPU program, if they were asked for


class _CpuWeights(Weights):
    def __init__(self, device: Any) -> None:
        super().__init__(jax.devices("cpu")[0])
        self.device = device

    def placing(self) -> contextlib.AbstractContextManager[Any]:
        return contextlib.nullcontext()


@contextlib.contextmanager
def stand_in(platform: str) -> Iterator[Any]:
    """A device that gets the passes and traces of a "gpu" or "tpu", and runs them on the CPU."""
    with mock.patch.object(pipeline, "Weights", _CpuWeights):
        yield mock.NonCallableMock(jax.Device, platform=platform, id=0, device_kind=platform)


@dataclass
class Compilers:
    """For one platform. With no `device`, programs are lowered for it and go no further."""

    platform: str
    device: Any = None
    with_thunks: bool = False
    built: list[Built] = field(default_factory=list)

    def function(self, function: Callable[..., Any], *operands: Any) -> None:
        """A plain JAX function, of pytrees of arrays like these."""
        sharding = self.device and jax.sharding.SingleDeviceSharding(self.device)
        types = jax.tree.map(
            lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding), operands
        )
        lowered = jax.jit(function).trace(*types).lower(lowering_platforms=(self.platform,))
        self._compile("", lowered, 0.0)  # under a user's own jit, with none of our options

    @contextlib.contextmanager
    def runtime(self) -> Iterator[Any]:
        """Gives a device for Sessions or Pipelines, each of which is to be sent one request.

        As in background mode, the evaluators answer, and each stage orders its first program.
        """
        with contextlib.ExitStack() as stack:
            device = self.device
            if device is None:
                device = stack.enter_context(stand_in(self.platform.replace("cuda", "gpu")))
                lower = functools.partialmethod(
                    jax.stages.Traced.lower, lowering_platforms=(self.platform,)
                )
                stack.enter_context(mock.patch.object(jax.stages.Traced, "lower", lower))
            stack.enter_context(mock.patch.object(building, "compile_for", self._compile))
            for module in (session, pipeline):
                stack.enter_context(mock.patch.object(module, "Compiler", self._compiler))
            yield device

    def _compiler(self, options: Any) -> Compiler:
        return _BuildsAndDrops(options, self.built)

    def _compile(self, platform: str, lowered: Any, *more: Any) -> Any:
        with tempfile.TemporaryDirectory() as dump:
            more_options = {"xla_dump_to": dump} if self.with_thunks else {}
            dumping = SimpleNamespace(compile=lambda own: lowered.compile(own | more_options))
            start = time.perf_counter()
            compiled = compile_for(platform, dumping, *more) if self.device else None
            seconds = time.perf_counter() - start
            thunks = "".join(path.read_text() for path in Path(dump).glob("*.thunk_sequence.txt"))
        if self.with_thunks and not counting.thunk_launches(thunks):
            raise RuntimeError("XLA has listed no launch, so they cannot be counted")
        self.built.append(Built(lowered, compiled, seconds, thunks))
        return compiled or SimpleNamespace(memory_analysis=lambda: None)


class _BuildsAndDrops(Compiler):
    def __init__(self, options: Any, built: list[Built]) -> None:
        super().__init__(options)
        self.in_background, self._built, self._start = True, built, len(built)

    def start_background(self) -> None:
        pass

    def order(self, customer: Any, order: Order, receive: Any) -> None:
        try:
            self.compile(order)
        except NeedsHost:
            del self._built[self._start :]  # the graph is cut anew, and every stage built again
            raise
