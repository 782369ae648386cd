"""Which ways a call took through the runtime, so that a check can say what it has covered."""

import contextlib
import contextvars
import enum
from collections.abc import Iterator


class Route(enum.StrEnum):
    NATIVE_PACKER = "program, C++ packer"
    PORTABLE_PACKER = "program, NumPy packer"
    WORKSPACES = "program, with scratch kept between calls"
    NARROW = "program, with int64 inputs in 32 bits"
    HOST = "host stage"
    NATIVE_PLAN = "host stage, as one native plan"
    SINGLE_ROW = "one row of a forest, as a native plan"  # in place of a program
    EVALUATORS = "NumPy evaluators"  # in place of a program that is not compiled yet


_taken: contextvars.ContextVar[set[Route] | None] = contextvars.ContextVar("routes", default=None)


@contextlib.contextmanager
def noting_routes() -> Iterator[set[Route]]:
    """The routes that this thread takes inside the block."""
    token = _taken.set(taken := set[Route]())
    try:
        yield taken
    finally:
        _taken.reset(token)


def note(route: Route) -> None:
    if (taken := _taken.get()) is not None:
        taken.add(route)
