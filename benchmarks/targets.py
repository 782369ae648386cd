"""The speed that each model is meant to reach, as a multiple of that of its own runtime."""


def _at_usual_batches(*speeds: float) -> dict[int, float]:
    return dict(zip((1, 40, 300), speeds if len(speeds) > 1 else speeds * 3, strict=True))


# By batch size. Those after `lookup` are recordings, which go by the name of their folder.
SPEED: dict[str, dict[int, float]] = {
    "safe_embedding_lookup_sparse": dict.fromkeys((1, 20, 32, 300, 512), 5),
    "lightgbm": {1: 1, 1000: 1},
    "pytorch_dlrm": {256: 2, 2048: 2},
    "pytorch_dlrm_legacy": {256: 2, 2048: 2},
    "columns": _at_usual_batches(8, 5, 3),
    "retrieval": _at_usual_batches(1.5, 3, 3),
    "din": _at_usual_batches(1.2),
    "dlrm": _at_usual_batches(2, 1.2, 1.2),
    "text": _at_usual_batches(2),
    "per_row": _at_usual_batches(2),
    "graph": _at_usual_batches(2, 4, 5),
    "lookup": _at_usual_batches(2, 3, 5),
    "tfx_taxi_wide_deep": _at_usual_batches(4),
    "est_wide_deep": _at_usual_batches(3),
    "tfr_elwc_dense": _at_usual_batches(2),
    "ml4ir_ranking": _at_usual_batches(2),
    "keras3_preprocessing": _at_usual_batches(2),
    "deepctr_din": _at_usual_batches(2),
}

# Other converters can take these to ONNX, so onnxruntime on our export counts as a peer too.
AGAINST_EXPORT = ("din", "dlrm")

# With four threads calling.
THREADED = {"tfx_taxi_wide_deep": 3, "est_wide_deep": 3, "columns": 3, "text": 2}
