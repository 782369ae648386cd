"""The ops of ai.onnx.ml that make or take maps."""

from sparsejit.converter import ir
from sparsejit.converter.ir import Value
from sparsejit.converter.onnx.maps import ZIP_MAP, keys_of
from sparsejit.converter.onnx.operands import to_matrix
from sparsejit.converter.onnx.registry import lowers, refuse
from sparsejit.converter.onnx.scope import Site


@lowers(ZIP_MAP, ignore=["classlabels_int64s", "classlabels_strings"])
def zip_map(site: Site, x: Value) -> Value:
    """The maps' values. The front end gives their keys to the output's spec."""
    ir.shared_dtype("ZipMap", x, ir.zero(ir.FLOAT32))
    rows = x[None] if x.rank == 1 else x if x.rank <= 2 else to_matrix(x, 1)
    return ir.ensure_shape(rows, shape=(None, len(keys_of(site.node.attrs))))


refuse(
    "a map as an input is not supported; convert the pipeline with a tensor for each column",
    "ai.onnx.ml::CastMap ai.onnx.ml::DictVectorizer",
)
