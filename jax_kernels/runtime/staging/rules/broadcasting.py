"""Bringing padded tensors to common lengths and capacities."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
from jax import lax

from jax_kernels.runtime.sizes.polynomials import Extent, Size
from jax_kernels.runtime.staging.context import Context
from jax_kernels.runtime.staging.tensor import Tensor, replaced, resized, resized_axis


def with_rank(x: Tensor, rank: int) -> Tensor:
    """x with leading axes of size 1."""
    extra = (1,) * (rank - x.rank)
    return Tensor(x.dtype, extra + x.dims, x.data.reshape(extra + x.capacities)) if extra else x


def broadcast_lengths(context: Context, a: Extent, b: Extent) -> Extent:
    """Two unknown lengths are taken to be equal, until a request shows that one can be 1."""
    facts = context.facts
    if a == 1 or b == 1 or facts.same(a, b):
        return b if a == 1 else a
    what, site = "shapes cannot be broadcast together", context.site("broadcast")
    equal, either_is_one = facts.equal(a, b), facts.maximum(facts.equal(a, 1), facts.equal(b, 1))
    if equal != 0 and site not in context.plan.general:
        context.expect_no_broadcast(site, facts.minimum(1 - equal, either_is_one))
        return context.unify(a, b, what)
    context.require(facts.maximum(equal, either_is_one), f"{what}: sizes {{0}} and {{1}}", a, b)
    if not isinstance(a, Size) or not isinstance(b, Size):
        return b if isinstance(a, Size) else a
    return facts.select(facts.equal(a, 1), b, a)


def stretch(context: Context, x: Tensor, axis: int, length: Extent, capacity: int) -> Tensor:
    """x with one axis brought to `length`. A static 1 is left for XLA to broadcast."""
    if x.dims[axis] == 1:
        return x
    data = resized_axis(x.data, axis, capacity)
    if not context.facts.same(x.dims[axis], length) and x.capacities[axis]:
        first = lax.slice_in_dim(x.data, 0, 1, axis=axis)
        data = jnp.where(context.facts.value(x.dims[axis]) == 1, first, data)
    return Tensor(x.dtype, replaced(x.dims, axis, length), data)


def align(
    context: Context, tensors: list[Tensor], axes: Sequence[tuple[int, int]]
) -> tuple[Extent, int]:
    """Broadcast these (tensor, axis) pairs together, in place. Gives their length and capacity."""
    length: Extent = 1
    for i, axis in axes:
        length = broadcast_lengths(context, length, tensors[i].dims[axis])
    length = context.facts.resolve(length)
    sharing = [
        tensors[i].capacities[a] for i, a in axes if context.facts.same(tensors[i].dims[a], length)
    ]
    if not isinstance(length, Size):
        capacity = length
    else:
        capacity = min(sharing, default=max(tensors[i].capacities[a] for i, a in axes))
    for i, axis in axes:
        if tensors[i].dims[axis] != length or tensors[i].capacities[axis] != capacity:
            tensors[i] = stretch(context, tensors[i], axis, length, capacity)
    return length, capacity


def broadcast(context: Context, *operands: Tensor) -> tuple[list[Any], list[Extent]]:
    """Data of equal capacities, or scalars, and the lengths of the result."""
    rank = max(x.rank for x in operands)
    tensors = [with_rank(x, rank) if x.rank else x for x in operands]
    shaped = [i for i, x in enumerate(tensors) if x.rank]
    axes = [align(context, tensors, [(i, axis) for i in shaped]) for axis in range(rank)]
    capacities = tuple(capacity for _, capacity in axes)
    if all(x.capacities != capacities for x in tensors):
        context.afford(capacities, operands[-1].dtype)
    data = [
        lax.broadcast_in_dim(x.data, capacities, range(rank))
        if x.rank and x.capacities != capacities
        else x.data
        for x in tensors
    ]
    return data, [length for length, _ in axes]


def entries(context: Context, what: str, *tensors: Tensor) -> tuple[Extent, list[Any]]:
    """The one length of tensors that hold a row per entry, and their data at one capacity."""
    length = tensors[0].dims[0]
    for x in tensors[1:]:
        length = context.unify(length, x.dims[0], what)
    capacity = min(x.capacities[0] for x in tensors) if isinstance(length, Size) else length
    return length, [resized(x.data, (capacity, *x.capacities[1:])) for x in tensors]
