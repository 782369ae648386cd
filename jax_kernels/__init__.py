"""Sparse and gather kernels for JAX.

Every kernel works under `jit` and `vmap`, and under `grad` in its float inputs.

Called on concrete arrays, a kernel raises `sparsejit.InputError` on bad input, and keeps 64-bit
arrays at 64 bits whatever `jax_enable_x64` says. Under your own `jit` or `vmap` it takes your
program's dtypes, and cannot raise on a bad value: it stays in bounds, gives the result that its
docstring states, and reports the error if the program is wrapped in `checkify.checkify`.
"""

from jax_kernels.containers import CSRMatrix, RowSparseTensor, SparseTensor
from jax_kernels.coo import sparse_reorder, sparse_reshape
from jax_kernels.gather import gather_nd
from jax_kernels.products import embedding_bag, sparse_dense_matmul

__all__ = [
    "CSRMatrix",
    "RowSparseTensor",
    "SparseTensor",
    "embedding_bag",
    "gather_nd",
    "sparse_dense_matmul",
    "sparse_reorder",
    "sparse_reshape",
]
