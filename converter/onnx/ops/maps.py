"""The ops of ai.onnx.ml that make or take maps."""

import numpy as np

from sparsejit.converter import ir
from sparsejit.converter.errors import ModelError
from sparsejit.converter.ir import Value
from sparsejit.converter.lookup import key_positions
from sparsejit.converter.lowering import Unsupported
from sparsejit.converter.onnx.maps import DICT_VECTORIZER, ZIP_MAP, Map, keys_of
from sparsejit.converter.onnx.operands import to_matrix
from sparsejit.converter.onnx.registry import lowers, refuse
from sparsejit.converter.onnx.scope import Site


@lowers(ZIP_MAP, ignore=["classlabels_int64s", "classlabels_strings"])
def zip_map(site: Site, x: Value) -> Value:
    """The maps' values. The front end gives their keys to the output's spec."""
    ir.shared_dtype("ZipMap", x, ir.zero(ir.FLOAT32))
    rows = x[None] if x.rank == 1 else x if x.rank <= 2 else to_matrix(x, 1)
    return ir.ensure_shape(rows, shape=(None, len(keys_of(site.node.attrs))))


@lowers(DICT_VECTORIZER, any_operands=True)
def dict_vectorizer(
    x: Map, *, int64_vocabulary: tuple[int, ...] = (), string_vocabulary: tuple[bytes, ...] = ()
) -> Value:
    """One row. Of a key that is given twice, the last value counts."""
    if not isinstance(x, Map):
        raise Unsupported("its operand is not a map that is an input of the model")
    listed = string_vocabulary if x.keys.dtype == ir.STRING else int64_vocabulary
    if not listed or x.keys.dtype not in (ir.STRING, ir.INT64):
        raise ModelError(f"it has no vocabulary for keys of type {x.keys.type}")
    ir.require_same_length("the keys and the values", x.keys, x.values)
    distinct, columns = np.unique(np.array(listed, x.keys.dtype), return_inverse=True)
    places = key_positions(ir.constant(distinct), x.keys)
    zeros = ir.zeros([len(distinct)], x.values.dtype)
    row = ir.scatter_nd(zeros, places[:, None], x.values, out_of_range="skip")
    return ir.gather(row, columns[None])


refuse("only DictVectorizer can read a map", "ai.onnx.ml::CastMap")
