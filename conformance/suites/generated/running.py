"""Running generated graphs against their oracle, and shrinking and saving what fails."""

import functools
import itertools
import random
import tempfile
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from jax_kernels import native
from jax_kernels.runtime import Options, Session
from jax_kernels.runtime.routes import Route
from sparsejit.conformance.compare.answers import Answer
from sparsejit.conformance.compare.comparison import Rules
from sparsejit.conformance.compare.recordings import save_recording
from sparsejit.conformance.compare.results import Result
from sparsejit.conformance.compare.running import poisoned_variants, read_model
from sparsejit.conformance.compare.trials import Candidate, Trial
from sparsejit.conformance.suites.generated.known import Mismatch, explain
from sparsejit.conformance.suites.generated.large import elements_for
from sparsejit.conformance.suites.generated.recipes import Batch, Recipe, Request, generate
from sparsejit.conformance.suites.table import Case, Context
from sparsejit.converter.lowering import FrontEnd

REQUESTS = 40  # for each graph, which shares the cost of compiling it
LARGE_REQUESTS = 2  # for the large graph that goes with it
PER_NAME = REQUESTS + LARGE_REQUESTS
_SMALLER = (1, 2, 3)  # the sizes that shrinking tries
_SHRINKING, _FEWEST_ELEMENTS = 8, 64  # and for a large graph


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
    for start, name in zip(range(0, total, PER_NAME), itertools.cycle(chosen)):
        count = min(PER_NAME, total - start)
        small = Recipe(suite, name, context.seed, next(numbers[name]), min(count, REQUESTS))
        recipes = [small]
        if count > REQUESTS:
            recipes.append(replace(small, requests=count - REQUESTS, elements=elements_for(small)))
        cases += [Case(each.title, functools.partial(run, each, context)) for each in recipes]
    return sorted(cases, key=lambda case: case.name)


@dataclass(frozen=True)
class _Outcome:
    recipe: Recipe
    batch: Batch
    request: Request
    want: Answer
    rules: Rules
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
            yield replace(result, case=f"{recipe.title}/{number}", ops=ops)


def _outcomes(recipe: Recipe, context: Context, folder: Path) -> list[_Outcome]:
    batch = generate(context.oracles, recipe, folder)
    if recipe.suite == "ops" and recipe.name not in batch.ops:
        raise LookupError(f"the case for {recipe.name} does not contain that op")
    front_end = read_model(batch.model, *batch.selection)

    def ask(request: Request) -> Answer:
        return request.expected or context.oracles.run(batch.subject, request.feeds, batch.outputs)

    wanted = list(map(ask, batch.requests))
    requests = [
        replace(each, feeds={k: x for k, x in each.feeds.items() if k in front_end.inputs})
        for each in batch.requests
    ]
    trials = _trials(recipe, context, front_end, requests, wanted, batch.rules)
    outcomes = []
    for request, used, want, trial in zip(batch.requests, requests, wanted, trials, strict=True):
        rules = trial.rules_for(want, functools.partial(ask, request))
        result = trial.against(batch.oracle, want, rules, locate=False)
        if result.status == "mismatch":
            reasons = [
                explain(Mismatch(recipe.name, batch, request, trial.answers[way], want, rules, ask))
                for way in trial.failing(want, rules)
            ]
            if all(reasons):
                result = Result("known", reasons[0], oracle=batch.oracle, routes=result.routes)
        outcomes.append(_Outcome(recipe, batch, used, want, rules, trial, result))
    return outcomes


def _trials(
    recipe: Recipe,
    context: Context,
    front_end: FrontEnd,
    requests: Sequence[Request],
    wanted: Sequence[Answer],
    rules: Rules,
) -> list[Trial]:
    """Each request, run in as many ways as are worth their compilations."""
    defaults = Options(context.device)
    variants = poisoned_variants(context.device, f"{recipe.title} {recipe.seed}")
    first = defaults if recipe.elements else variants[0]
    with native.noting_use() as used:
        candidate = Candidate(front_end, [first])
        trials = [Trial(candidate, candidate.read(each.feeds), rules) for each in requests]
    # If nothing in it has a native form, the portable kernels are not worth compiling again.
    on_host = any(route.startswith(Route.HOST) for trial in trials for route in trial.routes)
    for options in variants[1:]:
        if options.kernels == "native" or "kernels" in used or on_host:
            session = Session(front_end, options)
            for trial in trials:
                trial.run_on(session)
    if first != defaults:
        session = Session(front_end, defaults)
        for number in _for_default_options(recipe, requests, wanted):
            trials[number].run_on(session)
    for trial in trials:
        trial.run_evaluators()
    return trials


def _for_default_options(
    recipe: Recipe, requests: Sequence[Request], wanted: Sequence[Answer]
) -> list[int]:
    """Without poison, each bucket and each inner size may cost a program. So two kinds are run.

    They are a kind picked by chance, whose inner axes are then static, and the commonest.
    """
    kinds: dict[Hashable, list[int]] = {}
    for number, request in enumerate(requests):
        shapes = (x.shape for x in request.feeds.values() if x.ndim)
        kind = tuple((max(rows - 1, 0).bit_length(), *inner) for rows, *inner in shapes)
        kinds.setdefault(kind, []).append(number)
    groups = list(kinds.values())
    groups = [g for g in groups if any(wanted[n].status == "answered" for n in g)] or groups
    picked = random.Random(f"{recipe.title} {recipe.seed}").choice(groups)
    return [*picked, *max((g for g in groups if g is not picked), key=len, default=[])]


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
    if failure.recipe.elements:
        while (fewer := failure.recipe.elements // _SHRINKING) >= _FEWEST_ELEMENTS:
            if (smaller := tried(replace(failure.recipe, elements=fewer))) is failure:
                break
            failure = smaller
        return failure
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
        failure.rules,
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
        rules=failure.rules,
    )
    return replace(result, replay=context.command("--replay", folder))
