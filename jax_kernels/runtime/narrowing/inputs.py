"""A program's int64 inputs travel as int32, unless a request has shown that they are too large."""

from collections.abc import Collection, Sequence

from jax_kernels.runtime.sizes.work import Site
from sparsejit.converter import ir
from sparsejit.converter.ir import Array

# Half of what 32 bits hold, so that an id plus an offset fits too.
LARGEST_NARROW = (1 << 30) - 1


def wide_site(position: int) -> Site:
    """The name under which a plan gives this input all 64 bits."""
    return -1, "wide", position


def wide_sites(arrays: Sequence[Array], shapes: Collection[int]) -> set[Site]:
    """Those that the request needs. `shapes` are the inputs that travel among its sizes."""
    return {
        wide_site(i)
        for i, x in enumerate(arrays)
        if i not in shapes and x.dtype == ir.INT64 and not is_within(x, LARGEST_NARROW)
    }


def is_within(x: Array, largest: int) -> bool:
    return not x.size or bool(x.min() >= -largest and x.max() <= largest)
