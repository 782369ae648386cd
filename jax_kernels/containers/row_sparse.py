"""A tensor stored as a few whole rows."""

import dataclasses
from typing import Any, Self

import jax
import numpy as np

from jax_kernels.containers import parts
from jax_kernels.containers.parts import Part
from jax_kernels.containers.sparse_tensor import SparseTensor
from jax_kernels.ops import calling, entries
from jax_kernels.ops.dense import sparse_to_dense
from jax_kernels.padded.operands import require


@jax.tree_util.register_pytree_with_keys_class
@dataclasses.dataclass(frozen=True, eq=False)
class RowSparseTensor(parts.Container):
    """Row `indices[k]` is `values[k]`, and other rows are zero: MXNet's row-sparse storage.

    >>> RowSparseTensor([2], [[1, 0]], (3, 2)).to_dense().tolist()
    [[0, 0], [0, 0], [1, 0]]

    The two arrays are kept as in `SparseTensor`, and are the leaves of the pytree. `shape` is a
    tuple.
    """

    indices: Part
    values: Part
    shape: tuple[int, ...]

    def __post_init__(self) -> None:
        shape, values = entries.sizes("shape", self.shape), parts.as_part("values", self.values)
        vars(self).update(
            indices=parts.as_index_part("indices", self.indices),
            values=values.reshape(0, *shape[1:]) if values.shape == (0,) else values,
            shape=shape,
        )

    @classmethod
    def from_dense(cls, dense: Any) -> Self:
        """The rows that are not all zero, in order."""
        dense = parts.on_host("dense", parts.as_part("dense", dense))
        require(dense.ndim > 0, "a scalar has no rows")
        stored = (dense != parts.blank(dense)).any(axis=tuple(range(1, dense.ndim)))
        return cls(np.flatnonzero(stored).astype(np.int64), dense[stored], dense.shape)

    def to_dense(self) -> Any:
        """A JAX array if the tensor holds any, else a NumPy array. Repeated rows add up."""
        if parts.on_device(self.indices, self.values):
            self._check()
            return sparse_to_dense(self.indices[:, None], self.values, self.shape)
        return self.to_coo().to_dense()

    def to_coo(self) -> SparseTensor:
        """A `SparseTensor` with an entry for every cell of the stored rows."""
        self._check()
        xp: Any = jax.numpy if calling.is_traced(self.indices) else np
        rows = xp.asarray(self.indices)
        parts.check_range(rows[:, None], self.shape[:1])
        places = xp.indices(self.values.shape).reshape(len(self.shape), self.values.size)
        indices = xp.stack([rows[places[0]], *places[1:]], axis=1)
        return SparseTensor(indices, self.values.ravel(), self.shape)

    def _check(self) -> None:
        require(len(self.shape) > 0, "a scalar has no rows")
        parts.check_integers("indices", self.indices, (self.indices.size,))
        stored = (len(self.indices), *self.shape[1:])
        require(
            self.values.shape == stored, f"values must have shape {stored}, not {self.values.shape}"
        )
