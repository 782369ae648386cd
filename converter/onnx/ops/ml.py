"""The feature encoders and linear models of ai.onnx.ml."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from sparsejit.converter import ir
from sparsejit.converter.errors import ModelError
from sparsejit.converter.ir import Array, Value
from sparsejit.converter.lookup import key_positions, last_of_each
from sparsejit.converter.lowering import Unsupported
from sparsejit.converter.onnx.operands import choose, require_choice, to_matrix
from sparsejit.converter.onnx.pairwise import two_columns
from sparsejit.converter.onnx.post_transforms import transformed
from sparsejit.converter.onnx.registry import lowers
from sparsejit.converter.onnx.scope import Site

Floats = tuple[float, ...]
Ints = tuple[int, ...]
Strings = tuple[bytes, ...]

_LISTS = {"strings": ir.STRING, "int64s": ir.INT64, "floats": ir.FLOAT32}


def _comparable(x: Value) -> Value:
    """Floats as integers, with one spelling each for zero and NaN."""
    if not ir.is_float(x.dtype):
        return x
    plain = ir.select(ir.is_nan(x), np.nan, ir.select(ir.equal(x, 0), 0, x))
    return ir.bitcast(plain, dtype=np.dtype(f"i{x.dtype.itemsize}"))


def _look_up(x: Value, keys: Array, values: Array, default: Any) -> Value:
    """Of equal keys, the last counts."""
    if keys.ndim != 1 or keys.shape != values.shape:
        raise ModelError(f"it has {keys.size} keys but {values.size} values")
    ir.shared_dtype("a lookup", x, ir.constant(keys))
    keys = _comparable(ir.constant(keys)).static()
    kept, _ = last_of_each(keys)
    found = key_positions(ir.constant(keys[kept]), _comparable(x))
    # A missing key has position -1, which wraps round to the default.
    entries = np.concatenate([values[kept], np.array([default], values.dtype)])
    return ir.gather(entries, found, out_of_range="wrap")


def _column(site: Site, role: str) -> Array:
    attrs = site.node.attrs
    given = [np.array(attrs[f"{role}_{k}"], t) for k, t in _LISTS.items() if f"{role}_{k}" in attrs]
    given += [attrs[name] for name in [f"{role}_tensor"] if name in attrs]
    if len(given) != 1:
        raise ModelError(f"it must have exactly one list of {role}")
    return given[0]


@lowers(
    "ai.onnx.ml::LabelEncoder",
    since=2,
    ignore=[f"{role}_{kind}" for role in ("keys", "values") for kind in (*_LISTS, "tensor")],
)
def label_encoder(
    site: Site,
    x: Value,
    *,
    default_float: float = -0.0,
    default_int64: int = -1,
    default_string: bytes = b"_Unused",
    default_tensor: Array | None = None,
) -> Value:
    values = _column(site, "values")
    default = {"O": default_string, "f": default_float}.get(values.dtype.kind, default_int64)
    default = default if default_tensor is None else default_tensor.item()
    return _look_up(x, _column(site, "keys"), values, default)


@lowers("ai.onnx.ml::CategoryMapper")
def category_mapper(
    x: Value,
    *,
    cats_int64s: Ints = (),
    cats_strings: Strings = (),
    default_int64: int = -1,
    default_string: bytes = b"_Unused",
) -> Value:
    numbers, names = np.array(cats_int64s, ir.INT64), np.array(cats_strings, ir.STRING)
    if x.dtype == ir.STRING:
        return _look_up(x, names, numbers, default_int64)
    return _look_up(x, numbers, names, default_string)


@lowers("ai.onnx.ml::LabelEncoder")
def label_encoder_by_position(
    x: Value,
    *,
    classes_strings: Strings = (),
    default_int64: int = -1,
    default_string: bytes = b"_Unused",
) -> Value:
    return category_mapper(
        x,
        cats_int64s=tuple(range(len(classes_strings))),
        cats_strings=classes_strings,
        default_int64=default_int64,
        default_string=default_string,
    )


@lowers("ai.onnx.ml::OneHotEncoder")
def one_hot_encoder(
    x: Value, *, cats_int64s: Ints = (), cats_strings: Strings = (), zeros: int = 1
) -> Value:
    is_text = x.dtype == ir.STRING
    keys = np.array(cats_strings, ir.STRING) if is_text else np.array(cats_int64s, ir.INT64)
    found = _look_up(x if is_text else ir.int64(x), keys, np.arange(len(keys)), -1)
    if not zeros:
        ir.check(found >= 0, message="the category at position {position} is unknown")
    return ir.cast(ir.equal(found[..., None], ir.iota(len(keys))), ir.FLOAT32)


@lowers("ai.onnx.ml::ArrayFeatureExtractor")
def extract_features(x: Value, indices: Value) -> Value:
    return ir.gather(x[None] if x.rank == 1 else x, ir.flatten(indices), axis=-1)


@lowers("ai.onnx.ml::Binarizer")
def binarize(x: Value, *, threshold: float = 0.0) -> Value:
    real = x if ir.is_float(x.dtype) else ir.cast(x, ir.FLOAT64)
    return ir.cast(real > threshold, x.dtype)


@lowers("ai.onnx.ml::Scaler")
def scaler(x: Value, *, offset: Floats = (0.0,), scale: Floats = (1.0,)) -> Value:
    real = x if x.dtype == ir.FLOAT64 else ir.cast(x, ir.FLOAT32)
    return ir.cast((real - list(offset)) * list(scale), ir.FLOAT32)


@lowers("ai.onnx.ml::Imputer")
def impute(
    x: Value,
    *,
    imputed_value_floats: Floats = (),
    imputed_value_int64s: Ints = (),
    replaced_value_float: float = 0.0,
    replaced_value_int64: int = 0,
) -> Value:
    is_float = ir.is_float(x.dtype)
    replaced = replaced_value_float if is_float else replaced_value_int64
    imputed = imputed_value_floats if is_float else imputed_value_int64s
    if not imputed:
        raise ModelError(f"it has no imputed values of type {x.dtype}")
    return ir.select(
        ir.is_nan(x) if np.isnan(replaced) else ir.equal(x, replaced), list(imputed), x
    )


@lowers("ai.onnx.ml::Normalizer")
def normalize(x: Value, *, norm: str = "MAX") -> Value:
    y = ir.cast(x, ir.FLOAT32)
    norms = {
        "MAX": lambda: ir.reduce_max(y, -1, True),
        "L1": lambda: ir.reduce_sum(ir.absolute(y), -1, True),
        "L2": lambda: ir.sqrt(ir.reduce_sum(y * y, -1, True)),
    }
    size = choose("norm", norm, norms)()
    return y / ir.select(ir.equal(size, 0), 1, size)


@lowers("ai.onnx.ml::FeatureVectorizer")
def vectorize(*features: Value, inputdimensions: Ints = ()) -> Value:
    """Each feature is cut or padded with zeros to its stated width."""
    columns = []
    for x, width in zip(features, inputdimensions, strict=True):
        rows = to_matrix(ir.cast(x, ir.FLOAT32), int(x.rank > 1))[:, :width]
        columns.append(ir.pad_axis(rows, 1, 0, width - ir.dim(rows, 1), 0))
    return ir.concat(*columns, axis=1)


def _scores(x: Value, coefficients: Floats, intercepts: Sequence[float], count: int) -> Value:
    if count < 1 or len(intercepts) not in (0, count):
        raise ModelError(f"it has {len(intercepts)} intercepts for {count} scores")
    matrix = np.array(coefficients, ir.FLOAT32).reshape(count, -1)
    rows = ir.cast(x[None] if x.rank == 1 else ir.with_rank(x, 2), ir.FLOAT32)
    scores = ir.matmul(rows, matrix, transpose_b=True)
    return scores + list(intercepts) if intercepts else scores


@lowers("ai.onnx.ml::LinearRegressor")
def linear_regressor(
    x: Value,
    *,
    coefficients: Floats = (),
    intercepts: Floats = (),
    post_transform: str = "NONE",
    targets: int = 1,
) -> Value:
    require_choice("post_transform", post_transform, ["NONE"])
    return _scores(x, coefficients, intercepts, targets)


@lowers("ai.onnx.ml::LinearClassifier", ignore=["multi_class"])  # it tells how it was trained
def linear_classifier(
    x: Value,
    *,
    coefficients: Floats,
    classlabels_ints: Ints = (),
    classlabels_strings: Strings = (),
    intercepts: Floats = (),
    post_transform: str = "NONE",
) -> list[Value]:
    labels = np.array(
        classlabels_strings or classlabels_ints, object if classlabels_strings else int
    )
    if len(labels) == 2 and len(intercepts) == 1:
        score = _scores(x, coefficients, intercepts, 1)
        best = ir.gather(labels, ir.int64(score[:, 0] > 0))
        return [best, two_columns(score, 1 - score, post_transform)]
    if len(labels) < 2 or len(intercepts) != len(labels):
        raise Unsupported("a classifier that does not have one intercept for each of its classes")
    scores = _scores(x, coefficients, intercepts, len(labels))
    best = ir.gather(labels, ir.arg_reduce(scores, kind="max", axis=1))
    return [best, transformed(scores, post_transform)]
