"""The model round the graph: its inputs, outputs and stored tensors, and the file."""

import os
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import onnx
from onnx import ModelProto, TensorProto, ValueInfoProto, helper, numpy_helper

from sparsejit.converter import ir
from sparsejit.converter.atomic import atomic_path
from sparsejit.converter.errors import ModelError
from sparsejit.converter.ir import Array, Module, Spec, TensorType
from sparsejit.converter.ir.graph import as_in_file
from sparsejit.converter.lowering import Unsupported
from sparsejit.converter.onnx import interface, maps
from sparsejit.converter.onnx.export.primitives import IR_VERSION, OPSETS
from sparsejit.converter.onnx.export.rules.text import require_utf8
from sparsejit.converter.onnx.export.writer import (
    Writer,
    declaration,
    element_type,
    names_used,
    walk,
)
from sparsejit.converter.passes import read_in_place

_LARGEST_MESSAGE = (1 << 31) - 1  # protobuf's limit, in bytes
EXTERNAL_THRESHOLD = 2 * 10**9
_SMALLEST_EXTERNAL = 1024  # bytes; shape inference reads small tensors, and only from the model
_EXTERNAL_ALIGNMENT = 4096  # lets a runtime map the file


def to_onnx(module: Module) -> ModelProto:
    """The checked model, with its weights inside it."""
    model, tensors = _build(module)
    _embed(model, tensors)
    _check(model)
    return model


def write_onnx(
    module: Module, path: str | os.PathLike[str], external_threshold: int = EXTERNAL_THRESHOLD
) -> None:
    """Write the checked model. Over `external_threshold` bytes, weights go to `<path>.data`."""
    model, tensors = _build(module)
    with atomic_path(path) as staged:
        if _size(model, tensors) > external_threshold:
            tensors = _write_external(model, tensors, staged.with_name(f"{staged.name}.data"))
        _embed(model, tensors)
        staged.write_bytes(model.SerializeToString())
        _check(staged)


def _build(module: Module) -> tuple[ModelProto, dict[str, Array]]:
    """The model without its initializers, and those."""
    graph = read_in_place(module.graph)  # or a runtime would widen small tables as it loads
    specs = as_in_file(module.inputs)  # programs feed an export by these names
    inputs = _declarations(specs, graph.inputs)
    outputs = _declarations(module.outputs, graph.outputs)
    weights = [value for value in graph.stored_values() if value.weight_name is not None]
    defaults = {name: s.default for name, s in specs.items() if s.default is not None}
    writer = Writer([*inputs, *outputs], weights)
    try:
        tensors = [
            writer.add("OptionalGetElement", [name])[0] if _is_optional(declared) else name
            for name, declared in inputs.items()
        ]
        results = writer.graph(graph, tensors)
        for default in defaults.values():
            require_utf8(default)
    except Unsupported as reason:
        raise writer.refusal() or ModelError(f"cannot write the model as ONNX: {reason}") from None
    if refusal := writer.refusal():
        raise refusal
    given = dict(zip(inputs, tensors, strict=True))
    for name, result, value in zip(list(outputs), results, graph.outputs, strict=True):
        keys = module.outputs[name].keys if name in module.outputs else None
        if keys is not None:
            node, outputs[name] = maps.zip_map(writer.after_checks(result, value.dtype), name, keys)
            writer.scope.nodes.append(node)
        elif name not in inputs:
            op_type = "Optional" if _is_optional(outputs[name]) else "Identity"
            checked = writer.after_checks(result, value.dtype)
            writer.scope.nodes.append(helper.make_node(op_type, [checked], [name]))
        elif result == given[name]:
            outputs[name] = inputs[name]
        else:
            raise ModelError(
                f"cannot write the model as ONNX: an input and a different output are both "
                f"named '{name}', and ONNX has one set of names for both"
            )
    nodes = writer.scope.needed_for(outputs)
    domains = {"", *(node.domain for node in walk(nodes))}
    model = helper.make_model(
        helper.make_graph(nodes, "main", list(inputs.values()), list(outputs.values())),
        producer_name="sparsejit",
        ir_version=IR_VERSION,
        opset_imports=[helper.make_opsetid(domain, OPSETS[domain]) for domain in sorted(domains)],
    )
    model.metadata_props.add(key=interface.METADATA_KEY, value=interface.describe(module))
    used = names_used(nodes)
    return model, defaults | {name: x for name, x in writer.constants.items() if name in used}


def _declarations(specs: dict[str, Spec], values: Iterable[ir.Value]) -> dict[str, ValueInfoProto]:
    parts = [(spec, type) for spec in specs.values() for type in spec.part_types()]
    declared = {}
    for name, (spec, type), value in zip(ir.part_names(specs), parts, values, strict=True):
        shape = _best_known(type, value.type)
        if shape is None and spec.default is not None:
            shape = (None,) * spec.default.ndim  # an initializer cannot back an optional
        if shape is None:
            # ONNX wants the rank of a model's every tensor, but not of an optional one.
            held = declaration(name, type.dtype).type
            declared[name] = helper.make_value_info(name, helper.make_optional_type_proto(held))
        else:
            labels = {} if spec.sparse else dict(enumerate(spec.dim_names))
            dims = [labels.get(axis) if dim is None else dim for axis, dim in enumerate(shape)]
            declared[name] = declaration(name, type.dtype, dims)
    return declared


def _is_optional(declared: ValueInfoProto) -> bool:
    return declared.type.HasField("optional_type")


def _best_known(stated: TensorType, inferred: TensorType) -> ir.Shape:
    if stated.shape is None or inferred.shape is None or len(stated.shape) != len(inferred.shape):
        return stated.shape if inferred.shape is None else inferred.shape
    return tuple(map(ir.first_known, inferred.shape, stated.shape))


def _size(model: ModelProto, tensors: dict[str, Array]) -> int:
    """About how large the model would be with these tensors inside it."""
    size = model.ByteSize()
    for name, data in tensors.items():
        size += (
            len(name) + data.nbytes + (sum(map(len, data.flat)) if data.dtype == ir.STRING else 0)
        )
    return size


def _embed(model: ModelProto, tensors: dict[str, Array]) -> None:
    if (size := _size(model, tensors)) > _LARGEST_MESSAGE:
        raise ModelError(
            f"an ONNX model holds at most 2 GB, and this one needs {size:,} bytes; "
            f"only numeric tensors, and only in a model written to a file, can go to external data"
        )
    for name, data in tensors.items():
        model.graph.initializer.append(numpy_helper.from_array(data, name))


def _write_external(model: ModelProto, tensors: dict[str, Array], path: Path) -> dict[str, Array]:
    """Move the tensors that can go to `path` there, and give the rest."""
    rest = {}
    with path.open("wb") as stream:
        for name, data in tensors.items():
            if data.dtype == ir.STRING or data.nbytes < _SMALLEST_EXTERNAL:
                rest[name] = data
                continue
            stream.write(bytes(-stream.tell() % _EXTERNAL_ALIGNMENT))
            tensor = model.graph.initializer.add(
                name=name,
                dims=data.shape,
                data_type=element_type(data.dtype),
                data_location=TensorProto.EXTERNAL,
            )
            place = {"location": path.name, "offset": stream.tell(), "length": data.nbytes}
            for key, value in place.items():
                tensor.external_data.add(key=key, value=str(value))
            stream.write(data.ravel().view(np.uint8).data)
    return rest


def _check(model: ModelProto | Path) -> None:
    try:
        onnx.checker.check_model(model, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        raise ModelError(f"the ONNX model would not be valid: {str(error).strip()}") from None
