"""The state of a random generator, which a signature may advance if no answer depends on it.

Keras 3 draws the dropout masks of a recurrent layer even for inference, and then leaves them out.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from sparsejit.converter import ir, remedies
from sparsejit.converter.ir import Source, Value
from sparsejit.converter.lowering import Refused
from sparsejit.converter.tf.handles import Variable, dereference

_KERAS_STATE_SHAPE = (2,)  # a seed and a counter


@dataclass(eq=False)
class _Advancing(Variable):
    """Stands in for a seed that changes. Whatever is computed from it is refused."""

    original: Any = None


@dataclass
class Seeds:
    """What one lowering knows of the seeds. If it finds new ones, its reads of them were stale."""

    known: Mapping[Variable, Refused] = field(default_factory=dict)
    advanced: dict[Variable, Refused] = field(default_factory=dict)

    def hiding(self, held: Mapping[Any, Any]) -> dict[Any, Any]:
        """These resources or feeds, with stand-ins for the known seeds."""
        return {
            key: _Advancing(x.name, self.known[x], original=x)
            if isinstance(x, Variable) and x in self.known
            else x
            for key, x in held.items()
        }

    def advance(self, source: Source, operands: Sequence[Any]) -> list[Refused] | None:
        """The outputs of a node that advances a seed. None for any other node."""
        variable = operands[0] if operands else None
        if isinstance(variable, _Advancing):
            variable = variable.original
        if not isinstance(variable, Variable) or not _holds_a_seed(variable, source.op):
            return None
        return [self.advanced.setdefault(variable, Refused(source, remedies.ADVANCES_A_SEED))]


def _holds_a_seed(variable: Variable, op: str) -> bool:
    if op not in ("AssignVariableOp", "RngReadAndSkip"):
        return False
    # One that was never set is made anew by each lowering, so it could never become known.
    if not isinstance(state := dereference(variable.contents), Value):
        return False
    return op == "RngReadAndSkip" or (
        ir.is_integer(state.dtype) and state.shape == _KERAS_STATE_SHAPE
    )
