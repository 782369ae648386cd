"""The process that has a target's compiler. `supervision` starts it, and says what it is to do."""

import functools
import sys
import traceback
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from jax_kernels.runtime.devices.float64 import RefusedOnDevice
from tests.accelerators import counting, kernels, models, ops
from tests.accelerators.cases import Case, Figures, Outcome, is_selected
from tests.accelerators.compiling import Built, Compilers
from tests.accelerators.targets import TARGETS, Target

_REQUESTS: dict[str, Callable[[Sequence[Case], Any], Any]] = {
    "models": lambda cases, device: models.run_recorded(*cases, device),
    "workloads": lambda cases, device: models.run_benchmarked(*cases, device),
    "ops": ops.run,
}


def list_cases(parts: Sequence[str], folders: Sequence[Path], only: Sequence[str]) -> list[Case]:
    is_wanted = functools.partial(is_selected, only)
    listers: dict[str, Callable[[], Any]] = {
        "models": lambda: models.recorded(folders),
        "workloads": lambda: models.benchmarked(is_wanted),
        "kernels": kernels.cases,
        "ops": ops.cases,
    }
    return [case for part in parts for case in listers[part]() if is_wanted(case.name)]


def compile_cases(target: Target, device: Any, cases: Sequence[Case], dump: Path | None) -> Outcome:
    """One model, or one kernel, or several ops in one program."""
    first = cases[0]
    compilers = Compilers(target.platform, device, bool(first.path) and target.platform == "cuda")
    if first.part == "kernels":
        kernels.compile_with_gradient(compilers, first)
    else:
        try:
            with compilers.runtime() as device:
                _REQUESTS[first.part](cases, device)
        except RefusedOnDevice as refusal:
            return Outcome("refused", str(refusal))
    if dump is not None:
        _dump(compilers.built, dump / target.name, first.name)
    # A kernel is given float64 by its caller, who then has JAX's own emulation.
    if target.platform == "tpu" and not (first.part == "kernels" and "float64" in first.name):
        found = {op for each in compilers.built for op in counting.beyond_a_tpu(each.lowered)}
        if found:
            return Outcome("failed", f"the program holds {', '.join(sorted(found))}")
    figures = _figures(compilers.built, bool(target.packages)) if first.path else None
    return Outcome("passed", figures=figures)


def _figures(programs: Sequence[Built], compiled: bool) -> Figures:
    counts = [counting.wide_ops(each.lowered) for each in programs]
    lowered = (
        len(programs),
        sum(len(each.lowered.args_info[0]) for each in programs),
        sum(wide for wide, _ in counts),
        sum(total for _, total in counts),
    )
    if not compiled:
        return Figures(*lowered)
    steps = [counting.steps(each.compiled.as_text()) for each in programs]
    return Figures(
        *lowered,
        sum(
            counting.thunk_launches(each.thunks) if each.thunks else own.launches
            for each, own in zip(programs, steps, strict=True)
        ),
        sum(own.loops for own in steps),
        sum(own.conditionals for own in steps),
        max((each.compiled.memory_analysis().temp_size_in_bytes for each in programs), default=0),
        sum(each.seconds for each in programs),
    )


def _dump(programs: Sequence[Built], folder: Path, name: str) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for number, each in enumerate(programs):
        texts = {
            "stablehlo": each.lowered.as_text(),
            "hlo": each.compiled and each.compiled.as_text(),
            "thunks": each.thunks,
        }
        for kind, text in texts.items():
            if text:
                (folder / f"{name.replace('/', '_')}.{number}.{kind}.txt").write_text(text)


def serve(target: Target, connection: Connection) -> None:
    device = target.device() if target.packages else None
    jobs = {"list": list_cases, "compile": functools.partial(compile_cases, target, device)}
    connection.send("ready")
    while True:
        try:
            job, *arguments = connection.recv()
        except EOFError:
            return
        try:
            connection.send(jobs[job](*arguments))
        except Exception as error:
            traceback.print_exc()
            connection.send(Outcome("failed", f"{type(error).__name__}: {error}"))


if __name__ == "__main__":
    serve(TARGETS[sys.argv[1]], Connection(int(sys.argv[2])))
