"""Running generated graphs against their oracle, and shrinking and saving what fails."""

import functools
import itertools
import random
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from jax_kernels import native
from sparsejit.conformance.compare.answers import Answer
from sparsejit.conformance.compare.recordings import save_recording
from sparsejit.conformance.compare.results import STATUSES, Result
from sparsejit.conformance.compare.running import poisoned, read_model
from sparsejit.conformance.compare.trials import Candidate, Trial
from sparsejit.conformance.suites.generated.known import Mismatch, explain
from sparsejit.conformance.suites.generated.recipes import Batch, Recipe, Request, generate
from sparsejit.conformance.suites.table import Case, Context

REQUESTS = 40  # for each graph, which shares the cost of compiling it
_SMALLER = (1, 2, 3)  # the sizes that shrinking tries


def graph_cases(suite: str, names: Sequence[str], usual: int, context: Context) -> list[Case]:
    """Graphs for `context.cases` requests, or `usual` ones, going round the names."""
    if reason := context.oracles.why_unavailable("tensorflow"):
        return [Case(suite, lambda: [Result("skipped", reason, oracle="tensorflow")])]
    context.oracles.start("tensorflow")
    # A name may be listed several times. Each graph depends on the seed and on its own name alone.
    chosen = [name for name in names if context.match.partition("#")[0] in name]
    random.Random(context.seed).shuffle(chosen)
    total = usual * len(chosen) // len(names) if context.cases is None else context.cases
    numbers = {name: itertools.count() for name in chosen}
    cases = []
    for start, name in zip(range(0, total, REQUESTS), itertools.cycle(chosen)):
        recipe = Recipe(
            suite, name, context.seed, next(numbers[name]), min(REQUESTS, total - start)
        )
        cases.append(Case(f"{name}#{recipe.number}", functools.partial(run, recipe, context)))
    return sorted(cases, key=lambda case: case.name)


@dataclass(frozen=True)
class _Outcome:
    recipe: Recipe
    batch: Batch
    request: Request
    want: Answer
    trial: Trial
    result: Result

    @property
    def size(self) -> tuple[int, int]:
        return len(self.batch.steps), sum(x.size for x in self.request.feeds.values())


def run(recipe: Recipe, context: Context) -> Iterator[Result]:
    """A result for each request. The first that fails is shrunk and saved."""
    with tempfile.TemporaryDirectory(prefix="sparsejit-") as scratch:
        outcomes = _outcomes(recipe, context, Path(scratch))
        first = next((outcome for outcome in outcomes if outcome.result.failed), None)
        for number, outcome in enumerate(outcomes):
            result = outcome.result
            if outcome is first:
                result = _saved(_shrunk(outcome, context, Path(scratch)), context)
            ops = (recipe.name,) if recipe.suite == "ops" else tuple(sorted(outcome.batch.ops))
            yield replace(result, case=f"{recipe.name}#{recipe.number}/{number}", ops=ops)


def _outcomes(recipe: Recipe, context: Context, folder: Path) -> list[_Outcome]:
    batch = generate(context.oracles, recipe, folder)
    if recipe.suite == "ops" and recipe.name not in batch.ops:
        raise LookupError(f"the case for {recipe.name} does not contain that op")
    front_end = read_model(batch.model, *batch.selection)

    def ask(request: Request) -> Answer:
        return request.expected or context.oracles.run(batch.subject, request.feeds, batch.outputs)

    wanted = list(map(ask, batch.requests))

    def judged(kernels: native.Kernels) -> Iterator[_Outcome]:
        candidate = Candidate(front_end, [poisoned(context.device, kernels)])
        for request, want in zip(batch.requests, wanted, strict=True):
            used = {name: x for name, x in request.feeds.items() if name in front_end.inputs}
            trial = Trial(candidate, candidate.read(used), batch.rules)
            result = trial.against(batch.oracle, want, locate=False)
            if result.status == "mismatch":
                [got] = trial.answers.values()
                if reason := explain(
                    Mismatch(recipe.name, batch, request, got, want, trial.rules, ask)
                ):
                    result = Result("known", reason, oracle=batch.oracle)
            yield _Outcome(recipe, batch, replace(request, feeds=used), want, trial, result)

    with native.noting_use() as used:
        outcomes = list(judged("portable"))
    # If nothing in it has a native form, the other run would compile the very same programs.
    if not used or native.chosen() == "portable":
        return outcomes
    pairs = zip(outcomes, judged("native"), strict=True)
    return [max(pair, key=lambda o: list(STATUSES).index(o.result.status)) for pair in pairs]


def _shrunk(failure: _Outcome, context: Context, folder: Path) -> _Outcome:
    """With each step left out that can be, and then the smallest request that still fails."""

    def tried(recipe: Recipe) -> _Outcome:
        try:
            outcomes = _outcomes(recipe, context, folder)
        except Exception:  # a graph that cannot be made or loaded is another failure
            return failure
        alike = [each for each in outcomes if each.result.status == failure.result.status]
        return min([failure, *alike], key=lambda each: each.size)

    for step in failure.batch.steps:
        if step in failure.batch.steps:
            failure = tried(replace(failure.recipe, omitted=failure.recipe.omitted | {step}))
    for largest in _SMALLER:
        failure = tried(replace(failure.recipe, largest=largest, requests=REQUESTS))
        if failure.recipe.largest == largest:
            break
    return failure


def _saved(failure: _Outcome, context: Context) -> Result:
    batch, feeds = failure.batch, failure.request.feeds
    result = failure.trial.against(
        batch.oracle,
        failure.want,
        lambda locator: (
            locator.in_lowerings(functools.partial(context.oracles.trace, batch.subject, feeds))
            if batch.oracle == "tensorflow"
            else None
        ),
    )
    if batch.steps:
        result = replace(
            result, message=f"{result.message}\nsteps: {', '.join(batch.steps.values())}"
        )
    if not failure.want.ran:
        return result
    signature, outputs = batch.selection
    folder = save_recording(
        context.failures,
        failure.recipe.name,
        batch.model,
        feeds,
        failure.want,
        versions=context.oracles.versions,
        signature=signature,
        outputs=outputs,
        rules=failure.trial.rules,
    )
    return replace(result, replay=context.command("--replay", folder))
