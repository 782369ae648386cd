"""Maps at the edges of a model, held as tensors.

ZipMap's list of maps is a `[rows, classes]` array whose spec has the keys. DictVectorizer's map `x`
is two inputs, `x/keys` and `x/values`.
"""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import onnx
from onnx import helper

from sparsejit.converter.errors import ModelError
from sparsejit.converter.ir.graph import MAP_PARTS, Keys, Spec, Value
from sparsejit.converter.onnx.graphs import OnnxGraph
from sparsejit.converter.onnx.tensors import DTYPES

ZIP_MAP = "ai.onnx.ml::ZipMap"
DICT_VECTORIZER = "ai.onnx.ml::DictVectorizer"


@dataclass(frozen=True, eq=False)
class Map:
    keys: Value
    values: Value


def vectorized_inputs(graph: OnnxGraph) -> dict[str, dict[str, Spec]]:
    """The parts of each input that is a map, and that a DictVectorizer reads."""
    read = {name for node in graph.nodes if node.op == DICT_VECTORIZER for name in node.inputs}
    found = {}
    for name in read.intersection(graph.inputs, graph.types):
        declared = graph.types[name].map_type
        codes = declared.key_type, declared.value_type.tensor_type.elem_type
        parts = [f"{name}/{part}" for part in MAP_PARTS]
        if DTYPES.keys() >= set(codes) and set(parts).isdisjoint(graph.inputs):
            specs = (Spec(DTYPES[code], (None,), dim_names=(f"{name}/size",)) for code in codes)
            found[name] = dict(zip(parts, specs, strict=True))
    return found


def keys_of(attrs: Mapping[str, Any]) -> Keys:
    """The classes that a ZipMap's attributes give."""
    numbers, names = (attrs.get(f"classlabels_{kind}", ()) for kind in ("int64s", "strings"))
    if bool(numbers) == bool(names) or not (_all_of(numbers, int) and _all_of(names, bytes)):
        raise ModelError("a ZipMap must have one list of class labels: integers or strings")
    try:
        keys: Keys = numbers or tuple(name.decode() for name in names)
    except UnicodeDecodeError as error:
        raise ModelError(f"the class label {error.object[:64]!r} is not UTF-8") from None
    [(commonest, count)] = Counter(keys).most_common(1)
    if count > 1:
        raise ModelError(f"a ZipMap has the class label {commonest!r} twice")
    return keys


def _all_of(attr: Any, kind: type) -> bool:
    return isinstance(attr, tuple) and all(isinstance(item, kind) for item in attr)


def zipped_tensors(graph: OnnxGraph, outputs: list[str]) -> dict[str, Keys]:
    """The keys of each tensor that is a ZipMap's result, or a copy of one."""
    found: dict[str, Keys] = {}
    for node in graph.nodes_for(outputs):
        if node.op == ZIP_MAP:
            found |= dict.fromkeys(node.outputs, keys_of(node.attrs))
        elif node.op == "Identity" and node.inputs and node.inputs[0] in found:
            found |= dict.fromkeys(node.outputs, found[node.inputs[0]])
    return found


def zip_map(scores: str, name: str, keys: Keys) -> tuple[onnx.NodeProto, onnx.ValueInfoProto]:
    """The node that makes an exported output a list of maps again, and its declaration."""
    is_text = isinstance(keys[0], str)
    labels: dict[str, Any] = {"classlabels_strings" if is_text else "classlabels_int64s": keys}
    row = helper.make_map_type_proto(
        onnx.TensorProto.STRING if is_text else onnx.TensorProto.INT64,
        helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, []),
    )
    node = helper.make_node("ZipMap", [scores], [name], domain="ai.onnx.ml", **labels)
    return node, helper.make_value_info(name, helper.make_sequence_type_proto(row))
