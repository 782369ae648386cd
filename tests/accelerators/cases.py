"""What is compiled, and what came of it. Both travel between processes."""

import fnmatch
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

PARTS = ("models", "workloads", "kernels", "ops")


@dataclass(frozen=True)
class Case:
    part: str
    name: str
    path: str = ""  # of a model


@dataclass(frozen=True)
class Figures:
    """Over all the programs of a model. Those that need a compiler are None without one."""

    programs: int
    arguments: int
    wide_ops: int
    ops: int
    launches: int | None = None
    loops: int | None = None
    conditionals: int | None = None
    scratch: int | None = None  # bytes, of the program that needs most
    seconds: float | None = None


@dataclass(frozen=True)
class Outcome:
    status: Literal["passed", "refused", "failed"]
    message: str = ""
    figures: Figures | None = None


def is_selected(only: Sequence[str], name: str) -> bool:
    """`only` has patterns such as "matmul/*". With none, every name is."""
    return not only or any(fnmatch.fnmatchcase(name, pattern) for pattern in only)
