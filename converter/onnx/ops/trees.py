"""The tree ensembles of ai.onnx.ml. onnxruntime is followed, even against the standard."""

import dataclasses

import numpy as np

from sparsejit.converter import ir
from sparsejit.converter.errors import ModelError
from sparsejit.converter.ir import Array, Value
from sparsejit.converter.lowering import Unsupported
from sparsejit.converter.onnx.operands import choose
from sparsejit.converter.onnx.post_transforms import POST_TRANSFORMS, transformed
from sparsejit.converter.onnx.registry import lowers
from sparsejit.converter.onnx.scope import Site
from sparsejit.converter.onnx.trees import reading
from sparsejit.converter.onnx.trees.forest import Forest
from sparsejit.converter.onnx.trees.scoring import Scores, scores_of

# In the order of their numbers in TreeEnsemble.
_AGGREGATES = {"AVERAGE": "sum", "SUM": "sum", "MIN": "min", "MAX": "max"}


def _for_input(forest: Forest, x: Value) -> Forest:
    """Doubles are scored in doubles."""
    if x.dtype != ir.FLOAT64:
        return forest
    return dataclasses.replace(forest, vote_weights=forest.vote_weights.astype(ir.FLOAT64))


def _base_values(site: Site, forest: Forest, *counts: int) -> Array:
    base = reading.floats(site.node.attrs, "base_values")
    if len(base) not in (0, *counts):
        raise ModelError(f"it has {len(base)} base values for {counts[-1]} scores")
    return base.astype(forest.vote_weights.dtype)


def _finished(scores: Value, post_transform: str) -> Value:
    """onnxruntime applies no transform but PROBIT to a lone score."""
    result = transformed(scores, post_transform)
    return result if scores.dim(1) != 1 or post_transform == "PROBIT" else scores


def _regression(x: Value, forest: Forest, targets: int, aggregate: str) -> Scores:
    scores = scores_of(x, forest, targets, choose("aggregate_function", aggregate, _AGGREGATES))
    if aggregate == "AVERAGE":
        return Scores(scores.values / len(forest.roots), scores.voted)
    return scores


@lowers("ai.onnx.ml::TreeEnsemble", since=5, ignore=reading.BY_POSITION)
def tree_ensemble(
    site: Site, x: Value, *, n_targets: int, aggregate_function: int = 1, post_transform: int = 0
) -> Value:
    aggregate = choose("aggregate_function", aggregate_function, dict(enumerate(_AGGREGATES)))
    transform = choose("post_transform", post_transform, dict(enumerate(POST_TRANSFORMS)))
    forest = _for_input(reading.forest_by_position(site.node.attrs), x)
    scores, _ = _regression(x, forest, n_targets, aggregate)
    return ir.cast(_finished(scores, transform), x.dtype)


@lowers("ai.onnx.ml::TreeEnsembleRegressor", ignore=reading.names_by_id("target"))
def tree_regressor(
    site: Site,
    x: Value,
    *,
    n_targets: int,
    aggregate_function: str = "SUM",
    post_transform: str = "NONE",
) -> Value:
    forest = _for_input(reading.forest_by_id(site.node.attrs, "target"), x)
    base = _base_values(site, forest, n_targets)
    scores, voted = _regression(x, forest, n_targets, aggregate_function)
    if base.size:  # of several targets, one with no vote stays 0
        scores = _where(voted, scores + base, scores) if n_targets > 1 else scores + base
    return ir.cast(_finished(scores, post_transform), ir.FLOAT32)


@lowers("ai.onnx.ml::TreeEnsembleClassifier", ignore=reading.names_by_id("class"))
def tree_classifier(
    site: Site,
    x: Value,
    *,
    classlabels_int64s: tuple[int, ...] = (),
    classlabels_strings: tuple[bytes, ...] = (),
    post_transform: str = "NONE",
) -> list[Value]:
    labels = np.array(
        classlabels_strings or classlabels_int64s, ir.STRING if classlabels_strings else ir.INT64
    )
    forest = _for_input(reading.forest_by_id(site.node.attrs, "class"), x)
    scores = scores_of(x, forest, len(labels))
    if len(labels) > 2:
        best, shown = _of_many(scores, _base_values(site, forest, len(labels)))
        return [
            ir.gather(labels, best),
            ir.cast(transformed(shown, post_transform), ir.FLOAT32),
        ]
    base = _base_values(site, forest, 1, len(labels))
    one_sided = len(labels) == 2 and np.ptp(forest.vote_targets) == 0
    is_probability = bool(one_sided and not (forest.vote_weights < 0).any())
    if len(labels) == 2:
        deciding, shown = _of_two(scores, base, is_probability, post_transform)
    else:
        deciding = scores.values + base if base.size else scores.values
        shown = _finished(deciding, post_transform)
    second = deciding[:, 0] > (0.5 if is_probability else 0)
    if classlabels_strings:  # onnxruntime crashes if it chooses the second of only one
        label = ir.gather(labels[[0, -1]], ir.int64(second))
    else:  # with votes for both classes, onnxruntime gives a label's position in its place
        label = ir.select(second, *(labels[::-1] if one_sided else np.array([1, 0])))
    return [label, ir.cast(shown, ir.FLOAT32)]


def _of_many(scores: Scores, base: Array) -> tuple[Value, Value]:
    """The best class, and the scores. Without base values, only a class with a vote can win."""
    values = running = scores.values + base if base.size else scores.values
    if not base.size and not _is_always(scores.voted, True):
        ir.check(ir.reduce_max(scores.voted, 1), message="no tree votes for row {position}")
        running = ir.select(scores.voted, values, -np.inf)
    return ir.arg_reduce(running, kind="max", axis=1), values


def _of_two(
    scores: Scores, base: Array, is_probability: bool, post_transform: str
) -> tuple[Value, Value]:
    """The column that decides the label, and the transformed scores.

    Converters give votes to the first class alone, and mean them for the second.
    """
    first, second = scores.values[:, :1], scores.values[:, 1:]
    has_first, has_second = scores.voted[:, :1], scores.voted[:, 1:]
    if len(base) == 2:
        second = _where(has_second, first + base[1], ir.full_like(first, 0))
        first = _where(has_second, -second, first + base[0])
    elif len(base) == 1:
        first = first + base[0]
    kept = _where(has_first, first, ir.full_like(first, 0))
    deciding = _where(has_second, second, kept)
    both = transformed(ir.concat(kept, second, axis=1), post_transform)
    if len(base) == 2 or _is_always(has_second, True):
        return deciding, both
    if post_transform == "PROBIT":
        raise Unsupported("PROBIT on one score for two classes, which leaves the other undefined")
    if post_transform == "LOGISTIC":
        mirrored = ir.sigmoid(kept * np.array([-1, 1], kept.dtype))
    else:
        mirrored = ir.concat(1 - kept if is_probability else -kept, kept, axis=1)
    return deciding, _where(has_second, both, mirrored)


def _is_always(flags: Value, value: bool) -> bool:
    return flags.constant is not None and bool((flags.constant == value).all())


def _where(flags: Value, yes: Value, no: Value) -> Value:
    if _is_always(flags, True) or _is_always(flags, False):
        return yes if _is_always(flags, True) else no
    chosen: Value = ir.select(flags, yes, no)
    return chosen
