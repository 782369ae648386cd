"""`run` on files of rows, and the formats that it writes."""

import gzip
import io
import json
import os
import random
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import pytest

from sparsejit.converter import ir
from sparsejit.converter.ir import FLOAT32, INT64, STRING, Spec
from sparsejit.converter.ir.ops.records import Feature, parse
from sparsejit.converter.protos.examples import encode_example
from sparsejit.converter.tf.files.tfrecord import write_records
from tests.cli import models
from tests.cli.models import shop_record, shop_result

VECTOR = Spec(FLOAT32, (None,))
LISTS = Spec(INT64, (None, None), sparse=True)


def tfrecord(records, compress=False):
    write_records(buffer := io.BytesIO(), records, compress)
    return buffer.getvalue()


def npz(**arrays):
    np.savez_compressed(buffer := io.BytesIO(), **arrays)
    return buffer.getvalue()


def jsonl(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def shop_file(name, count):
    rows = [
        {"item": n, "age": n + 0.5, "tags": shop_result(n)["tags"]["values"]} for n in range(count)
    ]
    if "jsonl" in name:
        return jsonl(*rows).encode()
    if "csv" in name:
        cells = (f"{r['item']};{r['age']};;{json.dumps(r['tags'])}\n" for r in rows)
        return ("item;age;home_city;tags\n" + "".join(cells)).encode()
    return tfrecord(map(shop_record, range(count)))


@pytest.mark.parametrize(
    "name", ["a.tfrecord", "a.tfrecord.gz", "a-00000-of-00002", "a.jsonl", "a.jsonl.gz", "a.csv.gz"]
)
def test_each_format_gives_every_row_in_order(score, shop, name):
    contents = gzip.compress(shop_file(name, 11)) if name.endswith("gz") else shop_file(name, 11)
    outcome = score(shop, name, contents, "--batch-size", 4)
    assert outcome.rows() == [shop_result(n) for n in range(11)]
    assert outcome.err.startswith("scored 11 records")


def test_columns_in_batches_are_those_of_one_request(score, shop):
    records = [
        encode_example({"item": n, "home_city": "x" * n, "tags": ["t"] * (n % 3)}) for n in range(7)
    ]
    request = json.dumps({"inputs": [record.decode() for record in records]})
    whole = score(shop, "r.json", request).json()
    batched = ["a.tfrecord", tfrecord(records), "--batch-size", 3]
    assert score(shop, *batched, "--format", "json").json() == whole
    assert score(shop, *batched, "-o", "out.npz").status == 0
    saved = np.load("out.npz", allow_pickle=False)
    assert (saved["price"].dtype, saved["city"].dtype) == (np.float32, "S6")
    as_text = {k: x.astype(str) if x.dtype.kind == "S" else x for k, x in saved.items()}
    assert {name: x.tolist() for name, x in as_text.items()} == whole["outputs"]


def test_a_file_with_no_rows(score, shop):
    outcome = score(shop, "a.csv", "item\n")
    assert outcome.rows() == [] and "a.csv has no records" in outcome.err
    assert score(shop, "a.jsonl", "", "--format", "json").json()["outputs"]["price"] == []
    assert score(shop, "a.tfrecord", b"", "-o", "out.npz").status == 0
    assert np.load("out.npz")["tags/indices"].shape == (0, 2)


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (b"\xff\xff", "it is not a serialized tf.example"),
        (encode_example({"age": 1.0}), "item"),
        (encode_example({"item": 777}), "777"),
    ],
    ids=["malformed", "incomplete", "failing in the program"],
)
def test_a_bad_record_is_named_and_the_old_output_stays(score, shop, bad, cause):
    records = [bad if n in (6, 9) else shop_record(n) for n in range(12)]
    Path("out.npz").write_text("old")
    error = score(shop, "a.tfrecord", tfrecord(records), "--batch-size", 4, "-o", "out.npz").error()
    assert "record 7 of a.tfrecord" in error and cause in error.lower() and "record 0" not in error
    assert Path("out.npz").read_text() == "old"
    assert sorted(os.listdir()) == ["a.tfrecord", "out.npz"]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('{"item": 1', "not valid JSON"),
        ('{"item": 1.5}', "1.5"),
        ('{"item": "one"}', "'one'"),
        ('{"item": 1, "tags": [2]}', "strings"),
        ('{"item": 1, "ITEM": 2}', "more than once"),
        ('{"features": {"item": 1}}', "none of which"),
        ('{"item": 1, "examples": ""}', "not both"),
        ('{"item": ' + "[" * 900 + "]" * 900 + "}", "record"),
    ],
    ids=lambda text: text[:24],
)
def test_a_bad_line_is_named(score, shop, line, cause):
    error = score(shop, "a.jsonl", f"\n\n{line}\n").error()
    assert "record 1 (line 3) of a.jsonl" in error and cause in error


def test_json_rows_are_typed_by_the_parse_spec(score, shop):
    serialized = shop_record(0).decode()
    rows = [{"Item": 4.0, "age": 30, "tags": "x", "home_city": None, "tagz": 1}, serialized]
    outcome = score(shop, "a.jsonl", jsonl(*rows, {"examples": serialized}))
    first = {"price": 1, "age": 30, "city": "?", "tags": {"indices": [[0]], "values": ["x"]}}
    assert outcome.rows() == [first, shop_result(0), shop_result(0)]
    assert "does not read 'tagz'" in outcome.err


def test_rows_in_one_json_document(score, shop, tmp_path):
    rows = [{"item": 4}, {"item": 8, "age": 3}]
    for body in (rows, {"instances": rows}):
        outputs = score(shop, "a.json", json.dumps(body)).json()["outputs"]
        assert (outputs["price"], outputs["age"]) == ([1, 2], [-1, 3])
    outputs = score(models.identity(tmp_path, LISTS), "a.json", '{"instances": [[], [5]]}').json()
    assert outputs["outputs"] == {"y/indices": [[1, 0]], "y/values": [5], "y/dense_shape": [2, 1]}


def test_named_inputs_from_json_tfrecord_and_npz(score, echo):
    rows = [
        {"id": 2**60 + 1, "price": 0.5, "name": "é", "pair": [1.0, 2.0], "clicks": [7, 8]},
        {"id": -1, "price": [2.0], "name": "", "pair": [3.0, 4.0], "clicks": [9, 0]},
    ]
    want = [
        row | {"price": [price], "clicks": {"indices": [[0], [1]], "values": row["clicks"]}}
        for row, price in zip(rows, [0.5, 2], strict=True)
    ]
    assert score(echo, "a.jsonl", jsonl(*rows)).rows() == want
    assert score(echo, "a.tfrecord", tfrecord(map(encode_example, rows))).rows() == want
    arrays = {name: np.array([row[name] for row in rows]) for name in ("id", "name", "clicks")}
    pair = np.asfortranarray(np.array([[1, 2], [3, 4]], ">f4"))
    contents = npz(**arrays, pair=pair, price=np.array([0.5, 2]))
    assert score(echo, "a.npz", contents, "--batch-size", 1, "--format", "jsonl").rows() == want
    assert "no value for 'id'" in score(echo, "a.jsonl", jsonl(rows[0] | {"id": None})).error()


@pytest.mark.parametrize(
    ("shape", "rows", "indices", "dense_shape"),
    [
        ((None, None), [[5, 6], [], [7]], [[0, 0], [0, 1], [2, 0]], [3, 2]),
        ((None, 9), [{"indices": [8, 2], "values": [5, 6]}, 7], [[0, 8], [0, 2], [1, 0]], [2, 9]),
        (
            (None, None, None),
            [[[5], [6]], [[], [], [7]]],
            [[0, 0, 0], [0, 1, 0], [1, 2, 0]],
            [2, 3, 1],
        ),
    ],
)
def test_sparse_rows(score, tmp_path, shape, rows, indices, dense_shape):
    model = models.identity(tmp_path, Spec(INT64, shape, sparse=True))
    outputs = score(model, "a.jsonl", jsonl(*rows), "--format", "json").json()["outputs"]
    assert outputs == {"y/indices": indices, "y/values": [5, 6, 7], "y/dense_shape": dense_shape}


@pytest.mark.parametrize(
    "row", [[1, 2, 3], {"indices": [-1], "values": [1]}, {"indices": [0], "values": [1, 2]}, [[1]]]
)
def test_a_sparse_row_that_does_not_fit(score, tmp_path, row):
    model = models.identity(tmp_path, Spec(INT64, (None, 2), sparse=True))
    assert "record 2 of" in score(model, "a.jsonl", jsonl([1], row)).error()


@pytest.mark.parametrize("shape", [(None, None), (1, None), None])
def test_dense_rows_of_different_lengths_are_not_padded(score, tmp_path, shape):
    model, rows = models.identity(tmp_path, Spec(INT64, shape)), [[1], [2, 3], [4, 5], []]
    assert score(model, "a.jsonl", jsonl(*rows)).rows() == [{"y": row} for row in rows]
    assert "one array cannot hold" in score(model, "a.jsonl", jsonl(*rows), "-o", "o.npz").error()


def test_a_model_of_one_sequence_example_runs_row_by_row(score, tmp_path):
    def function(record):
        steps = Feature(b"steps", INT64, "padded", (2,), in_list=True)
        [user], [values, _] = parse(record, [Feature(b"user", STRING, "fixed"), steps], True)
        return {"user": user, "steps": values}

    model = models.save(tmp_path / "m.sjit", function, record=Spec(STRING, ()))
    rows = [{"user": "a", "steps": [[1, 2], [3, 4]]}, {"user": "b", "steps": [[5, 6]]}]
    assert score(model, "a.jsonl", jsonl(*rows)).rows() == rows


@pytest.mark.parametrize("rows", [[[1, 2], [3]], [[1], [2, 3], []]], ids=["plainly", "by chance"])
def test_outputs_that_are_not_one_per_row_are_refused(score, tmp_path, rows):
    model = models.save(tmp_path / "m.sjit", lambda x: {"flat": x[1]}, x=LISTS)
    outcome = score(model, "a.jsonl", jsonl(*rows))
    assert "output 'flat' is not one per row" in outcome.error() and outcome.out == ""


def test_rows_that_depend_on_each_other_are_pointed_out(score, tmp_path):
    model = models.save(tmp_path / "m.sjit", lambda x: {"y": x / ir.reduce_sum(x, 0)}, x=VECTOR)
    assert "'y' depends on the other rows" in score(model, "a.jsonl", "1\n2\n3\n").err


def test_an_input_with_no_rows_is_refused(score, tmp_path):
    model = models.save(tmp_path / "m.sjit", lambda **x: x, x=VECTOR, k=Spec(INT64, ()))
    assert "input 'k' (int64[]) has no axis" in score(model, "a.csv", "x,k\n1,2\n").error()
    outputs = score(model, "a.npz", npz(x=np.ones(2), k=3)).json()["outputs"]
    assert outputs == {"x": [1, 1], "k": 3}


def test_an_npz_that_is_not_rows_is_one_request(score, tmp_path):
    total = models.save(tmp_path / "m.sjit", lambda x: {"y": ir.reduce_sum(x, 0)}, x=VECTOR)
    assert score(total, "a.npz", npz(arr_0=np.ones(3))).json() == {"outputs": {"y": 3}}
    parts = {"indices": [[0, 1], [4, 0]], "values": [5, 6], "dense_shape": [5, 2]}
    contents = npz(**{f"x/{part}": x for part, x in parts.items()})
    outputs = score(models.identity(tmp_path, LISTS), "a.npz", contents, "--batch-size", 1).json()
    assert outputs == {"outputs": {f"y/{part}": x for part, x in parts.items()}}


def test_bad_npz_files(score, tmp_path):
    model = models.identity(tmp_path, Spec(INT64, (None,)))
    assert "pickled" in score(model, "a.npz", npz(x=np.array([{}]))).error()
    assert "record 3 of" in score(model, "a.npz", npz(x=[1, 2, 2.5, 4])).error()
    with (
        zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive,
        archive.open("x.npy", "w") as file,
    ):
        header = {"descr": "<i8", "fortran_order": False, "shape": (10**12,)}
        np.lib.format.write_array_header_1_0(file, header)
    assert "not that of shape" in score(model, "a.npz", buffer.getvalue()).error()


def test_a_string_that_npz_would_change_is_refused(score, tmp_path):
    model = models.identity(tmp_path, Spec(STRING, (None,)))
    assert "zero byte" in score(model, "a.jsonl", jsonl("a\0"), "-o", "out.npz").error()


def test_damaged_files_fail_cleanly(score, echo):
    row = {"id": 1, "price": 0.5, "name": "n", "pair": [1.0, 2.0], "clicks": [7]}
    np.savez(stored := io.BytesIO(), **{name: [value] for name, value in row.items()})
    samples = {
        "a.npz": stored.getvalue(),
        "a.jsonl": jsonl(row, row | {"clicks": {"indices": [3], "values": [1]}}).encode(),
        "a.csv": b'id,price,name,pair,clicks\n1,0.5,"n","[1, 2]",[7]\n2,1e3,m,"[3, 4]",\n',
        "a.jsonl.gz": gzip.compress(jsonl(row).encode(), mtime=0),
    }
    rng, failures = random.Random(0), 0
    for name, sample in samples.items():
        for _ in range(40):
            at = rng.randrange(len(sample))
            flipped = bytes([sample[at] ^ 1 << rng.randrange(8)])
            outcome = score(echo, name, sample[:at] + rng.choice([b"", flipped + sample[at + 1 :]]))
            failures += bool(outcome.status and outcome.error())
    assert failures > 100


@pytest.mark.parametrize("out", ["out.json", "out.jsonl", "out.npz"])
def test_memory_does_not_grow_with_the_file(sparsejit, tmp_path, out):
    model = models.identity(tmp_path, Spec(STRING, (None,)))

    def peak(rows):
        Path("a.jsonl").write_text(jsonl("x" * 20_000) * rows)
        tracemalloc.start()
        try:
            assert sparsejit("run", model, "a.jsonl", "-o", out, "--batch-size", 10).status == 0
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(400) < peak(40) + 1_000_000  # the larger file has 7 MB more


def test_ranking_lists_are_given_whole_and_never_built_from_columns(score, tmp_path):
    def ranker(lists):
        _, documents = ir.messages.decode_fields(lists, b"", fields=[(1, "bytes", True)])
        [(x,)] = parse(documents[:, 0], [Feature(b"x", INT64, "fixed")])
        return {"first": x}

    model = models.save(tmp_path / "ranker.sjit", ranker, lists=Spec(STRING, (None,)))
    documents = [encode_example({"x": x}) for x in (3, 5)]
    lists = [bytes([10, len(document)]) + document for document in documents]
    assert score(model, "a.tfrecord", tfrecord(lists)).rows() == [{"first": 3}, {"first": 5}]
    assert "lists" in score(model, "a.csv", "x\n3\n").error()
