"""Which function lowers which TensorFlow op.

A lowering takes the op's inputs by position (lists flattened) and its attributes by keyword, with
TensorFlow's defaults, and returns its outputs. An attribute that it neither declares nor lists in
`ignore` is refused. A first parameter named `site` gets the node's `frames.Site`, and then the
inputs arrive as they are, with variables unread.
"""

from collections.abc import Callable, Collection
from typing import Any, TypeVar

from sparsejit.converter.lowering import Lowering

_Function = TypeVar("_Function", bound=Callable[..., Any])

LOWERINGS: dict[str, Lowering] = {}
# Ops that decide for themselves which inputs and functions to lower: (frame, node) -> task.
STRUCTURAL: dict[str, Callable[..., Any]] = {}
REFUSALS: dict[str, str] = {}
# Those of LOWERINGS that tensorflow-text defines, which TensorFlow alone cannot run.
TEXT_OPS: set[str] = set()


def lowers(*ops: str, ignore: Collection[str] = ()) -> Callable[[_Function], _Function]:
    def register(function: _Function) -> _Function:
        assert not LOWERINGS.keys() & set(ops), f"{ops} lowered twice"
        LOWERINGS.update(dict.fromkeys(ops, Lowering(function, ignore)))
        return function

    return register


def lowers_text(op: str) -> Callable[[_Function], _Function]:
    TEXT_OPS.add(op)
    return lowers(op)


def structural(*ops: str) -> Callable[[_Function], _Function]:
    def register(function: _Function) -> _Function:
        STRUCTURAL.update(dict.fromkeys(ops, function))
        return function

    return register


def refuse(reason: str, ops: str) -> None:
    """Give the reason for ops that are never run. `ops` is a list split on white space."""
    REFUSALS.update(dict.fromkeys(ops.split(), reason))


def is_implied(attr: str) -> bool:
    """Whether an attribute only annotates a node, or repeats the count or types of its inputs."""
    return attr == "N" or attr.startswith(("_", "T"))
