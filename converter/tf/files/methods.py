"""The traced functions of a model and of its children, by such names as "es.tokenize"."""

import re
from collections import deque
from collections.abc import Iterator

from sparsejit.converter.tf.files.object_graph import ROOT, ObjectGraph

CALL = "__call__"
# What TensorFlow and Keras attach for their own use. It can be named, but is not listed.
_INTERNAL = re.compile(
    r"_.*|signatures|keras_api|layer(_with_weights)?-\d+|layers|trace_\d+|capture_\d+"
    r"|call_and_return_\w+|(\w+_)?(variables|losses|metrics)|activity_regularizer_fn"
)
_MOST_LISTED = 200
_DEEPEST_LISTED = 8


def find_method(objects: ObjectGraph, name: str) -> int | None:
    """The function that `model.NAME(...)` would run. A position or a key is a step as any other."""
    steps = attribute_path(objects, name)
    if steps is None:
        return None
    number = ROOT
    for step in steps:
        number = objects.children(number)[step]
    return _function_of(objects, number)


def attribute_path(objects: ObjectGraph, name: str) -> list[str] | None:
    """The children that lead to the object of this name. A key may itself hold dots."""
    if not objects or not name:
        return None
    number, steps, rest = ROOT, list[str](), name + "."
    while rest:
        children = objects.children(number)
        fitting = [child for child in children if rest.startswith(child + ".")]
        if not fitting:
            return steps if rest == CALL + "." else None
        steps.append(max(fitting, key=len))
        number, rest = children[steps[-1]], rest[len(steps[-1]) + 1 :]
    return steps


def public_methods(objects: ObjectGraph) -> list[str]:
    """Each under its shortest name. A child that can be called is listed under its own."""
    named = (name for name, number in _descendants(objects) if _function_of(objects, number))
    return sorted(list(named)[:_MOST_LISTED])


def _function_of(objects: ObjectGraph, number: int) -> int | None:
    candidates = objects.child(number, CALL), number
    return next((each for each in candidates if objects.trace_names(each)), None)


def _descendants(objects: ObjectGraph) -> Iterator[tuple[str, int]]:
    seen, pending = {ROOT}, deque([("", ROOT, 1)] if objects else [])
    while pending:
        prefix, parent, depth = pending.popleft()
        for name, number in objects.children(parent).items():
            if number not in seen and not _INTERNAL.fullmatch(name):
                seen.add(number)
                yield prefix + name, number
                if depth < _DEEPEST_LISTED:
                    pending.append((f"{prefix}{name}.", number, depth + 1))
