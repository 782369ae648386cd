"""What a model's file holds, whether or not sparsejit can lower it."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from sparsejit.converter import ir
from sparsejit.converter.errors import ModelError
from sparsejit.converter.ir import Array
from sparsejit.converter.lowering import FrontEnd
from sparsejit.converter.onnx import graphs
from sparsejit.converter.onnx.importer import OnnxFrontEnd
from sparsejit.converter.onnx.tensors import DTYPES, type_name
from sparsejit.converter.stored import StoredModule
from sparsejit.converter.tf import files
from sparsejit.converter.tf.files.graphs import ancestors
from sparsejit.converter.tf.importer import TfFrontEnd


@dataclass
class Contents:
    ops: list[str]  # of the nodes that the outputs need; those of a function count once
    weights: Iterable[tuple[str, Array]] = ()  # read on demand
    inputs: dict[str, dict[str, Any]] = field(default_factory=dict)
    outputs: dict[str, dict[str, Any]] = field(default_factory=dict)
    signatures: list[str] = field(default_factory=list)
    signature: str | None = None
    methods: list[str] = field(default_factory=list)


def contents_of(front_end: FrontEnd) -> Contents:
    if isinstance(front_end, TfFrontEnd):
        return _of_tf(front_end.model, front_end.signature_name, front_end.signature)
    if isinstance(front_end, OnnxFrontEnd):
        return _of_onnx(front_end.model.graph)
    assert isinstance(front_end, StoredModule)
    sources = {node.source for node in front_end.lower({}).graph.walk()}
    return Contents([source.op for source in sources if source.op])


def read_contents(path: Path, signature: str | None, outputs: list[str] | None) -> Contents:
    """For a file with no front end. Where there is no default signature, takes the first."""
    if path.suffix.lower() == ".onnx" and not signature and not outputs:
        return _of_onnx(graphs.read_model(path).graph)
    model = files.read_model(path)
    names = [*model.signature_names(), *model.method_names()]
    if not signature and names and model.default_signature() is None:
        signature = names[0]
    return _of_tf(model, *model.signature(signature, outputs))


def describe(
    dtype: Any, shape: ir.Shape, sparse: bool = False, optional: bool = False
) -> dict[str, Any]:
    """An input or an output."""
    return typed(dtype, shape) | {"sparse": sparse, "optional": optional}


def typed(dtype: Any, shape: ir.Shape) -> dict[str, Any]:
    name = ir.dtype_name(dtype) if isinstance(dtype, np.dtype) else str(dtype)
    return {"dtype": name, "shape": None if shape is None else list(shape)}


def _of_tf(model: files.TfModel, name: str, signature: files.Signature) -> Contents:
    def described(entries: Mapping[str, files.Tensor | files.Sparse]) -> dict[str, Any]:
        return {
            name: describe(x.values.dtype, x.shape, sparse=True)
            if isinstance(x, files.Sparse)
            else describe(x.dtype, x.shape)
            for name, x in entries.items()
        }

    return Contents(
        list(_tf_ops(model, signature)),
        _tf_weights(model.checkpoint) if model.checkpoint else (),
        described(signature.inputs),
        described(signature.outputs),
        model.signature_names(),
        name,
        model.method_names(),
    )


def _tf_ops(model: files.TfModel, signature: files.Signature) -> Iterator[str]:
    tensors = (
        (x.indices, x.values, x.dense_shape) if isinstance(x, files.Sparse) else (x,)
        for x in signature.outputs.values()
    )
    needed = ancestors(model.graph, [x.ref[0] for group in tensors for x in group])
    pending, called = [model.graph.nodes[name] for name in needed], set()
    while pending:
        node = pending.pop()
        yield node.op
        attrs = (x for a in node.attrs.values() for x in (a if isinstance(a, tuple) else [a]))
        for name in (node.op, *(x.name for x in attrs if isinstance(x, files.FunctionRef))):
            if name in model.functions and name not in called:
                called.add(name)
                pending += model.functions[name].nodes.values()


def _tf_weights(checkpoint: files.Checkpoint) -> Iterator[tuple[str, Array]]:
    for key in checkpoint.keys():  # noqa: SIM118
        try:
            array = checkpoint.read(key)
        except ModelError:  # a type such as variant, which is no weight
            continue
        if array.dtype != ir.STRING:
            yield key.removesuffix("/.ATTRIBUTES/VARIABLE_VALUE"), array


def _of_onnx(graph: graphs.OnnxGraph) -> Contents:
    def described(names: Iterable[str]) -> dict[str, Any]:
        return {name: _onnx_type(graph.types.get(name, onnx.TypeProto())) for name in names}

    stored = (x for x in graph.stored.values() if isinstance(x, ir.Value))
    return Contents(
        list(_onnx_ops(graph)),
        ((x.weight_name, x.static()) for x in stored if x.weight_name),
        described(name for name in graph.inputs if name not in graph.stored),
        described(graph.outputs),
    )


def _onnx_type(proto: onnx.TypeProto) -> dict[str, Any]:
    kind = (proto.WhichOneof("value") or "unknown").removesuffix("_type")
    if kind not in ("tensor", "sparse_tensor"):
        return describe(kind, None)
    tensor = getattr(proto, f"{kind}_type")
    dtype = DTYPES.get(tensor.elem_type, type_name(tensor.elem_type))
    dims = tuple(dim.dim_value if dim.HasField("dim_value") else None for dim in tensor.shape.dim)
    return describe(dtype, dims if tensor.HasField("shape") else None, kind == "sparse_tensor")


def _onnx_ops(graph: graphs.OnnxGraph) -> Iterator[str]:
    for node in graph.live_nodes:
        yield node.op
        for subgraph in node.subgraphs:
            yield from _onnx_ops(subgraph)
