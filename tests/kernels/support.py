"""Poisoned padding, and plain-Python statements of what each kernel computes."""

import jax
import numpy as np

from jax_kernels.padded.status import Code

FINE = [0, 0, 0, 0]


def pad(array, capacity):
    """`array` with rows of NaN, extreme integers or True added."""
    array = np.asarray(array)
    if array.dtype.kind == "i":
        poison = [np.iinfo(array.dtype).max, np.iinfo(array.dtype).min, 0, -1]
    else:
        poison = [1] if array.dtype.kind in "bu" else [np.nan, np.inf]
    padding = np.resize(np.array(poison, array.dtype), (capacity - len(array), *array.shape[1:]))
    return np.concatenate([array, padding])


def compiled(function, *operands):
    """Built with XLA's quickest settings, for programs that hold many kernels and run once."""
    lowered = jax.jit(lambda *arrays: function(*arrays)).lower(*operands)
    quick = {"xla_backend_optimization_level": 0}
    try:
        return lowered.compile(quick | {"xla_cpu_use_fusion_emitters": False})
    except jax.errors.JaxRuntimeError:  # Not every XLA has that option.
        return lowered.compile(quick)


def quickly(function):
    """Like `jax.jit`, by way of `compiled`."""
    return lambda *operands: compiled(function, *operands)(*operands)


def counts(capacity):
    """Pairs of a count to pass and the number of valid entries that it means."""
    given = [0, 1, capacity // 2, capacity, capacity + 1, -3]
    return [(count, min(max(count, 0), capacity)) for count in given]


def same(actual, expected):
    np.testing.assert_array_equal(np.asarray(actual), np.asarray(expected), strict=False)
    assert np.shape(actual) == np.shape(expected)


def head(array, count):
    """The valid rows. Slicing in NumPy saves a compilation."""
    return np.asarray(array)[: int(count)]


def locate(indices, limits, policy):
    """Each entry's coordinates, or None if bad, and the status."""
    places, status = [], FINE
    for position, entry in enumerate(indices.tolist()):
        wraps = policy == "wrap"
        bad = [(i, n) for i, n in zip(entry, limits, strict=True) if not -n * wraps <= i < n]
        if bad and status == FINE and policy in ("error", "wrap"):
            status = [Code.WRAPPED_INDEX if wraps else Code.INDEX, position, *bad[0]]
        places.append(None if bad else tuple(i % n for i, n in zip(entry, limits, strict=True)))
    return places, status


def gather(params, indices, limits, policy):
    places, status = locate(indices, limits, policy)
    out = np.zeros((len(indices), *params.shape[len(limits) :]), params.dtype)
    for position, place in enumerate(places):
        if place is not None:
            out[position] = params[place]
    return out, status


def scatter(base, indices, updates, limits, reduction, policy):
    combine = {"add": np.add, "mul": np.multiply, "min": np.minimum, "max": np.maximum}
    places, status = locate(indices, limits, policy)
    out = base.copy()
    for place, update in zip(places, updates, strict=True):
        if place is not None:
            out[place] = (
                update if reduction == "replace" else combine[reduction](out[place], update)
            )
    return out, status


def bag(table, ids, rows, num_rows, weights, combiner):
    weights = np.ones(len(ids)) if weights is None else weights.astype(np.float64)
    out, total = np.zeros((num_rows, table.shape[1])), np.zeros((num_rows, 1))
    np.add.at(out, rows, table[ids].astype(np.float64) * weights[:, None])
    np.add.at(total, rows, weights[:, None] ** (2 if combiner == "sqrtn" else 1))
    if combiner == "sum":
        return out
    divisor = np.sqrt(total) if combiner == "sqrtn" else total
    return np.divide(out, divisor, out=np.zeros_like(out), where=divisor != 0)
