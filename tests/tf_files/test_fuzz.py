"""Seeded mutations of sample files: whatever happens, only our own errors come out.

These check what the readers promise of a file that they accept. `make fuzz` covers every parser.
"""

import contextlib
import io
import random
import shutil

import numpy as np
import pytest

from sparsejit.converter import protos
from sparsejit.converter.errors import InputError, ModelError
from sparsejit.converter.tf.files import Checkpoint, read_model
from sparsejit.converter.tf.files.folder import Folder
from sparsejit.converter.tf.files.sorted_table import read_table
from sparsejit.converter.tf.files.tfrecord import read_records, write_records
from tests.robustness.mutators import mutate_bytes, mutate_message
from tests.tf_files.tables import write_table
from tests.tf_files.test_checkpoint import WORDS, save

ROUNDS = 100


@pytest.fixture(autouse=True)
def small_limit(monkeypatch):
    monkeypatch.setenv("SPARSEJIT_MAX_TENSOR_BYTES", str(1 << 24))


def mutants(message_name, data):
    for seed in range(ROUNDS):
        rng = random.Random(seed)
        if seed % 4 == 0:
            yield mutate_bytes(data, rng)
            continue
        message = protos.parse(message_name, data, "the sample")
        for _ in range(rng.randint(1, 3)):
            mutate_message(message, rng)
        yield message.SerializeToString()


def use(model):
    """Touch every lazy part. One that fails must not hide the others."""
    for name in [None, *model.signature_names()]:
        with contextlib.suppress(ModelError):
            model.signature(name)
    graphs = [model.graph]
    for name in model.functions:
        with contextlib.suppress(ModelError):
            graphs.append(model.functions[name])
    for graph in graphs:
        known = {*graph.nodes, *(name for name, _ in graph.arguments)}
        assert all(name in known for name, _ in graph.results)
        for node in graph.nodes.values():
            assert all(name in known for name, _ in node.inputs)
            with contextlib.suppress(ModelError):
                dict(node.attrs)
    for path in model.assets.values():
        model.read_asset(path)


def count_refusals(read, samples, error=ModelError):
    refused = 0
    for sample in samples:
        try:
            read(sample)
        except error:
            refused += 1
    return refused


@pytest.mark.parametrize("fixture", ["tf1_copy", "tf2_model", "callable_model"])
def test_saved_models(request, tmp_path, fixture):
    file = shutil.copytree(request.getfixturevalue(fixture), tmp_path / "m") / "saved_model.pb"

    def read(data):
        file.write_bytes(data)
        use(read_model(file.parent))

    assert 0 < count_refusals(read, mutants("SavedModel", file.read_bytes())) < ROUNDS


@pytest.mark.parametrize("target", ["file", "block", "snappy block", "entry"])
def test_checkpoints(tmp_path, target):
    grid = np.arange(6.0).reshape(3, 2)
    expected = {"grid": grid, "words": WORDS, "cut": grid}
    halves = [("cut", "3 2 0,1:-", grid[:1]), ("cut", "3 2 1,2:-", grid[1:])]
    save(tmp_path / "c", [("grid", "", grid), ("words", "", WORDS), *halves])
    files = {path: path.read_bytes() for path in sorted(tmp_path.iterdir())}
    index = tmp_path / "c.index"
    table = read_table(files[index])

    def mutant(rng):
        if target == "file":
            path = rng.choice(list(files))
            return {path: mutate_bytes(files[path], rng)}
        if target == "entry":
            key = rng.choice(list(table))
            name = "BundleEntryProto" if key else "BundleHeaderProto"
            entry = protos.parse_binary(name, table[key], "the sample")
            mutate_message(entry, rng)
            return {index: write_table(table | {key: entry.SerializeToString()})}

        def damage(block):
            return mutate_bytes(block, rng) if rng.random() < 0.2 else block

        return {index: write_table(table, target == "snappy block", damage)}

    def read(seed):
        for path, data in (files | mutant(random.Random(seed))).items():
            path.write_bytes(data)
        checkpoint = Checkpoint(Folder(tmp_path), "c")
        found = {key: checkpoint.read(key).tolist() for key in checkpoint.keys()}  # noqa: SIM118
        if target == "file":  # the checksums were not repaired, so what loads is right
            assert found == {key: value.tolist() for key, value in expected.items()}

    assert count_refusals(read, range(ROUNDS)) > 0


@pytest.mark.parametrize("compress", [False, True])
def test_tfrecords(compress):
    records, file = [b"first", b"", b"third" * 30], io.BytesIO()
    write_records(file, records, compress)

    def read(seed):
        found = list(read_records(io.BytesIO(mutate_bytes(file.getvalue(), random.Random(seed)))))
        assert found == records[: len(found)]

    assert count_refusals(read, range(ROUNDS), InputError) > 0
