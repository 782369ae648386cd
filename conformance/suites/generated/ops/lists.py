"""TensorLists and TensorArrays: each case fills one from a tensor, changes it and reads it."""

from typing import Any

import numpy as np
import tensorflow as tf

from sparsejit.conformance.suites.generated.draws import Call, Draw, Table, fed, scalar, through
from sparsejit.conformance.suites.generated.graphs import raw_op


def _operands(d: Draw, dtype: str) -> list[Any]:
    """Rows, a permutation of them, the index of one, and lengths of equal runs of them."""
    rows = d.size(1)
    order, index = fed(d.random.permutation(rows), dtype="int32"), d.integer(0, rows - 1)
    x = d.tensor([rows, d.number(1, 3)], dtype)
    return [x, order, scalar(d.mostly(index, rows)), fed(np.ones(rows, np.int64))]


def _list(d: Draw) -> Call:
    dtype = d.dtype("FIb", "element_dtype")
    typed = {"element_dtype": dtype}

    def function(x: Any, order: Any, index: Any, lengths: Any) -> Any:
        shape, count = [x.shape[1]], tf.shape(x)[0]
        items = raw_op("TensorListFromTensor", x, shape)
        joined = raw_op("TensorListFromTensor", x[:, None], [1, *shape])

        def pushed(items: Any) -> Any:
            return raw_op("TensorListPushBack", raw_op("TensorListPushBack", items, x[0]), x[-1])

        def stacked(items: Any, shape: list[int] = shape) -> Any:
            return raw_op("TensorListStack", items, shape, **typed)

        def popped() -> Any:
            rest, last = raw_op(d.op, items, shape, **typed)
            return stacked(rest), last

        def reserved() -> Any:
            empty = raw_op("TensorListReserve", shape, count, **typed)
            return stacked(raw_op("TensorListSetItem", empty, index, x[0]))

        forms = {
            "Reserve": reserved,
            "EmptyTensorList": lambda: stacked(pushed(raw_op(d.op, shape, -1, **typed))),
            "Split": lambda: stacked(raw_op(d.op, x, [-1, *shape], lengths), [1, *shape]),
            "Scatter": lambda: stacked(raw_op(d.op, x, order, shape)),
            "ScatterV2": lambda: stacked(raw_op(d.op, x, order, shape, count + 1)),
            "ScatterIntoExistingList": lambda: stacked(raw_op(d.op, items, x[1:], order[1:])),
            "SetItem": lambda: stacked(raw_op(d.op, items, index, x[0])),
            "PushBack": lambda: stacked(pushed(items)),
            "PopBack": popped,
            "Resize": lambda: stacked(raw_op(d.op, items, 2 * index)),
            "GetItem": lambda: raw_op(d.op, items, index, shape, **typed),
            "Gather": lambda: raw_op(d.op, items, order[1:], shape, **typed),
            "Concat": lambda: raw_op(d.op, joined, element_shape=[None, *shape], **typed),
            "ConcatV2": lambda: raw_op(d.op, joined, [-1, *shape], lengths[:0], **typed),
            "Length": lambda: raw_op(d.op, pushed(items)),
            "ElementShape": lambda: (raw_op(d.op, items, shape_type=d.index_type()), x),
        }
        return forms.get(d.op.removeprefix("TensorList"), lambda: stacked(items))()

    return through(function, *_operands(d, dtype))


def _array(d: Draw) -> Call:
    dtype, grows = d.dtype("FI"), d.op == "TensorArrayWriteV3"

    def function(x: Any, order: Any, index: Any, lengths: Any) -> Any:
        count = tf.shape(x)[0]
        attrs = {"dtype": dtype, "dynamic_size": grows, "clear_after_read": False}
        handle, flow = raw_op("TensorArrayV3", count, **attrs)
        if d.op in ("TensorArraySplitV3", "TensorArrayConcatV3"):
            flow = raw_op("TensorArraySplitV3", handle, x, lengths, flow)
            return raw_op("TensorArrayConcatV3", handle, flow, dtype=dtype)
        flow = raw_op("TensorArrayScatterV3", handle, order, x, flow)
        if grows:
            flow = raw_op(d.op, handle, count, x[0], flow)
        size = raw_op("TensorArraySizeV3", handle, flow)
        results = [
            raw_op("TensorArrayReadV3", handle, index, flow, dtype=dtype),
            raw_op("TensorArrayGatherV3", handle, tf.range(size), flow, dtype=dtype),
        ]
        with tf.control_dependencies(results):
            closed = raw_op("TensorArrayCloseV3", handle)
        with tf.control_dependencies([closed] * (d.op == "TensorArrayCloseV3")):
            return results, tf.identity(size)

    return through(function, *_operands(d, dtype))


CASES: Table = {
    """EmptyTensorList TensorListReserve TensorListFromTensor TensorListSplit TensorListScatter
    TensorListScatterV2 TensorListScatterIntoExistingList TensorListSetItem TensorListPushBack
    TensorListPopBack TensorListResize TensorListGetItem TensorListGather TensorListStack
    TensorListConcat TensorListConcatV2 TensorListLength TensorListElementShape""": _list,
    """TensorArrayV3 TensorArrayWriteV3 TensorArrayScatterV3 TensorArraySplitV3 TensorArrayReadV3
    TensorArrayGatherV3 TensorArrayConcatV3 TensorArraySizeV3 TensorArrayCloseV3""": _array,
}
