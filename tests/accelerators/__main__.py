"""Compile models, kernels and core ops for accelerators that are not there."""

import argparse
import functools
import itertools
import os
import queue
import shutil
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

from tests.accelerators import report, targets
from tests.accelerators.cases import PARTS, Case, Outcome, is_selected
from tests.accelerators.supervision import Worker, outcomes
from tests.accelerators.targets import H100, TARGETS, TPU, TPU_LOWERED, Target, Unavailable

_OPS_TOGETHER = 32  # in one program
_MARKS = {"passed": ".", "refused": "r", "failed": "F"}


def _arguments(words: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m tests.accelerators", description=__doc__)
    add = functools.partial(parser.add_argument, action="extend", nargs="+", default=[])
    add("--models", type=Path, metavar="DIR", help="folders of recorded models")
    add("--target", choices=TARGETS, help=f"by default {H100.name} and {TPU.name}")
    add("--part", choices=PARTS, help="by default all")
    add("--only", metavar="PATTERN", help="names of cases, such as columns or 'matmul/*'")
    parser.add_argument("--dump", type=Path, metavar="DIR", help="where to write the programs")
    parser.add_argument("--jobs", type=int, default=min(os.cpu_count() or 1, 8))
    parser.add_argument("--packages", type=Path, default=targets.ROOT / "build" / "compilers")
    parser.add_argument("--uv", default=shutil.which("uv") or str(targets.ROOT / ".tools/bin/uv"))
    return parser.parse_args(words)


def _groups(cases: Sequence[Case]) -> Iterator[list[Case]]:
    for part, own in itertools.groupby(cases, lambda case: case.part):
        while group := list(itertools.islice(own, _OPS_TOGETHER if part == "ops" else 1)):
            yield group


def _compile_all(
    target: Target, cases: Sequence[Case], options: argparse.Namespace
) -> list[tuple[Case, Outcome]]:
    packages, dump = options.packages.resolve() / target.name, options.dump
    targets.install(target, packages, options.uv)
    workers = [Worker(target, packages) for _ in range(options.jobs)]
    idle: queue.SimpleQueue[Worker] = queue.SimpleQueue()
    for worker in workers:
        idle.put(worker)

    def attempt(group: Sequence[Case]) -> Outcome:
        worker = idle.get()
        try:
            return worker.ask("compile", group, dump and dump.resolve())
        finally:
            idle.put(worker)

    print(f"{target.name}: {len(cases)} cases", file=sys.stderr)
    done: list[tuple[Case, Outcome]] = []
    threads = ThreadPoolExecutor(options.jobs)
    try:
        for own in threads.map(lambda group: list(outcomes(attempt, group)), _groups(cases)):
            done += own
            marks = "".join(_MARKS[outcome.status] for _, outcome in own)
            print(marks, end="", file=sys.stderr, flush=True)
    finally:
        print(file=sys.stderr)
        threads.shutdown(cancel_futures=True)
        for worker in workers:
            worker.close()
    return done


def main(words: Sequence[str] | None = None) -> int:
    options = _arguments(words)
    folders = [folder.resolve() for folder in options.models]
    try:
        with closing(Worker(TPU_LOWERED, options.packages)) as lister:
            cases = lister.ask("list", options.part or PARTS, folders, options.only)
    except Unavailable as error:
        sys.exit(f"Nothing was compiled: {error}")
    if isinstance(cases, Outcome) or not cases:
        sys.exit(f"Nothing was compiled: {cases.message if cases else 'no case is selected'}")
    if idle := [x for x in options.only if not any(is_selected([x], case.name) for case in cases)]:
        sys.exit(f"Nothing was compiled: no case matches {', '.join(idle)}")
    results, unavailable = {}, {}
    for name in dict.fromkeys([*(options.target or [H100.name, TPU.name]), TPU_LOWERED.name]):
        if name == TPU_LOWERED.name and TPU.name in results:
            continue  # it only stands in for the TPU's compiler
        try:
            results[name] = _compile_all(TARGETS[name], cases, options)
        except Unavailable as error:
            unavailable[name] = str(error)
    print(*report.lines(results, unavailable), sep="\n")
    return report.exit_status(results, unavailable)


if __name__ == "__main__":
    sys.exit(main())
