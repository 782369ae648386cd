"""Ensembles of decision trees, on their padded kernel."""

import math

from jax import lax

from jax_kernels.padded import trees
from jax_kernels.runtime.staging.context import Context
from jax_kernels.runtime.staging.rules.reductions import leading_rows
from jax_kernels.runtime.staging.tensor import Tensor, resized, rule


@rule("tree_ensemble")
def tree_ensemble(
    context: Context,
    x: Tensor,
    splits: Tensor,
    roots: Tensor,
    leaves: Tensor,
    *,
    features: int,
    depth: int,
    aggregate: str,
) -> Tensor:
    context.unify(x.dims[-1], features, "the trees take another number of features")
    dims, capacities = x.dims[:-1], x.capacities[:-1]
    width = roots.capacities[0] * leaves.capacities[1]
    context.afford((*capacities, width), leaves.dtype)
    matrix = lax.reshape(
        resized(x.data, (*capacities, features)), (math.prod(capacities), features)
    )
    rows = context.count(leading_rows(dims, capacities))
    data = trees.tree_ensemble(matrix, splits.data, roots.data, leaves.data, depth, aggregate, rows)
    return context.tensor(lax.reshape(data, (*capacities, width)), (*dims, width))
