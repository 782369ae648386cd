"""Run by test_mesh in a process of its own, since the number of devices is fixed at start-up."""

import re

import jax
import numpy as np

from jax_kernels.runtime import Options, Pipeline
from sparsejit.converter import ir
from sparsejit.converter.ir.interpreter import Interpreter
from tests.runtime.graphs import assert_same_runs, build, coo_batch, f32, floats, i64

ROWS = 50_001
TABLE = floats(ROWS, 16)


def model(indices, ids, shape, weights):
    table, rows = ir.weight(TABLE, "table"), indices[:, 0]
    return [
        ir.embedding_bag(table, ids, rows, shape[0], weights, weighted=True, combiner="sqrtn"),
        ir.embedding_bag(table, ids, rows, shape[0], ids % 2 > 0, masked=True, combiner="mean"),
        ir.embedding_bag(table, ids, rows, shape[0], ids % 3 > 0, masked=True, combiner="max"),
        ir.gather(table, ids),
        ir.gather_nd(table, ir.stack([ids, ids % 16], 1)),
        table[-1],
    ]


def main():
    graph, rng = build(model, i64(None, 2), i64(None), i64(2), f32(None)), np.random.default_rng(0)
    cases = [coo_batch(rng, 7, per_row, ROWS) for per_row in (3, 0, 2, 2)]
    cases[2][1][0], cases[3][1][0] = ROWS - 1, ROWS
    cases = [[*case, floats(len(case[1]))] for case in cases]
    for shape, names in [
        ((1, 4), ("data", "model")),
        ((2, 2), ("data", "model")),
        ((4,), ("data",)),
        ((4,), ("model",)),
    ]:
        mesh = jax.make_mesh(shape, names)
        as_on_gpus = {"narrow": True, "forms": "gpu"} if shape == (2, 2) else {}
        run = Pipeline(graph, Options(mesh, poison=True, **as_on_gpus))
        assert_same_runs(run, Interpreter(graph), cases)
        runner = run.stages[0].seats.in_order[0].runner
        share = -(-ROWS // mesh.shape.get("model", 1))
        assert [shard.data.shape for shard in runner.arguments[0].addressable_shards] == [
            (share, 16)
        ] * 4
        rows_held = {
            int(n) for n in re.findall(r"f32\[(\d+),16\]", runner.program.executable.as_text())
        }
        assert max(rows_held) == share, "some device holds more of the table than its share"
    print("all meshes agree")


if __name__ == "__main__":
    main()
