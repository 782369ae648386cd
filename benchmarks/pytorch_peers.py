"""PyTorch's ways to do the kernels' work, on the same kind of device as JAX's default."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from benchmarks.kernel_peers import on_cpu, optional
from benchmarks.timing import Contender


def _library() -> Any:
    torch = optional("torch")
    shares_gpu = torch and jax.default_backend() == "gpu" and torch.cuda.is_available()
    return torch if on_cpu() or shares_gpu else None


def _tensor(array: np.ndarray) -> Any:
    """PyTorch takes and gives no NumPy array of bfloat16, so numbers cross as their bytes."""
    torch = _library()
    cells = torch.from_numpy(np.ascontiguousarray(array).view(np.uint8))
    return cells.view(getattr(torch, array.dtype.name)).to("cpu" if on_cpu() else "cuda")


def _array(tensor: Any) -> np.ndarray:
    cells = tensor.cpu().contiguous().view(_library().uint8).numpy()
    return cells.view(str(tensor.dtype).removeprefix("torch."))


def _contender(
    run: Callable[[], Any], tensors: Callable[[Any], Any] = lambda x: [x], name: str = "PyTorch"
) -> list[Contender]:
    wait = _library().cuda.synchronize

    def finished() -> Any:
        result = run()
        wait()
        return result

    timed = run if on_cpu() else finished
    return [Contender(name, timed, outputs=lambda result: [*map(_array, tensors(result))])]


def bag(
    table: np.ndarray, ids: np.ndarray, splits: np.ndarray, weights: np.ndarray | None = None
) -> list[Contender]:
    """It is handed where each bag starts, which is the form that it takes.

    A table of uint8 holds 8-bit rows.
    """
    if (torch := _library()) is None:
        return []
    entries, offsets = (_tensor(x.astype(np.int64)) for x in (ids, splits))
    if table.dtype == np.uint8:
        quantized = torch.ops.quantized.embedding_bag_byte_rowwise_offsets
        run = functools.partial(quantized, _tensor(table), entries, offsets)
    else:
        plain = torch.nn.functional.embedding_bag
        run = functools.partial(plain, entries, _tensor(table), offsets, mode="sum")
    scales = None if weights is None else _tensor(weights)
    return _contender(functools.partial(run, per_sample_weights=scales, include_last_offset=True))


def gradients(
    table: np.ndarray, ids: np.ndarray, splits: np.ndarray, weights: np.ndarray | None = None
) -> list[Contender]:
    """Of half the sum of the bags' squares: in the table, and in the weights if there are any."""
    if (torch := _library()) is None:
        return []
    entries, offsets = (_tensor(x.astype(np.int64)) for x in (ids, splits))
    floats = [_tensor(x).requires_grad_() for x in (table, weights) if x is not None]
    options = {"mode": "sum", "include_last_offset": True}
    options["per_sample_weights"] = None if weights is None else floats[1]

    def run() -> Any:
        out = torch.nn.functional.embedding_bag(entries, floats[0], offsets, **options)
        return torch.autograd.grad(out, floats, out.detach())

    return _contender(run, list)


# The rest are for a GPU. On the CPU, other peers do the same work.


def _gpu_library() -> Any:
    return None if on_cpu() else _library()


def _coo(indices: np.ndarray, values: np.ndarray, shape: tuple[int, ...]) -> Any:
    return _library().sparse_coo_tensor(
        _tensor(indices.T), _tensor(values), shape, check_invariants=False
    )


def reorder(indices: np.ndarray, values: np.ndarray, shape: tuple[int, ...]) -> list[Contender]:
    if _gpu_library() is None:
        return []
    return _contender(_coo(indices, values, shape).coalesce, lambda x: [x.indices().T, x.values()])


def gather(params: np.ndarray, indices: np.ndarray) -> list[Contender]:
    if _gpu_library() is None:
        return []
    table, columns = _tensor(params), tuple(map(_tensor, indices.T))
    return _contender(lambda: table[columns])


def matmul(
    indices: np.ndarray, values: np.ndarray, shape: tuple[int, int], dense: np.ndarray, csr: bool
) -> list[Contender]:
    if _gpu_library() is None:
        return []
    left, right = _coo(indices, values, shape), _tensor(dense)
    left = left.coalesce().to_sparse_csr() if csr else left
    return _contender(lambda: left @ right, name=f"PyTorch {'CSR' if csr else 'COO'}")


def transpose(arrays: tuple[np.ndarray, ...], shape: tuple[int, int]) -> list[Contender]:
    if (torch := _gpu_library()) is None:
        return []
    matrix = torch.sparse_csr_tensor(*map(_tensor, arrays), shape, check_invariants=False)
    return _contender(
        matrix.to_sparse_csc, lambda x: [x.ccol_indices(), x.row_indices(), x.values()]
    )
