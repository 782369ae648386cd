"""The one error that names all that stops a model from loading, and what to do about it."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from sparsejit.converter import remedies
from sparsejit.converter.errors import ModelError, UnsupportedOpError
from sparsejit.converter.ir import Value
from sparsejit.converter.lowering import Refused

_OUTPUTS_SHOWN = 8


class Obstacle(NamedTuple):
    """One that is not a node: an input, an output or an opset that is not supported."""

    role: str  # "input", "output" or "opset"
    name: str
    fault: str

    def __str__(self) -> str:
        return f"{self.role} {self.fault}" if self.fault.startswith(repr(self.name)) else self.fault


@contextlib.contextmanager
def noting(obstacles: list[Obstacle], role: str, name: str) -> Iterator[None]:
    """Keeps a ModelError for later, when the other obstacles are known too."""
    try:
        yield
    except ModelError as error:
        obstacles.append(Obstacle(role, name, str(error)))


def raise_any(
    results: Mapping[str, Sequence[Any]],
    obstacles: Sequence[Obstacle],
    open_inputs: Mapping[Value, str],
    selectable: bool = True,
) -> None:
    """`results` has the parts of each output. If `selectable`, some can be had alone."""
    refused = Refused.among(part for parts in results.values() for part in parts)
    error = refused.error(open_inputs) if refused else None
    if not isinstance(error, UnsupportedOpError):
        if not obstacles:
            if error:
                raise error
            return
        error = UnsupportedOpError({})
    subjects: dict[str, list[str]] = {}
    for op in sorted(error.ops):
        for remedy in remedies.for_reasons(error.reasons.get(op, "")):
            subjects.setdefault(remedy, []).append(op)
    for role, name, _ in obstacles:
        subjects.setdefault(remedies.BY_ROLE[role], []).append(f"{role} {name!r}" if name else role)
    advice = [f"{', '.join(names)}: {remedy}" for remedy, names in subjects.items()]
    faulty = {name for role, name, _ in obstacles if role == "output"}
    fine = [k for k, parts in results.items() if k not in faulty and not Refused.among(parts)]
    if fine and selectable and len(fine) < len(results):
        shown = ", ".join(map(repr, fine[:_OUTPUTS_SHOWN])) + ", ..." * (len(fine) > _OUTPUTS_SHOWN)
        advice.append(f"or ask only for {shown}, with outputs= (--outputs)")
    lines = [*map(str, obstacles), "What to do:", *(f"  {line}" for line in advice)]
    if error.ops:
        raise UnsupportedOpError(error.ops, error.reasons, "\n".join(lines))
    raise ModelError("\n".join(lines))
