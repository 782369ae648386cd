"""The conditionals and loops that TensorFlow 1 spells out in Switch, Merge, Enter and Exit nodes.

A node runs only while its guards hold: it is on one side of a predicate, or inside a loop.
"""

import functools
import graphlib
from collections import defaultdict
from collections.abc import Container, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from sparsejit.converter.errors import ModelError
from sparsejit.converter.tf.files import Ref, TfGraph, TfNode
from sparsejit.converter.tf.files.graphs import reachable


class Side(NamedTuple):
    predicate: Ref
    taken: bool

    @property
    def opposite(self) -> "Side":
        return Side(self.predicate, not self.taken)


@dataclass(eq=False)
class Loop:
    """One frame. Each Merge is a loop variable."""

    enters: list[TfNode] = field(default_factory=list)
    merges: list[TfNode] = field(default_factory=list)
    switches: list[TfNode] = field(default_factory=list)
    exits: list[TfNode] = field(default_factory=list)


Guard = Side | Loop


def kind(node: TfNode) -> str:
    """The op, with RefSwitch as Switch and so on."""
    return node.op.removeprefix("Ref")


class Dataflow:
    """The structure of those nodes of a graph that the `wanted` ones need."""

    def __init__(self, graph: TfGraph, wanted: Iterable[str], fed: Container[Ref]) -> None:
        self._graph, self._fed = graph, fed
        needed = reachable((name for name in wanted if name in graph.nodes), self._producers)
        self.nodes = {name: node for name, node in graph.nodes.items() if name in needed}
        self.read = {ref for node in self.nodes.values() for ref in node.inputs}
        self.loops: dict[str, Loop] = {}  # by the name of each Enter, Merge, Switch and Exit
        self._find_loops()
        self._before = {name: self._predecessors(node) for name, node in self.nodes.items()}
        self.guards: dict[str, frozenset[Guard]] = {}
        try:
            for name in graphlib.TopologicalSorter(self._before).static_order():
                self.guards[name] = self._guards_of(self.nodes[name])
        except graphlib.CycleError as error:
            raise ModelError(f"the graph has a cycle through node '{error.args[1][0]}'") from None
        self._groups: dict[tuple[Ref, frozenset[Guard]], dict[str, list[str]]] = {}

    def side(self, switch: TfNode, output: int) -> Side:
        """What must hold for one output of a conditional's Switch to be alive."""
        predicate = switch.inputs[1]
        while (node := self._producer(predicate)) and node.op == "Identity" and node.inputs:
            predicate = node.inputs[0]
        return Side(predicate, bool(output))

    def tensor_guards(self, ref: Ref) -> frozenset[Guard]:
        node = self._producer(ref)
        if node is None:
            return frozenset()
        if kind(node) == "Switch" and len(node.inputs) == 2 and node.name not in self.loops:
            return self.guards[node.name] | {self.side(node, ref[1])}
        return self.guards[node.name]

    def merged_with(self, merge: TfNode, predicate: Ref) -> list[str]:
        """This Merge and those that share work with it: the results of one conditional."""
        key = predicate, self.guards[merge.name]
        if key not in self._groups:
            self._groups[key] = self._group_merges(*key)
        return self._groups[key].get(merge.name, [merge.name])

    def _producer(self, ref: Ref) -> TfNode | None:
        return None if ref in self._fed else self._graph.nodes.get(ref[0])

    def _producers(self, name: str) -> list[str]:
        node = self._graph.nodes[name]
        refs = [*node.inputs, *((control, 0) for control in node.controls)]
        return [ref[0] for ref in refs if self._producer(ref)]

    def _input(self, node: TfNode, position: int, wanted: str) -> TfNode | None:
        producer = self._producer(node.inputs[position]) if position < len(node.inputs) else None
        return producer if producer and kind(producer) == wanted else None

    def _find_loops(self) -> None:
        by_kind = defaultdict(list)
        for node in self.nodes.values():
            by_kind[kind(node)].append(node)
        frames: dict[str, Loop] = defaultdict(Loop)
        for node in by_kind["Enter"]:
            self.loops[node.name] = frames[repr(node.attrs.get("frame_name"))]
            self.loops[node.name].enters.append(node)
        for node in by_kind["Merge"]:
            if (enter := self._input(node, 0, "Enter")) and self._input(node, 1, "NextIteration"):
                self.loops[node.name] = self.loops[enter.name]
                self.loops[node.name].merges.append(node)
        for node in by_kind["Switch"]:
            merge = self._input(node, 0, "Merge")
            if merge and merge.name in self.loops and self._input(node, 1, "LoopCond"):
                self.loops[node.name] = self.loops[merge.name]
                self.loops[node.name].switches.append(node)
        for node in by_kind["Exit"]:
            switch = self._input(node, 0, "Switch")
            if switch and switch.name in self.loops and node.inputs[0][1] == 0:
                self.loops[node.name] = self.loops[switch.name]
                self.loops[node.name].exits.append(node)

    def _predecessors(self, node: TfNode) -> list[str]:
        """Its producers, without cycles: an Exit stands for all turns of its loop."""
        loop = self.loops.get(node.name)
        if loop and kind(node) == "Merge":
            return [node.inputs[0][0]]
        entering = loop.enters if loop and kind(node) == "Exit" else []
        return self._producers(node.name) + [enter.name for enter in entering]

    def _guards_of(self, node: TfNode) -> frozenset[Guard]:
        loop = self.loops.get(node.name)
        if loop and kind(node) == "Merge":
            return self.guards[node.inputs[0][0]]
        inputs = [self.tensor_guards(ref) for ref in node.inputs]
        if kind(node) == "Merge":
            return functools.reduce(frozenset.intersection, inputs) if inputs else frozenset()
        guards = frozenset[Guard]().union(
            *inputs, *(self.guards[n] for n in self._before[node.name])
        )
        if loop is None or kind(node) == "Switch":
            return guards
        return guards | {loop} if kind(node) == "Enter" else guards - {loop}

    def _group_merges(self, predicate: Ref, guards: frozenset[Guard]) -> dict[str, list[str]]:
        sides = {Side(predicate, True), Side(predicate, False)}

        def inner(name: str) -> list[str]:
            return [producer for producer in self._producers(name) if sides & self.guards[producer]]

        groups: list[tuple[list[str], set[str]]] = []  # merges, and the nodes of their arms
        for name in self._merges[guards]:
            if any(sides & self.tensor_guards(ref) for ref in self.nodes[name].inputs):
                members, arms = [name], reachable([name], inner)
                for other in [group for group in groups if not arms.isdisjoint(group[1])]:
                    groups.remove(other)
                    members, arms = other[0] + members, arms | other[1]
                groups.append((members, arms))
        # An optimiser may share nodes between two conditionals, of which one needs the other.
        together = [self._independent(members) for members, _ in groups if len(members) > 1]
        return {name: members for members in together for name in members}

    def _independent(self, names: list[str]) -> list[str]:
        consumers = self._consumers
        later = reachable((n for name in names for n in consumers[name]), consumers.__getitem__)
        return [name for name in names if name not in later]

    @functools.cached_property
    def _merges(self) -> dict[frozenset[Guard], list[str]]:
        merges = defaultdict(list)
        for name, node in self.nodes.items():
            if kind(node) == "Merge" and name not in self.loops:
                merges[self.guards[name]].append(name)
        return merges

    @functools.cached_property
    def _consumers(self) -> dict[str, list[str]]:
        consumers = defaultdict(list)
        for name, producers in self._before.items():
            for producer in producers:
                consumers[producer].append(name)
        return consumers
