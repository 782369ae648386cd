"""The nested arguments and results of a saved Python function."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from sparsejit.converter.errors import ModelError
from sparsejit.converter.protos import Proto
from sparsejit.converter.protos.tensors import decode_dtype, decode_shape
from sparsejit.converter.tf.files.signatures import RAGGED_SPEC, SPARSE_SPEC, sparse_parts
from sparsejit.converter.tf.files.types import DType, Shape

Path: TypeAlias = tuple[str | int, ...]


@dataclass(frozen=True)
class Spec:
    """A tensor, or a composite one and the tensors that it is passed as."""

    kind: Literal["dense", "sparse", "ragged"]
    shape: Shape
    parts: tuple[tuple[DType, Shape], ...]


def decode_structure(proto: Proto) -> Any:
    """Lists, dicts in the order that TensorFlow flattens them, Specs and Python constants."""
    kind = proto.WhichOneof("kind")
    if kind in (None, "none_value"):
        return None
    value = getattr(proto, kind)
    match kind:
        case "list_value" | "tuple_value":
            return [decode_structure(item) for item in value.values]
        case "dict_value":
            return {key: decode_structure(value.fields[key]) for key in sorted(value.fields)}
        case "named_tuple_value":
            return {pair.key: decode_structure(pair.value) for pair in value.values}
        case "tensor_spec_value" | "bounded_tensor_spec_value":
            shape = decode_shape(value.shape)
            return Spec("dense", shape, ((decode_dtype(value.dtype), shape),))
        case "type_spec_value":
            return _composite(value)
        case "tensor_shape_value":
            return decode_shape(value)
        case "tensor_dtype_value":
            return decode_dtype(value)
    return value


def leaves(structure: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    if isinstance(structure, dict | list):
        for key, item in structure.items() if isinstance(structure, dict) else enumerate(structure):
            yield from leaves(item, (*path, key))
    else:
        yield path, structure


def specs(structure: Any) -> list[tuple[Path, Spec]]:
    return [(path, leaf) for path, leaf in leaves(structure) if isinstance(leaf, Spec)]


def _composite(proto: Proto) -> Spec:
    state = proto.type_state.tuple_value.values
    if proto.type_spec_class == SPARSE_SPEC and len(state) == 2:
        shape = decode_shape(state[0].tensor_shape_value)
        parts = sparse_parts(decode_dtype(state[1].tensor_dtype_value), shape)
        return Spec("sparse", shape, tuple(parts))
    if proto.type_spec_class == RAGGED_SPEC and len(state) == 4:
        shape = decode_shape(state[0].tensor_shape_value)
        ragged_rank = state[2].int64_value
        if 0 <= ragged_rank < (64 if shape is None else len(shape)):
            values_shape = None if shape is None else (None, *shape[ragged_rank + 1 :])
            values = decode_dtype(state[1].tensor_dtype_value), values_shape
            splits = decode_dtype(state[3].tensor_dtype_value), (None,)
            return Spec("ragged", shape, (values, *[splits] * ragged_rank))
    name = proto.type_spec_class_name or "composite tensor"
    raise ModelError(f"a function takes or returns a {name}, which is not supported")
