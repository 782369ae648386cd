"""Lowering a TensorFlow graph on demand, from the wanted tensors backwards, with calls inlined.

As in TensorFlow, a node runs only if a result or a control edge needs it. Graphs can be thousands
of nodes deep, so the walk is written as generators: `x = yield task` stands for a recursive call.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Generator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from sparsejit.converter import ir, limits, remedies
from sparsejit.converter.errors import ModelError
from sparsejit.converter.ir import Array, Source, Value
from sparsejit.converter.ir.interpreter import Binder, Interpreter
from sparsejit.converter.lowering import Lowering, Refused, Unsupported, attempt, with_own_fault
from sparsejit.converter.passes import prune
from sparsejit.converter.tf.dataflow import Dataflow, Guard
from sparsejit.converter.tf.files import FunctionRef, TfGraph, TfModel, TfNode
from sparsejit.converter.tf.handles import NOT_A_TENSOR, Resource, as_tensor, dereference
from sparsejit.converter.tf.registry import LOWERINGS, REFUSALS, STRUCTURAL, is_implied
from sparsejit.converter.tf.seeds import Seeds

Ref = tuple[str, int]
Task = Generator[Any, Any, Any]


def run(task: Task) -> Any:
    stack, result = [task], None
    while stack:
        try:
            stack.append(stack[-1].send(result))
            result = None
        except StopIteration as finished:
            stack.pop()
            result = finished.value
    return result


def each(tasks: Sequence[Task]) -> Task:
    results = []
    for task in tasks:
        results.append((yield task))
    return results


@dataclass(eq=False)
class ModelState:
    """A model with its variables and tables: what all its frames share."""

    model: TfModel
    lowerings: Mapping[str, Lowering]
    bind: Binder  # evaluates host ops for the initialisers
    resources: dict[tuple[str, ...], Resource] = field(default_factory=dict)
    loading: bool = True  # only the restore op and the initialisers may change resources
    nodes_left: int = field(default_factory=limits.max_nodes)
    seeds: Seeds = field(default_factory=Seeds)


@dataclass(frozen=True)
class Site:
    """Where a node is being lowered."""

    frame: Frame
    node: TfNode

    @property
    def state(self) -> ModelState:
        return self.frame.state

    def require_loading(self) -> None:
        if not self.state.loading:
            raise Unsupported(remedies.CHANGES_STATE)
        if self.frame.builder.depth:
            raise Unsupported("it initialises a resource inside a branch or a loop")

    def evaluate(self, operand: Any) -> Array:
        """The contents of a tensor that an initialiser computes."""
        value = as_tensor(operand)
        if value.data is not None:
            return value.static()
        if self.frame.builder.depth:
            raise Unsupported("it initialises a resource inside a branch or a loop")
        graph = prune(self.frame.builder.finish([value]))
        if not all(ir.OPS[node.op].pure for node in graph.walk()):
            raise Unsupported("it initialises a resource at random")
        return Interpreter(graph, self.state.bind)([])[0]

    def evaluate_strings(self, operand: Any) -> Array:
        if (dtype := as_tensor(operand).dtype) != ir.STRING:
            raise Unsupported(f"malformed node: it has a tensor of {dtype} in place of names")
        return self.evaluate(operand)


@dataclass(frozen=True)
class Deferred:
    """The outputs of a node whose side effects are lowered. Each follows when it is wanted."""

    count: int
    output: Callable[[Frame, int], Task]  # given the frame that wants it, and its index


@dataclass(eq=False)
class Frame:
    """One use of a graph: the main graph, or a function at one place where it is called.

    TensorFlow 1 has no functions for the sides of a conditional or the body of a loop. The frame
    of such a `region` lowers the nodes under its last guard, and leaves the rest to the outer one.
    """

    state: ModelState
    graph: TfGraph
    builder: ir.Builder
    feeds: dict[Ref, Any] = field(default_factory=dict)
    arguments: dict[str, Callable[[], Task]] = field(default_factory=dict)
    prefix: str = ""
    callers: tuple[str, ...] = ()
    lowered: dict[str, list[Any] | Deferred | Refused | None] = field(default_factory=dict)
    wanted: Sequence[str] = ()  # the nodes that it will be asked for
    outer: Frame | None = None
    owns: Callable[[str], bool] | None = None
    guards: frozenset[Guard] = frozenset()  # those that hold wherever it emits

    @functools.cached_property
    def dataflow(self) -> Dataflow:
        return self.outer.dataflow if self.outer else Dataflow(self.graph, self.wanted, self.feeds)

    def region(self, guard: Guard, builder: ir.Builder, also: Collection[str] = ()) -> Frame:
        def owns(name: str) -> bool:
            return guard in self.dataflow.guards.get(name, ()) or name in also

        guards = self.guards | {guard}
        return replace(self, builder=builder, lowered={}, outer=self, owns=owns, guards=guards)

    def source(self, node: TfNode) -> Source:
        return Source(self.prefix + node.name, node.op)

    def tensor(self, ref: Ref) -> Task:
        """One output of a node: a Value, a Handle, or Refused."""
        if ref in self.feeds:
            return self.feeds[ref]
        name, index = ref
        if name in self.arguments:
            return (yield self.arguments[name]())
        outputs = yield self.node(name)
        if isinstance(outputs, Refused):
            return outputs
        deferred = isinstance(outputs, Deferred)
        if not 0 <= index < (outputs.count if deferred else len(outputs)):
            raise ModelError(f"node '{self.prefix}{name}' has no output {index}")
        return (yield outputs.output(self, index)) if deferred else outputs[index]

    def tensors(self, refs: Sequence[Ref]) -> Task:
        return each([self.tensor(ref) for ref in refs])

    def effects(self, names: Sequence[str]) -> Task:
        """Lower the targets of control edges. Gives Refused if any was, else None."""
        pending = [n for n in names if n not in self.arguments and (n, 0) not in self.feeds]
        return Refused.among((yield each([self._effect(name) for name in pending])))

    def _effect(self, name: str) -> Task:
        outputs = yield self.node(name)
        # A control edge from a Merge or an Exit waits for the side effects behind its value.
        passes_on = self.graph.nodes[name].op.endswith(("Merge", "Exit"))
        return outputs[0] if passes_on and isinstance(outputs, list) else outputs

    def node(self, name: str) -> Task:
        if name in self.lowered:
            if self.lowered[name] is None:
                raise ModelError(f"the graph has a cycle through node '{self.prefix}{name}'")
            return self.lowered[name]
        if self.outer and self.owns and not self.owns(name):
            return (yield self.outer.node(name))
        if name not in self.graph.nodes:
            raise ModelError(f"the graph has no node '{self.prefix}{name}'")
        self.state.nodes_left -= 1
        if self.state.nodes_left < 0:
            raise ModelError(
                f"the graph has over {limits.max_nodes():,} nodes (SPARSEJIT_MAX_NODES)"
            )
        node = self.graph.nodes[name]
        self.lowered[name] = None
        if node.op in STRUCTURAL:
            outputs = yield STRUCTURAL[node.op](self, node)
        elif node.op not in self.state.lowerings and node.op in self.state.model.functions:
            outputs = yield self.call(node, node.op)
        else:
            blocked = yield self.effects(node.controls)
            outputs = self._lower(node, (yield self.tensors(node.inputs)), blocked)
        self.lowered[name] = outputs
        return outputs

    def _lower(self, node: TfNode, operands: list[Any], blocked: Refused | None) -> Any:
        serving, site = not self.state.loading, Site(self, node)
        if serving and (advanced := self.state.seeds.advance(self.source(node), operands)):
            return blocked or advanced
        lowering = self.state.lowerings.get(node.op)
        if lowering is not None and not lowering.wants_site:
            operands = [self.read(node, operand) for operand in operands]
        blocked = Refused.among([blocked, *operands])
        outputs: Any = blocked
        if lowering is None:
            outputs = Refused(
                self.source(node), REFUSALS.get(node.op, ""), [blocked] if blocked else []
            )
        elif blocked is None:
            outputs = self.attempt(node, lambda: lowering(site, operands, node.attrs, is_implied))
        elif serving and lowering is LOWERINGS.get(node.op) and Refused.among(operands):
            with self.builder.active():
                lower = functools.partial(lowering, site, attrs=node.attrs, implied=is_implied)
                outputs = with_own_fault(blocked, self.source(node), operands, lower)
        if not isinstance(outputs, Refused):
            return outputs
        if self.state.loading:
            # Whatever this node was to set up must not pass for ready.
            for operand in operands:
                if isinstance(operand, Resource):
                    operand.contents = outputs
        return outputs

    def read(self, node: TfNode, operand: Any) -> Any:
        """An operand of `node`, with a variable or a checkpoint entry read."""
        if isinstance(operand, Value):
            return operand
        try:
            return dereference(operand)
        except Unsupported as error:
            return Refused(self.source(node), str(error))

    def decided(self, node: TfNode, operand: Any) -> Any:
        """`read`, for what picks a branch. An initialiser must run only the one that is taken."""
        value = self.read(node, operand)
        if not isinstance(value, Value | Refused):
            return Refused(self.source(node), NOT_A_TENSOR)
        if not self.state.loading or self.builder.depth or isinstance(value, Refused):
            return value
        found = self.attempt(node, lambda: [ir.constant(Site(self, node).evaluate(value))])
        # Where that fails both branches are lowered, and what either would set is refused.
        return value if isinstance(found, Refused) else found[0]

    def attempt(self, node: TfNode, lower: Callable[[], list[Any]]) -> list[Any] | Refused:
        with self.builder.active():
            outputs = attempt(self.source(node), lower)
            if isinstance(outputs, Refused) or not any(_lacks_rank(x) for x in outputs):
                return outputs
            return attempt(self.source(node), lambda: _with_recorded_ranks(node, outputs))

    def callee(self, node: TfNode, function: str, arguments: Sequence[Callable[[], Task]]) -> Frame:
        """A frame for one call of a function, emitting where this one does."""
        if function not in self.state.model.functions:
            raise ModelError(f"{self.source(node)} calls '{function}', which the model lacks")
        if function in self.callers:
            raise ModelError(f"function '{function}' is recursive")
        if len(self.callers) >= limits.max_nesting():
            raise ModelError(f"calls nest over {len(self.callers)} deep (SPARSEJIT_MAX_NESTING)")
        graph = self.state.model.functions[function]
        if len(arguments) != len(graph.arguments):
            raise ModelError(
                f"{self.source(node)} gives '{function}' the wrong number of arguments"
            )
        named = {name: task for (name, _), task in zip(graph.arguments, arguments, strict=True)}
        prefix, callers = f"{self.prefix}{node.name}/", (*self.callers, function)
        wanted = [*(name for name, _ in graph.results), *graph.control_results]
        return Frame(self.state, graph, self.builder, {}, named, prefix, callers, wanted=wanted)

    def call(self, node: TfNode, function: str) -> Task:
        arguments = [lambda ref=ref: self.tensor(ref) for ref in node.inputs]
        callee = self.callee(node, function, arguments)
        before = yield self.effects(node.controls)
        refused = Refused.among([before, (yield callee.effects(callee.graph.control_results))])
        if refused is None:
            results = callee.graph.results
            return Deferred(len(results), lambda _, index: callee.tensor(results[index]))
        return Refused.among([refused, *(yield callee.tensors(callee.graph.results))])

    def apply(
        self, node: TfNode, function: FunctionRef, operands: Sequence[Any]
    ) -> tuple[list[Any], Refused | None]:
        """Lower a whole function into the current builder, as a branch or a loop's body.

        Gives its results, and whether any of its side effects was refused.
        """
        arguments = [lambda x=x: _ready(x) for x in operands]
        callee = self.callee(node, function_name(function), arguments)
        callee.builder = ir.current()
        refused = run(callee.effects(callee.graph.control_results))
        results = [self.read(node, x) for x in run(callee.tensors(callee.graph.results))]
        ir.current().source = self.source(node)
        return results, refused

    def unsupported_within(self, node: TfNode) -> list[Refused]:
        """The unknown ops in the functions of a node that cannot be lowered to find them."""
        known = (self.state.lowerings, STRUCTURAL, self.state.model.functions)
        found, seen, pending = [], set[str](), [node]
        while pending:
            for function in _functions_of(pending.pop(), self.state.model) - seen:
                seen.add(function)
                for inner in self.state.model.functions[function].nodes.values():
                    pending.append(inner)
                    if not any(inner.op in table for table in known):
                        where = Source(f"{self.prefix}{node.name}/{inner.name}", inner.op)
                        found.append(Refused(where, REFUSALS.get(inner.op, "")))
        return found


def function_name(attr: Any) -> str:
    if not isinstance(attr, FunctionRef):
        raise Unsupported(f"malformed node: it has {attr!s:.60} in place of a function")
    return attr.name


def _ready(result: Any) -> Task:
    yield from ()
    return result


def _functions_of(node: TfNode, model: TfModel) -> set[str]:
    attrs = [node.attrs[name] for name in node.attrs] if node.op in STRUCTURAL else []
    flat = [x for attr in attrs for x in (attr if isinstance(attr, tuple) else (attr,))]
    names = {node.op, *(x.name for x in flat if isinstance(x, FunctionRef))}
    return {name for name in names if name in model.functions}


def _lacks_rank(output: Any) -> bool:
    return isinstance(output, Value) and output.shape is None


def _with_recorded_ranks(node: TfNode, outputs: list[Any]) -> list[Any]:
    """TensorFlow often knew a rank through `set_shape`, which leaves no op behind."""
    shapes = node.attrs.get("_output_shapes", ())
    if len(shapes) != len(outputs):
        return outputs
    return [
        ir.with_rank(output, len(shape)) if _lacks_rank(output) and shape is not None else output
        for output, shape in zip(outputs, shapes, strict=True)
    ]
