import math
import shutil
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

from sparsejit.converter import ir
from sparsejit.converter.errors import ModelError
from sparsejit.converter.ir import Module, Spec, TensorType
from sparsejit.converter.ir.ops.records import Feature, features_of
from sparsejit.converter.sjit import read_sjit, reader, write_sjit
from tests.sjit.samples import sample_module


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.sjit"


def reloaded(module, path):
    write_sjit(module, path)
    return read_sjit(path)


def returning(build):
    with ir.Builder().active() as builder:
        graph = builder.finish(build())
    return Module(graph, {}, {str(i): Spec(x.dtype, x.shape) for i, x in enumerate(graph.outputs)})


def test_everything_is_kept(path):
    module = sample_module()
    found = reloaded(module, path)
    assert str(found.graph) == str(module.graph)
    assert [n.source for n in found.graph.walk()] == [n.source for n in module.graph.walk()]
    assert (found.inputs, found.outputs) == (module.inputs, module.outputs)
    assert list(found.inputs) == list(module.inputs)
    assert found.inputs["turns"].default == 2
    written = path.read_bytes()
    write_sjit(found, path)
    assert path.read_bytes() == written


def test_arrays_of_every_type_and_layout(path):
    arrays = []
    for dtype in ir.DTYPES.values():
        items = [b"", b"a\0", b"\xff" * 300] if dtype == ir.STRING else [0, 1, 100]
        x = np.array([items, items[::-1]], dtype)
        arrays += [x, x.T, x[:, ::-2], x[0, 1, ...], x[:0], np.broadcast_to(x[:, None], (2, 5, 3))]
    found = reloaded(returning(lambda: [*map(ir.constant, arrays)]), path).graph.outputs
    for value, array in zip(found, arrays, strict=True):
        assert (value.data.dtype, value.data.shape) == (array.dtype, array.shape)
        assert value.data.tolist() == array.tolist()


def test_shared_and_broadcast_arrays_are_stored_once(path):
    table, zeros = np.ones(1000, np.float32), np.broadcast_to(np.float32(0), (1000, 1000))
    write_sjit(
        returning(lambda: [ir.weight(table, "a"), ir.constant(table), ir.constant(zeros)]), path
    )
    assert path.stat().st_size < 1.5 * table.nbytes


def custom(attr):
    results = [TensorType(ir.BOOL, None)]
    return returning(lambda: ir.custom(name="Mine", attrs=[("value", attr)], results=results))


def test_attributes(path):
    floats = (0.1, -0.0, math.inf, -math.inf, math.nan, 1.0)
    others = (None, True, 1, 2**64 - 1, "é", b"\xff\0", ir.BFLOAT16, ir.STRING, ((), ("a", 2)))
    attr = (floats, others, TensorType(ir.INT32, (None, 2)), np.float32([[1.5]]))
    (node,) = reloaded(custom(attr), path).graph.nodes
    assert repr(node.attrs["attrs"]) == repr((("value", attr),))


def test_features_to_parse(path):
    features = [
        Feature(b"age", ir.FLOAT32, "fixed", (1,), default=np.float32([3])),
        Feature(b"tags", ir.STRING, "sparse"),
    ]
    module = returning(lambda: ir.records.parse(ir.constant(b""), features)[0])
    assert features_of(reloaded(module, path).graph.nodes[0]) == features


def test_what_cannot_be_read_back_is_not_written(path):
    with pytest.raises(ModelError, match="type dict cannot be saved"):
        write_sjit(custom({}), path)
    module = sample_module()
    with pytest.raises(ModelError, match="named inputs"):
        write_sjit(Module(module.graph, {}, module.outputs), path)
    assert not list(path.parent.iterdir())


def test_jax_uses_weights_where_they_lie(path):
    arrays = [np.ones(size, np.float32) for size in (3, 1001, 70)]
    module = reloaded(returning(lambda: [ir.weight(x, f"w{len(x)}") for x in arrays]), path)
    for value in module.graph.outputs:
        on_cpu = jax.device_put(value.data, jax.devices("cpu")[0])
        assert on_cpu.unsafe_buffer_pointer() == value.data.ctypes.data


GROWTH = """
import re, sys
from sparsejit.converter.sjit import reader
reader.LARGEST_COPIED = int(sys.argv[2])
def peak():
    return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) * 1024
before = peak()
reader.read_sjit(sys.argv[1])
print(peak() - before)
"""


@pytest.mark.skipif(not Path("/proc/self/status").exists(), reason="needs Linux")
@pytest.mark.parametrize(("largest_copied", "most"), [(1 << 30, 1.25), (0, 0.25)])
def test_weights_are_held_once_or_mapped(path, largest_copied, most):
    table = np.ones(16 << 20, np.float32)
    write_sjit(returning(lambda: [ir.weight(table, "table")]), path)
    command = [sys.executable, "-c", GROWTH, path, str(largest_copied)]
    assert int(subprocess.check_output(command)) < most * table.nbytes


def test_a_loaded_model_does_not_follow_its_file(path):
    ones, other = np.ones(5000, np.float32), path.with_name("other.sjit")
    [loaded] = reloaded(returning(lambda: [ir.weight(ones, "w")]), path).graph.outputs
    write_sjit(returning(lambda: [ir.weight(2 * ones, "w")]), other)
    shutil.copyfile(other, path)
    assert (loaded.data == 1).all()
    path.write_bytes(b"")
    assert (loaded.data == 1).all()
    assert not loaded.data.flags.writeable


def test_a_very_large_file_is_mapped_with_a_warning(path, monkeypatch):
    monkeypatch.setattr(reader, "LARGEST_COPIED", 100)
    write_sjit(module := sample_module(), path)
    with pytest.warns(RuntimeWarning, match="is mapped into memory.*renaming"):
        assert str(read_sjit(path).graph) == str(module.graph)
    damaged = bytearray(path.read_bytes())
    damaged[70] ^= 1
    path.with_name("damaged.sjit").write_bytes(damaged)
    with pytest.raises(ModelError, match="checksum does not match"):
        read_sjit(path.with_name("damaged.sjit"))
