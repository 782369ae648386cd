"""One model under test: sparsejit's answers, judged against a reference's, with faults located."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from jax_kernels.runtime import Options, Session
from jax_kernels.runtime.host.witness import downstream, drawn_at_random
from sparsejit.conformance.compare.answers import Answer
from sparsejit.conformance.compare.comparison import Rules, judge
from sparsejit.conformance.compare.results import FAILURES, Divergence, Result
from sparsejit.conformance.compare.running import ask, describe, worst_verdict
from sparsejit.conformance.diagnose.locating import Locator, unordered_outputs
from sparsejit.converter import ir
from sparsejit.converter.errors import Error
from sparsejit.converter.ir import Array
from sparsejit.converter.lowering import FrontEnd

# Where a reference parts from the graph in NumPy, if it can tell.
Blame = Callable[[Locator], Divergence | None]

_NOT_THE_RUNTIME = "the graph in NumPy differs too, so a lowering or the expected answer is off"


class Candidate:
    """A model, loaded once for each way in which it is to run."""

    def __init__(self, front_end: FrontEnd, variants: Sequence[Options]) -> None:
        self.front_end = front_end
        self.sessions = {options: Session(front_end, options) for options in variants}
        self.first = self.sessions[variants[0]]

    def read(self, inputs: Mapping[str, Any]) -> dict[str, Array]:
        """An array for each part of each input. Raises InputError for a malformed request."""
        names = ir.part_names(self.front_end.inputs)
        return dict(zip(names, self.first.read(inputs, {}), strict=True))


class Trial:
    """One request, which sparsejit has answered in each of its ways."""

    def __init__(self, candidate: Candidate, arrays: Mapping[str, Array], rules: Rules) -> None:
        self._candidate, self._arrays = candidate, arrays
        self.answers = {how: ask(session, arrays) for how, session in candidate.sessions.items()}
        self._in_runtime = functools.cache(lambda options: self._locator.in_runtime(options))
        self.rules, self.ops = rules, tuple[str, ...]()
        if self.answers[candidate.first.options].ran:
            self._study_graph()

    def _study_graph(self) -> None:
        session = self._candidate.first
        graph = session.pipeline_for(list(self._arrays.values())).graph
        outputs = dict(zip(ir.part_names(session.outputs), graph.outputs, strict=True))
        self.ops = tuple(sorted({node.source.op for node in graph.walk()} - {""}))
        drawn = downstream(graph, drawn_at_random(graph))
        self.rules = replace(
            self.rules,
            unordered={**unordered_outputs(graph, outputs), **self.rules.unordered},
            random={
                *self.rules.random,
                *self._varying([k for k in outputs if outputs[k] in drawn]),
            },
        )

    def _varying(self, names: Sequence[str]) -> list[str]:
        """Dropout that keeps everything draws numbers, yet its result can be compared."""
        session = self._candidate.first
        runs = [
            self.answers[session.options],
            *(ask(session, self._arrays) for _ in range(4) if names),
        ]
        if any(run.status != "answered" for run in runs):
            return list(names)
        return [
            k
            for k in names
            if any(not np.array_equal(runs[0].outputs[k], r.outputs[k]) for r in runs)
        ]

    def against(
        self, oracle: str, want: Answer, blame: Blame | None = None, locate: bool = True
    ) -> Result:
        _, verdict = worst_verdict(self.answers, want, self.rules)
        result = Result(*verdict, oracle=oracle, ops=self.ops)
        if not result.failed:
            return result
        failing = [
            how
            for how, got in self.answers.items()
            if judge(got, want, self.rules).status in FAILURES
        ]
        if len(failing) < len(self.answers):
            result = replace(result, variant=", and with ".join(map(describe, failing)))
        if not locate:
            return result
        # Poison makes a leak show every time, where other padding holds whatever was in memory.
        options = max(failing, key=lambda how: how.poison)
        try:
            agreed = not want.ran or self._locator.agrees_in_numpy(want)
            found = blame(self._locator) if blame and not agreed else None
            found = found or self._in_runtime(options)
        except Error as error:
            return replace(result, message=f"{result.message}\nno node is named: {error}")
        if found is None and not agreed:
            return replace(result, message=f"{result.message}\n{_NOT_THE_RUNTIME}")
        return replace(result, divergence=found)

    @functools.cached_property
    def _locator(self) -> Locator:
        return Locator(self._candidate.front_end, self._arrays, self.rules)
