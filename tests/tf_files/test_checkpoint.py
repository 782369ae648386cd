import shutil
import tracemalloc

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.core.protobuf.tensor_bundle_pb2 import BundleEntryProto, BundleHeaderProto

from sparsejit.converter.errors import ModelError
from sparsejit.converter.tf.files import Checkpoint
from sparsejit.converter.tf.files.folder import Folder
from sparsejit.converter.tf.files.sorted_table import read_table
from tests.tf_files.tables import write_table
from tests.tf_files.test_graphs import NUMBERS

GRID = np.arange(9000 * 4, dtype=np.int32).reshape(9000, 4)  # long enough for 3-byte slice keys
WORDS = np.array([[b"", b"a\0"], [b"x" * 20000, b"\xff"], [b"y" * 128, b"z"]], object)
WHOLE = {
    **{np.dtype(dtype).name: np.arange(-2, 4).reshape(2, 3).astype(dtype) for dtype in NUMBERS},
    "scalar": np.array(1.5),
    "word": np.array(b"one", object),
    "empty": np.zeros((0, 3), np.float32),
    "no words": np.zeros(0, object),
    "grid": GRID,
    "words": WORDS,
}
SLICED = [
    ("cut grid", "9000 4 0,70:-", GRID[:70]),
    ("cut words", "3 2 -:0,1", WORDS[:, :1]),
    ("cut grid", "9000 4 70,8930:0,1", GRID[70:, :1]),
    ("cut grid", "9000 4 70,8930:1,3", GRID[70:, 1:]),
    ("cut words", "3 2 -:1,1", WORDS[:, 1:]),
]


def save(prefix, rows):
    names, specs, tensors = zip(*rows, strict=True)
    tf.raw_ops.SaveV2(
        prefix=str(prefix), tensor_names=names, shape_and_slices=specs, tensors=list(tensors)
    )


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("checkpoint")
    save(folder / "a/c", [(name, "", value) for name, value in WHOLE.items()] + SLICED[:2])
    save(folder / "b/c", SLICED[2:])
    prefixes = [str(folder / "a/c"), str(folder / "b/c")]
    tf.raw_ops.MergeV2Checkpoints(checkpoint_prefixes=prefixes, destination_prefix=f"{folder}/c")
    (folder / "c.data-00000-of-00001").write_bytes(b"a stale shard")
    return folder


@pytest.fixture
def copy(saved, tmp_path):
    return shutil.copytree(saved, tmp_path / "copy")


def load(folder):
    return Checkpoint(Folder(folder), "c")


def edit(folder, key, message, change):
    table = read_table((folder / "c.index").read_bytes())
    proto = message.FromString(table[key])
    change(proto)
    (folder / "c.index").write_bytes(write_table(table | {key: proto.SerializeToString()}))


def assert_holds_everything(checkpoint):
    expected = WHOLE | {"cut grid": GRID, "cut words": WORDS}
    assert checkpoint.keys() == sorted(expected)
    for key, value in expected.items():
        found = checkpoint.read(key)
        np.testing.assert_array_equal(found, value, strict=True)
        assert found.dtype == object or not found.size or found.ctypes.data % 64 == 0


def test_every_type_in_shards_and_slices(saved):
    assert_holds_everything(load(saved))


def test_snappy_blocks(copy):
    index = copy / "c.index"
    index.write_bytes(write_table(read_table(index.read_bytes()), snappy=True))
    np.testing.assert_array_equal(tf.train.load_variable(f"{copy}/c", "grid"), GRID)
    assert_holds_everything(load(copy))


@pytest.mark.parametrize("stored", ["", "cut "])
@pytest.mark.parametrize(
    ("key", "spec", "expected"),
    [
        ("grid", "9000 4 0,70:-", GRID[:70]),
        ("grid", "9000 4 60,8000:0,2", GRID[60:8060, :2]),
        ("grid", "9000 4 -:3,1", GRID[:, 3:]),
        ("grid", "9000 4 5,0:-", GRID[5:5]),
        ("words", "3 2 1,2:-", WORDS[1:]),
    ],
)
def test_any_slice_can_be_read(saved, monkeypatch, stored, key, spec, expected):
    monkeypatch.setattr("sparsejit.converter.tf.files.checkpoint._CHUNK_BYTES", 1000)
    np.testing.assert_array_equal(load(saved).read(stored + key, spec), expected, strict=True)


@pytest.mark.parametrize("spec", ["", "4096 1024 -:0,1023"])
def test_a_large_tensor_is_never_held_twice(tmp_path, spec):
    save(tmp_path / "c", [("big", "", np.ones((4096, 1024), np.float64))])
    checkpoint = load(tmp_path)
    tracemalloc.start()
    try:
        big = checkpoint.read("big", spec)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert big.nbytes <= peak < 1.15 * big.nbytes
    assert (big == 1).all()


@pytest.mark.parametrize(
    ("key", "spec", "cause"),
    [
        ("absent", "", "no such key"),
        ("", "", "no such key"),
        ("grid", "9000 5 -:-", "the graph expects"),
        ("grid", "9000 4 8999,2:-", "does not fit"),
        ("grid", "9000 4 -", "does not fit"),
        ("grid", "rows", "not a shape"),
    ],
)
def test_a_bad_request(saved, key, spec, cause):
    with pytest.raises(ModelError, match=cause):
        load(saved).read(key, spec)


@pytest.mark.parametrize(("key", "at"), [("grid", 5), ("words", 0), ("words", 10), ("words", 500)])
def test_a_flipped_bit_in_the_data(copy, key, at):
    entry = BundleEntryProto.FromString(read_table((copy / "c.index").read_bytes())[key.encode()])
    shard = copy / f"c.data-{entry.shard_id:05}-of-00002"
    data = bytearray(shard.read_bytes())
    data[entry.offset + at] ^= 1
    shard.write_bytes(data)
    with pytest.raises(ModelError, match=f"'{key}'.*checksum"):
        load(copy).read(key)
    assert load(copy).read("scalar") == 1.5


@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [
        ("c.index", lambda data: data[:-1], "cut short"),
        ("c.index", lambda data: data[:9] + b"!" + data[10:], "checksum"),
        ("c.data-00001-of-00002", lambda data: data[:100], "cut short"),
        ("c.data-00001-of-00002", lambda _: b"version https://git-lfs.github.com/spec/v1", "LFS"),
        ("c.data-00001-of-00002", None, "00001-of-00002 is missing"),
    ],
)
def test_a_damaged_file(copy, name, change, cause):
    path = copy / name
    path.write_bytes(change(path.read_bytes())) if change else path.unlink()
    with pytest.raises(ModelError, match=cause):
        load(copy).read("cut grid")


def test_big_endian_is_refused(copy):
    edit(copy, b"", BundleHeaderProto, lambda header: setattr(header, "endianness", 1))
    with pytest.raises(ModelError, match="big-endian"):
        load(copy)


def claim_terabytes(entry):
    entry.shape.dim[0].size = 10**12
    entry.size = 16 * 10**12


def repeat_a_column(entry):
    entry.slices[1].CopyFrom(entry.slices[0])


@pytest.mark.parametrize(
    ("key", "change", "cause"),
    [
        ("grid", claim_terabytes, "cut short"),
        ("cut grid", claim_terabytes, "gap"),
        ("cut grid", lambda entry: entry.slices.pop(), "gap"),
        ("cut words", repeat_a_column, "overlap"),
        ("grid", lambda entry: setattr(entry, "shard_id", 2), "outside"),
        ("grid", lambda entry: setattr(entry, "size", 4), "cannot hold"),
        ("grid", lambda entry: setattr(entry, "dtype", tf.variant.as_datatype_enum), "variant"),
    ],
)
def test_an_entry_that_lies(copy, key, change, cause):
    edit(copy, key.encode(), BundleEntryProto, change)
    with pytest.raises(ModelError, match=cause):
        load(copy).read(key)
