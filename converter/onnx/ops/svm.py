"""The support vector machines of ai.onnx.ml, as onnxruntime runs them."""

import itertools
from collections.abc import Sequence

import numpy as np

from sparsejit.converter import ir
from sparsejit.converter.errors import ModelError
from sparsejit.converter.ir import Array, Value
from sparsejit.converter.lowering import Unsupported
from sparsejit.converter.onnx.operands import require_choice
from sparsejit.converter.onnx.ops.distances import squared_distances
from sparsejit.converter.onnx.pairwise import class_probabilities, two_columns, votes
from sparsejit.converter.onnx.post_transforms import transformed
from sparsejit.converter.onnx.registry import lowers

Floats = tuple[float, ...]
_KERNELS = ("LINEAR", "POLY", "RBF", "SIGMOID")
_LARGEST_EXPANDED = 1e7  # gamma times a square, of which float64 keeps nine decimals


def _matrix(what: str, numbers: Floats, rows: int) -> Array:
    if rows < 1 or not numbers or len(numbers) % rows:
        raise ModelError(f"its {len(numbers)} {what} do not make {rows} rows")
    return np.array(numbers, ir.FLOAT32).reshape(rows, -1)


def _rows(x: Value, features: int) -> Value:
    rows = ir.ensure_shape(x[None] if x.rank == 1 else x, shape=(None, features))
    return ir.cast(rows, ir.FLOAT32)


def _kernel(x: Value, vectors: Array, kind: str, parameters: Floats) -> Value:
    """[rows, vectors]"""
    require_choice("kernel_type", kind, _KERNELS)
    if len(parameters) not in (0, 3):
        raise ModelError("kernel_params must be gamma, coef0 and degree")
    gamma, offset, degree = parameters or (0.0, 0.0, 0.0)
    rows = _rows(x, vectors.shape[1])
    if kind == "RBF":
        return ir.exp(_distances(rows, vectors, gamma) * -gamma)
    products: Value = ir.matmul(rows, vectors, transpose_b=True)
    if kind == "LINEAR":
        return products
    shifted = products * gamma + offset
    return ir.tanh(shifted) if kind == "SIGMOID" else ir.power(shifted, degree)


def _distances(rows: Value, vectors: Array, gamma: float) -> Value:
    """Squared. A feature such as a timestamp is subtracted, since its square drowns the others."""
    is_large = np.square(vectors, dtype=ir.FLOAT64).max(0) * abs(gamma) > _LARGEST_EXPANDED
    if not is_large.any():
        return squared_distances(rows, ir.constant(vectors))
    large, small = np.flatnonzero(is_large), np.flatnonzero(~is_large)
    gaps = ir.gather(rows, large, axis=1)[:, :, None] - vectors.T[large]
    others = squared_distances(ir.gather(rows, small, axis=1), ir.constant(vectors[:, small]))
    return ir.reduce_sum(gaps * gaps, 1) + others


def _weighted_sums(kernel: Value, coefficients: Array) -> Value:
    """In float64: the vectors of two classes pull opposite ways, and nearly cancel."""
    wide = coefficients.astype(ir.FLOAT64)
    sums: Value = ir.matmul(ir.cast(kernel, ir.FLOAT64), wide, transpose_b=True)
    return sums


@lowers("ai.onnx.ml::SVMRegressor")
def svm_regressor(
    x: Value,
    *,
    coefficients: Floats = (),
    kernel_params: Floats = (),
    kernel_type: str = "LINEAR",
    n_supports: int = 0,
    one_class: int = 0,
    post_transform: str = "NONE",
    rho: Floats = (),
    support_vectors: Floats = (),
) -> Value:
    if post_transform != "NONE":
        raise Unsupported(f"post_transform {post_transform!r}, which onnxruntime leaves out")
    weights = _matrix("coefficients", coefficients, 1)
    if not rho or (n_supports > 0 and n_supports != weights.size):
        raise ModelError("it needs a rho, and a coefficient for each support vector")
    if n_supports > 0:
        vectors = _matrix("support_vectors", support_vectors, n_supports)
        sums = _weighted_sums(_kernel(x, vectors, kernel_type, kernel_params), weights)
    else:
        sums = _kernel(x, weights, "LINEAR", ())
    scores = ir.cast(sums + rho[0], ir.FLOAT32)
    return ir.select(scores > 0, np.float32(1), np.float32(-1)) if one_class else scores


@lowers("ai.onnx.ml::SVMClassifier")
def svm_classifier(
    x: Value,
    *,
    classlabels_ints: tuple[int, ...] = (),
    classlabels_strings: tuple[bytes, ...] = (),
    coefficients: Floats = (),
    kernel_params: Floats = (),
    kernel_type: str = "LINEAR",
    post_transform: str = "NONE",
    prob_a: Floats = (),
    prob_b: Floats = (),
    rho: Floats = (),
    support_vectors: Floats = (),
    vectors_per_class: tuple[int, ...] = (),
) -> list[Value]:
    labels = np.array(
        classlabels_strings or classlabels_ints, ir.STRING if classlabels_strings else ir.INT64
    )
    classes = len(labels)
    if classes < 2 or not rho or len(prob_a) != len(prob_b):
        raise ModelError("it needs two classes or more, a rho, and as many prob_a as prob_b")
    if not any(vectors_per_class):
        weights = _matrix("coefficients", coefficients, classes)
        scores = _kernel(x, weights, "LINEAR", ()) + rho[0]
        best = _best_linear_class(scores, weights, has_probabilities=bool(prob_a))
        return [ir.gather(labels, best), transformed(scores, post_transform)]
    pairs, count = classes * (classes - 1) // 2, sum(vectors_per_class)
    if len(vectors_per_class) != classes or min(vectors_per_class) < 0:
        raise ModelError(f"vectors_per_class must have a count for each of {classes} classes")
    if len(rho) != pairs or len(prob_a) not in (0, pairs):
        raise ModelError(f"rho, prob_a and prob_b must have a number for each of {pairs} pairs")
    if len(coefficients) != (classes - 1) * count:
        raise ModelError(f"it needs {classes - 1} coefficients for each of {count} vectors")
    vectors = _matrix("support_vectors", support_vectors, count)
    kernel = _kernel(x, vectors, kernel_type, kernel_params)
    weights = _matrix("coefficients", coefficients, classes - 1)
    margins = _pair_sums(kernel, weights, vectors_per_class) + np.array(rho)
    best = ir.arg_reduce(votes(margins > 0, classes), kind="max", axis=1)
    scores = ir.cast(margins, ir.FLOAT32)
    if prob_a:
        scores = class_probabilities(ir.sigmoid(-(scores * list(prob_a) + list(prob_b))), classes)
    if prob_a or classes > 2:
        return [ir.gather(labels, best), transformed(scores, post_transform)]
    other = -scores if post_transform == "NONE" else 1 - scores
    return [ir.gather(labels, best), two_columns(scores, other, post_transform)]


def _best_linear_class(scores: Value, weights: Array, has_probabilities: bool) -> Value:
    """Of two classes, onnxruntime takes the second if either score is high enough."""
    best: Value = ir.arg_reduce(scores, kind="max", axis=1)
    if len(weights) > 2 or has_probabilities:
        return best
    top = ir.reduce_max(scores, 1)
    return ir.select(top >= 0.5 if (weights >= 0).all() else top > 0, 1, best)


def _pair_sums(kernel: Value, weights: Array, vectors_per_class: Sequence[int]) -> Value:
    """[rows, pairs]. A vector has one weight against each class but its own."""
    others = len(weights)
    if others == 1:
        return _weighted_sums(kernel, weights)
    spans = itertools.pairwise(itertools.accumulate(vectors_per_class, initial=0))
    sums = ir.concat(*(_weighted_sums(kernel[:, a:b], weights[:, a:b]) for a, b in spans), axis=1)
    first, second = np.triu_indices(others + 1, 1)
    of_first, of_second = first * others + second - 1, second * others + first
    return ir.gather(sums, of_first, axis=1) + ir.gather(sums, of_second, axis=1)
