"""What the installed onnx package says of an op: its attributes, and its function body."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, defs, helper, numpy_helper

from sparsejit.converter.errors import ModelError
from sparsejit.converter.ir import NeedsStatic, Value
from sparsejit.converter.lowering import Unsupported, refuse_attributes
from sparsejit.converter.onnx.graphs import Function, GraphReader, OnnxGraph, OnnxNode, Opsets
from sparsejit.converter.onnx.tensors import Sparse, code_of

Schema = Any  # an onnx.defs.OpSchema, whose type stubs lack most of what is used here

OLDEST_OPSET = 7  # before it, broadcasting followed other rules
_NEWEST_OPSETS: dict[str, int] = {k: v[1] for k, v in defs.C.schema_version_map().items()}
_SCALAR_KINDS = {"FLOAT": float, "INT": int, "STRING": bytes}
_OTHER_KINDS = {"TENSOR": np.ndarray, "SPARSE_TENSOR": Sparse, "GRAPH": OnnxGraph}


def check_opsets(opsets: Opsets) -> None:
    if opsets.get("", OLDEST_OPSET) < OLDEST_OPSET:
        raise ModelError(
            f"opset {opsets['']} is older than {OLDEST_OPSET}, the oldest that is supported. "
            "Upgrade the model with onnx.version_converter"
        )
    for domain, version in opsets.items():
        if version > _NEWEST_OPSETS.get(domain, version):
            raise ModelError(
                f"opset {version} of {domain or 'ai.onnx'} is newer than "
                f"{_NEWEST_OPSETS[domain]}, the newest that onnx {onnx.__version__} defines"
            )


@functools.lru_cache(maxsize=4096)
def schema_of(op_type: str, domain: str, opset: int) -> Schema | None:
    # A newer opset is refused, but its nodes are still looked at, to name every obstacle.
    opset = min(opset, _NEWEST_OPSETS.get(domain, 0))
    known = opset > 0 and defs.has(op_type, opset, domain)
    return defs.get_schema(op_type, opset, domain) if known else None


def has_body(schema: Schema | None) -> bool:
    return schema is not None and bool(_body_versions(schema))


def check_node(node: OnnxNode, operands: Sequence[Any], opset: int) -> None:
    """Refuse a node of a standard domain that does not fit its op as this opset defines it."""
    schema = schema_of(node.op_type, node.domain, opset)
    if schema is None:
        if node.domain in _NEWEST_OPSETS:
            raise Unsupported(f"it is not part of opset {opset}")
        if any(operand is None for operand in operands):  # no extension here has an optional one
            raise Unsupported("malformed node: an input is missing")
        return
    inputs, outputs = len(node.inputs), len(node.outputs)
    if not schema.min_input <= inputs <= schema.max_input or outputs > schema.max_output:
        raise Unsupported(f"malformed node: {inputs} inputs and {outputs} outputs")
    # An operand is also absent where the caller of a function has left it out.
    for place, operand in enumerate(operands):
        parameter = schema.inputs[min(place, len(schema.inputs) - 1)]
        kind = parameter.option.name
        is_needed = kind == "Single" or (kind == "Variadic" and parameter.is_homogeneous)
        if operand is None and is_needed:
            raise Unsupported(f"malformed node: input '{parameter.name}' is missing")
    declared = schema.attributes
    refuse_attributes(name for name in node.attrs if name not in declared)
    for name, attr in node.attrs.items():
        if not _is_of_kind(attr, declared[name].type.name):
            raise Unsupported(f"malformed node: '{name}' must be {declared[name].type.name}")
    for name, definition in declared.items():
        if definition.required and name not in node.attrs:
            raise Unsupported(f"malformed node: attribute '{name}' is missing")


def _is_of_kind(attr: Any, kind: str) -> bool:
    if kind.removesuffix("S") in _SCALAR_KINDS and kind.endswith("S"):
        return isinstance(attr, tuple) and all(_is_of_kind(x, kind[:-1]) for x in attr[:1])
    return isinstance(attr, {**_SCALAR_KINDS, **_OTHER_KINDS}.get(kind, object))


def _body_versions(schema: Schema) -> list[int]:
    return sorted(
        {*schema.function_opset_versions, *schema.context_dependent_function_opset_versions}
    )


def body_of(node: OnnxNode, operands: Sequence[Any], opset: int) -> Function:
    """The standard's definition of this node in terms of other ops."""
    schema = schema_of(node.op_type, node.domain, opset)
    assert schema is not None
    versions = _body_versions(schema)
    version = max((v for v in versions if v <= opset), default=versions[0])
    if version in schema.function_opset_versions:
        return _read_body(schema, schema.get_function_with_opset_version(version))
    types = [_type_proto(operand).SerializeToString() for operand in operands]
    try:
        encoded = schema.get_context_dependent_function_with_opset_version(
            version, _node_proto(node, schema).SerializeToString(), types
        )
    except (RuntimeError, onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as e:
        raise Unsupported(f"malformed node: {e}") from None
    if not encoded:
        for operand in operands:  # some bodies can be written only for known sizes
            if operand is not None and None in operand.dims:
                raise NeedsStatic(operand, "shape")
        raise Unsupported("the standard gives no definition for these operands and attributes")
    return _read_body(schema, encoded)


@functools.lru_cache(maxsize=256)
def _read_body(schema: Schema, encoded: bytes) -> Function:
    reader = GraphReader()
    function = reader.function(onnx.FunctionProto.FromString(encoded))
    defaults = {
        name: reader.attribute(attr.default_value) if attr.default_value.type else None
        for name, attr in schema.attributes.items()
    }
    return dataclasses.replace(function, attrs=defaults)


def _type_proto(operand: Any) -> onnx.TypeProto:
    if operand is None:
        return onnx.TypeProto()
    if not isinstance(operand, Value):
        raise Unsupported("an operand is not a tensor")
    return helper.make_tensor_type_proto(code_of(operand.dtype), operand.shape)


def _node_proto(node: OnnxNode, schema: Schema) -> onnx.NodeProto:
    """With nameless operands, so that equal nodes share one body."""
    inputs = [name and f"x{i}" for i, name in enumerate(node.inputs)]
    outputs = [name and f"y{i}" for i, name in enumerate(node.outputs)]
    proto = helper.make_node(node.op_type, inputs, outputs, domain=node.domain)
    for name, attr in node.attrs.items():
        if isinstance(attr, OnnxGraph):
            attr = onnx.GraphProto.FromString(attr.encoded)
        elif isinstance(attr, np.ndarray):
            attr = numpy_helper.from_array(attr)
        kind = AttributeProto.AttributeType.Value(schema.attributes[name].type.name)
        proto.attribute.append(helper.make_attribute(name, attr, attr_type=kind))
    return proto
