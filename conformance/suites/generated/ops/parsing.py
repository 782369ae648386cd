"""tf.Example and tf.SequenceExample records."""

from typing import Any

import numpy as np
import tensorflow as tf

from sparsejit.conformance.suites.generated.draws import Call, Draw, Fed, Table, call, fed, through

_LISTS = {"float32": "float_list", "int64": "int64_list", "string": "bytes_list"}
_NONE = np.empty(0, object)


def _records(d: Draw, shape: list[int], dtype: str) -> Fed:
    """With the features "any" and "pair", and in a SequenceExample the lists of the same names."""

    def fill(feature: Any, name: str) -> None:
        count = d.integer(0, 3) if name == "any" else 2
        count = d.mostly(count, count, count, count, 1)
        getattr(feature, _LISTS[dtype]).value.extend(d.values([count], dtype, wild=True).tolist())

    def record() -> bytes:
        message = tf.train.SequenceExample()  # an Example is its first field
        for name in ("any", "pair", "unread"):
            if d.integer(0, 3):
                fill(message.context.feature[name], name)
            for _ in range(d.integer(0, 2) * ("Sequence" in d.op)):
                fill(message.feature_lists.feature_list[name].feature.add(), name)
        serialized: bytes = message.SerializeToString(deterministic=True)
        return serialized

    records = np.array([record() for _ in range(int(np.prod(shape)))], object)
    return fed(d.spoiled(records, b"\x0a\x7fcut short"), shape)


def _examples(d: Draw) -> Call:
    dtype = d.pick(*_LISTS)
    default = d.fixed.values([2], dtype)
    attrs = {"sparse_types": [dtype], "dense_shapes": [[2]]}
    if d.op == "ParseExample":
        return call(_records(d, [d.size()], dtype), _NONE, ["any"], ["pair"], [default], **attrs)
    if d.op == "ParseSingleExample":
        keys = {"num_sparse": 1, "sparse_keys": ["any"], "dense_keys": ["pair"]}
        return call(_records(d, [], dtype), [default], **keys, **attrs)
    feature = d.pick(
        tf.io.VarLenFeature(dtype),
        tf.io.RaggedFeature(dtype),
        tf.io.FixedLenSequenceFeature([], dtype, allow_missing=True),
    )
    features = {"any": feature, "pair": tf.io.FixedLenFeature([2], dtype, default)}
    return through(lambda x: tf.io.parse_example(x, features), _records(d, d.shape(0, 1), dtype))


def _sequences(d: Draw) -> Call:
    dtype = d.pick(*_LISTS)
    default = d.fixed.values([2], dtype)
    if d.op.endswith("V2"):
        varying = d.pick(tf.io.VarLenFeature(dtype), tf.io.RaggedFeature(dtype))
        context = {"any": varying, "pair": tf.io.FixedLenFeature([2], dtype, default)}
        lists = {"any": varying, "pair": tf.io.FixedLenSequenceFeature([2], dtype, True)}
        records = _records(d, [d.size(1)], dtype)
        return through(lambda x: tf.io.parse_sequence_example(x, context, lists), records)
    groups = [f"{a}_{b}" for a in ("context", "feature_list") for b in ("sparse", "dense")]
    keys = {f"{group}_keys": ["any" if "sparse" in group else "pair"] for group in groups}
    attrs: dict[str, Any] = {f"{group}_types": [dtype] for group in (groups[0], *groups[2:])}
    attrs |= {f"{group}_shapes": [[2]] for group in groups[1::2]}
    if "Single" in d.op:
        return call(_records(d, [], dtype), ["pair"], *keys.values(), [default], "", **attrs)
    attrs |= {f"N{group}": 1 for group in groups}
    attrs["feature_list_dense_missing_assumed_empty"] = ["pair"]
    return call(_records(d, [d.size(1)], dtype), _NONE, [default], **keys, **attrs)


def _csv(d: Draw) -> Call:
    rows = [b"1,2.5,a", b'-7,,"b,""c"""', b'"3",1e3,', d.mostly(b"0,NA,NA", b",1,a", b"1,2")]
    defaults = [np.zeros(0, np.int32), [0.5], ["none"]]
    return through(
        lambda x: tf.io.decode_csv(x, defaults, na_value="NA"), d.among([d.size()], rows)
    )


CASES: Table = {
    "DecodeCSV": _csv,
    "ParseExample ParseExampleV2 ParseSingleExample": _examples,
    "ParseSequenceExample ParseSequenceExampleV2 ParseSingleSequenceExample": _sequences,
}
