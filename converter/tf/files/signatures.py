"""The inputs and outputs of a SavedModel's SignatureDefs."""

import dataclasses
from collections.abc import Mapping, Sequence

from sparsejit.converter.errors import ModelError
from sparsejit.converter.protos import ENUMS, Proto
from sparsejit.converter.protos.tensors import INT64, decode_dtype, decode_shape, decode_tensor
from sparsejit.converter.tf.files.graphs import find_ref
from sparsejit.converter.tf.files.types import DType, Ref, Shape, Signature, Sparse, Tensor, TfGraph

SPARSE_SPEC = ENUMS["TypeSpecClass"]["SPARSE_TENSOR_SPEC"]
RAGGED_SPEC = ENUMS["TypeSpecClass"]["RAGGED_TENSOR_SPEC"]


def read_signature(proto: Proto, graph: TfGraph) -> Signature:
    inputs = _read_all(proto.inputs, graph)
    for name in proto.defaults:
        if isinstance(entry := inputs.get(name), Tensor):
            entry.default = decode_tensor(proto.defaults[name])
    return Signature(inputs, _read_all(proto.outputs, graph))


def select_outputs(signature: Signature, names: Sequence[str]) -> Signature:
    for name in names:
        if name not in signature.outputs:
            raise ModelError(
                f"there is no output {name!r}; the outputs are {listing(signature.outputs)}"
            )
    return dataclasses.replace(signature, outputs={name: signature.outputs[name] for name in names})


def listing(names: Sequence[str] | Mapping[str, object]) -> str:
    return ", ".join(map(repr, names))


def sparse_parts(dtype: DType, shape: Shape) -> list[tuple[DType, Shape]]:
    """The types and shapes of a sparse tensor's indices, values and dense shape."""
    rank = None if shape is None else len(shape)
    return [(INT64, (None, rank)), (dtype, (None,)), (INT64, (rank,))]


def ragged_names(name: str, parts: int) -> list[str]:
    return [f"{name}/values", *(f"{name}/row_splits_{i}" for i in range(parts - 1))]


def add_named(named: dict[str, Tensor | Sparse], name: str, value: Tensor | Sparse) -> None:
    if named.setdefault(name, value) is not value:
        raise ModelError(f"two tensors of the signature would both be named {name!r}")


def _read_all(infos: Proto, graph: TfGraph) -> dict[str, Tensor | Sparse]:
    named: dict[str, Tensor | Sparse] = {}
    for key in sorted(infos):  # a protobuf map has no order
        for name, value in _read(key, infos[key], graph).items():
            add_named(named, name, value)
    return named


def _read(name: str, info: Proto, graph: TfGraph) -> dict[str, Tensor | Sparse]:
    def find(text: str) -> Ref:
        return find_ref(graph, text, f"{name!r} in the signature")

    def dense(info: Proto) -> Tensor:
        return Tensor(find(info.name), decode_dtype(info.dtype), _shape(info))

    kind = info.WhichOneof("kind")
    if kind == "coo_sparse":
        coo, shape = info.coo_sparse, _shape(info)
        texts = coo.indices_tensor_name, coo.values_tensor_name, coo.dense_shape_tensor_name
        specs = sparse_parts(decode_dtype(info.dtype), shape)
        parts = [Tensor(find(text), *spec) for text, spec in zip(texts, specs, strict=True)]
        return {name: Sparse(parts[0], parts[1], parts[2], shape)}
    if kind != "composite_tensor":
        return {name: dense(info)}
    spec = info.composite_tensor.type_spec
    parts = [dense(component) for component in info.composite_tensor.components]
    if spec.type_spec_class == SPARSE_SPEC:
        state = spec.type_state.tuple_value.values
        if len(parts) != 3 or not state:
            raise ModelError(f"the sparse tensor {name!r} in the signature is malformed")
        shape = decode_shape(state[0].tensor_shape_value)
        return {name: Sparse(parts[0], parts[1], parts[2], shape)}
    if spec.type_spec_class == RAGGED_SPEC and parts:
        return dict(zip(ragged_names(name, len(parts)), parts, strict=True))
    return {f"{name}/{i}": part for i, part in enumerate(parts)}


def _shape(info: Proto) -> Shape:
    # Early exporters left the shape out, which must not be taken for a scalar's.
    return decode_shape(info.tensor_shape) if info.HasField("tensor_shape") else None
