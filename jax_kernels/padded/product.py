"""Products of float32 matrices: stacks of dense layers, and batches.

The C++ forms skip the rows that are padding, and keep what lies between layers in the cache.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jax_kernels.padded import dispatch, ranking, repeatable
from jax_kernels.padded.operands import Count, length, prefix, require, widest_int

# These four are as in the C++.
MOST_PARTS, MOST_STEPS, MOST_LAYERS = 8, 8, 16
_STEPS: dict[str, Callable[[Array, Array], Array]] = {
    "add": jnp.add,
    "multiply": jnp.multiply,
    "maximum": lambda x, floor: jnp.where(x <= floor, floor, x),
    "minimum": lambda x, ceiling: jnp.where(x >= ceiling, ceiling, x),
}
_WIDEST = 16  # numbers in a vector; tests ask for fewer, to reach the code for other CPUs


class Layer(NamedTuple):
    """A product, and then steps that each take a constant, never NaN, for each column."""

    transposed: bool = False  # its matrix is [columns, depth]
    steps: tuple[str, ...] = ()

    def depth(self, matrix: Array) -> int:
        return matrix.shape[-1 if self.transposed else -2]

    def columns(self, matrix: Array) -> int:
        return matrix.shape[-2 if self.transposed else -1]

    def word(self, lanes: int) -> int:
        codes = (1 + list(_STEPS).index(step) for step in self.steps)
        return lanes | self.transposed << 5 | sum(c << 6 + 3 * i for i, c in enumerate(codes))


def dense(
    parts: Sequence[ArrayLike],
    matrices: Sequence[ArrayLike],
    constants: ArrayLike,
    layers: Sequence[Layer],
    rows: Count = None,
    *,
    lanes: int = _WIDEST,
) -> Array:
    """The parts, side by side, through each layer in turn.

    `constants` is a vector that holds those of every step, one after another.
    """
    operands = _checked(parts, matrices, constants, layers)
    count = length(rows, len(operands[0][0]))
    result: Array = dispatch.run(
        _portable_dense, _native_dense, *operands, count, layers=tuple(layers), lanes=lanes
    )
    return result


def top_dense(
    parts: Sequence[ArrayLike],
    matrix: ArrayLike,
    constants: ArrayLike,
    layer: Layer,
    capacity: int,
    k: Count = None,
    *,
    rows: Count = None,
    largest: bool = True,
    lanes: int = _WIDEST,
) -> tuple[Array, Array]:
    """The values and positions that `top_k` finds in a layer, which is never whole in memory."""
    operands = _checked(parts, [matrix], constants, [layer])
    columns = layer.columns(operands[1][0])
    require(0 <= capacity <= columns, f"k is {capacity}, but a row has {columns} elements")
    counts = length(rows, len(operands[0][0])), length(k, capacity)
    on_cpu = _native_top if columns < 1 << 32 else None
    options = {"layer": layer, "capacity": capacity, "largest": largest, "lanes": lanes}
    values, positions = dispatch.run(_portable_top, on_cpu, *operands, *counts, **options)
    return values, positions


def products(
    left: ArrayLike,
    right: ArrayLike,
    *,
    transposed: bool = False,
    groups: Count = None,
    rows: Count = None,
    depth: Count = None,
    lanes: int = _WIDEST,
) -> Array:
    """[groups, rows, depth] times [groups, depth, columns], or else [groups, columns, depth]."""
    layer, left, right = Layer(transposed), _floats(left, 3), _floats(right, 3)
    fit = len(left) == len(right) and left.shape[2] == layer.depth(right)
    require(fit, f"cannot multiply shapes {left.shape} and {right.shape}")
    counts = map(length, (groups, rows, depth), left.shape)
    on_cpu = _native_products if right.size else None
    result: Array = dispatch.run(
        _portable_products, on_cpu, left, right, *counts, layer=layer, lanes=lanes
    )
    return result


def _floats(array: ArrayLike, rank: int) -> Array:
    array = jnp.asarray(array)
    fits = array.dtype == np.float32 and array.ndim == rank
    require(fits, f"expected float32 of rank {rank}, not {array.aval}")
    return array


def _checked(
    parts: Sequence[ArrayLike],
    matrices: Sequence[ArrayLike],
    constants: ArrayLike,
    layers: Sequence[Layer],
) -> tuple[list[Array], list[Array], Array]:
    lefts, rights = [_floats(x, 2) for x in parts], [_floats(x, 2) for x in matrices]
    require(0 < len(lefts) <= MOST_PARTS, f"there must be 1 to {MOST_PARTS} parts")
    require(0 < len(layers) <= MOST_LAYERS, f"there must be 1 to {MOST_LAYERS} layers")
    require(len({len(x) for x in lefts}) == 1, "the parts differ in their numbers of rows")
    width, needed = sum(x.shape[1] for x in lefts), 0
    for layer, matrix in zip(layers, rights, strict=True):
        require(len(layer.steps) <= MOST_STEPS, f"a layer has {MOST_STEPS} steps at most")
        fits = matrix.size > 0 and layer.depth(matrix) == width
        require(fits, f"rows of {width} do not fit a matrix of shape {matrix.shape}")
        width = layer.columns(matrix)
        needed += width * len(layer.steps)
    vector = _floats(constants, 1)
    require(len(vector) == needed, f"the steps take {needed} constants, not {len(vector)}")
    return lefts, rights, vector


def _product(left: Array, right: Array, layer: Layer) -> Array:
    right = right.mT if layer.transposed else right
    return jnp.matmul(left, right, precision=lax.Precision.HIGHEST)


def _portable_dense(
    parts: list[Array],
    matrices: list[Array],
    constants: Array,
    rows: Array,
    layers: tuple[Layer, ...],
    lanes: int,
) -> Array:
    x = jnp.concatenate(parts, 1)
    for layer, matrix in zip(layers, matrices, strict=True):
        x = _product(x, matrix, layer)
        for step in layer.steps:
            x, constants = _STEPS[step](x, constants[None, : x.shape[1]]), constants[x.shape[1] :]
    return x


def _native_dense(
    parts: list[Array],
    matrices: list[Array],
    constants: Array,
    rows: Array,
    layers: tuple[Layer, ...],
    lanes: int,
) -> Array:
    words = np.array([layer.word(lanes) for layer in layers], np.int32)
    result = jax.ShapeDtypeStruct((len(parts[0]), layers[-1].columns(matrices[-1])), np.float32)
    return dispatch.call("dense", [result], rows, words, constants, *matrices, *parts)[0]


def _portable_top(
    parts: list[Array],
    matrices: list[Array],
    constants: Array,
    rows: Array,
    k: Array,
    layer: Layer,
    capacity: int,
    largest: bool,
    lanes: int,
) -> tuple[Array, Array]:
    x = _portable_dense(parts, matrices, constants, rows, (layer,), lanes)
    positions = ranking.portable(x, rows, jnp.asarray(x.shape[1]), k, capacity, largest)
    return repeatable.take_along_axis(x, positions, 1), positions


def _native_top(
    parts: list[Array],
    matrices: list[Array],
    constants: Array,
    rows: Array,
    k: Array,
    layer: Layer,
    capacity: int,
    largest: bool,
    lanes: int,
) -> tuple[Array, ...]:
    results = [
        jax.ShapeDtypeStruct((len(parts[0]), capacity), dtype)
        for dtype in (np.dtype(np.float32), widest_int())
    ]
    word, arrays = np.int32(layer.word(lanes)), (constants, *matrices, *parts)
    return dispatch.call("top_dense", results, rows, k, word, *arrays, mode=largest)


def _portable_products(
    left: Array, right: Array, groups: Array, rows: Array, depth: Array, layer: Layer, lanes: int
) -> Array:
    valid = prefix(depth, left.shape[2])[None, None]
    right = jnp.where(valid if layer.transposed else valid.mT, right, 0)
    return _product(jnp.where(valid, left, 0), right, layer)


def _native_products(left: Array, right: Array, *counts: Array, layer: Layer, lanes: int) -> Array:
    result = jax.ShapeDtypeStruct((*left.shape[:2], layer.columns(right)), np.float32)
    return dispatch.call("products", [result], left, right, *counts, mode=layer.word(lanes))[0]
