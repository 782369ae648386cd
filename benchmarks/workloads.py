"""Eight TensorFlow models of production size and shape, each with its kind of traffic.

A workload is a function that takes a `Maker` and gives the serving function, and a `Draw`.
"""

import functools
import hashlib
import itertools
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.random import Generator

import sparsejit
from benchmarks.own_models import save, sparse_ids
from benchmarks.subjects import LONG_ROW, Draw, Request, Subject
from sparsejit.converter.protos.examples import encode_example

Serve = Callable[..., dict[str, Any]]

_EXPORTS = Path(__file__).parent.parent / "build" / "workloads"
_LONGEST = 59  # items in a history, and words in a text


class Maker:
    """Makes a model's seeded weights, and keeps all that is to be saved with it."""

    def __init__(self, tf: Any) -> None:
        self.tf, self.kept, self._rng = tf, list[Any](), np.random.default_rng(1)

    def keep(self, resource: Any) -> Any:
        self.kept.append(resource)
        return resource

    def weights(self, *shape: int) -> Any:
        values = self._rng.standard_normal(shape) / np.sqrt(shape[-1])
        return self.keep(self.tf.Variable(values.astype(np.float32)))

    def mlp(self, *widths: int) -> Callable[[Any], Any]:
        layers = [(self.weights(m, n), self.weights(n)) for m, n in itertools.pairwise(widths)]

        def forward(x: Any) -> Any:
            for depth, (kernel, bias) in enumerate(layers):
                x = self.tf.matmul(self.tf.nn.relu(x) if depth else x, kernel) * 0.3 + bias
            return x

        return forward


_COLUMN_KINDS = ["string", "string", "int64", "float32"]
_COLUMN_ROWS = 5000


def _columns(count: int, make: Maker) -> Serve:
    """Embedding columns from tf.Example: hashed strings, ids and bucketized numbers."""
    tf = make.tf
    widths = [(8, 16, 12)[number % 3] for number in range(count)]
    tables = [make.weights(_COLUMN_ROWS, width) for width in widths]
    head = make.mlp(sum(widths), 128, 64, 1)
    one_number = tf.io.FixedLenFeature([1], tf.float32, [0.0])
    features = {
        f"f{number}": one_number if kind == "float32" else tf.io.VarLenFeature(tf.as_dtype(kind))
        for number, kind in enumerate(_COLUMN_KINDS * (count // 4))
    }

    def embed(number: int, column: Any) -> Any:
        if column.dtype == tf.float32:
            boundaries = np.linspace(0, 1, 20).tolist()
            buckets = tf.raw_ops.Bucketize(input=column[:, 0], boundaries=boundaries)
            return tf.gather(tables[number], buckets)
        if column.dtype == tf.string:
            ids = tf.strings.to_hash_bucket_fast(column.values, _COLUMN_ROWS)
        else:
            ids = column.values % _COLUMN_ROWS
        return tf.nn.safe_embedding_lookup_sparse(
            tables[number], column.with_values(ids), combiner=("mean", "sum", "sqrtn")[number % 3]
        )

    def serve(examples: Any) -> dict[str, Any]:
        parsed = tf.io.parse_example(examples, features)
        embedded = [embed(number, parsed[name]) for number, name in enumerate(features)]
        return {"y": tf.sigmoid(head(tf.concat(embedded, 1)))}

    return serve


@functools.cache
def _columns_record(count: int, seed: int) -> bytes:
    rng, features = np.random.default_rng(seed), dict[str, Any]()
    for number, kind in enumerate(_COLUMN_KINDS * (count // 4)):
        ids = rng.integers(10**6, size=rng.integers(3 if number % 5 else 9))
        if kind == "float32":
            features[f"f{number}"] = rng.random()
        elif ids.size:
            features[f"f{number}"] = ids if kind == "int64" else [b"v%d" % id for id in ids]
    return encode_example(features)


def _draw_columns(count: int, rng: Generator, batch: int) -> Request:
    """At most 24 distinct records. They come from a stock of 1,000, since each is slow to write."""
    distinct = rng.choice(1000, min(batch, 24), replace=False)
    seeds = rng.choice(distinct, batch).tolist()
    return {"examples": np.array([_columns_record(count, seed) for seed in seeds], object)}


def _dlrm(make: Maker) -> Serve:
    """26 one-hot tables, a dot interaction and two MLPs."""
    tf, tables = make.tf, [make.weights(40_000, 32) for _ in range(26)]
    vectors = len(tables) + 1
    below_diagonal = np.flatnonzero(np.tri(vectors, k=-1))
    bottom, top = make.mlp(13, 256, 64, 32), make.mlp(32 + len(below_diagonal), 512, 256, 1)

    def serve(dense: Any, ids: Any) -> dict[str, Any]:
        summary = bottom(dense)
        found = [tf.gather(table, ids[:, number]) for number, table in enumerate(tables)]
        stacked = tf.stack([summary, *found], 1)
        products = tf.reshape(tf.matmul(stacked, stacked, transpose_b=True), [-1, vectors**2])
        pairs = tf.gather(products, below_diagonal, axis=1)
        return {"y": tf.sigmoid(top(tf.concat([summary, pairs], 1)))}

    return serve


def _draw_dlrm(rng: Generator, batch: int) -> Request:
    dense = rng.random((batch, 13), np.float32)
    return {"dense": dense, "ids": rng.integers(40_000, size=(batch, 26))}


def _din(make: Maker) -> Serve:
    """Attention over a ragged history."""
    tf, table = make.tf, make.weights(200_000, 32)
    attention, head = make.mlp(128, 64, 1), make.mlp(64, 128, 1)

    def serve(history: Any, lengths: Any, item: Any) -> dict[str, Any]:
        padded = tf.RaggedTensor.from_row_lengths(history, lengths).to_tensor()
        seen, candidate = tf.gather(table, padded), tf.gather(table, item)
        beside = tf.broadcast_to(candidate[:, None], tf.shape(seen))
        logits = attention(tf.concat([seen, beside, seen - beside, seen * beside], 2))[..., 0]
        shares = tf.nn.softmax(tf.where(tf.sequence_mask(lengths), logits, -1e9))
        interest = tf.einsum("bt,btd->bd", shares, seen)
        return {"y": tf.sigmoid(head(tf.concat([interest, candidate], 1)))}

    return serve


def _draw_din(rng: Generator, batch: int) -> Request:
    lengths = rng.integers(1, _LONGEST + 1, batch)
    history, item = rng.integers(200_000, size=lengths.sum()), rng.integers(200_000, size=batch)
    return {"history": history, "lengths": lengths, "item": item}


def _lengthen_din(request: Request) -> Request:
    lengths = np.append(request["lengths"][:-1], LONG_ROW)
    return request | {"history": np.resize(request["history"], lengths.sum()), "lengths": lengths}


def _retrieval(make: Maker) -> Serve:
    """From a user's name to the best 100 of 100,000 titles."""
    tf, names = make.tf, [f"user{number}" for number in range(50_000)]
    numbered = tf.lookup.KeyValueTensorInitializer(names, np.arange(1, len(names) + 1))
    user_ids = make.keep(tf.lookup.StaticHashTable(numbered, 0))
    titles = make.keep(tf.Variable([f"title{number}" for number in range(100_000)]))
    users, items = make.weights(len(names) + 1, 32), make.weights(100_000, 32)

    def serve(user: Any) -> dict[str, Any]:
        affinity = tf.matmul(tf.gather(users, user_ids.lookup(user)), items, transpose_b=True)
        scores, places = tf.math.top_k(affinity, 100)
        return {"scores": scores, "first": tf.gather(titles, places[:, 0])}

    return serve


def _draw_retrieval(rng: Generator, batch: int) -> Request:
    return {"user": np.array([b"user%d" % n for n in rng.integers(60_000, size=batch)], object)}


def _graph(make: Maker) -> Serve:
    """Two rounds of message passing."""
    tf, rounds = make.tf, [make.mlp(128, 64) for _ in range(2)]

    def serve(x: Any, source: Any, target: Any) -> dict[str, Any]:
        for update in rounds:
            received = tf.math.unsorted_segment_mean(tf.gather(x, source), target, tf.shape(x)[0])
            x = tf.nn.relu(update(tf.concat([x, received], 1)))
        return {"y": x}

    return serve


def _draw_graph(rng: Generator, batch: int) -> Request:
    """A row of the batch is 50 nodes and 500 edges."""
    nodes = 50 * batch
    source, target = rng.integers(nodes, size=(2, 10 * nodes), dtype=np.int32)
    return {"x": rng.random((nodes, 64), np.float32), "source": source, "target": target}


def _text(make: Maker) -> Serve:
    """From raw text, through hashed words and pairs of words, to a mean embedding."""
    tf, table, head = make.tf, make.weights(100_000, 32), make.mlp(32, 4)

    def serve(text: Any) -> dict[str, Any]:
        plain = tf.strings.regex_replace(tf.strings.lower(text), r"[^\w\s]", "")
        grams = tf.strings.ngrams(tf.strings.split(plain), [1, 2])
        embedded = tf.gather(table, tf.strings.to_hash_bucket_fast(grams, 100_000))
        return {"y": tf.nn.softmax(head(tf.reduce_mean(embedded, 1)))}

    return serve


def _draw_text(rng: Generator, batch: int) -> Request:
    rows = (rng.integers(9000, size=n).tolist() for n in rng.integers(3, _LONGEST + 1, batch))
    return {"text": np.array([b" ".join(b"Word%d," % n for n in row) for row in rows], object)}


def _per_row(make: Maker) -> Serve:
    """`map_fn` over records, each of which is parsed and looked up by itself."""
    tf, table, head = make.tf, make.weights(20_000, 16), make.mlp(17, 32, 1)
    features = {
        "tags": tf.io.VarLenFeature(tf.string),
        "age": tf.io.FixedLenFeature([1], tf.float32),
    }

    def embed(record: Any) -> Any:
        parsed = tf.io.parse_single_example(record, features)
        ids = tf.strings.to_hash_bucket_fast(parsed["tags"].values, 20_000)
        return tf.concat([tf.reduce_sum(tf.gather(table, ids), 0), parsed["age"]], 0)

    return lambda examples: {"y": head(tf.map_fn(embed, examples, fn_output_signature=tf.float32))}


def _draw_per_row(rng: Generator, batch: int) -> Request:
    tags = ([b"t%d" % n for n in rng.integers(999, size=k)] for k in rng.integers(1, 9, batch))
    records = [encode_example({"tags": row, "age": rng.random()}) for row in tags]
    return {"examples": np.array(records, object)}


def _lookup(make: Maker) -> Serve:
    """`safe_embedding_lookup_sparse` alone, on three plain tensors."""
    tf, table = make.tf, make.weights(100_000, 64)
    return lambda indices, ids, shape: {
        "y": tf.nn.safe_embedding_lookup_sparse(table, tf.SparseTensor(indices, ids, shape))
    }


def _draw_lookup(rng: Generator, batch: int) -> Request:
    return dict(zip(("indices", "ids", "shape"), sparse_ids(rng, batch), strict=True))


@dataclass(frozen=True)
class Workload:
    define: Callable[[Maker], Serve]
    inputs: Mapping[str, tuple[Any, ...]]  # the dtype, then the dimensions
    draw: Draw
    lengthen: Callable[[Request], Request] | None = None


_STRINGS, _IDS, _NODES = ("string", None), ("int64", None), ("int32", None)


def with_columns(count: int) -> Workload:
    define, draw = (functools.partial(f, count) for f in (_columns, _draw_columns))
    return Workload(define, {"examples": _STRINGS}, draw)


ALL = {
    "columns": with_columns(200),
    "dlrm": Workload(_dlrm, {"dense": ("float32", None, 13), "ids": (*_IDS, 26)}, _draw_dlrm),
    "din": Workload(
        _din, {"history": _IDS, "lengths": _IDS, "item": _IDS}, _draw_din, _lengthen_din
    ),
    "retrieval": Workload(_retrieval, {"user": _STRINGS}, _draw_retrieval),
    "graph": Workload(
        _graph, {"x": ("float32", None, 64), "source": _NODES, "target": _NODES}, _draw_graph
    ),
    "text": Workload(_text, {"text": _STRINGS}, _draw_text),
    "per_row": Workload(_per_row, {"examples": _STRINGS}, _draw_per_row),
    "lookup": Workload(
        _lookup, {"indices": (*_IDS, 2), "ids": _IDS, "shape": ("int64", 2)}, _draw_lookup
    ),
}


def _prefix(name: str) -> str:
    return f"{name}-{hashlib.sha256(Path(__file__).read_bytes()).hexdigest()[:8]}-"


def _subject(name: str, path: Path, workload: Workload) -> Subject:
    return Subject(name, path, workload.draw, batches=(1, 40, 300), lengthen=workload.lengthen)


def build(tf: Any, name: str, workload: Workload | None = None) -> Subject:
    """Exporting is slow, so a model is kept until this file or TensorFlow changes."""
    workload = workload or ALL[name]
    if not (path := _EXPORTS / f"{_prefix(name)}{tf.__version__}").exists():
        _EXPORTS.mkdir(parents=True, exist_ok=True)
        specs = [tf.TensorSpec(dims, dtype, key) for key, (dtype, *dims) in workload.inputs.items()]
        serve = workload.define(make := Maker(tf))
        with tempfile.TemporaryDirectory(dir=_EXPORTS) as staging:
            save(tf, Path(staging, name), serve, specs, kept=make.kept).rename(path)
    return _subject(name, path, workload)


def exported(name: str) -> Subject:
    """For a host with no TensorFlow, to which the exports have been copied."""
    path = max(_EXPORTS.glob(f"{_prefix(name)}*"), default=None)
    if path is None:
        raise sparsejit.Error("build/workloads has no export by this version")
    return _subject(name, path, ALL[name])
