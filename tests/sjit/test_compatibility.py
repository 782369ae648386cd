"""A file that one release wrote must open in every later one."""

import base64
from pathlib import Path

import numpy as np
import pytest

from jax_kernels.runtime.host.rules import bind_host_op
from sparsejit.converter import ir
from sparsejit.converter.errors import InputError
from sparsejit.converter.ir.interpreter import Interpreter
from sparsejit.converter.sjit import read_sjit
from sparsejit.converter.sjit.schema import attribute_types

HERE = Path(__file__).parent
MIGRATION = "version 1 files need a migration in converter/sjit/reader.py"


def test_the_ops_of_version_1_still_exist():
    lines = (HERE / "version_1_ops.txt").read_text().splitlines()
    assert lines
    for op, *pinned in map(str.split, lines):
        assert op in ir.OPS, f"{op} was removed or renamed: {MIGRATION}"
        current = set(attribute_types(op))
        assert not (gone := set(pinned) - current), f"{op} lost {gone}: {MIGRATION}"
        required = current - set(pinned) - set(ir.OPS[op].infer.__kwdefaults__ or ())
        assert not required, f"{op} gained {required} without a default: {MIGRATION}"


def test_a_version_1_file_gives_its_answers(tmp_path):
    path = tmp_path / "old.sjit"
    path.write_bytes(base64.b64decode((HERE / "version_1.b64").read_text()))
    module = read_sjit(path)
    assert ir.part_names(module.inputs)[:2] == ["words", "bag/indices"]
    assert module.inputs["turns"].default == 2
    assert "embedding/table" in [value.weight_name for value in module.graph.stored_values()]

    def run(values, turns):
        words = np.array([b"\xff\0", b"blue", b""], object)
        bag = np.array([[0, 1], [0, 3]]), np.float32(values), np.array([2, 4])
        results = Interpreter(module.graph, bind_host_op)([words, *bag, np.array(turns)])
        return [result.tolist() for result in results]

    assert run([1, 2], 2) == [[[20.5, 24.5], [0.5, 0.5], [12.5, 16.5]], [3, 0]]
    assert run([1, 2], 3)[0] == [[-40, -48], [0, 0], [-24, -32]]
    with pytest.raises(InputError, match=r"'densify': -2\.0 is negative"):
        run([1, -2], 0)
