"""The public kernels against their peers: `python -m benchmarks.kernels`.

Kernels are jitted, with int64 indices and float32 values already on the device. Validation is on:
the status that a kernel reports is part of its one custom call, and the portable forms are timed
under checkify, which keeps XLA from dropping theirs. On an accelerator both ways are timed, since
the peers there check nothing.
"""

import functools
import math
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated, Any

import jax
import numpy as np
import scipy.sparse
import typer
from jax.experimental import checkify
from jax.experimental import sparse as jax_sparse
from ml_dtypes import bfloat16

import jax_kernels as jk
from benchmarks import kernel_peers as peers
from benchmarks import pytorch_peers, timing
from benchmarks.subjects import select
from benchmarks.timing import Contender
from jax_kernels import native
from sparsejit.converter.aligned import aligned_bytes

WIDTH = 64
TABLE_ROWS = 100_000


def ours(function: Callable[..., Any], *arrays: np.ndarray) -> list[Contender]:
    def checked(*args: jax.Array) -> Any:
        error, result = checkify.checkify(function)(*args)
        return result, jax.tree.leaves(error)

    with native.using("portable"):
        portable = peers.jitted("sparsejit portable", checked, *arrays)
    subject = peers.jitted("sparsejit", function, *arrays, role="subject")
    if peers.on_cpu():
        return [subject, Contender(portable.name, portable.run, "variant", lambda x: x[0])]
    with jax.default_device(cpu := jax.devices("cpu")[0]):
        on_host = jax.device_put(arrays, cpu)
        return [
            subject,
            Contender("sparsejit under checkify", portable.run, "variant", lambda x: x[0]),
            peers.jitted("sparsejit on the CPU", function, *on_host, role="variant"),
        ]


def random_entries(size: int, shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Distinct, shuffled entries. Peers order duplicates in different ways."""
    rng = np.random.default_rng(0)
    cells = rng.choice(math.prod(shape), size, replace=False)
    return np.stack(np.unravel_index(cells, shape), axis=1), rng.random(size, np.float32)


def sort_entries(indices: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    order = np.lexsort(indices.T[::-1])
    return indices[order], values[order]


def random_table(*shape: int, dtype: Any = np.float32) -> np.ndarray:
    """Aligned as a model's weights are, so that JAX and PyTorch both read this very memory."""
    table = aligned_bytes(math.prod(shape) * np.dtype(dtype).itemsize).view(dtype).reshape(shape)
    table[...] = np.random.default_rng(1).standard_normal(shape, np.float32)
    return table


def _strides(shape: tuple[int, ...]) -> np.ndarray:
    return np.array([math.prod(shape[axis + 1 :]) for axis in range(len(shape))])


def reorder(size: int, *, shuffled: bool) -> Iterator[Contender]:
    shape = (2000, 1000, 500)
    indices, values = random_entries(size, shape)
    if not shuffled:
        indices, values = sort_entries(indices, values)
    operands = indices, values, np.array(shape)
    yield from ours(jk.sparse_reorder, *operands)
    yield from peers.tensorflow(
        lambda tf, i, v, s: tf.raw_ops.SparseReorder(
            input_indices=i, input_values=v, input_shape=s
        ),
        *operands,
    )
    yield from peers.onnxruntime(
        """keys = MatMul(indices, strides)
        sorted, order = TopK<largest = 0>(keys, size)
        new_indices = Gather(indices, order)
        new_values = Gather(values, order)""",
        ["int64[n, r] new_indices", "float[n] new_values"],
        indices=indices,
        values=values,
        strides=_strides(shape),
        size=np.array([size]),
    )

    def bcoo(indices: jax.Array, values: jax.Array) -> tuple[jax.Array, jax.Array]:
        result = jax_sparse.BCOO((values, indices), shape=shape).sort_indices()
        return result.indices, result.data

    yield peers.jitted("JAX BCOO", bcoo, indices, values)
    yield from pytorch_peers.reorder(indices, values, shape)
    yield peers.copy(indices.nbytes + values.nbytes)


def reshape(size: int) -> Iterator[Contender]:
    shape, new_shape = (2000, 1000, 500), (1250, 2500, 320)
    indices, values = random_entries(size, shape)
    operands = indices, np.array(shape), np.array(new_shape)
    yield from ours(jk.sparse_reshape, *operands)
    yield from peers.tensorflow(
        lambda tf, i, s, n: tf.raw_ops.SparseReshape(input_indices=i, input_shape=s, new_shape=n),
        *operands,
    )
    yield from peers.onnxruntime(
        """flat = MatMul(indices, strides)
        quotients = Div(flat, new_strides)
        new_indices = Mod(quotients, new_shape)
        shape = Identity(new_shape)""",
        ["int64[n, r] new_indices", "int64[r] shape"],
        indices=indices,
        strides=_strides(shape)[:, None],
        new_strides=_strides(new_shape),
        new_shape=np.array(new_shape),
    )

    def bcoo(indices: jax.Array, values: jax.Array) -> tuple[jax.Array, np.ndarray]:
        result = jax_sparse.BCOO((values, indices), shape=shape).reshape(new_shape)
        return result.indices, np.array(result.shape)

    yield peers.jitted("JAX BCOO", bcoo, indices, values)
    yield peers.copy(indices.nbytes)


def gather(size: int, *, shape: tuple[int, int], depth: int) -> Iterator[Contender]:
    params = random_table(*shape)
    indices = np.random.default_rng(0).integers(0, shape[:depth], (size, depth))
    yield from ours(jk.gather_nd, params, indices)
    yield from peers.tensorflow(
        lambda tf, p, i: tf.raw_ops.GatherNd(params=p, indices=i), params, indices
    )
    out = "float[n] out" if depth == len(shape) else "float[n, w] out"
    yield from peers.onnxruntime(
        "out = GatherND(params, indices)", [out], params=params, indices=indices
    )
    yield from pytorch_peers.gather(params, indices)
    yield peers.copy(size * math.prod(shape[depth:]) * params.itemsize)


def _onnx_scatter_add(
    table: np.ndarray, ids: np.ndarray, rows: np.ndarray, num_rows: int, weights: np.ndarray | None
) -> list[Contender]:
    zeros = np.zeros((num_rows, table.shape[1]), np.float32)
    inputs = {"table": table, "ids": ids, "rows": rows[:, None].copy(), "zeros": zeros}
    terms = "terms = Gather(table, ids)"
    if weights is not None:
        inputs["weights"] = weights[:, None]
        terms = "found = Gather(table, ids) terms = Mul(found, weights)"
    # On several threads, ScatterND loses some duplicates, and ScatterElements is slower still.
    body = f'{terms} out = ScatterND<reduction = "add">(zeros, rows, terms)'
    return peers.onnxruntime(body, ["float[n, w] out"], threads=1, **inputs)


def _bcsr(matrix: scipy.sparse.csr_array, dense: np.ndarray) -> Contender:
    bcsr = jax_sparse.BCSR.from_scipy_sparse(matrix)
    return peers.jitted("JAX BCSR", lambda a, b: a @ b, bcsr, dense)


def random_bags(bags: int, table_rows: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The ids, their rows, and where each row starts."""
    rng = np.random.default_rng(0)
    rows = np.repeat(np.arange(bags), rng.poisson(20, bags))
    return rng.integers(0, table_rows, len(rows)), rows, np.searchsorted(rows, np.arange(bags + 1))


def bag(bags: int) -> Iterator[Contender]:
    table = random_table(TABLE_ROWS, WIDTH)
    ids, rows, splits = random_bags(bags, TABLE_ROWS)
    yield from ours(lambda *arrays: jk.embedding_bag(*arrays, bags), table, ids, rows)
    yield from peers.tensorflow(
        lambda tf, *tensors: tf.sparse.segment_sum(*tensors, num_segments=bags), table, ids, rows
    )
    yield from _onnx_scatter_add(table, ids, rows, bags, None)
    ones = np.ones(len(ids), np.float32)
    matrix = scipy.sparse.csr_array((ones, (rows, ids)), shape=(bags, TABLE_ROWS))
    yield from peers.scipy("SciPy CSR", lambda: matrix @ table)
    yield _bcsr(matrix, table)
    yield from pytorch_peers.bag(table, ids, splits)
    yield peers.copy(len(ids) * table[0].nbytes)


def other_bag(
    bags: int, *, height: int = TABLE_ROWS, width: int = WIDTH, dtype: Any = np.float32
) -> Iterator[Contender]:
    """Other tables, beside the one peer that comes close. uint8 stands for 8-bit rows."""
    ids, rows, splits = random_bags(bags, height)
    if dtype == np.uint8:
        table: Any = jk.QuantizedTable.from_dense(random_table(height, width))
    else:
        table = random_table(height, width, dtype=dtype)
    yield from ours(lambda *arrays: jk.embedding_bag(*arrays, bags), table, ids, rows)
    yield from pytorch_peers.bag(table.data if dtype == np.uint8 else table, ids, splits)


def matmul(size: int, *, shuffled: bool) -> Iterator[Contender]:
    """Sorted entries give the peers a ready CSR matrix. Shuffled ones leave them coordinates."""
    shape = (max(size // 20, 1), TABLE_ROWS)
    indices, values = random_entries(size, shape)
    if not shuffled:
        indices, values = sort_entries(indices, values)
    dense = random_table(TABLE_ROWS, WIDTH)
    rows, columns = indices.T.copy()
    yield from ours(lambda i, v, d: jk.sparse_dense_matmul(i, v, shape, d), indices, values, dense)
    yield from peers.tensorflow(
        lambda tf, i, v, d: tf.raw_ops.SparseTensorDenseMatMul(
            a_indices=i, a_values=v, a_shape=shape, b=d
        ),
        indices,
        values,
        dense,
    )
    yield from _onnx_scatter_add(dense, columns, rows, shape[0], values)
    coo = scipy.sparse.coo_array((values, (rows, columns)), shape=shape)
    yield from peers.scipy("SciPy COO", lambda: coo @ dense)
    yield from pytorch_peers.matmul(indices, values, shape, dense, csr=not shuffled)
    bcoo = jax_sparse.BCOO(
        (values, indices), shape=shape, indices_sorted=not shuffled, unique_indices=True
    )
    yield peers.jitted("JAX BCOO", lambda a, b: a @ b, bcoo, dense)
    if not shuffled:
        csr = coo.tocsr()
        yield from peers.scipy("SciPy CSR", lambda: csr @ dense)
        yield _bcsr(csr, dense)
        yield from pytorch_peers.bag(dense, csr.indices, csr.indptr, csr.data)
        yield from peers.tensorflow_csr_matmul(indices, values, shape, dense)
    yield peers.copy(size * dense[0].nbytes)


def _gradients(kernel: Callable[..., Any], floats: int) -> Callable[..., Any]:
    """A forward and a backward pass, for the gradients in the first few operands."""
    return jax.grad(lambda *arrays: (kernel(*arrays) ** 2).sum() / 2, range(floats))


def bag_gradient(bags: int) -> Iterator[Contender]:
    rng, table = np.random.default_rng(0), random_table(TABLE_ROWS, WIDTH)
    rows = np.repeat(np.arange(bags), rng.poisson(20, bags))
    ids = rng.integers(0, TABLE_ROWS, len(rows))
    yield from ours(_gradients(lambda *x: jk.embedding_bag(*x, bags), 1), table, ids, rows)
    yield from pytorch_peers.gradients(table, ids, np.searchsorted(rows, np.arange(bags + 1)))


def matmul_gradient(size: int) -> Iterator[Contender]:
    shape, dense = (max(size // 20, 1), TABLE_ROWS), random_table(TABLE_ROWS, WIDTH)
    indices, values = sort_entries(*random_entries(size, shape))
    product = _gradients(lambda d, v, i: jk.sparse_dense_matmul(i, v, shape, d), 2)
    yield from ours(product, dense, values, indices)
    splits = np.searchsorted(indices[:, 0], np.arange(shape[0] + 1))
    yield from pytorch_peers.gradients(dense, indices[:, 1], splits, values)


def transpose(size: int, *, columns: int) -> Iterator[Contender]:
    """All get int32 indices, the only kind that TensorFlow's CSR matrices have."""
    shape = (max(size // 20, 1), columns)
    indices, values = sort_entries(*random_entries(size, shape))
    matrix = scipy.sparse.csr_array((values, tuple(indices.T.astype(np.int32))), shape=shape)
    arrays = matrix.indptr, matrix.indices, matrix.data
    yield from ours(lambda *given: jk.csr_transpose(*given, shape), *arrays)
    yield from peers.scipy("SciPy", matrix.tocsc, outputs=lambda x: (x.indptr, x.indices, x.data))
    yield from pytorch_peers.transpose(arrays, shape)
    yield from peers.tensorflow_csr_transpose(indices, values, shape)
    yield peers.copy(sum(array.nbytes for array in arrays))


_elements = functools.partial(gather, shape=(2048, 2048), depth=2)
_rows = functools.partial(gather, shape=(TABLE_ROWS, WIDTH), depth=1)

# The name, the size at scale 1, the contenders at a size, and the CPU's target at scale 1.
WORK: list[tuple[str, int, Callable[[int], Iterator[Contender]], float | None]] = [
    ("sparse_reorder, {:,} shuffled", 10**6, functools.partial(reorder, shuffled=True), 12),
    ("sparse_reorder, {:,} shuffled", 10**4, functools.partial(reorder, shuffled=True), 4),
    ("sparse_reorder, {:,} sorted", 10**6, functools.partial(reorder, shuffled=False), 1),
    ("sparse_reshape, {:,} entries", 10**6, reshape, 2),
    ("gather_nd, {:,} elements", 10**6, _elements, 2),
    ("gather_nd, {:,} rows of 64", 10**5, _rows, 1),
    ("embedding_bag, {:,} bags of 20", 8192, bag, 1.1),
    ("embedding_bag, {:,} bags, width 16", 8192, functools.partial(other_bag, width=16), 1.1),
    ("embedding_bag, {:,} bags, width 128", 8192, functools.partial(other_bag, width=128), 1.1),
    ("embedding_bag, {:,} bags, 4M rows", 8192, functools.partial(other_bag, height=4 << 20), 1.1),
    ("embedding_bag, {:,} bags, bfloat16", 8192, functools.partial(other_bag, dtype=bfloat16), 1),
    ("embedding_bag, {:,} bags, float16", 8192, functools.partial(other_bag, dtype=np.float16), 1),
    ("embedding_bag, {:,} bags, 8-bit rows", 8192, functools.partial(other_bag, dtype=np.uint8), 1),
    ("csr_transpose, {:,} wide", 10**6, functools.partial(transpose, columns=10**5), 1.5),
    ("csr_transpose, {:,} tall", 10**6, functools.partial(transpose, columns=1000), 1.5),
    ("sparse_dense_matmul, {:,} sorted", 10**6, functools.partial(matmul, shuffled=False), 1.5),
    ("sparse_dense_matmul, {:,} shuffled", 10**6, functools.partial(matmul, shuffled=True), 1.5),
    ("gradient of embedding_bag, {:,} bags of 20", 8192, bag_gradient, 1.5),
    ("gradient of sparse_dense_matmul, {:,} sorted", 10**6, matmul_gradient, 2),
]


def run(scale: float = 1, only: str = "") -> list[timing.Result]:
    """Measure the work that `only` selects, at `scale` times its usual size."""
    results = []
    for name, size, contenders, target in WORK:
        size = max(round(size * scale), 1)
        if select([work := name.format(size)], only):
            print(work, file=sys.stderr)
            with jax.enable_x64(True):
                goal = target if scale == 1 and peers.on_cpu() else None
                results.append(timing.measure(work, list(contenders(size)), target=goal))
    return results


def main(
    scale: Annotated[float, typer.Option(min=0, help="Multiply every size by this.")] = 1,
    only: Annotated[str, typer.Option(help="Run only work whose name contains this.")] = "",
    json: Annotated[Path | None, typer.Option(help="Also write the results here.")] = None,
) -> None:
    """Time the kernels against TensorFlow, onnxruntime, PyTorch, SciPy and JAX's sparse arrays."""
    results = run(scale, only)
    if not results:
        raise typer.BadParameter(f"no work has {only!r} in its name", param_hint="--only")
    timing.print_table(results)
    if json:
        timing.write_json(results, json)


if __name__ == "__main__":
    typer.run(main)
