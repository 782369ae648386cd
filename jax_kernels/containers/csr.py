"""A matrix in compressed sparse row form."""

import dataclasses
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from jax_kernels.containers import parts
from jax_kernels.containers.parts import Part
from jax_kernels.containers.sparse_tensor import SparseTensor
from jax_kernels.ops import calling, entries
from jax_kernels.ops.csr import coo_to_csr, csr_to_coo
from jax_kernels.padded.operands import require
from sparsejit.converter import limits


@jax.tree_util.register_pytree_with_keys_class
@dataclasses.dataclass(frozen=True, eq=False)
class CSRMatrix(parts.Container):
    """Row `i` holds `values[k]` in column `indices[k]`, for `indptr[i] <= k < indptr[i + 1]`.

    >>> matrix = CSRMatrix([0, 2, 3], [0, 2, 1], [1, 2, 3], (2, 3))
    >>> matrix.to_dense().tolist()
    [[1, 0, 2], [0, 3, 0]]

    The three arrays are kept as in `SparseTensor`, and are the leaves of the pytree. `shape` is a
    tuple. Conversions between sparse forms keep stored zeros and duplicates.
    """

    indptr: Part
    indices: Part
    values: Part
    shape: tuple[int, ...]

    def __post_init__(self) -> None:
        vars(self).update(
            indptr=parts.as_index_part("indptr", self.indptr),
            indices=parts.as_index_part("indices", self.indices),
            values=parts.as_part("values", self.values),
            shape=entries.sizes("shape", self.shape),
        )

    @classmethod
    def from_coo(cls, tensor: SparseTensor) -> Self:
        """The entries of a `SparseTensor` of rank 2, in any order. Columns come out sorted."""
        require(isinstance(tensor, SparseTensor), f"expected a SparseTensor, not {type(tensor)}")
        _require_matrix(tensor.shape)
        if parts.on_device(tensor.indices, tensor.values):
            return cls(*coo_to_csr(*tensor), tensor.shape)
        indices, values, shape = SparseTensor._sorted(*tensor._on_host())._on_host()
        limits.check_allocation([shape[0] + 1], indices.itemsize)
        indptr = np.searchsorted(indices[:, 0], np.arange(shape[0] + 1))
        return cls(indptr.astype(np.int64), indices[:, 1].copy(), values, shape)

    def to_coo(self) -> SparseTensor:
        """A `SparseTensor` with the entries in the same order."""
        if parts.on_device(self.indptr, self.indices, self.values):
            return SparseTensor(*csr_to_coo(*self), self.shape)
        indptr, columns, values = self._on_host()
        rows = np.repeat(np.arange(self.shape[0]), np.diff(indptr).astype(np.int64))
        return SparseTensor(np.stack([rows, columns], axis=1, dtype=np.int64), values, self.shape)

    @classmethod
    def from_dense(cls, dense: Any) -> Self:
        """The cells that are not zero."""
        return cls.from_coo(SparseTensor.from_dense(dense))

    def to_dense(self) -> Any:
        """A JAX array if the matrix holds any, else a NumPy array. Duplicates add up."""
        return self.to_coo().to_dense()

    @classmethod
    def from_scipy(cls, array: Any) -> Self:
        """A SciPy sparse matrix of any format. The arrays of a CSR one are shared, not copied."""
        if getattr(array, "format", None) != "csr":
            return cls.from_coo(SparseTensor.from_scipy(array))
        _require_matrix(array.shape)
        return cls(array.indptr, array.indices[: array.nnz], array.data[: array.nnz], array.shape)

    def to_scipy(self) -> Any:
        """A `scipy.sparse.csr_array`."""
        indptr, indices, values = self._on_host()
        with parts.scipy_sparse(values) as sparse:
            return sparse.csr_array((values, indices, indptr), shape=self.shape, copy=True)

    @classmethod
    def from_bcsr(cls, bcsr: Any) -> Self:
        """A `jax.experimental.sparse.BCSR` of rank 2. Padding is handled as in `from_bcoo`."""
        parts.require_type(bcsr, "nse", "a BCSR")
        parts.require_type(bcsr, "indptr", "a BCSR")
        _require_matrix(bcsr.shape)
        xp: Any = jnp if any(map(calling.is_traced, (bcsr.indptr, bcsr.indices))) else np
        # Padding lies past the last pointer, and so gets a row outside the shape.
        rows = xp.searchsorted(xp.asarray(bcsr.indptr), xp.arange(bcsr.nse), side="right") - 1
        indices = xp.stack([rows, xp.asarray(bcsr.indices)], axis=1)
        return cls.from_coo(SparseTensor._without_padding(indices, bcsr.data, bcsr.shape))

    def to_bcsr(self) -> Any:
        """A `jax.experimental.sparse.BCSR` in your program's dtypes. No integer is wrapped."""
        from jax.experimental.sparse import BCSR

        self._check()
        arrays = parts.for_jax(self.shape, self.values, self.indices, self.indptr)
        index_type = jnp.result_type(*arrays[1:])
        values, indices, indptr = arrays[0], *(part.astype(index_type) for part in arrays[1:])
        return BCSR((values, indices, indptr), shape=self.shape)

    @classmethod
    def from_bcoo(cls, bcoo: Any) -> Self:
        """A `jax.experimental.sparse.BCOO` of rank 2."""
        return cls.from_coo(SparseTensor.from_bcoo(bcoo))

    def to_bcoo(self) -> Any:
        """A `jax.experimental.sparse.BCOO`."""
        return self.to_coo().to_bcoo()

    @classmethod
    def from_tf(cls, tensor: Any) -> Self:
        """An eager `tf.SparseTensor` of rank 2."""
        return cls.from_coo(SparseTensor.from_tf(tensor))

    def to_tf(self) -> Any:
        """A `tf.SparseTensor`. This imports TensorFlow."""
        return self.to_coo().to_tf()

    def _check(self) -> None:
        _require_matrix(self.shape)
        require(self.values.ndim == 1, f"values must have rank 1, not shape {self.values.shape}")
        parts.check_integers("indptr", self.indptr, (self.shape[0] + 1,))
        parts.check_integers("indices", self.indices, self.values.shape)
        if not calling.is_traced(self.indices):
            parts.check_range(np.asarray(self.indices)[:, None], self.shape[1:])
        if not calling.is_traced(self.indptr):
            indptr, count = np.asarray(self.indptr), len(self.values)
            require(
                indptr[0] == 0 and indptr[-1] == count and bool(np.all(indptr[:-1] <= indptr[1:])),
                f"indptr must rise from 0 to {count}, the number of entries",
            )

    def _on_host(self) -> list[np.ndarray]:
        self._check()
        return [parts.on_host(name, vars(self)[name]) for name in ("indptr", "indices", "values")]


def _require_matrix(shape: tuple[int, ...]) -> None:
    require(len(shape) == 2, f"a CSRMatrix has rank 2, not shape {shape}")
