"""Timing a request: whole, stage by stage, and node by node inside each program."""

import dataclasses
import functools
import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from jax_kernels.runtime.calling.pipeline import Pipeline
from jax_kernels.runtime.calling.pool import Pool
from jax_kernels.runtime.calling.session import Session
from jax_kernels.runtime.profiling.kernels import kernel_times, origins
from jax_kernels.runtime.sizes.batch import dense_shapes
from jax_kernels.runtime.staging.meter import rough_cost
from sparsejit.converter.ir import Array, Source

_ROUNDS = 5  # the things to be timed take turns, so that a busy spell slows them alike
_CALLS_TO_SETTLE = 200  # by when a pool has made its tight program
_MOST_TRACED_CALLS = 30


@dataclass(frozen=True)
class NodeTime:
    source: Source  # empty for XLA's own copies, and the packing of inputs and results
    seconds: float
    fused: tuple[Source, ...]  # the others that ran in its kernels


@dataclass(frozen=True)
class StageTime:
    ops: int
    seconds: float
    unpadded_seconds: float | None = None  # None on the host
    nodes: tuple[NodeTime, ...] = ()


@dataclass(frozen=True)
class Profile:
    seconds: float
    stages: tuple[StageTime, ...]


def profile(session: Session, request: Mapping[str, Any], seconds: float, steady: bool) -> Profile:
    """Medians over about `seconds`. `steady` lets the request earn a tight program first."""
    arrays = session.read(request, {})
    pipeline = session.pipeline_for(arrays)
    pipeline(arrays)
    for _ in range(_CALLS_TO_SETTLE * steady):
        pipeline(arrays)
    for pool in pipeline.snapshot()[1]:
        for seat in pool.seats.in_order:
            seat.warmed = True  # so no tighter program takes its place while it is timed
    exact_options = dataclasses.replace(session.options, exact=True)
    exact = Pipeline(pipeline.graph, exact_options, dense_shapes(session.inputs))
    exact.demote(pipeline.snapshot()[0])
    calls = list(_stage_calls(pipeline, arrays))
    pairs = zip(exact.stages, calls, strict=True)
    unpadded = {
        call: functools.partial(stage, *call.args)
        for stage, call in pairs
        if isinstance(stage, Pool) and stage.needs_program(call.args[0])
    }
    whole = functools.partial(session.answer, request, {})
    times = _medians([whole, *calls, *unpadded.values()], seconds)
    stages = []
    for stage, call in zip(pipeline.stages, calls, strict=True):
        ops, own = len(list(stage.graph.walk())), times[call]
        if isinstance(stage, Pool) and call in unpadded:
            traced = max(3, min(_MOST_TRACED_CALLS, int(seconds / 4 / own)))
            nodes = _node_times(stage, kernel_times(call, traced))
            stages.append(StageTime(ops, own, times[unpadded[call]], nodes))
        else:
            stages.append(StageTime(ops, own))
    return Profile(times[whole], tuple(stages))


def _stage_calls(pipeline: Pipeline, arrays: Sequence[Array]) -> Iterator[functools.partial[Any]]:
    values = dict(zip(pipeline.graph.inputs, arrays, strict=True))
    batch = functools.partial(pipeline.batch_axis, arrays)
    stage: Any
    for stage in pipeline.stages:
        operands = [values[x] for x in stage.graph.inputs]
        call = functools.partial(stage, operands, *[batch] * isinstance(stage, Pool))
        values.update(zip(stage.graph.outputs, call(), strict=True))
        yield call


def _medians(calls: Sequence[Callable[[], Any]], seconds: float) -> dict[Any, float]:
    samples: dict[Any, list[float]] = {call: [] for call in calls}
    for call in [*calls] * _ROUNDS:
        call()
        deadline = (now := time.perf_counter()) + seconds / _ROUNDS / len(calls)
        while now <= deadline:
            call()
            samples[call].append(-now + (now := time.perf_counter()))
    return {call: statistics.median(own) for call, own in samples.items()}


def _node_times(pool: Pool, kernels: Mapping[str, float]) -> tuple[NodeTime, ...]:
    """A kernel's time goes whole to the heaviest of its nodes, and of equals to the last."""
    nodes = list(pool.graph.walk())
    made_of = origins(max(pool.seats.in_order, key=lambda seat: seat.last_used).program.executable)
    seconds: defaultdict[Source, float] = defaultdict(float)
    fused: defaultdict[Source, dict[Source, None]] = defaultdict(dict)
    for name, own in kernels.items():
        members = [nodes[number] for number in made_of.get(name, ())]
        source = max(reversed(members), key=rough_cost).source if members else Source()
        seconds[source] += own
        fused[source].update({node.source: None for node in members if node.source != source})
    return tuple(NodeTime(source, own, tuple(fused[source])) for source, own in seconds.items())
