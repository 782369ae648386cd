"""The ops on tensor lists."""

from dataclasses import replace
from typing import Any

from sparsejit.converter import ir
from sparsejit.converter.ir import Value
from sparsejit.converter.tf.lists import TensorList, divided, shape_operand
from sparsejit.converter.tf.ops.encodings import RaggedVariant
from sparsejit.converter.tf.registry import lowers

_TYPES = ["element_dtype", "shape_type"]  # the operands show them


@lowers("TensorListReserve", ignore=_TYPES)
def reserve(element_shape: Value, count: Value, *, element_dtype: Any) -> TensorList:
    return TensorList.blank(count, element_shape, element_dtype)


@lowers("EmptyTensorList", ignore=_TYPES)
def empty(element_shape: Value, limit: Value, *, element_dtype: Any) -> TensorList:
    return replace(TensorList.blank(0, element_shape, element_dtype), limit=ir.int64(limit))


@lowers("TensorListFromTensor", ignore=_TYPES)
def from_tensor(tensor: Value | RaggedVariant, element_shape: Value) -> TensorList | RaggedVariant:
    if isinstance(tensor, RaggedVariant):
        return tensor  # it is a list of its rows already
    return TensorList.of(tensor, element_shape)


@lowers("TensorListSplit", ignore=_TYPES)
def split(tensor: Value, element_shape: Value, lengths: Value) -> TensorList:
    return TensorList.of(divided(tensor, lengths), element_shape)


@lowers("TensorListScatter", "TensorListScatterV2", ignore=_TYPES)
def scatter(tensor: Value, indices: Value, element_shape: Value, count: Any = -1) -> TensorList:
    count, needed = ir.int64(count), ir.maximum(ir.reduce_max(ir.int64(indices)), -1) + 1
    ir.check(count >= -1, count, message="a list cannot have {0} items")
    blank = TensorList.blank(ir.select(count < 0, needed, count), element_shape, tensor.dtype)
    return blank.stored(indices, tensor)


@lowers("TensorListScatterIntoExistingList", ignore=_TYPES)
def scatter_into(target: TensorList, tensor: Value, indices: Value) -> TensorList:
    return target.stored(indices, tensor, grow=True)


@lowers("TensorListSetItem", ignore=_TYPES)
def set_item(
    target: TensorList, index: Value, item: Value, *, resize_if_index_out_of_bounds: bool = False
) -> TensorList:
    return target.stored(ir.vector(index), item[None], grow=resize_if_index_out_of_bounds)


@lowers("TensorListPushBack", ignore=_TYPES)
def push_back(target: TensorList, item: Value) -> TensorList:
    return target.pushed(item)


@lowers("TensorListPopBack", ignore=_TYPES)
def pop_back(source: TensorList, element_shape: Value) -> tuple[TensorList, Value]:
    ir.check(source.length > 0, message="cannot pop from an empty list")
    return replace(source, items=source.items[:-1]), source.contents(element_shape)[-1]


@lowers("TensorListResize")
def resize(source: TensorList, count: Value) -> TensorList:
    ir.check(count >= 0, count, message="a list cannot have {0} items")
    longer = source.extended(ir.int64(count))
    return replace(longer, items=longer.items[:count])


@lowers("TensorListGetItem", ignore=_TYPES)
def get_item(source: TensorList | RaggedVariant, index: Value, element_shape: Value) -> Any:
    if isinstance(source, RaggedVariant):
        return source.row(index)
    return get_items(source, index, element_shape)


@lowers("TensorListGather", ignore=_TYPES)
def get_items(source: TensorList, indices: Value, element_shape: Value) -> Value:
    return ir.gather(source.contents(element_shape), indices)


@lowers("TensorListStack", ignore=_TYPES)
def stack(source: TensorList, element_shape: Value, *, num_elements: int = -1) -> Value:
    items = source.contents(element_shape)
    if num_elements == -1 or items.dim(0) == num_elements:
        return items
    return ir.ensure_shape(items, shape=(num_elements, *items.dims[1:]))


@lowers("TensorListConcatV2", ignore=_TYPES)
def concat_v2(source: TensorList, element_shape: Value, leading_dims: Value) -> tuple[Value, Value]:
    """`leading_dims` matters only for a list with no element shape, which is an error here."""
    return source.concatenated(element_shape)


@lowers("TensorListConcat", ignore=_TYPES)
def concat(source: TensorList, *, element_shape: ir.Shape = None) -> tuple[Value, Value]:
    return source.concatenated(shape_operand(element_shape))


@lowers("TensorListLength")
def length(source: TensorList, *, length_type: Any = ir.INT32) -> Value:
    source.check_limit()
    return ir.cast(source.length, length_type)


@lowers("TensorListElementShape")
def declared_shape(source: TensorList, *, shape_type: Any) -> Value:
    return ir.cast(source.declared, shape_type)
