"""Requests of any batch size for a recorded model, made from the one that was recorded."""

import dataclasses
import functools
from collections.abc import Mapping
from pathlib import Path

import numpy as np

import sparsejit
from benchmarks.subjects import LONG_ROW, Request, Subject
from sparsejit.conformance.compare.recordings import read_recording
from sparsejit.converter import ir
from sparsejit.made_up.requests import example_requests

_MADE_UP_SEEDS = 4  # making up a request is slow, so they are kept


def recorded_subject(folder: Path) -> Subject:
    """Its rows or bags drawn again, or copies of its graph side by side, or made-up requests."""
    recording = read_recording(folder)
    signature, outputs = recording.request.signature, recording.outputs
    session = sparsejit.load(recording.model, signature, outputs)._session
    arrays = session.read(recording.request.inputs(session.inputs), {})
    request = dict(zip(ir.part_names(session.inputs), arrays, strict=True))
    subject = functools.partial(
        Subject, folder.name, recording.model, signature=signature, outputs=outputs
    )
    if len({len(x) for x in arrays if x.ndim}) == 1:
        return subject(functools.partial(_draw_rows, request), rules=recording.rules)
    if bags := as_bags(request):
        return subject(bags.draw, rules=recording.rules)
    if graph := as_graph(request, session.inputs):
        return subject(graph.union, rules=recording.rules, lengthen=graph.with_many_edges)

    @functools.cache
    def made_up(seed: int, batch: int) -> Request:
        return example_requests(session.front_end, seed, [batch])[0]

    return subject(
        lambda rng, batch: made_up(int(rng.integers(_MADE_UP_SEEDS)), batch), rules=recording.rules
    )


def _draw_rows(request: Request, rng: np.random.Generator, batch: int) -> Request:
    rows = rng.integers(max(len(x) for x in request.values() if x.ndim), size=batch)
    return {name: x[rows] if x.ndim else x for name, x in request.items()}


@dataclasses.dataclass(frozen=True)
class Bags:
    """A request with lists of entries that other inputs cut into rows, as PyTorch's bags take."""

    request: Request
    offsets_of: Mapping[str, str]  # for each list of entries, the input with its rows' starts
    rows: int

    def draw(self, rng: np.random.Generator, batch: int) -> Request:
        rows = rng.integers(self.rows, size=batch)
        drawn = {
            k: x[rows] if x.ndim and len(x) >= self.rows else x for k, x in self.request.items()
        }
        for entries, name in self.offsets_of.items():
            offsets = self.request[name]
            lists = np.split(self.request[entries], offsets[1 : self.rows])
            drawn[entries] = np.concatenate([lists[row] for row in rows])
            ends = np.cumsum([0, *(len(lists[row]) for row in rows)], dtype=offsets.dtype)
            drawn[name] = ends[: batch + len(offsets) - self.rows]
        return drawn


def as_bags(request: Request) -> Bags | None:
    """Offsets rise from 0, and may end with the total. They follow the entries that they cut."""
    listed = {name: x for name, x in request.items() if x.ndim}
    rows = min(map(len, listed.values()), default=0)
    offsets_of: dict[str, str] = {}
    waiting: list[str] = []
    for name, x in listed.items():
        rises = ir.is_integer(x.dtype) and x.shape in ((rows,), (rows + 1,)) and rows > 1
        if rises and x[0] == 0 and (x[:-1] <= x[1:]).all():
            cut = [entries for entries in waiting if len(request[entries]) >= x[-1]]
            offsets_of |= dict.fromkeys(cut, name)
            waiting = [entries for entries in waiting if entries not in cut]
        elif len(x) != rows:
            waiting.append(name)
    return Bags(request, offsets_of, rows) if offsets_of and not waiting else None


@dataclasses.dataclass(frozen=True)
class Graph:
    """A request of nodes and edges. The inputs in `ends` hold the numbers of nodes."""

    request: Request
    nodes: int
    edges: int
    node_axes: Mapping[str, int]
    edge_axes: Mapping[str, int]
    ends: frozenset[str]

    def union(self, rng: np.random.Generator, batch: int) -> Request:
        """`batch` disjoint copies, which together keep between half and all of their edges."""
        kept = np.flatnonzero(rng.random(batch * self.edges) < rng.uniform(0.5, 1))
        copies, edges = np.divmod(kept, self.edges)
        nodes = np.tile(np.arange(self.nodes), batch)
        union = self.request | {
            name: self.request[name].take(places, axis)
            for places, axes in ((nodes, self.node_axes), (edges, self.edge_axes))
            for name, axis in axes.items()
        }
        for name in self.ends:
            along_edges = np.moveaxis(union[name], self.edge_axes[name], -1)
            along_edges += (copies * self.nodes).astype(along_edges.dtype)
        return union

    def with_many_edges(self, request: Request) -> Request:
        """The first edge over and over, which gives one node a long list of neighbours."""
        return request | {
            name: np.concatenate([request[name], request[name].take([0] * LONG_ROW, axis)], axis)
            for name, axis in self.edge_axes.items()
        }


def as_graph(request: Request, specs: Mapping[str, ir.Spec]) -> Graph | None:
    """A graph has two free sizes, and integers along the one that are places along the other."""
    if any(
        spec.sparse or spec.shape is None or spec.shape.count(None) > 1 for spec in specs.values()
    ):
        return None
    axes_by_size: dict[int, dict[str, int]] = {}
    for name, spec in specs.items():
        if spec.shape and None in spec.shape:
            axis = spec.shape.index(None)
            axes_by_size.setdefault(request[name].shape[axis], {})[name] = axis
    if len(axes_by_size) != 2 or 0 in axes_by_size:
        return None
    for nodes, edges in (sorted(axes_by_size), sorted(axes_by_size, reverse=True)):
        integers = {n: request[n] for n in axes_by_size[edges] if ir.is_integer(specs[n].dtype)}
        ends = frozenset(name for name, x in integers.items() if 0 <= x.min() <= x.max() < nodes)
        if sum(request[name].size for name in ends) >= 2 * edges:
            return Graph(request, nodes, edges, axes_by_size[nodes], axes_by_size[edges], ends)
    return None
