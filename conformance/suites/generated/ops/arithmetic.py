"""Elementwise ops, reductions, searches, products and random numbers."""

from typing import Any

import numpy as np
import tensorflow as tf

from sparsejit.conformance.suites.generated.draws import (
    Call,
    Draw,
    Size,
    Table,
    call,
    fed,
    scalar,
    through,
    vector,
)
from sparsejit.conformance.suites.generated.graphs import raw_op, stand_in
from sparsejit.converter import ir


def _binary(d: Draw, kinds: str = "fiubs", **attrs: Any) -> Call:
    shape, dtype = d.shape(), d.dtype(kinds)
    shapes = [shape, d.broadcastable(shape)][:: d.pick(1, -1)]
    return call(*(d.tensor(each, dtype, wild=True) for each in shapes), **attrs)


def _division(d: Draw) -> Call:
    x, y = _binary(d).operands
    return call(x, y.holding(d.mostly(np.where(y.array == 0, 3, y.array), y.array)))


def _power(d: Draw) -> Call:
    x, y = _binary(d).operands
    exponents = d.spoiled(abs(y.array) % 7, -1) if y.array.dtype.kind == "i" else y.array
    return call(x, y.holding(exponents))


def _alike(d: Draw, count: int, shape: list[int], kinds: str = "fiu") -> list[Any]:
    dtype = d.dtype(kinds)
    return [d.tensor(shape, dtype) for _ in range(count)]


def _bias_add(d: Draw) -> Call:
    shape, dtype = d.shape(2, 4), d.dtype()
    first = d.op == "BiasAdd" and len(shape) > 2 and d.flag()
    size = shape[1 if first else -1]
    bias = d.tensor([Size(d.mostly(size, size + 1))], dtype)
    return call(d.tensor(shape, dtype), bias, **({"data_format": "NCHW"} if first else {}))


def _clip(d: Draw) -> Call:
    shape, dtype = d.shape(), d.dtype()
    low = d.tensor(d.pick([], shape), dtype)
    return call(d.tensor(shape, dtype, wild=True), low, low.holding(low.array + 2))


def _select(d: Draw) -> Call:
    shape, dtype = d.shape(), d.dtype()
    if d.op == "Select":
        shapes = [d.pick([], shape[:1], shape), shape, shape]
    else:
        shapes = [d.broadcastable(shape) for _ in range(3)]
    return call(*map(d.tensor, shapes, ["bool", dtype, dtype], [True] * 3))


def _cast(d: Draw) -> Call:
    source, target = d.dtype("fiub"), d.dtype("fiub")
    # What a float outside an integer type's range becomes is undefined.
    defined = not (ir.is_float(ir.DTYPES[source]) and ir.is_integer(ir.DTYPES[target]))
    x = d.tensor(d.shape(), source, wild=defined)
    return call(x if defined or target[0] == "i" else x.holding(abs(x.array)), DstT=target)


def _bitcast(d: Draw) -> Call:
    source, target = d.dtype("fiu"), d.dtype("iu")
    ratio = ir.DTYPES[target].itemsize // ir.DTYPES[source].itemsize
    return call(d.tensor([*d.shape(0, 2), *[ratio] * (ratio > 1)], source), type=target)


def _reduction(d: Draw) -> Call:
    shape = d.shape(0, 4)
    dtype = "bool" if d.op in ("Any", "All") else d.dtype("fiu" if d.op != "EuclideanNorm" else "F")
    x = d.tensor(shape, dtype, wild=d.op in ("Max", "Min"))
    if d.op == "Prod" and ir.is_float(x.array.dtype):  # signs alone, which cannot overflow
        x = x.holding(d.spoiled(np.where(x.array < 0, -1, 1), 0, 2, 0.5))
    return call(x, np.array(d.axes(len(shape)), d.index_type()), keep_dims=d.flag())


def _along_an_axis(d: Draw, kinds: str, **attrs: Any) -> Call:
    shape = d.shape(1)
    return call(d.tensor(shape, d.dtype(kinds)), d.axis(len(shape)), **attrs)


def _top(d: Draw) -> Call:
    shape = d.shape(1)
    x = d.tensor(shape, d.dtype("fiu"))
    if d.op == "NthElement":
        return call(x, scalar(d.mostly(d.integer(0, shape[-1] - 1), -1, 99)), reverse=d.flag())
    k = scalar(d.mostly(d.integer(0, shape[-1]), -1, shape[-1] + 1))
    return call(x, d.pick(k, 1, 2) if isinstance(shape[-1], Size) else k)


def _top_by_attribute(d: Draw) -> Call:
    k = d.number(1, 3)
    x = d.tensor([d.size(), d.dim(k)])
    return through(lambda x: stand_in(tf.math.top_k(x, k), d.op, [x], k=k, T=x.dtype), x)


def _in_top(d: Draw) -> Call:
    rows, classes, dtype, k = d.size(), d.dim(1), d.index_type(), d.number(1, 3)
    operands = d.tensor([rows, classes], wild=True), d.ids([rows], classes, dtype)
    return call(*operands, k=k) if d.op == "InTopK" else call(*operands, scalar(k, dtype))


def _bound(d: Draw) -> Call:
    rows, dtype = d.size(), d.dtype("fiu")
    keys = d.tensor([rows, d.dim()], dtype)
    ordered = keys.holding(np.sort(keys.array.astype(float)))
    return call(ordered, d.tensor([rows, d.dim()], dtype), out_type=d.index_type())


def _boundaries(d: Draw) -> Any:
    return np.unique(d.fixed.values([d.number(1, 6)]))


def _tree_buckets(d: Draw) -> Call:
    def function(x: Any, boundaries: Any) -> Any:
        edges = tf.constant(boundaries)
        found = tf.minimum(tf.searchsorted(edges, x), len(boundaries) - 1)
        return stand_in(found, d.op, [x, edges], num_features=1)

    return through(function, d.tensor([d.size()]), _boundaries(d))


def _product(d: Draw) -> Call:
    batch = d.shape(0, 2) if d.op.startswith("Batch") else []
    other = d.broadcastable(batch) if d.op[-1] in "23" else batch
    rows, inner, columns, flips = d.size(), d.dim(), d.dim(), (d.flag(), d.flag())
    dtype = "float32" if d.op == "SparseMatMul" else d.dtype("fI", "Ta" if "V3" in d.op else "T")
    a = d.tensor([*batch, *[rows, inner][:: -1 if flips[0] else 1]], dtype)
    b = d.tensor([*other, *[inner, columns][:: -1 if flips[1] else 1]], dtype)
    names = ("adj_x", "adj_y") if d.op.startswith("Batch") else ("transpose_a", "transpose_b")
    typed = {"Tout": dtype} if "V3" in d.op else {}
    return call(a, b, **dict(zip(names, flips, strict=True)), **typed)


def _einsum(d: Draw) -> Call:
    equation = d.pick(
        *("ij,jk->ik", "bij,bjk->bki", "ij,ij->i", "i,j->ij", "ijk->kj", "ii->i", "ij,k->"),
        *("...j,jk->...k", "bi,bj->bij"),
    )
    sizes, dtype = {"b": d.size(), "i": d.size(), **{k: d.dim() for k in ".jk"}}, d.dtype("FI")
    terms = equation.replace("...", ".").partition("->")[0].split(",")
    return call([d.tensor([sizes[k] for k in term], dtype) for term in terms], equation=equation)


def _shape_to_fill(d: Draw) -> Any:
    return vector(d.shape(1, 2), d.index_type())


def _stateless(d: Draw) -> Call:
    dtype = d.index_type() if "Int" in d.op else d.dtype("F", "dtype")
    ranged = "UniformInt" in d.op
    bounds = [scalar(d.integer(-9, 0), dtype), scalar(d.integer(1, 99), dtype)] * ranged

    def function(shape: Any, seed: Any, *bounds: Any) -> Any:
        key = [*raw_op("StatelessRandomGetKeyCounter", seed), 1] if "V2" in d.op else [seed]
        return raw_op(d.op, shape, *key, *bounds, **({} if ranged else {"dtype": dtype}))

    return through(function, _shape_to_fill(d), d.tensor([2], d.index_type(), True), *bounds)


def _drawn(d: Draw) -> Call:
    """The numbers are fresh each time, so what is compared is their shape and their support."""
    bounds = {"RandomUniform": (0, 1), "TruncatedNormal": (-2, 2), "RandomUniformInt": (-3, 4)}
    (low, high), dtype = bounds.get(d.op, (-9, 9)), d.dtype("f", "dtype")

    def function(shape: Any) -> Any:
        integers = d.op == "RandomUniformInt"
        x = raw_op(d.op, shape, low, high + 1) if integers else raw_op(d.op, shape, dtype=dtype)
        return tf.zeros_like(x), tf.reduce_all((x >= low) & (x <= high))

    return through(function, _shape_to_fill(d))


def _multinomial(d: Draw) -> Call:
    """One class in each row can be drawn."""
    rows, classes = d.size(), d.dim(1)
    possible = np.arange(classes) == d.ids([rows, 1], classes, valid=True).array
    logits = fed(np.where(possible, 0, -np.inf), [rows, classes], "float32")
    return call(logits, scalar(d.size()), output_dtype=d.index_type())


def _accumulate(d: Draw) -> Call:
    def function(*terms: Any) -> Any:
        return stand_in(tf.add_n(terms), d.op, terms, shape=terms[0].shape, N=3, T=terms[0].dtype)

    return through(function, *_alike(d, 3, d.shape(), "FI"))


CASES: Table = {
    """Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Digamma Elu Erf Erfc Erfinv Exp Expm1
    Floor Inv Invert IsFinite IsInf IsNan Lgamma Log Log1p Ndtri Neg PopulationCount Reciprocal
    Relu Relu6 Rint Round Rsqrt Selu Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Square Tan
    Tanh""": lambda d: call(d.any_tensor()),
    "LogicalNot": lambda d: call(d.any_tensor(kinds="b")),
    "LeakyRelu": lambda d: call(d.any_tensor(), alpha=d.pick(0.2, 2.0, -1.0)),
    """Add AddV2 Atan2 BitwiseAnd BitwiseOr BitwiseXor Equal Greater GreaterEqual LeftShift Less
    LessEqual Maximum Minimum Mul MulNoNan NotEqual RightShift SquaredDifference Sub DivNoNan Xdivy
    Xlog1py Xlogy""": _binary,
    "LogicalAnd LogicalOr": lambda d: _binary(d, "b"),
    "Div FloorDiv FloorMod Mod RealDiv TruncateDiv TruncateMod": _division,
    "Pow": _power,
    "ApproximateEqual": lambda d: call(*_alike(d, 2, d.shape()), tolerance=0.3),
    "AddN": lambda d: call(_alike(d, d.number(1, 4), d.shape())),
    "AccumulateNV2": _accumulate,
    "BiasAdd BiasAddV1": _bias_add,
    "ClipByValue": _clip,
    "Select SelectV2": _select,
    "Cast": _cast,
    "Bitcast": _bitcast,
    "CheckNumerics CheckNumericsV2": lambda d: call(d.any_tensor(), message="not finite"),
    "Sum Prod Max Min Mean Any All EuclideanNorm": _reduction,
    "L2Loss": lambda d: call(*_alike(d, 1, d.shape(), "F")),
    "ArgMax ArgMin": lambda d: _along_an_axis(d, "fiub", output_type=d.index_type()),
    "Cumsum Cumprod CumulativeLogsumexp": lambda d: _along_an_axis(
        d, "Fiu", exclusive=d.flag(), reverse=d.flag()
    ),
    "Softmax LogSoftmax": lambda d: call(*_alike(d, 1, d.shape(1))),
    "SoftmaxCrossEntropyWithLogits": lambda d: call(*_alike(d, 2, [d.size(), d.dim(1)], "F")),
    "SparseSoftmaxCrossEntropyWithLogits": lambda d: call(
        d.tensor([n := d.size(), k := d.dim(1)], d.dtype()), d.ids([n], k, d.index_type())
    ),
    "TopKV2 NthElement": _top,
    "TopK ApproxTopK": _top_by_attribute,
    "InTopK InTopKV2": _in_top,
    "LowerBound UpperBound": _bound,
    "Bucketize": lambda d: call(d.any_tensor(), boundaries=_boundaries(d).tolist()),
    "BoostedTreesBucketize": _tree_buckets,
    "MatMul SparseMatMul BatchMatMul BatchMatMulV2 BatchMatMulV3": _product,
    "Einsum": _einsum,
    "Cross": lambda d: call(*_alike(d, 2, [*d.shape(0, 2), 3])),
    "RandomUniform RandomUniformInt RandomStandardNormal TruncatedNormal": _drawn,
    "Multinomial": _multinomial,
    "RandomShuffle": lambda d: through(
        lambda x: tf.sort(raw_op(d.op, x), axis=0), d.tensor(d.shape(1, 2))
    ),
    """StatelessRandomUniform StatelessRandomNormal StatelessRandomUniformFullInt
    StatelessRandomUniformInt StatelessRandomUniformV2 StatelessRandomNormalV2
    StatelessRandomUniformFullIntV2 StatelessRandomUniformIntV2""": _stateless,
    "StatelessRandomGetKeyCounter StatelessRandomGetKeyCounterAlg": lambda d: call(
        d.tensor([2], d.index_type(), wild=True)
    ),
    "StatelessRandomGetAlg": lambda d: through(
        lambda x: x + raw_op(d.op), d.tensor(d.shape(), "int32")
    ),
}
