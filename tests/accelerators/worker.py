"""The process that has a target's compiler. `supervision` starts it, and says what it is to do."""

import functools
import sys
import traceback
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from tests.accelerators import counting, models
from tests.accelerators.cases import Case, Figures, Outcome, is_selected
from tests.accelerators.compiling import Built, Compilers
from tests.accelerators.targets import TARGETS, Target


def list_cases(parts: Sequence[str], folders: Sequence[Path], only: Sequence[str]) -> list[Case]:
    is_wanted = functools.partial(is_selected, only)
    listers: dict[str, Callable[[], Any]] = {
        "models": lambda: models.recorded(folders),
        "workloads": lambda: models.benchmarked(is_wanted),
    }
    return [case for part in parts for case in listers[part]() if is_wanted(case.name)]


def compile_cases(target: Target, device: Any, cases: Sequence[Case], dump: Path | None) -> Outcome:
    """One model, or several small cases of one part, which share a program."""
    first = cases[0]
    compilers = Compilers(target.platform, device, bool(first.path) and target.platform == "cuda")
    with compilers.runtime() as device:
        (models.run_recorded if first.part == "models" else models.run_benchmarked)(first, device)
    if dump is not None:
        _dump(compilers.built, dump / target.name, first.name)
    return Outcome("passed", figures=_figures(compilers.built, bool(target.packages)))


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
