"""Holding gathers and scatters to what they promise XLA, on the indices that they really get."""

import contextlib
import functools
from unittest import mock

import jax
import numpy as np
from jax import lax
from jax._src.interpreters import mlir

_SCATTERS = (
    lax.scatter_p,
    lax.scatter_add_p,
    lax.scatter_mul_p,
    lax.scatter_min_p,
    lax.scatter_max_p,
)


class Promises:
    def __init__(self):
        self.checked, self.broken, self._depth = 0, [], 0

    def _check(self, name, limits, batch_axes, params, indices):
        indices = np.asarray(indices)
        batches = np.indices(indices.shape[:-1])[list(batch_axes)]
        rows = np.concatenate([np.moveaxis(batches, 0, -1), indices], -1)
        rows = list(map(tuple, rows.reshape(-1, rows.shape[-1]).tolist())) if rows.size else []
        faults = {
            "unique_indices": params["unique_indices"] and len(set(rows)) < len(rows),
            "indices_are_sorted": params["indices_are_sorted"] and rows != sorted(rows),
            "promise_in_bounds": params["mode"] == lax.GatherScatterMode.PROMISE_IN_BOUNDS
            and ((indices < 0) | (indices > limits)).any(),
        }
        self.checked += 1
        self.broken += [f"{promise} in {name}" for promise, fault in faults.items() if fault]

    def lower(self, rule, context, operand, indices, *rest, **params):
        # JAX's own lowering of a gather that fills makes a false promise, and masks the result.
        in_bounds = params["mode"] == lax.GatherScatterMode.PROMISE_IN_BOUNDS
        promises = in_bounds or params["unique_indices"] or params["indices_are_sorted"]
        if promises and not self._depth:
            limits, batch_axes = _limits(context.avals_in, params)
            name = f"{context.primitive.name} of {context.avals_in[0].str_short()}"
            check = functools.partial(self._check, name, limits, batch_axes, params)
            report = mlir.lower_fun(lambda x: jax.debug.callback(check, x) or [])
            report(context.replace(avals_in=context.avals_in[1:2], avals_out=[]), indices)
        self._depth += 1
        try:
            return rule(context.replace(tokens_out=None), operand, indices, *rest, **params)
        finally:
            self._depth -= 1


def _limits(types, params):
    """The largest start on each indexed axis, and the axes of the indices that are batches."""
    numbers, shape = params["dimension_numbers"], types[0].shape
    if "slice_sizes" in params:
        sizes, axes = params["slice_sizes"], numbers.start_index_map
        batch_axes = numbers.start_indices_batching_dims
    else:
        windows = iter(types[2].shape[axis] for axis in numbers.update_window_dims)
        single = numbers.inserted_window_dims + numbers.operand_batching_dims
        sizes = [1 if axis in single else next(windows) for axis in range(len(shape))]
        axes = numbers.scatter_dims_to_operand_dims
        batch_axes = numbers.scatter_indices_batching_dims
    return np.array([shape[axis] - sizes[axis] for axis in axes]), batch_axes


@contextlib.contextmanager
def watched():
    """For the programs that are lowered and run inside."""
    promises, entries = Promises(), {}
    for primitive in (lax.gather_p, *_SCATTERS):
        rule = functools.partial(promises.lower, mlir._lowerings[primitive].rule)
        entries[primitive] = mlir.LoweringRuleEntry(rule, True)
    uncached = mock.patch.object(
        mlir, "_uncacheable_primitives", {*entries, *mlir._uncacheable_primitives}
    )
    with mock.patch.dict(mlir._lowerings, entries), uncached:
        yield promises
        jax.effects_barrier()
