"""Keeping TensorFlow from running what sparsejit refuses to: file, network and Python ops.

sparsejit passes over such an op in an initialiser whose result is not used. TensorFlow runs it.
`confined` says that every ReadFile node has been confined to the model's assets.
"""

from collections.abc import Iterable, Iterator
from typing import Any

from tensorflow.python.framework import op_def_registry

import sparsejit.converter.tf.ops  # noqa: F401  (fills the registry)
from sparsejit.conformance.oracles.subjects import Unavailable
from sparsejit.converter import remedies
from sparsejit.converter.tf.ops.messages import names_a_file
from sparsejit.converter.tf.registry import LOWERINGS, REFUSALS, STRUCTURAL

_REACHES_OUT = {remedies.TOUCHES_FILES, remedies.RUNS_PYTHON, remedies.USES_THE_NETWORK}
_INIT_COLLECTIONS = ("saved_model_main_op", "legacy_init_op")
_INIT_SIGNATURE = "__saved_model_init_op"


def loose_initializers(meta: Any) -> list[str]:
    """The tables' initialisers, where no init op runs them, as in TensorFlow Transform's models."""
    if _INIT_SIGNATURE in meta.signature_def or meta.collection_def.keys() & _INIT_COLLECTIONS:
        return []
    tables = meta.collection_def.get("table_initializer")
    return list(tables.node_list.value) if tables else []


def check_meta_graph(meta: Any, outputs: Iterable[str], confined: bool = False) -> None:
    """Check all that loading it into a session and fetching these tensors would run."""
    roots = [*outputs, meta.saver_def.restore_op_name, *loose_initializers(meta)]
    for key in meta.collection_def.keys() & _INIT_COLLECTIONS:
        roots += meta.collection_def[key].node_list.value
    if init := meta.signature_def.get(_INIT_SIGNATURE):
        roots += [info.name for info in init.outputs.values()]
    check_nodes(meta.graph_def, roots, confined)


def check_objects(meta: Any, confined: bool = False) -> None:
    """Check all that `tf.saved_model.load` may run: any function that an object has."""
    objects = meta.object_graph_def
    if not objects.nodes:
        raise Unavailable("the model has no object graph, and so no __call__")
    names = [*objects.concrete_functions]
    for node in objects.nodes:
        names += [
            *node.function.concrete_functions,
            node.bare_concrete_function.concrete_function_name,
        ]
    # An object's own save function is loaded too, but holds no file op: the saver's does.
    _check(meta.graph_def.library, [], names, confined)


def check_nodes(graph_def: Any, roots: Iterable[str], confined: bool = False) -> None:
    """Check these tensors or nodes, and all that they depend on."""
    nodes = {node.name: node for node in graph_def.node}
    reached: dict[str, Any] = {}
    pending = list(roots)
    while pending:
        name = pending.pop().lstrip("^").partition(":")[0]
        while name and name not in nodes:  # a node inside a call stands for the call
            name = name.rpartition("/")[0]
        if name and name not in reached:
            reached[name] = nodes[name]
            pending += nodes[name].input
    _check(graph_def.library, reached.values(), [], confined)


def _check(library: Any, nodes: Iterable[Any], called: Iterable[str], confined: bool) -> None:
    unvisited = {function.signature.name: function for function in library.function}
    pending, names = list(nodes), list(called)
    while pending or names:
        if not names:
            node = pending.pop()
            if reason := _danger(node.op, confined) or _reads_descriptors(node):
                raise Unavailable(
                    f"TensorFlow is not given this model: it would run {node.op} node "
                    f"'{node.name}', and {reason}"
                )
            names += [node.op, *_functions_in(node.attr)]
        elif function := unvisited.pop(names.pop(), None):
            pending += function.node_def


def _functions_in(attrs: Any) -> Iterator[str]:
    for attr in attrs.values():
        for function in [attr.func] if attr.HasField("func") else attr.list.func:
            yield function.name
            yield from _functions_in(function.attr)


def _reads_descriptors(node: Any) -> str:
    source = node.attr.get("descriptor_source")
    return remedies.TOUCHES_FILES if source and names_a_file(source.s) else ""


def _danger(op: str, confined: bool) -> str:
    if op == "ReadFile" and not confined:
        return remedies.TOUCHES_FILES
    if op in REFUSALS:
        return REFUSALS[op] if REFUSALS[op] in _REACHES_OUT else ""
    definition = None if op in LOWERINGS or op in STRUCTURAL else op_def_registry.get(op)
    unknown_effects = definition is not None and (definition.is_stateful or "Dataset" in op)
    return "that has effects which sparsejit does not know" if unknown_effects else ""
