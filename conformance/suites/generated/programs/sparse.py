"""Chains of `tf.sparse` calls, and of ragged ops."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from sparsejit.conformance.suites.generated.draws import Call, Draw, Table, scalar, through

sparse, Ragged = tf.sparse, tf.RaggedTensor
# (tensor, an integer from the request, choices) -> tensor
Step = Callable[[Any, Any, Draw], Any]


def _ramp(size: Any) -> Any:
    return tf.cast(tf.range(size) % 3, tf.float32) - 1


def _through_rank_three(x: Any, n: Any, d: Draw) -> Any:
    cube = sparse.concat(1, [sparse.expand_dims(x, 1), sparse.expand_dims(x * 2.0, 1)])
    cube = sparse.transpose(cube, d.pick([0, 2, 1], [1, 0, 2], [2, 1, 0]))
    if d.flag():
        return sparse.reduce_sum(cube, d.axis(3), output_is_sparse=True)
    sizes = cube.dense_shape
    return sparse.reshape(cube, [sizes[0], sizes[1] * sizes[2]])


def _rows_of(x: Any) -> Any:
    return Ragged.from_value_rowids(x.values, x.indices[:, 0], x.dense_shape[0], validate=False)


def _other(x: Any, d: Draw) -> Any:
    """Of the same shape, with some of the same entries."""
    return sparse.retain(x * -0.5, x.indices[:, d.number(0, 1)] % 2 > 0)


def _filled(x: Any, n: Any, d: Draw) -> Any:
    # An added entry must be inside the shape.
    wider = tf.SparseTensor(x.indices, x.values, x.dense_shape + [0, 1])  # noqa: RUF005
    return sparse.fill_empty_rows(wider, d.pick(2.0, 0.0))[0]


# Each takes a matrix with sorted, distinct indices, and gives another.
_SPARSE: dict[str, Step] = {
    "transpose": lambda x, n, d: sparse.transpose(x),
    "reshape": lambda x, n, d: sparse.reshape(x, d.pick(x.dense_shape[::-1], [1, -1], [-1, 1])),
    "concat": lambda x, n, d: sparse.concat(d.axis(2), [x, _other(x, d)]),
    "slice": lambda x, n, d: sparse.slice(x, x.dense_shape // 3, d.pick([4, 3], [n + 1, 9])),
    "split": lambda x, n, d: sparse.split(x, num_split=2, axis=d.number(0, 1))[d.number(0, 1)],
    "retain": lambda x, n, d: sparse.retain(x, x.values < d.pick(0.1, 1.1)),
    "fill": _filled,
    "add": lambda x, n, d: sparse.add(x, _other(x, d), threshold=d.pick(0, 0.3)),
    "maximum": lambda x, n, d: d.pick(sparse.maximum, sparse.minimum)(x, _other(x, d)),
    "scale": lambda x, n, d: x * _ramp(x.dense_shape[1]),
    "map": lambda x, n, d: sparse.map_values(tf.abs, x),
    "reorder": lambda x, n, d: sparse.reorder(
        tf.SparseTensor(x.indices[::-1], x.values, x.dense_shape)
    ),
    "reset": lambda x, n, d: sparse.reset_shape(x, d.pick(None, x.dense_shape + n)),
    "reduce": lambda x, n, d: sparse.reduce_max(x, d.axis(2), True, output_is_sparse=True),
    "rank 3": _through_rank_three,
    "dense": lambda x, n, d: sparse.from_dense(sparse.to_dense(x)[d.number(0, 1) :]),
    "ragged": lambda x, n, d: _rows_of(x).to_sparse(),
    "cond": lambda x, n, d: tf.cond(n > 1, lambda: sparse.transpose(x), lambda: x * 2.0),
}
_SPARSE_ENDINGS: dict[str, Step] = {
    "to dense": lambda x, n, d: sparse.to_dense(x, 7.0),
    "sum": lambda x, n, d: sparse.reduce_sum(x, d.axes(2, 1)),
    "softmax": lambda x, n, d: sparse.softmax(x),
    "add dense": lambda x, n, d: sparse.add(x, tf.ones(x.dense_shape)),
    "product": lambda x, n, d: sparse.sparse_dense_matmul(
        x, _ramp(x.dense_shape[1])[:, None] * [1.0, 0.5]
    ),
    "segments": lambda x, n, d: tf.math.segment_max(x.values, x.indices[:, 0]),
}


def _sliced(x: Any, n: Any, d: Draw) -> Any:
    cut = slice(d.pick(None, 1, -2, n), d.pick(None, 2, -1), d.pick(None, None, 2, -1))
    return x[cut] if d.flag() else x[:, cut]


def _nested(x: Any, n: Any, d: Draw) -> Any:
    nested = tf.ragged.stack([x, x[:, 1:]], axis=d.number(0, 1))
    return nested.merge_dims(*d.pick((0, 1), (1, 2)))


_RAGGED: dict[str, Step] = {
    "slice": _sliced,
    "mask values": lambda x, n, d: tf.ragged.boolean_mask(x, x > d.pick(-1.0, 0.0)),
    "mask rows": lambda x, n, d: tf.ragged.boolean_mask(x, x.row_lengths() > d.pick(0, n)),
    "gather": lambda x, n, d: tf.gather(x, tf.range(x.nrows())[::-1] // 2),
    "concat": lambda x, n, d: tf.concat([x, x[:, :1] * 2], d.number(0, 1)),
    "tile": lambda x, n, d: tf.tile(x, d.pick([2, 1], [1, 2])),
    "reverse": lambda x, n, d: tf.reverse(x, [d.number(0, 1)]),
    "broadcast": lambda x, n, d: x - tf.reduce_sum(x, 1, keepdims=True),
    "where": lambda x, n, d: tf.where(x > 0, x, x * -2),
    "nest": _nested,
    "range": lambda x, n, d: tf.cast(tf.ragged.range(x.row_lengths() + n), tf.float32),
    "dense": lambda x, n, d: Ragged.from_tensor(x.to_tensor(), padding=d.pick(0.0, None)),
    "sparse": lambda x, n, d: Ragged.from_sparse(x.to_sparse()),
    "row ids": lambda x, n, d: Ragged.from_value_rowids(x.values, x.value_rowids() // 2),
    "cumsum": lambda x, n, d: x.with_values(tf.cumsum(x.values)),
}
_RAGGED_ENDINGS: dict[str, Step] = {
    "to tensor": lambda x, n, d: x.to_tensor(7.0, shape=d.pick(None, [None, 2], [3, 3])),
    "reduce": lambda x, n, d: d.pick(tf.reduce_sum, tf.reduce_max, tf.reduce_mean)(x, d.axis(2)),
    "to sparse": lambda x, n, d: x.to_sparse(),
    "bounds": lambda x, n, d: x.bounding_shape(),
}


def _chain(x: Any, n: Any, d: Draw, steps: dict[str, Step], endings: dict[str, Step]) -> Any:
    for step, own in d.steps(steps, 2, 4):
        x = step(x, n, own)
    return x, [ending(x, n, own) for ending, own in d.steps(endings, 1, 1)]


def _sparse_program(d: Draw) -> Call:
    def function(parts: Any, n: Any) -> Any:
        return _chain(tf.SparseTensor(*parts), n, d, _SPARSE, _SPARSE_ENDINGS)

    return through(function, d.coo([d.size(), d.size()]), scalar(d.integer(0, 3), "int64"))


def _ragged_program(d: Draw) -> Call:
    def function(values: Any, splits: Any, n: Any) -> Any:
        x = Ragged.from_row_splits(values, splits, validate=d.flag())
        return _chain(x, n, d, _RAGGED, _RAGGED_ENDINGS)

    splits, count = d.splits(d.size())
    return through(function, d.tensor([count]), splits, scalar(d.integer(0, 3), "int64"))


CASES: Table = {"sparse": _sparse_program, "ragged": _ragged_program}
