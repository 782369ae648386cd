"""The compiled programs of one stage: a bounded number, the least recently used going first."""

import itertools
from collections.abc import Hashable, Iterable

from jax_kernels.runtime.calling.program import Program
from sparsejit.converter import limits

_clock = itertools.count()


class ProgramCache:
    """Readers need no lock; writers hold their stage's."""

    def __init__(self) -> None:
        self._programs: dict[Hashable, Program] = {}
        self._used: dict[Program, int] = {}
        # For each bucket, the programs that a request can be offered to directly, smallest first.
        self.lanes: dict[int, list[Program]] = {}

    def __len__(self) -> int:
        return len(self._programs)

    def values(self) -> Iterable[Program]:
        return self._programs.values()

    def get(self, key: Hashable) -> Program | None:
        return self._programs.get(key)

    def touch(self, program: Program) -> None:
        self._used[program] = next(_clock)

    def put(self, key: Hashable, program: Program | None) -> None:
        """Add, replace or, with None, remove."""
        programs = {k: p for k, p in self._programs.items() if k != key}
        while program and len(programs) >= max(limits.max_programs(), 1):
            del programs[min(programs, key=lambda k: self._used.get(programs[k], -1))]
        if program:
            programs[key] = program
        lanes: dict[int, list[Program]] = {}
        for kept in sorted(programs.values(), key=lambda p: sum(p.most)):
            if kept.has_lane:
                lanes.setdefault(kept.plan.bucket, []).append(kept)
        self._used = {p: self._used.get(p, next(_clock)) for p in programs.values()}
        self._programs, self.lanes = programs, lanes
