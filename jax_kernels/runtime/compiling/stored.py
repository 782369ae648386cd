"""A pipeline's programs, to and from the block that a .sjit file or a pickle keeps them in."""

import contextlib
import dataclasses
import pickle
import uuid
import warnings

import jax

from jax_kernels.runtime import forks
from jax_kernels.runtime.calling.pipeline import Pipeline
from jax_kernels.runtime.calling.program import Program
from jax_kernels.runtime.compiling import shipping
from jax_kernels.runtime.compiling.building import build
from jax_kernels.runtime.compiling.outline import digest
from jax_kernels.runtime.staging.settings import apart
from sparsejit.converter.ir.graph import CompiledPrograms, Graph


def store(pipeline: Pipeline) -> CompiledPrograms:
    """A custom op's function may be another when the file is loaded, so its stage is left out."""
    forks.require_jax()
    demoted, pools = pipeline.snapshot()
    programs = [
        []
        if pool.has_custom_ops
        else [
            (_shipped(pipeline, pool.graph, seat.program), seat.warmed)
            for seat in pool.seats.in_order
        ]
        for pool in pools
    ]
    return CompiledPrograms(_stamp(pipeline), pickle.dumps((demoted, programs)))


def _shipped(pipeline: Pipeline, graph: Graph, program: Program) -> Program:
    # XLA cannot serialise what it has loaded from JAX's cache, nor a CPU's sort that has been run.
    if program.code is not None or not jax.config.values["jax_compilation_cache_dir"]:
        with contextlib.suppress(jax.errors.JaxRuntimeError):
            return shipping.shipped(program)
    # Under a new name it is sure to be compiled.
    order = graph, [program.plan], pipeline.weights, pipeline.options
    fresh = apart(lambda: build(*order, name=f"sparsejit_{uuid.uuid4().hex}"))
    return shipping.shipped(dataclasses.replace(fresh, needing_exact=program.needing_exact))


def restore(pipeline: Pipeline | None, stored: CompiledPrograms | None, where: str | None) -> None:
    """Into a pipeline that has not run. If they are passed over, a note names `where` they are."""
    reason = _try_loading(pipeline, stored) if pipeline and stored else "it holds no programs"
    if reason is not None and where is not None:
        warnings.warn(
            f"{where}: {reason}, so programs will be compiled as they are needed",
            RuntimeWarning,
            stacklevel=1,
        )


def _try_loading(pipeline: Pipeline, stored: CompiledPrograms) -> str | None:
    """Gives the reason if it cannot be done."""
    if forks.forked:
        return "a forked process cannot run its programs"
    if other := [name for name, own in _stamp(pipeline).items() if stored.stamp.get(name) != own]:
        return f"its programs were compiled for another {other[0]}"
    try:
        apart(lambda: _load(pipeline, stored))
    except Exception as error:
        return f"its programs cannot be loaded ({error})"
    return None


def _load(pipeline: Pipeline, stored: CompiledPrograms) -> None:
    demoted, programs = pickle.loads(stored.code)
    for pool, own in zip(pipeline.demote(demoted), programs, strict=True):
        for program, warmed in own:
            pool.add(shipping.landed(program, pipeline.weights, pipeline.options), warmed)
            pipeline.compiler.start_background()


def _stamp(pipeline: Pipeline) -> dict[str, str]:
    graph = {"graph or choice of outputs": digest(pipeline.graph)}
    return shipping.stamp(pipeline.weights, pipeline.options) | graph
