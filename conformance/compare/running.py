"""Running sparsejit in the ways that conformance covers, and judging it against an oracle."""

from collections.abc import Mapping
from typing import Any

from jax_kernels import native
from jax_kernels.runtime import CUSTOM_LOWERINGS, Options, Session, bind_host_op
from sparsejit.conformance.compare.answers import Answer, answer_of
from sparsejit.conformance.compare.comparison import Rules, judge
from sparsejit.conformance.compare.results import STATUSES, Verdict
from sparsejit.converter import loading, serving
from sparsejit.converter.lowering import FrontEnd

_SMALLEST_POISONED = 8  # so that small cases are padded too, and share programs


def read_model(path: loading.PathLike, signature: str | None, outputs: Any = None) -> FrontEnd:
    return loading.read_model(path, signature, outputs, bind=bind_host_op, custom=CUSTOM_LOWERINGS)


def poisoned(device: Any, kernels: native.Kernels) -> Options:
    """Options under which padding that leaks shows."""
    return Options(device, kernels, smallest_bucket=_SMALLEST_POISONED, poison=True)


def describe(options: Options) -> str:
    return f"{options.kernels} kernels{' and poisoned padding' * options.poison}"


def ask(session: Session, inputs: Mapping[str, Any]) -> Answer:
    return answer_of(lambda: serving.flat_parts(session(inputs)))


def worst_verdict(
    answers: Mapping[Options, Answer], want: Answer, rules: Rules
) -> tuple[Options, Verdict]:
    """Of the ways in which sparsejit ran, the first that fares worst against the oracle."""

    def badness(entry: tuple[Options, Verdict]) -> tuple[int, float]:
        status, _, differences = entry[1]
        largest = max((each.largest or 0 for each in differences), default=0)
        return list(STATUSES).index(status), largest if status == "pass" else 0

    return max(((how, judge(got, want, rules)) for how, got in answers.items()), key=badness)
