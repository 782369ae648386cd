"""TensorFlow 1's TensorArrays.

Each op takes a `flow` from the write before it, to keep them in order. Here that carries the list.
"""

from dataclasses import dataclass
from typing import Any

from sparsejit.converter import ir
from sparsejit.converter.ir import Value
from sparsejit.converter.lowering import Unsupported
from sparsejit.converter.tf.frames import Site
from sparsejit.converter.tf.handles import Handle, as_tensor
from sparsejit.converter.tf.lists import TensorList, divided, shape_operand
from sparsejit.converter.tf.registry import lowers, refuse


@dataclass(frozen=True, eq=False)
class _Array(Handle):
    grows: bool


@lowers(
    "TensorArrayV3", ignore=["clear_after_read", "identical_element_shapes", "tensor_array_name"]
)
def create(
    size: Value, *, dtype: Any, element_shape: ir.Shape = None, dynamic_size: bool = False
) -> tuple[_Array, TensorList]:
    return _Array(dynamic_size), TensorList.blank(size, shape_operand(element_shape), dtype)


def _write(site: Site, array: _Array, indices: Value, rows: Value, flow: TensorList) -> TensorList:
    if (site.node.name, 0) not in site.frame.dataflow.read:
        raise Unsupported("nothing takes its flow, so it is unclear which reads see the write")
    return flow.stored(indices, rows, grow=array.grows)


@lowers("TensorArrayWriteV3")
def write(site: Site, array: _Array, index: Any, item: Any, flow: TensorList) -> TensorList:
    return _write(site, array, ir.vector(as_tensor(index)), as_tensor(item)[None], flow)


@lowers("TensorArrayScatterV3")
def scatter(site: Site, array: _Array, indices: Any, rows: Any, flow: TensorList) -> TensorList:
    return _write(site, array, as_tensor(indices), as_tensor(rows), flow)


@lowers("TensorArraySplitV3")
def split(site: Site, array: _Array, tensor: Any, lengths: Any, flow: TensorList) -> TensorList:
    rows = divided(as_tensor(tensor), as_tensor(lengths))
    count = ir.dim(rows, 0)
    fits = count >= flow.length if array.grows else ir.equal(count, flow.length)
    ir.check(fits, count, flow.length, message="{0} pieces do not fill an array of size {1}")
    return _write(site, array, ir.iota(count), rows, flow)


@lowers("TensorArrayReadV3", "TensorArrayGatherV3", ignore=["dtype"])
def read(
    array: _Array, indices: Value, flow: TensorList, *, element_shape: ir.Shape = None
) -> Value:
    return ir.gather(flow.contents(shape_operand(element_shape)), indices)


@lowers("TensorArrayConcatV3", ignore=["dtype"])
def concat(
    array: _Array, flow: TensorList, *, element_shape_except0: ir.Shape = None
) -> tuple[Value, Value]:
    rest = element_shape_except0
    return flow.concatenated(shape_operand(None if rest is None else (None, *rest)))


@lowers("TensorArraySizeV3")
def size(array: _Array, flow: TensorList) -> Value:
    return ir.cast(flow.length, ir.INT32)


@lowers("TensorArrayCloseV3")
def close(array: _Array) -> None:
    pass


_ARRAY_OPS = ("", "Write", "Read", "Scatter", "Gather", "Split", "Concat", "Size", "Close", "Grad")
refuse(
    "it is from before TensorFlow 1.0: export the model again, which writes the V3 form",
    " ".join(f"TensorArray{op} TensorArray{op}V2" for op in _ARRAY_OPS)
    + " TensorArrayPack TensorArrayUnpack",
)
