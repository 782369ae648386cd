"""From a classifier for each pair of classes to the classes themselves, as libsvm goes.

Pairs are in the order (0, 1), (0, 2), ..., (1, 2), ... along the last axis.
"""

from collections.abc import Sequence

import numpy as np

from sparsejit.converter import ir
from sparsejit.converter.ir import Value
from sparsejit.converter.onnx.operands import require_choice

_LEAST_CHANCE = 1e-7
_MOST_ROUNDS = 100
_TOLERANCE = 0.005  # over the number of classes


def _by_opponent(of_first: Value, of_second: Value, classes: int) -> Value:
    """[classes, opponents, rows], with 0 for a class against itself."""
    first, second = np.triu_indices(classes, 1)
    places = np.full((classes, classes), -1, ir.INT64)
    places[first, second] = np.arange(len(first))
    places[second, first] = np.arange(len(first)) + len(first)
    both = ir.transpose(ir.concat(of_first, of_second, axis=1), perm=(1, 0))
    table: Value = ir.gather(both, places, out_of_range="zero")
    return table


def two_columns(score: Value, other: Value, post_transform: str) -> Value:
    """For two classes, from the second's score. onnxruntime applies no transform but LOGISTIC."""
    require_choice(
        "post_transform", post_transform, ("NONE", "LOGISTIC", "SOFTMAX", "SOFTMAX_ZERO")
    )
    if post_transform == "LOGISTIC":
        other, score = ir.sigmoid(-score), ir.sigmoid(score)
    joined: Value = ir.concat(other, score, axis=1)
    return joined


def votes(first_wins: Value, classes: int) -> Value:
    """[rows, classes]: how many pairs each class has won."""
    wins = ir.cast(first_wins, ir.INT32)
    return ir.move_axis(ir.reduce_sum(_by_opponent(wins, 1 - wins, classes), 1), 0, 1)


def class_probabilities(first_chances: Value, classes: int) -> Value:
    """[rows, classes]: the `p` that sums to 1 and makes `p Q p` least (Wu, Lin and Weng, 2004).

    The search stops early, so the answer is that of these very steps, not the exact minimum.
    """
    clipped = ir.clip(first_chances, _LEAST_CHANCE, 1 - _LEAST_CHANCE)
    wins = _by_opponent(clipped, 1 - clipped, classes)
    losses = ir.transpose(wins, perm=(1, 0, 2))
    diagonal = ir.reduce_sum(losses * losses, 1)
    q = ir.select(np.eye(classes, dtype=bool)[..., None], diagonal[:, None], -wins * losses)

    def measured(p: Value) -> tuple[Value, Value, Value]:
        """`Q p`, `p Q p`, and which rows are not yet close enough."""
        qp = ir.reduce_sum(q * p, 1)
        pqp = ir.reduce_sum(p * qp, 0)
        return qp, pqp, ir.reduce_max(ir.absolute(qp - pqp) >= _TOLERANCE / classes, 0)

    def improve_class(i: Value, p: Value, qp: Value, pqp: Value) -> Sequence[Value]:
        own, slope, row = (ir.gather(x, i, out_of_range="zero") for x in (diagonal, qp, q))
        step = (pqp - slope) / own
        total = 1 + step
        return (
            i + 1,
            ir.select(ir.equal(ir.iota(classes), i)[:, None], p + step, p) / total,
            (qp + step * row) / total,
            (pqp + step * (step * own + 2 * slope)) / total / total,
        )

    def improve(rounds: Value, p: Value, qp: Value, pqp: Value, is_open: Value) -> Sequence[Value]:
        better = ir.loop(lambda i, *_: i < classes, improve_class, [0, p, qp, pqp])[1]
        p = ir.select(is_open, better, p)
        return rounds + 1, p, *measured(p)

    even = ir.full_like(diagonal, 1 / classes)
    _, found, *_ = ir.loop(
        lambda rounds, *state: (rounds < _MOST_ROUNDS) & ir.reduce_max(state[-1]),
        improve,
        [0, even, *measured(even)],
    )
    return ir.move_axis(found, 0, 1)
