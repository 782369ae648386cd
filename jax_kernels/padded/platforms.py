"""Portable code that differs by device.

A model's program is traced for a known platform. In a user's own, the choice is made on lowering.
"""

import contextlib
import contextvars
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from jax import Array, lax

GPUS = ("cuda", "rocm")
_Result = TypeVar("_Result")
_known = contextvars.ContextVar[str | None]("platform", default=None)


@contextlib.contextmanager
def tracing_for(platform: str | None) -> Iterator[None]:
    """For a trace that runs on a device of this `platform` and is never differentiated."""
    token = _known.set(platform)
    try:
        yield
    finally:
        _known.reset(token)


def known() -> str | None:
    return _known.get()


def chosen(
    cpu: Callable[[], _Result], gpu: Callable[[], _Result], other: Callable[[], _Result]
) -> _Result:
    if platform := known():
        return {"cpu": cpu, "gpu": gpu}.get(platform, other)()
    forms: dict[str, Any] = {"cpu": cpu, **dict.fromkeys(GPUS, gpu)}
    own = {platform: form for platform, form in forms.items() if form is not other}
    result: _Result = lax.platform_dependent(**own, default=other)
    return result


def repeated(turns: int, step: Callable[[Array, _Result], _Result], start: _Result) -> _Result:
    """A short `fori_loop`. An accelerator gets it unrolled, or each turn would be a launch."""

    def unrolled() -> Any:
        return lax.fori_loop(0, turns, step, start, unroll=True)

    result: _Result = chosen(lambda: lax.fori_loop(0, turns, step, start), unrolled, unrolled)
    return result
