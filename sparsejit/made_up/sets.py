"""Features that describe one set of items together, as a graph's nodes and edges do.

Their names group them, in the way that TF-GNN encodes a graph as a tf.Example. How many values an
item has, and which set an index points into, only the model's graph tells.
"""

import re
from dataclasses import dataclass, field
from typing import Literal

from sparsejit.made_up.hints import Hints

_SIZE = b".#size"
_CONTEXT = re.compile(rb"(.*)(nodes|edges)/.*", re.DOTALL)
_LEVEL = re.compile(rb"(.*)\.d(\d+)", re.DOTALL)
_READOUT = b"/_readout"


@dataclass(eq=False)
class ItemSet:
    name: str
    count: int | None = None  # of its items in each record, if the model fixes that
    is_edges: bool = False
    is_readout: bool = False  # it names the one item that a record is scored for


@dataclass
class Member:
    """A feature of a set. `levels` hold the row lengths of the ragged axes above its values."""

    items: ItemSet
    role: Literal["size", "index", "lengths", "values"]
    levels: list[Hints] = field(default_factory=list)
    targets: list[ItemSet] = field(default_factory=list)  # an index must lie within each


def members_of(records: Hints) -> dict[Hints, Member]:
    features = {name: pair for (name, in_list), pair in records.features.items() if not in_list}
    sizes = {
        name.removesuffix(_SIZE): x for name, (_, x) in features.items() if name.endswith(_SIZE)
    }
    sets = {stem + b".": ItemSet(x.name, is_readout=_READOUT in stem) for stem, x in sizes.items()}
    for found in filter(None, map(_CONTEXT.fullmatch, sizes)):
        sets[found[1] + b"context/"] = ItemSet(records.name, count=1)
    levels: dict[bytes, list[Hints]] = {}
    for found in sorted(filter(None, map(_LEVEL.fullmatch, features)), key=lambda x: int(x[2])):
        if found[1] in features:
            levels.setdefault(found[1], []).append(features[found[0]][1])
    members = {}
    for name, (feature, hints) in features.items():
        if not (start := max(filter(name.startswith, sets), key=len, default=b"")):
            continue
        items, level = sets[start], _LEVEL.fullmatch(name)
        if name.endswith(_SIZE):
            members[hints] = Member(items, "size")
        elif name.removeprefix(start).startswith(b"#"):
            members[hints], items.is_edges = Member(items, "index"), True
        elif level and (above := levels.get(level[1])):
            members[hints] = Member(items, "lengths", above[: above.index(hints)])
        else:
            members[hints] = Member(items, "values", levels.get(name, []))
            if feature.layout == "fixed" and feature.shape and items.count is None:
                items.count = feature.shape[0]
    _find_targets(members)
    return members


def _find_targets(members: dict[Hints, Member]) -> None:
    """Merging a batch adds to each index the sizes of its target in the records before."""
    sized = {x: m.items for hints, m in members.items() if m.role == "size" for x in hints.values}
    nodes = [items for items in sized.values() if not items.is_edges]
    for hints, member in members.items():
        if member.role == "index":
            shown = [sized[x] for x in hints.shifted_by if x in sized]
            may_read_out = member.items.is_readout and "#target" in hints.name
            member.targets = shown or [x for x in nodes if x.is_readout == may_read_out]
