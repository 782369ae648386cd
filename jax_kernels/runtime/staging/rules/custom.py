"""Ops that the user has supplied as JAX functions."""

import dataclasses
import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.experimental import checkify

from jax_kernels.ops import calling
from jax_kernels.runtime.custom_ops.definition import BoundName, CustomOp, Operand
from jax_kernels.runtime.sizes.policy import Guess, site_room
from jax_kernels.runtime.sizes.polynomials import Extent, Size
from jax_kernels.runtime.staging.context import Context
from jax_kernels.runtime.staging.tensor import Tensor, resized, rule
from sparsejit.converter import ir
from sparsejit.converter.custom import Storage, array_dims, grouped
from sparsejit.converter.errors import ModelError


@dataclasses.dataclass
class _Size:
    """The number of an input's entries, or one axis of its shape."""

    length: Extent
    capacity: int = 0
    may_pad: bool = False


@rule("custom")
def custom(
    context: Context,
    *operands: Tensor,
    name: str,
    attrs: tuple[tuple[str, Any], ...],
    results: tuple[ir.TensorType, ...],
    **_: Any,
) -> list[Tensor]:
    if not isinstance(name, BoundName):
        raise ModelError(f"{context.node.source}: the op '{name}' is not registered")
    op, parts = name.op, grouped(name.op.inputs, operands)
    sizes = {key: _input_sizes(context, op, key, parts[key]) for key in parts}
    all_sizes = [size for each in sizes.values() for size in each]
    _settle(context, all_sizes)
    given = {key: _operand(context, op.inputs[key], parts[key], sizes[key]) for key in parts}
    site = context.site("result")
    wanted = op.wants_capacity(dict(attrs))
    capacity = site_room(context.plan, site, None, True) if wanted else None
    error, returned = op(given, dict(attrs), capacity)

    # A size that is handed back as it came keeps its identity.
    known = {id(context.count(s.length)): s.length for s in all_sizes if isinstance(s.length, Size)}
    outputs = {key: _with_extents(context, x, known) for key, x in returned.items()}
    if capacity is not None:  # first, since kernels report an overflow as an error too
        counts: list[Extent] = [0, *(x.count for x in outputs.values() if x.count is not None)]
        longest = functools.reduce(context.facts.maximum, counts)
        context.guard_capacity(site, longest, Guess(capacity, True, context.looping))
    _report(context, error)
    tensors = [x for key in op.outputs for x in _tensors(context, op, key, outputs[key])]
    for x, type in zip(tensors, results, strict=True):
        shape = [None if isinstance(dim, Size) else dim for dim in x.dims]
        if x.dtype != type.dtype or not ir.fits(shape, type.shape):
            found = ir.TensorType(x.dtype, tuple(shape))
            raise ModelError(f"{op} gives {found} for this request, but gave {type} at load")
    return tensors


def _input_sizes(context: Context, op: CustomOp, name: str, parts: Sequence[Tensor]) -> list[_Size]:
    """The number of entries, then the shape, once the arrays are found to agree with them."""
    storage = op.inputs[name]
    if storage is Storage.DENSE:
        sizes = [_Size(0), *map(_Size, parts[0].dims, parts[0].capacities)]
    else:
        *arrays, shape = parts
        count, dims = arrays[-1].dims[0], context.sizes(shape)
        layout = zip(storage.value, arrays, array_dims(storage, count, dims), strict=False)
        for label, x, expected in layout:
            context.unify_dims(x.dims, expected, f"the {label} of input '{name}'")
        sizes = [_Size(count, arrays[-1].capacities[0]), *map(_Size, dims)]
    for size, may_pad in zip(sizes, op.pads(name, len(sizes) - 1), strict=True):
        size.may_pad = may_pad
    if storage is not Storage.DENSE:
        for axis, size in enumerate(sizes[1:]):
            if size.may_pad:
                size.capacity = context.capacity(
                    context.facts.resolve(size.length), leading=not axis
                )
    return sizes


def _settle(context: Context, sizes: Sequence[_Size]) -> None:
    """Make each size exact, or give it the capacity of all that may be meant to equal it."""
    # All at once: that takes one more trace, and not one for each.
    context.exact(sum(size.length for size in sizes if not size.may_pad))
    room: dict[Extent, int] = {}
    for size in sizes:
        size.length = (context.facts.resolve if size.may_pad else context.exact)(size.length)
        if isinstance(size.length, Size):
            kin = _kin(context, size.length)
            room[kin] = max(room.get(kin, 1), size.capacity)
    for size in sizes:
        length = size.length
        size.capacity = room[_kin(context, length)] if isinstance(length, Size) else length


def _kin(context: Context, length: Size) -> Extent:
    """The same for lengths that are one, or are equal in the request being compiled for."""
    foreseen = context.foreseen(length)
    return length if foreseen is None else foreseen


def _operand(
    context: Context, storage: Storage, parts: Sequence[Tensor], sizes: Sequence[_Size]
) -> Operand:
    """Padding is zeros, and a padded row of a CSR matrix is empty."""
    count, *dims = (size.length for size in sizes)
    room, *shape = (size.capacity for size in sizes)
    layout = zip(array_dims(storage, count, dims), array_dims(storage, room, shape), strict=True)
    arrays = []
    for label, x, (lengths, capacities) in zip(storage.value, parts, layout, strict=False):
        context.afford(capacities, x.dtype)
        fill = context.count(count) if label == "indptr" else 0
        arrays.append(context.masked(Tensor(x.dtype, lengths, resized(x.data, capacities)), fill))
    count = dims[0] if storage is Storage.DENSE and dims else count
    return Operand(
        arrays, tuple(shape), context.facts.value(count), tuple(map(context.facts.value, dims))
    )


def _with_extents(context: Context, result: Operand, known: Mapping[int, Extent]) -> Operand:
    def extent(size: Any) -> Extent:
        if not calling.is_traced(size):
            return int(size)
        if id(size) in known:
            return known[id(size)]
        return context.unknown(lax.convert_element_type(size, np.int64), *ir.finite_range(ir.INT64))

    count, true_shape = jax.tree.map(extent, (result.count, result.true_shape))
    return dataclasses.replace(result, count=count, true_shape=true_shape)


def _tensors(context: Context, op: CustomOp, name: str, result: Operand) -> list[Tensor]:
    def within(size: Extent, room: int, what: str) -> Extent:
        facts = context.facts
        fits = 1 - facts.maximum(facts.less(size, 0), facts.less(room, size))
        context.require(fits, f"{op} gives {{0}} for '{name}_{what}', not 0 to {room}", size)
        facts.assume(size, 0, room)
        return size

    storage, dims = op.outputs[name], list(result.true_shape or result.shape)
    dims = [within(size, room, "shape") for size, room in zip(dims, result.shape, strict=True)]
    room = next(iter(result.arrays[-1].shape), 0)
    count = room if result.count is None else within(result.count, room, "count")
    if storage is Storage.DENSE and result.count is not None:
        dims[0] = count
    arrays = list(map(context.tensor, result.arrays, array_dims(storage, count, dims)))
    return arrays if storage is Storage.DENSE else [*arrays, context.tracked(dims, ir.INT64)]


def _report(context: Context, error: checkify.Error) -> None:
    """Ship a checkify error to the host as a report's words, and read its message there."""
    failed = jax.tree.leaves(error.tree_flatten()[0][0])
    if not failed:
        return
    leaves, structure = jax.tree.flatten(error)
    leaves = [jnp.asarray(lax.stop_gradient(leaf)) for leaf in leaves]
    types = [ir.TensorType(np.dtype(leaf.dtype), leaf.shape) for leaf in leaves]

    def describe(found: Sequence[int]) -> str:
        ends = np.cumsum([math.prod(type.shape) for type in types])  # type: ignore[arg-type]
        restored = map(_from_words, np.split(np.array(found[1:], np.int64), ends), types)
        message: str = jax.tree.unflatten(structure, restored).get()
        return message.removesuffix(" (`check` failed)")

    words = [_as_words(x) for x in (functools.reduce(jnp.logical_or, failed), *leaves)]
    context.status(jnp.concatenate(words), describe)


def _as_words(x: Any) -> Any:
    if ir.is_float(np.dtype(x.dtype)):
        x = lax.bitcast_convert_type(x.astype(np.float32), np.int32)
    return jnp.ravel(x).astype(np.int64)


def _from_words(words: ir.Array, type: ir.TensorType) -> ir.Array:
    values = words.astype(np.int32).view(np.float32) if ir.is_float(type.dtype) else words
    return values.astype(type.dtype).reshape(type.shape)  # type: ignore[arg-type]
