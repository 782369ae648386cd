"""Contractions and convolutions of integers, which wrap as their type does.

A TPU's compiler has no product of 64-bit matrices, and a GPU's convolutions are cuDNN's, which
takes no int32. So the portable forms are elementwise products and sums, which XLA fuses.
"""

import string
from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jax_kernels.padded import dispatch

Ints = tuple[int, ...]


def matmul(left: Array, right: Array) -> Array:
    """Both have rank 2 or more."""
    result: Array = dispatch.run(_rows_by_columns, jnp.matmul, left, right)
    return result


def _rows_by_columns(left: Array, right: Array) -> Array:
    return (left[..., None] * right[..., None, :, :]).sum(-2, left.dtype)


def einsum(equation: str, *operands: Array) -> Array:
    """For an explicit equation with no ellipsis. An axis of size 1 broadcasts."""
    result: Array = dispatch.run(_summed_products, _xla_einsum, *operands, equation=equation)
    return result


def _xla_einsum(*operands: Array, equation: str) -> Array:
    return jnp.einsum(equation, *operands, preferred_element_type=operands[0].dtype)


def _summed_products(*operands: Array, equation: str) -> Array:
    inputs, result = equation.split("->")
    terms = inputs.split(",")
    labels = "".join(dict.fromkeys(result + "".join(terms)))
    total = jnp.ones((1,) * len(labels), operands[0].dtype)
    for place, (term, x) in enumerate(zip(terms, operands, strict=True)):
        later = result + "".join(terms[place + 1 :])
        done = [labels.index(label) for label in set(term) if label not in later]
        total = (total * _along(labels, term, x)).sum(sorted(done), x.dtype, keepdims=True)
    return total.reshape(total.shape[: len(result)])


def _along(labels: str, term: str, x: Array) -> Array:
    """With an axis for each of the labels. Of axes that share a label, only the diagonal stays."""
    for label in dict.fromkeys(term):
        while term.count(label) > 1:
            first, last = term.index(label), term.rindex(label)
            x = jnp.diagonal(x, 0, first, last)
            term = term[:first] + term[first + 1 : last] + term[last + 1 :] + label
    x = x.transpose([term.index(label) for label in labels if label in term])
    return jnp.expand_dims(x, [axis for axis, label in enumerate(labels) if label not in term])


def convolve(
    x: Array, kernel: Array, strides: Ints, dilations: Ints, padding: Sequence[Ints], groups: int
) -> Array:
    """The portable form of a convolution of [batch, *space, in] with [*window, in / groups, out].

    At least one window must fit.
    """
    x = jnp.pad(x, [(0, 0), *padding, (0, 0)])
    *window, inner, outer = kernel.shape
    # From the last axis of space, each becomes two: the window's place, and the place within it.
    for axis in reversed(range(len(window))):
        taps = np.arange(window[axis]) * dilations[axis]
        starts = lax.iota(np.int32, len(range(taps[-1], x.shape[axis + 1], strides[axis])))
        places = starts[:, None] * strides[axis] + taps.astype(np.int32)
        x = jnp.take(x, places, axis + 1, mode="clip")
    space, within = (string.ascii_uppercase[::way][: len(window)] for way in (1, -1))
    seen = "".join(map(str.__add__, space, within))
    sums = _summed_products(
        x.reshape(*x.shape[:-1], groups, inner),
        kernel.reshape(*window, inner, groups, outer // groups),
        equation=f"b{seen}gi,{within}igo->b{space}go",
    )
    return sums.reshape(*sums.shape[:-2], outer)
