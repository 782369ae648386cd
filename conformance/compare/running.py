"""Running sparsejit in the ways that conformance covers."""

import random
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from jax_kernels import native
from jax_kernels.runtime import CUSTOM_LOWERINGS, Options, Session, bind_host_op
from jax_kernels.runtime.devices.placement import find_device
from jax_kernels.runtime.routes import Route, note
from sparsejit.conformance.compare.answers import Answer, answer_of
from sparsejit.conformance.compare.results import STATUSES, Verdict
from sparsejit.converter import ir, loading, serving
from sparsejit.converter.ir import Array
from sparsejit.converter.ir.interpreter import Interpreter
from sparsejit.converter.lowering import FrontEnd

_SMALLEST_POISONED = 8  # so that small cases are padded too, and share programs
# The first call compiles and learns. Only the second is sure to go as steady traffic does.
CALLS = (1, 2)


class Way(NamedTuple):
    """One of sparsejit's answers to a request."""

    options: Options
    call: int  # one of CALLS, or 0 for the NumPy evaluators on the session's graph


def read_model(
    path: loading.PathLike | loading.Located, signature: str | None, outputs: Any = None
) -> FrontEnd:
    return loading.read_model(path, signature, outputs, bind=bind_host_op, custom=CUSTOM_LOWERINGS)


def poisoned(device: Any, kernels: native.Kernels) -> Options:
    """Options under which padding that leaks shows."""
    return Options(device, kernels, smallest_bucket=_SMALLEST_POISONED, poison=True)


def poisoned_portable(device: Any, case: str | None) -> list[Options]:
    """The portable kernels as each platform runs them. To save compiling, a named case gets one."""
    own = poisoned(device, "portable")
    if find_device(device).platform != "cpu":
        return [own]
    every = [own, replace(own, narrow=True, forms="gpu"), replace(own, narrow=True, forms="tpu")]
    return every if case is None else [random.Random(case).choice(every)]


def poisoned_variants(device: Any, case: str | None) -> list[Options]:
    """The native kernels, if they are in use, and then the portable ones."""
    portable = poisoned_portable(device, case)
    if native.chosen() != "native":
        return portable
    # A real GPU gets its forms behind the C++ packer, which then narrows the inputs.
    as_on_gpu = [replace(each, kernels="native") for each in portable if each.forms == "gpu"]
    return [poisoned(device, "native"), *as_on_gpu, *portable]


def describe(options: Options) -> str:
    kernels = f"{options.kernels} kernels"
    if options.forms:
        kernels = f"portable kernels of a {options.forms.upper()}"
        kernels += " behind the C++ packer" if options.kernels == "native" else ""
    return f"{kernels} and {'poisoned padding' if options.poison else 'defaults'}"


def describe_ways(ways: Iterable[Way]) -> str:
    calls: dict[str, list[int]] = {}
    for options, call in ways:
        calls.setdefault(describe(options) if call else Route.EVALUATORS, []).append(call)
    return ", and with ".join(
        f"{name}, on call {numbers[0]} alone" if numbers in ([1], [2]) else name
        for name, numbers in calls.items()
    )


def describe_routes(routes: Iterable[Route], options: Options) -> set[str]:
    return {
        str(route) if route is Route.EVALUATORS else f"{route} ({describe(options)})"
        for route in routes
    }


def ask(session: Session, inputs: Mapping[str, Any]) -> Answer:
    return answer_of(lambda: serving.flat_parts(session(inputs)))


def ask_evaluators(session: Session, inputs: Mapping[str, Any]) -> Answer:
    """The optimised graph that the session would compile, in NumPy."""

    def run() -> dict[str, Array]:
        arrays = session.read(inputs, {})
        interpreter = Interpreter(session.pipeline_for(arrays).graph, bind_host_op)
        note(Route.EVALUATORS)
        return dict(zip(ir.part_names(session.outputs), interpreter(arrays), strict=True))

    return answer_of(run)


def worst_verdict(verdicts: Iterable[Verdict]) -> Verdict:
    """The first that fares worst."""

    def badness(verdict: Verdict) -> tuple[int, float]:
        largest = max((each.largest or 0 for each in verdict.differences), default=0)
        return list(STATUSES).index(verdict.status), largest if verdict.status == "pass" else 0

    return max(verdicts, key=badness)
