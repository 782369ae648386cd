"""Where ONNX's gathers, Reshape and Unique have rules of their own."""

import functools

import numpy as np
import pytest

from sparsejit.converter.errors import InputError
from tests.onnx_import.harness import assert_same, ints, model_of, runners

P = ints([[1, 2, 3], [4, 5, 6]])
ERROR = None


def empty(*shape):
    return np.zeros(shape, np.int64)


ROWS = [
    ("GatherND", P, [[-1, -3]], [4]),
    ("GatherND", P, [[2, 0]], ERROR),
    ("GatherND", P, [[0, -4]], ERROR),
    ("GatherND", P, empty(2, 0), [P, P]),
    ("GatherND", empty(2, 0), [[1]], empty(1, 0)),
    ("GatherND", P, np.array([[1, 1]], np.int32), [5]),
    ("GatherND<batch_dims=1>", P, [[-1], [0]], [3, 4]),
    ("GatherND<batch_dims=1>", P, [[2], [0], [1], [1]], ERROR),  # onnxruntime answers it
    ("Gather<axis=1>", P, [-1, -3], [[3, 1], [6, 4]]),
    ("Gather<axis=1>", P, [3], ERROR),
    ("Gather<axis=1>", P, [-4], ERROR),
    ("Gather", empty(2, 0), [7], ERROR),
    ("GatherElements<axis=1>", P, [[-1, 0], [-3, 1]], [[3, 1], [4, 5]]),
    ("GatherElements<axis=1>", P, [[3, 0], [0, 0]], ERROR),
    ("GatherElements<axis=1>", P, [[-4, 0], [0, 0]], ERROR),
    ("GatherElements<axis=1>", P, [[2, 0]], [[3, 1]]),
    ("GatherElements<axis=1>", P, [[0, 0]] * 3, ERROR),
    ("Reshape", ints([[[1, 2]], [[3, 4]]]), [0, -1], [[1, 2], [3, 4]]),
    ("Reshape", empty(0, 3), [3, 0], ERROR),
    ("Reshape", empty(0, 3), [0, -1], ERROR),
    ("Reshape", empty(0, 3), [-1, 3], empty(0, 3)),
    ("Reshape", ints([7]), empty(0), 7),
    ("Reshape", empty(0), [0, 0], ERROR),
    ("Reshape", P, [-1, -1], ERROR),
    ("Reshape<allowzero=1>", empty(0, 3), [3, 0], empty(3, 0)),
    ("Reshape<allowzero=1>", empty(0, 3), [0, -1], empty(0, 3)),
    ("Reshape<allowzero=1>", ints([[1, 2], [3, 4]]), [-1, 1], [[1], [2], [3], [4]]),
]


@functools.cache
def dynamic(op, data_rank, dtype, index_dims):
    inputs = f"int64[{','.join('?' * data_rank)}] x, {dtype}[{','.join(index_dims)}] i"
    return runners(model_of(inputs, f"y = {op}(x, i)", 18))[1]


@pytest.mark.parametrize(("op", "data", "indices", "expected"), ROWS)
def test_rule(op, data, indices, expected):
    """Once with everything given by the request, and once with the indices stored in the model."""
    indices = np.asarray(indices)
    dims = ["?"] * indices.ndim
    dims[-1] = str(indices.shape[-1]) if op.startswith(("Reshape", "GatherND")) else "?"
    ways = dynamic(op, data.ndim, indices.dtype.name, tuple(dims)).values()
    calls = [functools.partial(run, [data, indices]) for run in ways]
    for shape in (data.shape, "?" * data.ndim):
        model = model_of(f"int64[{','.join(map(str, shape))}] x", f"y = {op}(x, i)", 18, i=indices)
        calls.append(functools.partial(runners(model, jit=False)[1]["NumPy"], [data]))
    for call in calls:
        if expected is ERROR:
            with pytest.raises(InputError):
                call()
        else:
            assert_same(call()[0], ints(expected))


def test_gather_wraps_at_opset_9():
    model = model_of("int64[2,3] x", "y = Gather<axis=1>(x, i)", 9, i=[-1])
    assert runners(model, jit=False)[1]["NumPy"]([P])[0].tolist() == [[3], [6]]


def test_unique_is_sorted_by_default():
    model = model_of("int64[n] x", "y0 = Unique(x) y1 = Unique<sorted=0>(x)")
    for run in runners(model)[1].values():
        assert [y.tolist() for y in run([ints([7, 3, 7, 1])])] == [[1, 3, 7], [7, 3, 1]]
