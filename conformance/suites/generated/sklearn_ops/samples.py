"""What a recipe gives, and small ways to write it."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
import onnx
from onnx import helper, numpy_helper

from sparsejit.converter.ir import Array

_Item = TypeVar("_Item")
_OPSETS = {"": 21, "ai.onnx.ml": 3, "com.microsoft": 1}
Rng = np.random.Generator


class Sample(NamedTuple):
    model: onnx.ModelProto
    request: Callable[[int], Mapping[str, Array]]  # of so many rows


Recipe = Callable[[Rng], Sample]


def pick(rng: Rng, choices: Sequence[_Item]) -> _Item:
    return choices[int(rng.integers(len(choices)))]


def floats(rng: Rng, *shape: int) -> Array:
    return rng.standard_normal(shape).astype(np.float32)


def node(op: str, inputs: str, outputs: str, **attrs: Any) -> onnx.NodeProto:
    domain, _, op_type = op.rpartition("::")
    plain: dict[str, Any] = {
        k: x.ravel().tolist() if isinstance(x, np.ndarray) else x for k, x in attrs.items()
    }
    return helper.make_node(op_type, inputs.split(), outputs.split(), domain=domain, **plain)


def model_of(inputs: str, nodes: Sequence[onnx.NodeProto], **stored: Array) -> onnx.ModelProto:
    """`inputs` is in ONNX's text form. Each tensor whose name starts with `y` is an output."""
    graph = onnx.parser.parse_graph(f"main ({inputs}) => () {{}}")
    graph.node.extend(nodes)
    graph.initializer.extend(numpy_helper.from_array(x, name) for name, x in stored.items())
    names = (name for each in nodes for name in each.output if name.startswith("y"))
    graph.output.extend(map(helper.make_empty_tensor_value_info, names))
    opsets = [helper.make_opsetid(*pair) for pair in _OPSETS.items()]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)
