"""In TensorFlow's worker: what generators build their graphs with."""

import contextlib
import inspect
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import tensorflow as tf
from tensorflow.python.framework import op_def_library, op_def_registry

v1 = tf.compat.v1
definition = op_def_registry.get
FOLDER, _STAND_INS = "folder", "stand-ins"  # collections of the graph that is being built


def raw_op(op: str, *operands: Any, **attrs: Any) -> Any:
    """With the operands by position."""
    function = getattr(tf.raw_ops, op)
    names = inspect.signature(function).parameters
    return function(**dict(zip(names, operands, strict=False)), **attrs)


def stand_in(results: Any, op: str, operands: Sequence[Any], **attrs: Any) -> list[Any]:
    """For an op that this TensorFlow cannot run: it runs what makes `results` instead.

    The model that sparsejit gets has the op itself.
    """
    marked: list[Any] = tf.identity_n(tf.nest.flatten(results))
    disguise(marked[0].op, op, operands, **attrs)
    return marked


def disguise(node: Any, op: str, operands: Sequence[Any], **attrs: Any) -> None:
    replacement = v1.NodeDef(name=node.name, op=op, input=[x.name for x in operands])
    types = {attr.name: attr.type for attr in definition(op).attr}
    for name, value in attrs.items():
        replacement.attr[name].CopyFrom(
            op_def_library.value_to_attr_value(value, types[name], name)
        )
    v1.add_to_collection(_STAND_INS, replacement)


def with_stand_ins_replaced(graph: Any) -> Any:
    graph_def = graph.as_graph_def()
    replacements = {node.name: node for node in graph.get_collection(_STAND_INS)}
    for node in graph_def.node:
        if node.name in replacements:
            node.CopyFrom(replacements[node.name])
    return graph_def


def asset(text: str) -> Any:
    """The name of a file with this text, which is saved with the model."""
    path = Path(v1.get_collection(FOLDER)[0], "vocabulary.txt")
    path.write_text(text)
    name = tf.constant(str(path))
    v1.add_to_collection(v1.GraphKeys.ASSET_FILEPATHS, name)
    return name


@contextlib.contextmanager
def dataflow_control(enabled: bool = True) -> Iterator[None]:
    """Build TensorFlow 1's Switch, Merge and TensorArray ops, in place of If, While and lists."""
    if enabled:
        v1.disable_control_flow_v2()
    try:
        yield
    finally:
        v1.enable_control_flow_v2()
