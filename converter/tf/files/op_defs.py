"""What is known of each op: its attribute defaults and its output arguments."""

import functools
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from sparsejit.converter.errors import ModelError
from sparsejit.converter.protos import Proto
from sparsejit.converter.protos.tensors import decode_dtype
from sparsejit.converter.tf.files.types import TfNode

OUTPUTS_TABLE = Path(__file__).with_name("op_outputs.txt")
_TEXT_OUTPUTS_TABLE = Path(__file__).with_name("text_op_outputs.txt")
_MAX_OUTPUTS = 1 << 20


class OutputArg(NamedTuple):
    name: str
    count_attr: str = ""  # for a list of tensors: the attribute that gives its length or its types


def output_args(op_def: Proto) -> list[OutputArg]:
    return [OutputArg(arg.name, arg.number_attr or arg.type_list_attr) for arg in op_def.output_arg]


@functools.cache
def standard_outputs() -> dict[str, list[OutputArg]]:
    """The outputs of TensorFlow's own ops, but for those that yield exactly one tensor."""
    text = OUTPUTS_TABLE.read_text() + _TEXT_OUTPUTS_TABLE.read_text()
    rows = (row.split() for row in text.splitlines() if row[0] != "#")
    return {op: [OutputArg(*arg.split("*")) for arg in args] for op, *args in rows}


class OpDefs:
    """The op definitions that a file carries, backed by the table of standard ops."""

    def __init__(self, op_defs: Iterable[Proto]) -> None:
        self._defs = {op_def.name: op_def for op_def in op_defs}
        self._defaults: dict[str, dict[str, Proto]] = {}
        self._outputs: dict[str, list[OutputArg] | None] = {}

    def defaults(self, op: str) -> dict[str, Proto]:
        if op not in self._defaults:
            attrs = self._defs[op].attr if op in self._defs else ()
            self._defaults[op] = {
                attr.name: attr.default_value for attr in attrs if attr.HasField("default_value")
            }
        return self._defaults[op]

    def output_dtypes(self, node: TfNode) -> list[Any]:
        """Of each output, if the file defines the op."""
        dtypes: list[Any] = []
        for arg in self._defs[node.op].output_arg if node.op in self._defs else ():
            if arg.type_list_attr:
                listed = node.attrs.get(arg.type_list_attr)
                dtypes += listed if isinstance(listed, tuple) else ()
            else:
                dtype = node.attrs.get(arg.type_attr) if arg.type_attr else decode_dtype(arg.type)
                dtypes += [dtype] * (_count(node, arg.number_attr) if arg.number_attr else 1)
        return dtypes

    def output_spans(self, node: TfNode) -> dict[str, range] | None:
        """The flat indices of each output argument; None for a plain or an unknown op."""
        op = node.op
        if op not in self._outputs:
            known = op in self._defs
            self._outputs[op] = output_args(self._defs[op]) if known else standard_outputs().get(op)
        args = self._outputs[op]
        if args is None:
            return None
        spans, start = {}, 0
        for name, count_attr in args:
            stop = start + (_count(node, count_attr) if count_attr else 1)
            spans[name], start = range(start, stop), stop
        return spans


def _count(node: TfNode, attr: str) -> int:
    value = node.attrs.get(attr, 0)  # where such an attribute has a default, that is "none"
    count = len(value) if isinstance(value, tuple) else value
    if not isinstance(count, int) or not 0 <= count <= _MAX_OUTPUTS:
        raise ModelError(f"attribute {attr!r} of node {node.name!r} is not a number of outputs")
    return count
