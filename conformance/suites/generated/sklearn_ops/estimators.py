"""Linear models, support vector machines and distances, and the maps round them."""

from collections.abc import Callable
from typing import Any

import numpy as np

from sparsejit.conformance.suites.generated.sklearn_ops.samples import (
    Recipe,
    Rng,
    Sample,
    floats,
    model_of,
    node,
    pick,
)
from sparsejit.converter.ir import Array

_FEATURES = 4
_TRANSFORMS = ["NONE", "NONE", "LOGISTIC", "SOFTMAX", "SOFTMAX_ZERO"]


def _of_rows(rng: Rng, *steps: Any, kinds: tuple[str, ...] = ("float",), **stored: Array) -> Sample:
    kind = pick(rng, kinds)

    def request(rows: int) -> dict[str, Array]:
        x = floats(rng, rows, _FEATURES)
        return {"x": x if kind == "float" else x.astype(kind)}

    return Sample(model_of(f"{kind}[n,{_FEATURES}] x", steps, **stored), request)


def _labels(rng: Rng, count: int, integers: str = "classlabels_ints") -> dict[str, Any]:
    numbers = rng.permutation(count) * 3 - 2
    return pick(rng, [{integers: numbers}, {"classlabels_strings": [f"é{n}" for n in numbers]}])


def _kernel(rng: Rng, vectors: int) -> dict[str, Any]:
    return {
        "kernel_type": pick(rng, ["LINEAR", "POLY", "RBF", "SIGMOID"]),
        "kernel_params": [
            rng.uniform(0.05, 0.3),
            pick(rng, [0.0, 0.5]),
            pick(rng, [1.0, 2.0, 3.0, 4.0]),
        ],
        "support_vectors": floats(rng, vectors, _FEATURES) if vectors else None,
    }


def _svm_classifier(rng: Rng) -> Sample:
    classes = pick(rng, [2, 2, 3, 5])
    pairs, counts = (
        classes * (classes - 1) // 2,
        rng.integers(4, size=classes) + np.eye(classes, dtype=int)[0],
    )
    if rng.random() < 0.2:  # as liblinear's: a row of weights for each class
        signed: Callable[[Array], Array] = pick(rng, [np.abs, np.negative])
        attrs = _kernel(rng, 0) | {"coefficients": signed(floats(rng, classes, _FEATURES))}
    else:
        attrs = _kernel(rng, counts.sum()) | {"vectors_per_class": counts}
        attrs["coefficients"] = floats(rng, classes - 1, counts.sum())
        if rng.random() < 0.6:
            attrs |= {"prob_a": floats(rng, pairs), "prob_b": floats(rng, pairs)}
    attrs |= {"rho": floats(rng, pairs), "post_transform": pick(rng, _TRANSFORMS)}
    step = node("ai.onnx.ml::SVMClassifier", "x", "y0 y1", **attrs, **_labels(rng, classes))
    return _of_rows(rng, step, kinds=("float", "float", "double", "int64"))


def _svm_regressor(rng: Rng) -> Sample:
    vectors = pick(rng, [0, 1, 6, 6, 40])
    step = node(
        "ai.onnx.ml::SVMRegressor",
        "x",
        "y",
        coefficients=floats(rng, vectors or _FEATURES) / 4,
        n_supports=vectors,
        one_class=pick(rng, [0, 0, 1]),
        rho=floats(rng, 1),
        **_kernel(rng, vectors),
    )
    return _of_rows(rng, step)


def _linear_classifier(rng: Rng) -> Sample:
    scores = pick(rng, [1, 1, 2, 4])
    step = node(
        "ai.onnx.ml::LinearClassifier",
        "x",
        "y0 y1",
        coefficients=floats(rng, scores, _FEATURES),
        intercepts=floats(rng, scores),
        post_transform=pick(rng, _TRANSFORMS),
        **_labels(rng, max(scores, 2)),
    )
    return _of_rows(rng, step, kinds=("float", "double", "int32"))


def _distances(rng: Rng) -> Sample:
    metric = pick(rng, ["euclidean", "sqeuclidean"])
    step = node("com.microsoft::CDist", "x others", "y", metric=metric)
    kind, dtype = pick(rng, [("float", np.float32), ("double", np.float64)])
    return _of_rows(rng, step, kinds=(kind,), others=floats(rng, 7, _FEATURES).astype(dtype))


def _zip_map(rng: Rng) -> Sample:
    labels = _labels(rng, _FEATURES, "classlabels_int64s")
    return _of_rows(rng, node("ai.onnx.ml::ZipMap", "x", "y", **labels))


def _dict_vectorizer(rng: Rng) -> Sample:
    kind, numbers = pick(rng, ["string", "int64"]), rng.integers(-3, 9, size=7)

    def keys(chosen: Array) -> Array:
        return chosen if kind == "int64" else np.array([f"é{n}".encode() for n in chosen], object)

    def request(rows: int) -> dict[str, Array]:
        chosen = rng.integers(-3, 9, size=rows + 1)
        return {"x/keys": keys(chosen), "x/values": floats(rng, len(chosen))}

    step = node("ai.onnx.ml::DictVectorizer", "x", "y", **{f"{kind}_vocabulary": keys(numbers)})
    return Sample(model_of(f"map({kind}, float) x", [step]), request)


RECIPES: dict[str, Recipe] = {
    "CDist": _distances,
    "DictVectorizer": _dict_vectorizer,
    "LinearClassifier": _linear_classifier,
    "SVMClassifier": _svm_classifier,
    "SVMRegressor": _svm_regressor,
    "ZipMap": _zip_map,
}
