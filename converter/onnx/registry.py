"""Which function lowers which ONNX op, from which opset on.

A lowering takes the op's inputs by position, with None for one that is omitted, and its attributes
by keyword, with ONNX's defaults. It returns its outputs; those that the node lacks are dropped. An
attribute that it neither declares nor lists in `ignore` is refused. A first parameter named `site`
gets the node's `scope.Site`.

Inputs arrive as dense Values, unless `any_operands` also lets through sparse tensors, sequences and
optionals. An op with no lowering is expanded through its function body in the standard.
"""

from collections.abc import Callable, Collection
from typing import Any, NamedTuple, TypeVar

from sparsejit.converter.lowering import Lowering

_Function = TypeVar("_Function", bound=Callable[..., Any])


class Entry(NamedTuple):
    lowering: Lowering
    any_operands: bool = False


# By "domain::type", or the type alone in the default domain; then by the first opset it serves.
LOWERINGS: dict[str, dict[int, Entry]] = {}
REFUSALS: dict[str, str] = {}


def lowers(
    *ops: str, since: int = 1, ignore: Collection[str] = (), any_operands: bool = False
) -> Callable[[_Function], _Function]:
    def register(function: _Function) -> _Function:
        for op in ops:
            assert since not in LOWERINGS.get(op, {}), f"{op} lowered twice"
            LOWERINGS.setdefault(op, {})[since] = Entry(Lowering(function, ignore), any_operands)
        return function

    return register


def refuse(reason: str, ops: str) -> None:
    """Give the reason for ops that are never run. `ops` is a list split on white space."""
    REFUSALS.update(dict.fromkeys(ops.split(), reason))


def find(op: str, opset: int) -> Entry | None:
    """The newest lowering at or below the opset."""
    versions = LOWERINGS.get(op, {})
    return versions.get(max((since for since in versions if since <= opset), default=0))
