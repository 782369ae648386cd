"""The table of figures, the list of what did not compile, and the exit status."""

import textwrap
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from tests.accelerators.cases import PARTS, Case, Figures, Outcome
from tests.accelerators.targets import TARGETS

Results = Mapping[str, Sequence[tuple[Case, Outcome]]]  # by target

_HEADS = "programs", "launches", "loops", "conditionals", "scratch KiB", "arguments", "compile s"
_LONGEST_MESSAGE = 600


def lines(results: Results, unavailable: Mapping[str, str]) -> Iterator[str]:
    for target, own in results.items():
        verb = "compiled" if TARGETS[target].packages else "only lowered"
        yield f"\n{target}"
        yield from _table([(case.name, each.figures) for case, each in own if each.figures])
        for case, outcome in own:
            if outcome.status != "passed":
                yield f"  {outcome.status} {case.name}: {_shortened(outcome.message)}"
        for part in PARTS:
            if n := Counter(outcome.status for case, outcome in own if case.part == part):
                rest = f"{n['refused']} refused, {n['failed']} failed"
                yield f"  {part}: {n['passed']} {verb}, {rest}"
    for target, why in unavailable.items():
        yield f"\n{target}: NOT COMPILED, since {why}"
    counts = _counts(results)
    yield f"\n{counts['refused']} refused by name"
    yield f"{counts['passed']} passed, {counts['failed'] + len(unavailable)} failed"


def exit_status(results: Results, unavailable: Mapping[str, str]) -> int:
    counts = _counts(results)
    return int(bool(unavailable or counts["failed"] or not counts))


def _shortened(message: str) -> str:
    return textwrap.shorten(message, _LONGEST_MESSAGE, placeholder=" ...")


def _counts(results: Results) -> Counter[str]:
    return Counter(outcome.status for own in results.values() for _, outcome in own)


def _table(rows: Sequence[tuple[str, Figures]]) -> Iterator[str]:
    cells = [["model", *_HEADS, "64-bit ops"], *([name, *_cells(x)] for name, x in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for name, *rest in cells if rows else ():
        yield "  ".join(["", name.ljust(widths[0]), *map(str.rjust, rest, widths[1:])])


def _cells(x: Figures) -> list[str]:
    scratch = x.scratch and -(-x.scratch // 1024)
    seconds = x.seconds and round(x.seconds, 1)
    numbers = x.programs, x.launches, x.loops, x.conditionals, scratch, x.arguments, seconds
    wide = f"{x.wide_ops}/{x.ops} = {x.wide_ops / max(x.ops, 1):.1%}"
    return ["-" if number is None else f"{number:,}" for number in numbers] + [wide]
