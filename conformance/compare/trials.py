"""One model under test: sparsejit's answers, judged against a reference's, with faults located."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from jax_kernels.runtime import Options, Session
from jax_kernels.runtime.host.witness import downstream, drawn_at_random
from jax_kernels.runtime.routes import noting_routes
from sparsejit.conformance.compare.answers import Answer
from sparsejit.conformance.compare.comparison import Rules, judge
from sparsejit.conformance.compare.maps import in_columns_of
from sparsejit.conformance.compare.randomness import varying_outputs
from sparsejit.conformance.compare.results import FAILURES, Divergence, Result
from sparsejit.conformance.compare.running import (
    CALLS,
    Way,
    ask,
    ask_evaluators,
    describe_routes,
    describe_ways,
    worst_verdict,
)
from sparsejit.conformance.diagnose.locating import Locator, unordered_outputs
from sparsejit.converter import ir
from sparsejit.converter.errors import Error
from sparsejit.converter.ir import Array
from sparsejit.converter.lowering import FrontEnd

# Where a reference parts from the graph in NumPy, if it can tell.
Blame = Callable[[Locator], Divergence | None]

_NOT_THE_RUNTIME = "the graph in NumPy differs too, so a lowering or the expected answer is off"


class Candidate:
    """A model, loaded once for each set of options with which it is to run."""

    def __init__(self, front_end: FrontEnd, variants: Sequence[Options]) -> None:
        self.front_end = front_end
        self.sessions = {options: Session(front_end, options) for options in variants}
        self.first = self.sessions[variants[0]]

    def read(self, inputs: Mapping[str, Any]) -> dict[str, Array]:
        """An array for each part of each input. Raises InputError for a malformed request."""
        names = ir.part_names(self.front_end.inputs)
        return dict(zip(names, self.first.read(inputs, {}), strict=True))


class Trial:
    """One request, which sparsejit answers in each of its ways."""

    def __init__(self, candidate: Candidate, arrays: Mapping[str, Array], rules: Rules) -> None:
        self._candidate, self._arrays = candidate, arrays
        self.answers: dict[Way, Answer] = {}
        self.routes: set[str] = set()
        self.rules, self.ops = rules, tuple[str, ...]()
        self._drawn: list[str] = []
        self._locator = functools.cache(self._locator_waiving)
        self._in_runtime = functools.cache(Locator.in_runtime)
        for session in candidate.sessions.values():
            self.run_on(session)
        if self.answers[Way(candidate.first.options, CALLS[0])].ran:
            self._study_graph()

    def run_on(self, session: Session) -> None:
        for call in CALLS:
            self._answer(Way(session.options, call), ask, session)

    def run_evaluators(self) -> None:
        self._answer(Way(self._candidate.first.options, 0), ask_evaluators, self._candidate.first)

    def _answer(self, way: Way, asking: Callable[..., Answer], session: Session) -> None:
        with noting_routes() as taken:
            self.answers[way] = asking(session, self._arrays)
        self.routes |= describe_routes(taken, way.options)

    def _study_graph(self) -> None:
        session = self._candidate.first
        graph = session.pipeline_for(list(self._arrays.values())).graph
        outputs = dict(zip(ir.part_names(session.outputs), graph.outputs, strict=True))
        self.ops = tuple(sorted({node.source.op for node in graph.walk()} - {""}))
        drawn = downstream(graph, drawn_at_random(graph))
        self._drawn = [name for name, value in outputs.items() if value in drawn]
        unordered = {**unordered_outputs(graph, outputs), **self.rules.unordered}
        self.rules = replace(self.rules, unordered=unordered)

    def rules_for(self, want: Answer, again: Callable[[], Answer]) -> Rules:
        """With the outputs waived that sparsejit draws at random, if the oracle's vary too."""
        varying = varying_outputs(self._drawn, want, again, self.rules)
        return replace(self.rules, random={*self.rules.random, *varying})

    def failing(self, want: Answer, rules: Rules) -> list[Way]:
        answers = self.answers.items()
        return [way for way, got in answers if judge(got, want, rules).status in FAILURES]

    def against(
        self,
        oracle: str,
        want: Answer,
        rules: Rules,
        blame: Blame | None = None,
        locate: bool = True,
    ) -> Result:
        want, wrong_keys = in_columns_of(self._candidate.front_end.outputs, want)
        if wrong_keys:
            return Result("mismatch", wrong_keys, oracle=oracle, ops=self.ops)
        verdict = worst_verdict(judge(got, want, rules) for got in self.answers.values())
        result = Result(*verdict, oracle=oracle, ops=self.ops, routes=tuple(sorted(self.routes)))
        if not result.failed:
            return result
        failing = self.failing(want, rules)
        if len(failing) < len(self.answers):
            result = replace(result, variant=describe_ways(failing))
        if not locate:
            return result
        # Poison makes a leak show every time, where other padding holds whatever was in memory.
        way = max(failing, key=lambda way: (way.call > 0, way.options.poison))
        try:
            locator = self._locator(frozenset(rules.random))
            agreed = not want.ran or locator.agrees_in_numpy(want)
            found = blame(locator) if blame and not agreed else None
            if found is None and (way.call or agreed):
                found = self._in_runtime(locator, way)
        except Error as error:
            return replace(result, message=f"{result.message}\nno node is named: {error}")
        if found is None and not agreed:
            return replace(result, message=f"{result.message}\n{_NOT_THE_RUNTIME}")
        return replace(result, divergence=found)

    def _locator_waiving(self, random: frozenset[str]) -> Locator:
        return Locator(self._candidate.front_end, self._arrays, replace(self.rules, random=random))
