"""A small module with a bit of everything. `python -m tests.sjit.samples` prints it as base64.

That is how version_1.b64 was made. It stands for the files that users keep: never regenerate it.
"""

import base64
import tempfile
from pathlib import Path

import numpy as np

from sparsejit.converter import ir
from sparsejit.converter.ir import Module, Source, Spec
from sparsejit.converter.sjit import write_sjit


def sample_module():
    inputs = {
        "words": Spec(ir.STRING, (None,), aliases=("words:0",), dim_names=("batch",)),
        "bag": Spec(ir.FLOAT32, (None, 4), sparse=True),
        "turns": Spec(ir.INT64, (), default=np.array(2)),
    }
    outputs = {"scores": Spec(ir.FLOAT32, (None, 2)), "totals": Spec(ir.FLOAT32, (None,))}
    with ir.Builder(Source("lookup", "LookupTableFindV2")).active() as builder:
        words, indices, values, shape, turns = (
            builder.input(type) for spec in inputs.values() for type in spec.part_types()
        )
        ids = ir.text.string_index(np.array([b"red", b"", b"\xff\0"], object), words)
        builder.source = Source("embed", "GatherV2")
        table = ir.weight(np.float32([[1, 2], [3, 4], [5, 6]]), "embedding/table")
        found = ir.gather(table, ids, out_of_range="zero")
        builder.source = Source("repeat", "While")
        _, doubled = ir.loop(lambda i, x: i < turns, lambda i, x: [i + 1, x * 2.0], [0, found])
        builder.source = Source("choose", "If")
        (scores,) = ir.branch(turns > 2, lambda: [-doubled], lambda: [doubled + 0.5])
        builder.source = Source("densify", "SparseToDense")
        ir.check(values >= 0.0, values, message="{0} is negative")
        totals = ir.reduce_sum(ir.sparse_to_dense(indices, values, 0.0, shape), 1)
        return Module(builder.finish([scores, totals]), inputs, outputs)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        write_sjit(sample_module(), Path(folder, "sample.sjit"))
        print(base64.encodebytes(Path(folder, "sample.sjit").read_bytes()).decode(), end="")
