"""Making up requests that a model accepts and that exercise it, from its graph alone.

A request is drawn from what the graph hints at, and tried in NumPy. If a node rejects it, the
choices behind that node's operands are changed, and a change that gets further is kept.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from jax_kernels.runtime.host.witness import (
    Evaluation,
    Witness,
    downstream,
    drawn_at_random,
    inner_nodes,
    upstream,
)
from sparsejit.converter import ir, passes
from sparsejit.converter.errors import InputError, ModelError
from sparsejit.converter.ir import Array, Graph, Module, Node
from sparsejit.converter.lowering import FrontEnd, NeedsInputs, lower_for
from sparsejit.made_up.drawing import LARGEST_BATCH, Choice, Draw, Plan, TooWide
from sparsejit.made_up.hints import Hints, input_hints
from sparsejit.made_up.sets import members_of

BATCH_SIZES = (8, 1, 37)
_MOST_TRIALS = 600  # for all requests together
_FALLBACK_BATCHES = (8, 4, 2, 1)
_WIDEST = 1 << 20
_LARGE_BATCHES = (150, 600, 2_500, 10_000)
# In elements: one tensor that is split among threads, or as much work as a check should take.
_LARGE_TENSOR, _LARGE_TOTAL = 1 << 18, 1 << 22
# Another length loses nothing. Another role overrules what the graph hinted at.
_FIRST_RANK = {"length": -10, "meaning": 1, "role": 10}


def example_requests(
    module: Module | FrontEnd,
    seed: int = 0,
    batch_sizes: Sequence[int] = BATCH_SIZES,
    with_large: bool = False,
) -> list[dict[str, Array]]:
    """One request for each batch size, with sparse inputs as flat parts.

    Give a front end for a model that is lowered anew for each request. Where no request is found
    that the model accepts, the one that got furthest is given. `with_large` adds a last request
    with far more rows, unless the model takes none or its tensors are large already.
    """
    if seed < 0 or min(batch_sizes, default=0) < 0:
        raise InputError("the seed and the batch sizes must not be negative")
    search = _Search(module)
    trials: dict[int, _Trial] = {}
    plan: Plan = search.first_plan()
    # A large batch goes first: in a batch of one, sizes agree and broadcast by accident.
    for number, batch in sorted(enumerate(batch_sizes), key=lambda pair: -pair[1]):
        trial = search.accepted(search.attempt(plan, batch, (seed, number)))
        if not trials:
            trial = search.improved(search.enlarged(trial))
            plan = trial.plan
        trials[number] = trial
    listed = [trials[number] for number in range(len(batch_sizes))]
    if with_large and listed and (large := search.large(max(listed, key=lambda t: t.batch))):
        listed.append(large)
    return [trial.draw.arrays for trial in listed]


def any_request(module: Module | FrontEnd, batch: int) -> dict[str, Array]:
    """One that the model accepts, if one is found. It comes sooner, and exercises less."""
    search = _Search(module)
    small = search.accepted(search.attempt(search.first_plan(), min(batch, BATCH_SIZES[0]), (0, 0)))
    try:
        large = search.attempt(small.plan, batch, small.seed)
    except TooWide:
        large = small
    return (large if large.progress >= small.progress else small).draw.arrays


@dataclass(frozen=True)
class _Trial:
    plan: Plan
    batch: int
    seed: tuple[int, int]
    draw: Draw
    progress: float  # the share of the nodes that ran; 1 if the request is accepted
    suspects: frozenset[str] = frozenset()  # whose choices reach the node that rejected it
    sizes: tuple[int, ...] = ()  # those that this node deals in
    has_nan: bool = False
    elements: tuple[int, ...] = ()  # once accepted, of each tensor that depends on the request


class _Search:
    def __init__(self, model: Module | FrontEnd) -> None:
        self._model, self._names = model, ir.part_names(model.inputs)
        self._hints = {name: Hints(name) for name in self._names}
        self._trials_left = _MOST_TRIALS
        self._witness: Witness | None = None
        self._per_request: FrontEnd | None = None
        if isinstance(model, Module):
            self._use(model)
            return
        try:
            self._use(model.lower({}))
        except NeedsInputs:
            self._per_request = model
            self.attempt({}, max(BATCH_SIZES), (0, 0))  # for its hints

    def _use(self, module: Module) -> None:
        graph = passes.prune(module.graph)
        self._hints = input_hints(graph, self._names)
        try:
            self._witness = Witness(graph)
        except ModelError:  # an op with no NumPy form: the first draw must do
            self._witness = None

    def first_plan(self) -> Plan:
        """In a model that draws at random, a lone float is likely a share to keep, so try 1."""
        if self._witness is None or not any(True for _ in drawn_at_random(self._witness.graph)):
            return {}
        lone = [name for name, spec in self._model.inputs.items() if not spec.shape]
        return {(name, "floats"): "ones" for name in lone}

    def attempt(self, plan: Plan, batch: int, seed: tuple[int, int]) -> _Trial:
        self._trials_left -= 1
        draw = Draw(self._model.inputs, self._hints, plan, batch, seed)
        trial = _Trial(plan, batch, seed, draw, 1)
        if self._per_request is not None:
            try:
                self._use(lower_for(self._per_request, draw.arrays))
            except ModelError:
                return replace(trial, progress=-1)
        if self._witness is None:
            return trial
        graph = self._witness.graph
        run = self._witness([draw.arrays[name] for name in self._names])
        if run.error is None:
            floats = (run.of(x) for x in graph.outputs if ir.is_float(x.dtype))
            elements = tuple(np.size(run.of(x)) for x in downstream(graph, graph.inputs))
            return replace(trial, has_nan=any(np.isnan(x).any() for x in floats), elements=elements)
        node = graph.nodes[run.completed]
        behind = upstream(graph, node)
        reached = [h for top in self._hints.values() for h in top.walk() if behind & {*h.values}]
        owners = {name for h in reached for name in (h.name, h.name.rpartition("/")[0])}
        for records in (h for top in self._hints.values() for h in top.walk()):
            owners |= {m.items.name for h, m in members_of(records).items() if h.name in owners}
        specs = [spec for name, spec in self._model.inputs.items() if name in owners]
        owners |= {label for spec in specs for label in spec.dim_names if label}
        progress = _progress(graph, run)
        return replace(
            trial, progress=progress, suspects=frozenset(owners), sizes=_sizes(node, run)
        )

    def _changed(self, trial: _Trial, change: Plan) -> _Trial:
        try:
            return self.attempt({**trial.plan, **change}, trial.batch, trial.seed)
        except TooWide:
            return replace(trial, progress=-2)  # worse than any request that was drawn

    def accepted(self, trial: _Trial) -> _Trial:
        random = np.random.default_rng(trial.seed)
        while trial.progress < 1 and self._trials_left > 0:
            level = []
            for change in _changes(trial):
                changed = self._changed(trial, change)
                if changed.progress > trial.progress or self._trials_left <= 0:
                    level = [changed if changed.progress > trial.progress else trial]
                    break
                level += [changed] * (changed.progress == trial.progress)
            if not level:
                break
            # Where no one change helps, two may: take any that does no harm, and look again.
            trial = level[random.integers(len(level))]
        return trial

    def enlarged(self, trial: _Trial) -> _Trial:
        """Fewer rows is an easy way to be accepted. With one other change, more may do too."""
        for batch in _FALLBACK_BATCHES:
            if trial.progress == 1 and trial.plan.get(LARGEST_BATCH, batch) < batch:
                larger = self._changed(trial, {LARGEST_BATCH: batch})
                changes = [c for c in _changes(larger) if LARGEST_BATCH not in c]
                tried = (
                    self._changed(larger, c) for c in changes[: max(self._trials_left, 0) // 2]
                )
                trial = next((each for each in tried if each.progress == 1), trial)
        return trial

    def large(self, start: _Trial) -> _Trial | None:
        """The same plan with more rows, until it reaches the kernels for large tensors."""
        trial = start
        for batch in _LARGE_BATCHES:
            total = sum(trial.elements)
            if not 0 < total < _LARGE_TOTAL or max(trial.elements) >= _LARGE_TENSOR:
                break
            try:
                larger = self.attempt(trial.plan, batch, trial.seed)
            except (TooWide, InputError):
                break
            if sum(larger.elements) <= total:  # it is rejected, or its sizes are fixed
                break
            trial = larger
        return None if trial is start else trial

    def improved(self, trial: _Trial) -> _Trial:
        """Of the requests that are accepted, those with no NaN and unlike rows show the most."""
        if trial.progress < 1:
            return trial
        # The search may have given up more than it had to.
        changes: list[Plan] = [
            {c: options[0]}
            for c, options in trial.draw.options.items()
            if c in trial.plan and c not in self.first_plan()
        ]
        changes += [{c: "own"} for c in trial.draw.options if c[1] == "rows"]
        if trial.has_nan:
            floats = [c for c in trial.draw.options if c[1] == "floats" and c not in trial.plan]
            changes.append(dict.fromkeys(floats, "positive"))
        for change in changes[: max(self._trials_left // 2, 0)]:
            changed = self._changed(trial, change)
            if changed.progress == 1 and changed.has_nan <= trial.has_nan:
                trial = changed
        return trial


def _changes(trial: _Trial) -> Iterator[Plan]:
    """Each suspect choice changed alone, and with its like. The mildest options come first."""
    choices = {c: options for c, options in trial.draw.options.items() if len(options) > 1}
    suspect = {c: options for c, options in choices.items() if c[0] in trial.suspects} or choices
    ranked: list[tuple[int, Choice, Any]] = []
    for choice, options in suspect.items():
        if choice[1] == "rows":
            options = options[:1]  # rows of its own never cure anything
        elif choice[1].startswith("width"):
            options = [*dict.fromkeys([*options, *trial.sizes])]
        current = trial.plan.get(choice, options[0])
        start = _FIRST_RANK.get(choice[1], 0)
        ranked += [(rank, choice, o) for rank, o in enumerate(options, start) if o != current]
    together = set()
    # A single row escapes most faults, and so shows least.
    ranked.sort(key=lambda entry: (entry[1][1] == "length" and entry[2] == "one", entry[0]))
    for _, choice, option in ranked:
        yield {choice: option}
        alike = [
            c
            for c in suspect
            if c[1] == choice[1] and (option in suspect[c] or c[1].startswith("width"))
        ]
        if len(alike) > 1 and (choice[1], option) not in together:
            together.add((choice[1], option))
            yield dict.fromkeys(alike, option)
    for size in sorted({*trial.sizes, *_FALLBACK_BATCHES}, reverse=True):
        if size < trial.plan.get(LARGEST_BATCH, trial.batch):
            yield {LARGEST_BATCH: size}


def _progress(graph: Graph, run: Evaluation) -> float:
    """How far a rejected request got. Inside a branch or a loop, the error names the node."""
    inner = inner_nodes(graph.nodes[run.completed])
    error = run.error or ""
    place = next((i for i, node in enumerate(inner) if error.startswith(f"{node.source}:")), 0)
    return (run.completed + place / max(len(inner), 1)) / len(graph.nodes)


def _sizes(node: Node, run: Evaluation) -> tuple[int, ...]:
    """The dimensions of a node's operands, and the numbers in those that look like shapes."""
    found: list[int] = []
    for operand in sorted(node.inputs, key=lambda x: x.data is None):
        array = run.of(operand)
        looks_like_shape = ir.is_integer(array.dtype) and array.ndim < 2 and array.size <= 4
        dims = [int(n) for n in (array.flat if looks_like_shape else array.shape) if n > 0]
        found += [*dims, ir.product(dims) or 1, ir.product(dims[1:]) or 1]
    return tuple(dict.fromkeys(n for n in found if 1 < n <= _WIDEST))
