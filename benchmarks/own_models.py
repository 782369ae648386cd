"""Models that the benchmark makes for itself, each with a way to draw requests."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.kernel_peers import optional
from sparsejit.converter.protos.examples import encode_example

Request = dict[str, np.ndarray]
TABLE_ROWS, WIDTH, IDS_PER_ROW = 100_000, 64, 20


@dataclass(frozen=True)
class Subject:
    name: str
    path: Path
    draw: Callable[[int], Request]  # a request of this batch size
    signature: str | None = None
    outputs: list[str] | None = None
    target: float | None = None
    batches: tuple[int, ...] = (1, 20, 32, 300, 512)


def save(tf: Any, folder: Path, serve: Any, specs: list[Any], **state: Any) -> Path:
    root = tf.Module()
    root.state = state
    function = tf.function(serve, input_signature=specs, autograph=False)
    tf.saved_model.save(root, str(folder), signatures=function)
    return folder


def safe_lookup(tf: Any, folder: Path) -> Subject:
    rng = np.random.default_rng(0)
    table = tf.Variable(rng.standard_normal((TABLE_ROWS, WIDTH), np.float32))

    def serve(ids: Any) -> dict[str, Any]:
        return {"embedding": tf.nn.safe_embedding_lookup_sparse(table, ids)}

    def draw(batch: int) -> Request:
        counts = rng.poisson(IDS_PER_ROW, batch)
        rows = np.repeat(np.arange(batch), counts)
        columns = np.arange(len(rows)) - np.repeat(np.cumsum(counts) - counts, counts)
        return {
            "ids": np.stack([rows, columns], 1),
            "ids_1": rng.integers(TABLE_ROWS, size=len(rows)),
            "ids_2": np.array([batch, counts.max()]),
        }

    path = save(tf, folder, serve, [tf.SparseTensorSpec([None, None], tf.int64)], table=table)
    return Subject("safe_embedding_lookup_sparse", path, draw, target=5)


def hashed_features(tf: Any, folder: Path) -> Subject:
    """tf.Example in: twelve lists of strings, hashed and embedded, then two dense layers."""
    rng, names = np.random.default_rng(1), [f"feature_{i}" for i in range(12)]
    shapes = [(10_000, 16)] * len(names) + [(16 * len(names) + 4, 128), (128, 1)]
    weights = [tf.Variable(0.1 * rng.standard_normal(shape, np.float32)) for shape in shapes]

    def serve(examples: Any) -> dict[str, Any]:
        lists = dict.fromkeys(names, tf.io.VarLenFeature(tf.string))
        parsed = tf.io.parse_example(
            examples, lists | {"x": tf.io.FixedLenFeature([4], tf.float32)}
        )
        columns = [parsed["x"]]
        for name, table in zip(names, weights, strict=False):
            ids = tf.strings.to_hash_bucket_fast(parsed[name].values, 10_000)
            columns.append(tf.nn.safe_embedding_lookup_sparse(table, parsed[name].with_values(ids)))
        hidden = tf.nn.relu(tf.concat(columns, 1) @ weights[-2])
        return {"score": tf.sigmoid(hidden @ weights[-1])}

    def record() -> bytes:
        lists = {
            n: [b"v%d" % v for v in rng.integers(10**6, size=rng.integers(1, 5))] for n in names
        }
        return encode_example(lists | {"x": rng.standard_normal(4, np.float32)})

    path = save(tf, folder, serve, [tf.TensorSpec([None], tf.string)], weights=weights)
    return Subject(
        "hashed features from tf.Example",
        path,
        lambda batch: {"examples": np.array([record() for _ in range(batch)], object)},
    )


def mini_lm(folder: Path) -> Subject | None:
    """A public ONNX sentence encoder, if it can be downloaded."""
    if (hub := optional("huggingface_hub")) is None:
        return None
    try:
        path = Path(hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    except (OSError, hub.errors.HfHubHTTPError) as error:
        print(f"all-MiniLM-L6-v2 is left out: {error}")
        return None
    (folder / "model.onnx").write_bytes(path.read_bytes())

    def draw(batch: int) -> Request:
        tokens = np.random.default_rng(batch).integers(1000, 30_000, (batch, 64))
        return {"input_ids": tokens, "attention_mask": tokens * 0 + 1, "token_type_ids": tokens * 0}

    return Subject("all-MiniLM-L6-v2, 64 tokens", folder / "model.onnx", draw, batches=(1, 8, 32))
