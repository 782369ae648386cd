"""The names that a user gave to inputs, where TensorFlow numbered them `args_0`, `args_0_1`, ...

It does that to a sparse or ragged input, and to the dense ones beside it in a Keras model.
"""

import dataclasses
import json
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from sparsejit.converter import protos
from sparsejit.converter.errors import ModelError
from sparsejit.converter.ir.graph import SPARSE_PARTS
from sparsejit.converter.tf.files.folder import Folder
from sparsejit.converter.tf.files.object_graph import ROOT, ObjectGraph
from sparsejit.converter.tf.files.signatures import ragged_names
from sparsejit.converter.tf.files.structures import Path, Spec
from sparsejit.converter.tf.files.types import Signature, Sparse, Tensor

_KERAS_METADATA = "keras_metadata.pb"
_MADE_UP = re.compile(r"args_\d+(_\d+)?")


class Argument(NamedTuple):
    """A tensor that the user's function takes."""

    flat_names: tuple[str, ...]  # of its parts, in the signature
    path: Path  # in [positional arguments, keyword arguments]
    spec: Spec


def keras_input_layers(folder: Folder, objects: ObjectGraph) -> list[str]:
    """The names of a Keras 2 model's inputs, if it takes one or a list. They are only a nicety."""
    try:
        text = objects.node(ROOT).user_object.metadata  # until TensorFlow 2.4
        if _KERAS_METADATA in folder.names_in("."):
            saved = protos.parse_binary("SavedMetadata", folder.read(_KERAS_METADATA), "metadata")
            text = next((x.metadata for x in saved.nodes if x.node_id == ROOT), "")
        return _input_layers(json.loads(text))
    except (ModelError, ValueError, RecursionError):
        return []


def _input_layers(metadata: Any) -> list[str]:
    match metadata:
        case {"config": {"input_layers": [str(name), *_]}}:
            return [name]
        case {"config": {"input_layers": list(layers)}}:
            names = [layer[0] if isinstance(layer, list) and layer else None for layer in layers]
            return [str(x) for x in names] if all(isinstance(x, str) for x in names) else []
        case {
            "config": {"layers": [{"class_name": "InputLayer", "config": {"name": str(name)}}, *_]}
        }:
            return [] if "input_layers" in metadata["config"] else [name]
    return []


def with_given_names(
    signature: Signature, arguments: Sequence[Argument], keras_names: Callable[[], list[str]]
) -> Signature:
    """Each earlier name stays as an alias. If any name would then be ambiguous, none changes."""
    inputs, renamed = signature.inputs, dict[str, str]()
    for argument, name in _better_names(arguments, keras_names):
        flat = argument.flat_names
        if argument.spec.kind == "ragged":
            new = dict(zip(flat, ragged_names(name, len(flat)), strict=True))
        else:
            new = {flat[0]: name}
        if new.keys() <= inputs.keys():
            renamed |= new
    taken = set(_all_names(inputs))
    if len(set(renamed.values()) - taken) < len(renamed):
        return signature
    named: dict[str, Tensor | Sparse] = {}
    for name, entry in inputs.items():
        if name in renamed and isinstance(entry, Tensor):
            entry = dataclasses.replace(entry, aliases=(name, *entry.aliases))
        named[renamed.get(name, name)] = entry
    parts = {
        f"{k}/{part}" for k, x in named.items() if isinstance(x, Sparse) for part in SPARSE_PARTS
    }
    in_file = {new: old for old, new in renamed.items()}
    return signature if parts & named.keys() else Signature(named, signature.outputs, in_file)


def _better_names(
    arguments: Sequence[Argument], keras_names: Callable[[], list[str]]
) -> list[tuple[Argument, str]]:
    numbered = _numbered(arguments)
    paths = [x.path for x in arguments]
    is_keras = any(_MADE_UP.fullmatch(x.flat_names[0]) for x in arguments)
    if is_keras and paths in ([(0, 0)], [(0, 0, place) for place in range(len(paths))]):
        listed = keras_names()
        pairs = zip(arguments, listed, strict=True) if len(listed) == len(arguments) else ()
        return [pair for pair in pairs if pair[0] in numbered]
    keyed = (x for x in arguments if len(x.path) > 2 and isinstance(x.path[-1], str))
    return [
        (x, str(x.path[-1]))
        for x in keyed
        if (x in numbered or x.spec.kind != "dense") and x.path[-1] not in ("", x.flat_names[0])
    ]


def _numbered(arguments: Sequence[Argument]) -> list[Argument]:
    """Those called `args_0`, or `d`, `d_1`, ... after the one Python argument that holds them."""
    groups: dict[Path, list[Argument]] = {}
    for argument in arguments:
        groups.setdefault(argument.path[:2], []).append(argument)
    found = [x for x in arguments if _MADE_UP.fullmatch(x.flat_names[0])]
    for group in groups.values():
        first, *rest = (name for argument in group for name in argument.flat_names)
        if len(rest) >= len(group) and rest == [f"{first}_{i + 1}" for i in range(len(rest))]:
            found += group
    return found


def _all_names(inputs: Mapping[str, Tensor | Sparse]) -> list[str]:
    wholes = [name for key, entry in inputs.items() for name in (key, *entry.aliases)]
    return wholes + [f"{name}/{part}" for name in wholes for part in SPARSE_PARTS]
