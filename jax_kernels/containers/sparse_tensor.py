"""A sparse tensor in coordinate form."""

import dataclasses
import importlib
import math
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from jax_kernels.containers import parts
from jax_kernels.containers.parts import Part
from jax_kernels.ops import calling, entries
from jax_kernels.ops.dense import sparse_to_dense
from jax_kernels.padded.operands import only, require
from sparsejit.converter import limits


@jax.tree_util.register_pytree_with_keys_class
@dataclasses.dataclass(frozen=True, eq=False)
class SparseTensor(parts.Container):
    """`values[n]` at the coordinates `indices[n, rank]` of an array of shape `dense_shape`.

    >>> tensor = SparseTensor([[0, 1], [1, 2]], [10, 20], [2, 3])
    >>> tensor.to_dense().tolist()
    [[0, 10, 0], [0, 0, 20]]
    >>> indices, values, shape = tensor

    NumPy and JAX arrays are kept as they are, and lists become NumPy arrays. The values may be
    strings. Nothing is checked until the tensor is used.

    `indices` and `values` are the leaves of the pytree. `dense_shape` stays known under `jit` and
    is shared under `vmap`, unless it is given as a JAX array: then it is a leaf too.
    """

    indices: Part
    values: Part
    dense_shape: Part

    def __post_init__(self) -> None:
        shape = parts.as_index_part("dense_shape", self.dense_shape)
        indices = parts.as_index_part("indices", self.indices)
        vars(self).update(
            indices=indices.reshape(0, shape.size) if indices.shape == (0,) else indices,
            values=parts.as_part("values", self.values),
            dense_shape=shape,
            _shape_is_leaf=isinstance(shape, jax.Array),
        )

    def tree_flatten_with_keys(self) -> tuple[list[tuple[Any, Part]], Any]:
        if vars(self)["_shape_is_leaf"]:
            return self._keyed("indices", "values", "dense_shape"), None
        return self._keyed("indices", "values"), self.shape

    @classmethod
    def tree_unflatten(cls, shape: Any, arrays: Any) -> Self:
        indices, values, *leaf = arrays
        dense_shape = leaf[0] if leaf else np.array(shape, np.int64)
        tensor = super().tree_unflatten(dense_shape, (indices, values))
        vars(tensor)["_shape_is_leaf"] = bool(leaf)
        return tensor

    @property
    def shape(self) -> tuple[int, ...]:
        """`dense_shape` as a tuple."""
        return entries.sizes("dense_shape", self.dense_shape)

    @classmethod
    def from_dense(cls, dense: Any) -> Self:
        """The cells that are not zero, or not empty strings. Under `jit` use `dense_to_sparse`."""
        dense = parts.on_host("dense", parts.as_part("dense", dense))
        stored = np.asarray(dense != parts.blank(dense))
        return cls(np.argwhere(stored).astype(np.int64), dense[stored], dense.shape)

    def to_dense(self) -> Any:
        """A JAX array if the tensor holds any, else a NumPy array. Duplicates add up."""
        if parts.on_device(self.indices, self.values):
            return sparse_to_dense(self.indices, self.values, self._checked_shape())
        indices, values, shape = self._on_host()
        limits.check_allocation(shape, values.itemsize)
        dense = np.full(math.prod(shape), parts.blank(values), values.dtype)
        strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
        cells = indices @ np.array(strides, np.int64)
        if parts.is_text(values):
            require(len(np.unique(cells)) == len(cells), "two strings are stored in one cell")
            dense[cells] = values
        else:
            np.add.at(dense, cells, values)
        return dense.reshape(shape)

    @classmethod
    def from_scipy(cls, array: Any) -> Self:
        """The stored entries of a SciPy sparse array of any format, in row-major order."""
        parts.require_type(array, "tocoo", "a SciPy sparse array")
        coo = array.tocoo()
        return cls._sorted(np.stack(coo.coords, axis=1, dtype=np.int64), coo.data, coo.shape)

    def to_scipy(self) -> Any:
        """A `scipy.sparse.coo_array`."""
        indices, values, shape = self._on_host()
        with parts.scipy_sparse(values) as sparse:
            return sparse.coo_array((values, tuple(indices.T)), shape=shape, copy=True)

    @classmethod
    def from_bcoo(cls, bcoo: Any) -> Self:
        """The entries of a `jax.experimental.sparse.BCOO`, in row-major order.

        Batch and dense axes become sparse ones, and padding is dropped. Where the indices are
        traced, entries keep their order and padding becomes stored zeros in the first cell.
        """
        parts.require_type(bcoo, "n_sparse", "a BCOO")
        require(not hasattr(bcoo, "indptr"), "expected a BCOO: call to_bcoo() on the BCSR first")
        return cls._without_padding(*_bcoo_entries(bcoo), bcoo.shape)

    def to_bcoo(self) -> Any:
        """A `jax.experimental.sparse.BCOO` in your program's dtypes. No integer is wrapped."""
        from jax.experimental.sparse import BCOO

        shape = self._checked_shape()
        values, indices = parts.for_jax(shape, self.values, self.indices)
        return BCOO((values, indices), shape=shape)

    @classmethod
    def from_tf(cls, tensor: Any) -> Self:
        """The entries of an eager `tf.SparseTensor`, in their order."""
        parts.require_type(tensor, "dense_shape", "a tf.SparseTensor")
        return cls(tensor.indices, tensor.values, tensor.dense_shape)

    def to_tf(self) -> Any:
        """A `tf.SparseTensor`. This imports TensorFlow."""
        indices, values, shape = self._on_host()
        tensorflow = importlib.import_module("tensorflow")
        return tensorflow.SparseTensor(indices, values, np.array(shape, np.int64))

    @classmethod
    def _without_padding(cls, indices: Part, values: Part, shape: tuple[int, ...]) -> Self:
        """From entries among which, as in BCOO and BCSR, those outside the shape are padding."""
        inside = ((indices >= 0) & (indices < _like(indices, shape))).all(axis=1)
        if not calling.is_traced(indices):
            values = values if calling.is_traced(values) else np.asarray(values)
            return cls._sorted(indices[inside], values[inside], shape)
        if 0 in shape:
            return cls(indices[:0], values[:0], shape)
        return cls(only(inside, indices), only(inside, values), shape)

    @classmethod
    def _sorted(cls, indices: np.ndarray, values: Part, shape: tuple[int, ...]) -> Self:
        order = np.lexsort(indices.T[::-1]) if shape else np.arange(len(indices))
        return cls(indices[order], values[order], shape)

    def _checked_shape(self) -> tuple[int, ...]:
        shape = self.shape
        require(self.values.ndim == 1, f"values must have rank 1, not shape {self.values.shape}")
        parts.check_integers("indices", self.indices, (len(self.values), len(shape)))
        parts.check_range(self.indices, shape)
        return shape

    def _on_host(self) -> tuple[np.ndarray, np.ndarray, tuple[int, ...]]:
        shape = self._checked_shape()
        indices = parts.on_host("indices", self.indices).astype(np.int64, copy=False)
        return indices, parts.on_host("values", self.values), shape


def _like(indices: Part, shape: tuple[int, ...]) -> Part:
    """`shape` as an array to compare with `indices`."""
    if calling.is_traced(indices):
        return parts.for_jax(shape, np.array(shape, np.int64))[0]
    return np.array(shape, np.int64)


def _bcoo_entries(bcoo: Any) -> tuple[Part, Part]:
    """Full coordinates and a value for each stored element, padding included."""
    batch, block = bcoo.shape[: bcoo.n_batch], bcoo.shape[bcoo.n_batch + bcoo.n_sparse :]
    grid = (*batch, bcoo.nse, *block)
    xp: Any = jnp if calling.is_traced(bcoo.indices) else np
    stored = xp.asarray(bcoo.indices)
    stored = stored.reshape(*stored.shape[:-1], *(1,) * len(block), bcoo.n_sparse)
    # BCOO counts a negative index from the end.
    sparse_sizes = _like(stored, bcoo.shape[len(batch) :][: bcoo.n_sparse])
    stored = xp.where(stored < 0, stored + sparse_sizes, stored)
    stored = xp.broadcast_to(stored, (*grid, bcoo.n_sparse))
    places = xp.moveaxis(xp.indices(grid), 0, -1)
    columns = [places[..., : len(batch)], stored, places[..., len(batch) + 1 :]]
    indices = xp.concatenate(columns, axis=-1).reshape(math.prod(grid), len(bcoo.shape))
    if calling.is_traced(bcoo.data):
        return indices, jnp.broadcast_to(bcoo.data, grid).ravel()
    return indices, np.broadcast_to(bcoo.data, grid).ravel()
