"""A matrix that stays a list of entries gives the answers and the errors of the whole matrix."""

import importlib
import random

import numpy as np
import pytest

from sparsejit.converter import ir, passes
from sparsejit.converter.errors import InputError
from sparsejit.converter.ir.interpreter import Interpreter

WIDTH = 3  # so that rows are often full, and cells are often given twice
ORDINARY = [1.0, 2.0, -1.0, 0.5]
SPECIAL = [0.0, -0.0, np.nan, np.inf, -np.inf]
UNARY = [ir.negative, ir.absolute, ir.sqrt, ir.log1p, ir.sign, ir.exp, lambda x: 1 / x]
BINARY = [ir.multiply, ir.multiply, ir.divide, ir.add, ir.subtract, ir.maximum, ir.atan2]


@pytest.fixture(autouse=True)
def narrow_matrices(monkeypatch):
    module = importlib.import_module(passes.keep_sparse.__module__)
    monkeypatch.setattr(module, "_NARROWEST", WIDTH)
    monkeypatch.setattr(module, "_SPARSE_PER_DENSE", 1)


def numbers(rng, *shape):
    choices = ORDINARY + SPECIAL * (rng.random() < 0.4)
    return np.float32(rng.choices(choices, k=int(np.prod(shape)))).reshape(shape)


def step(rng, x, factors, height):
    width, op = x.static_dim(1), rng.choice(BINARY)
    constant = ir.constant(rng.choice([np.float32(0), numbers(rng), numbers(rng, width)]))
    steps = [
        lambda: rng.choice(UNARY)(x),
        lambda: op(x, constant),
        lambda: op(constant, x),
        lambda: op(x, x),
        lambda: ir.select(x > 0, x, constant),
        lambda: x * factors,
        lambda: x / factors,
        lambda: x / ir.reduce_sum(x, 1, True),
        lambda: ir.concat(*rng.sample([x, x * factors, factors], 2), x, axis=1),
        lambda: ir.reshape(x, ir.vector(height, width)),
    ]
    return rng.choice(steps)()


def program(rng, index_type):
    with ir.Builder().active() as builder:
        cells = builder.input(ir.TensorType(index_type, (None, 2)))
        updates = builder.input(ir.TensorType(ir.FLOAT32, (None,)))
        factors = builder.input(ir.TensorType(ir.FLOAT32, (None, 1)))
        height = builder.input(ir.TensorType(ir.INT64, ()))
        zero = np.float32(rng.choice([0.0, 0.0, 0.0, -0.0]))
        base = ir.broadcast_to(zero, ir.vector(ir.dim(factors, 0), WIDTH))
        x = ir.scatter_nd(base, cells, updates, reduction="add", out_of_range="skip")
        for _ in range(rng.randrange(4)):
            x = step(rng, x, factors, height)
        product = ir.matmul(x, numbers(rng, x.static_dim(1), 2))
        return builder.finish([rng.choice([product, ir.reduce_sum(x, 1)])])


def request(rng, index_type):
    rows, count = rng.choice([0, 1, 2, 3]), rng.choice([0, 3, 30])
    cells = np.array(rng.choices(range(-1, WIDTH + 1), k=2 * count), index_type).reshape(-1, 2)
    updates = numbers(rng, count + (rng.random() < 0.05))
    return [cells, updates, numbers(rng, rows, 1), np.array(rows + (rng.random() < 0.1))]


def answer(graph, arrays):
    try:
        with np.errstate(all="ignore"):
            return Interpreter(graph)(arrays)[0]
    except InputError:
        return None


def test_random_programs():
    kept = 0
    for seed in range(240):
        rng, index_type = random.Random(seed), ir.INT64 if seed % 10 else ir.INT32
        dense = passes.optimize(program(rng, index_type))
        sparse = passes.keep_sparse(dense)
        kept += sparse is not dense
        for _ in range(8 * (sparse is not dense)):
            arrays = request(rng, index_type)
            got, want = answer(sparse, arrays), answer(dense, arrays)
            assert (got is None) == (want is None), seed
            if want is not None:
                np.testing.assert_allclose(got, want, 1e-4, 1e-4, err_msg=str(seed), strict=True)
    assert kept > 60
