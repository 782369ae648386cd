"""The errors that a user sees. `sparsejit` exports all but DamagedModelError."""

from collections.abc import Mapping, Sequence

_NODES_SHOWN = 5


class Error(Exception):
    """Base of every error that sparsejit raises on purpose."""


class ModelError(Error):
    """The model cannot be read, written or run, whatever the input."""


class DamagedModelError(ModelError):
    """A file of the model is missing, cut short or corrupt."""


class InputError(Error, ValueError):
    """The input is one that the model or kernel rejects. The model stays usable."""


class UnsupportedOpError(ModelError):
    """The model uses ops that sparsejit does not run.

    `ops` maps each op's name to the nodes that use it, and `reasons` says why where there is more
    to say than that the op is missing. `advice` ends the message, with any other obstacles.
    """

    def __init__(
        self,
        ops: Mapping[str, Sequence[str]],
        reasons: Mapping[str, str] | None = None,
        advice: str = "",
    ) -> None:
        super().__init__(ops, reasons, advice)
        self._advice = advice
        self.ops = {op: list(nodes) for op, nodes in ops.items()}
        self.reasons = dict(reasons or {})

    def __str__(self) -> str:
        lines = [f"{len(self.ops)} unsupported op{'s' * (len(self.ops) != 1)}:"]
        for op, nodes in sorted(self.ops.items()):
            where = ", ".join(nodes[:_NODES_SHOWN])
            if len(nodes) > _NODES_SHOWN:
                where += f" and {len(nodes) - _NODES_SHOWN} more"
            reason = f" ({self.reasons[op]})" if self.reasons.get(op) else ""
            lines.append(f"  {op}{reason} at {where}")
        return "\n".join([*lines, *self._advice.splitlines()])
