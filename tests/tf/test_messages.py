"""DecodeProtoV2, EncodeProto, ParseTensor and SerializeTensor."""

import numpy as np
import pytest
import tensorflow as tf
from google.protobuf import descriptor_pb2

import sparsejit
from sparsejit.conformance.oracles import tf_safety
from sparsejit.conformance.oracles.subjects import Unavailable
from sparsejit.conformance.suites.generated import messages
from sparsejit.conformance.suites.generated.messages import DTYPES, FIELDS, NAME, delimited
from sparsejit.converter.protos.examples import encode_example
from tests.models.harness import save_function
from tests.plans.differential import WatchedPlan
from tests.plans.record_draws import mutate
from tests.tf.harness import assert_matches, lower

CASES = 120
STRINGS, STRING = tf.TensorSpec([None], tf.string), tf.TensorSpec([], tf.string)
SOURCE = messages.descriptor_source("proto2")


def strings(*items):
    return (np.array(items, object),)


def decoder(names, widest=False, source=SOURCE, **options):
    dtypes = [DTYPES[FIELDS[name][0]][-widest] for name in names]
    return lambda x: tf.io.decode_proto(x, NAME, names, dtypes, source, **options)


def ours(function, spec=STRINGS):
    plan = WatchedPlan(lower(function, [spec])[1])
    return lambda *items: plan.run([np.array(items, object).reshape([-1] * spec.shape.rank)])


@pytest.mark.parametrize("sanitize", [False, True])
@pytest.mark.parametrize(
    ("syntax", "widest"), [("proto2", False), ("proto2", True), ("proto3", True)]
)
def test_every_type_of_field_tidy_or_damaged(syntax, widest, sanitize):
    rng, cases = np.random.default_rng(widest), []
    for _ in range(CASES // 2):
        names, odd = rng.choice([*FIELDS], 3).tolist(), rng.choice([0, 0.3])
        batch = [messages.random_message(rng, names, odd) for _ in range(rng.integers(3))]
        cases.append(strings(*(mutate(rng, x) if x and rng.random() < odd else x for x in batch)))
    decode = decoder([*FIELDS], widest, messages.descriptor_source(syntax), sanitize=sanitize)
    assert_matches(decode, *cases, jit=False, rtol=0, atol=0)


def test_the_last_submessage_counts_unless_they_are_sanitized_and_so_merged():
    first, second = b"\x28\1", b"\x18\1"
    twice = b"".join(delimited(FIELDS["message"][1], x) for x in (first, second))
    for sanitize, expected in ((False, second), (True, second + first)):
        decode = decoder(["message"], sanitize=sanitize)
        assert_matches(decode, strings(twice), jit=False)
        assert ours(decode)(twice)[1].item() == expected


TEXTS = [
    *[b"bytes: '\xff\\?#' # \\q '\xfe", b"bytes: '\\q'"],
    *[
        b"",
        b"int32: 1 int32: 2",
        b"int32: 2147483648",
        b"int32: 010",
        b"int32: -0x1F",
        b"int32: 1.0",
    ],
    *[
        b"float: 1e39",
        b"float: 1.5f",
        b"float: nan",
        b"float: -Infinity",
        b"float: 3",
        b"nobody: 1",
    ],
    *[b"bool: t", b"bool: 1", b"bool: 2", b"enum: 2", b"enum: 3", b"enum: NONE", b"message {"],
    *[b"string: '\xc3\xa9\\n\\x41\\u00e9'", b"bytes: '\\377' \"b\"", b"[cases.extra]: -4"],
    *[b"message: { message < int32_run: [1, 2] > }", b"int32_run: []", b"int32 5", b"string: 'a"],
]


def test_text_format():
    names = ["int32", "float", "bool", "enum", "string", "bytes", "message", "int32_run"]
    assert_matches(decoder(names, message_format="text"), *map(strings, TEXTS), jit=False)


def _source(*types, syntax="proto2"):
    files = descriptor_pb2.FileDescriptorSet()
    files.file.add(name="a.proto", syntax=syntax, message_type=types)
    return b"bytes://" + files.SerializeToString()


def test_a_required_field_is_missed_only_by_a_full_parse():
    message = descriptor_pb2.DescriptorProto(name="M")
    message.field.add(name="id", number=1, type="TYPE_INT64", label="LABEL_REQUIRED")

    def decode(sanitize):
        return lambda x: tf.io.decode_proto(
            x, "M", ["id"], [tf.int64], _source(message), sanitize=sanitize
        )

    for sanitize in (False, True):
        assert_matches(decode(sanitize), strings(b"\x08\5"), strings(b""), jit=False)
    with pytest.raises(sparsejit.InputError, match="message 1 lacks the required id"):
        ours(decode(True))(b"\x08\5", b"")


def test_examples_and_well_known_types_need_no_descriptors():
    def decode(x):
        _, (features,) = tf.io.decode_proto(x, "tensorflow.Example", ["features"], [tf.string])
        sizes, (entries,) = tf.io.decode_proto(
            features, "tensorflow.Features", ["feature"], [tf.string]
        )
        pairs = tf.io.decode_proto(
            entries, "tensorflow.Features.FeatureEntry", ["key", "value"], [tf.string] * 2
        )
        floats = tf.io.encode_proto(
            sizes[:, 0], [tf.cast(sizes[:, 0], tf.float32)], ["value"], "tensorflow.FloatList"
        )
        return (
            pairs,
            floats,
            tf.io.decode_proto(x, "google.protobuf.Any", ["type_url"], [tf.string]),
        )

    assert_matches(
        decode,
        strings(encode_example({"a": 1.5}), b""),
        strings(encode_example({"a": [1], "b": "c"})),
    )


@pytest.mark.parametrize(
    ("source", "message", "name", "dtype", "cause"),
    [
        (b"all.desc", NAME, "bool", tf.bool, "in the file 'all.desc'"),
        (b"local://", "my.Own", "bool", tf.bool, "does not carry the descriptors of 'my.Own'"),
        (SOURCE, "cases.Other", "bool", tf.bool, "declare no message 'cases.Other'"),
        (SOURCE, NAME, "absent", tf.bool, "has no field 'absent'"),
        (SOURCE, NAME, "int64", tf.int32, "cannot be held as int32"),
        (SOURCE, NAME, "enum", tf.int64, "cannot be held as int64"),
        (SOURCE[:-3], NAME, "bool", tf.bool, "descriptors cannot be read: it is cut short"),
    ],
    ids=range(7),
)
def test_refusals_name_their_cause(source, message, name, dtype, cause):
    with pytest.raises(sparsejit.UnsupportedOpError, match=f"DecodeProtoV2 .*{cause}"):
        lower(lambda x: tf.io.decode_proto(x, message, [name], [dtype], source), [STRINGS])


def test_the_oracle_is_not_given_a_file_of_descriptors_either():
    with tf.Graph().as_default() as graph:
        inline, filed = (decoder(["bool"], source=x)([b""]).sizes for x in (SOURCE, b"all.desc"))
    tf_safety.check_nodes(graph.as_graph_def(), [inline.name])
    with pytest.raises(Unavailable, match="it would run DecodeProtoV2"):
        tf_safety.check_nodes(graph.as_graph_def(), [filed.name])


def nested(number, depth):
    message = b""
    for _ in range(depth):
        message = delimited(number, message)
    return message


def test_descriptors_nested_past_the_limit():
    source = b"bytes://" + delimited(1, delimited(4, nested(3, 5000)))
    with pytest.raises(sparsejit.UnsupportedOpError, match="nested more than 100 deep"):
        lower(decoder(["bool"], source=source), [STRINGS])


@pytest.mark.parametrize(
    ("options", "make"),
    [
        ({}, lambda depth: b"\x7b" * depth + b"\x7c" * depth),
        ({"sanitize": True}, lambda depth: b"\x7b" * depth + b"\x7c" * depth),
        ({"sanitize": True}, lambda depth: nested(FIELDS["message"][1], depth)),
        ({"message_format": "text"}, lambda depth: b"message {" * depth + b"}" * depth),
    ],
)
def test_messages_nested_past_the_limit(options, make):
    decode = decoder(["message"], **options)
    assert_matches(decode, strings(make(100)), jit=False)
    for depth in (101, 5000):
        with pytest.raises(sparsejit.InputError, match=r"message 1 .* nested more than 100 deep"):
            ours(decode)(b"", make(depth))


def test_encoding_every_type_of_field():
    names = [*FIELDS][::-1]

    def round_trip(x):
        return [
            tf.io.encode_proto(*decoder(names, widest)(x), names, NAME, SOURCE)
            for widest in (False, True)
        ]

    rng = np.random.default_rng(0)
    batches = [[messages.random_message(rng, names) for _ in range(3)] for _ in range(3)]
    assert_matches(round_trip, *(strings(*batch) for batch in batches), jit=False)


@pytest.mark.parametrize("dtype", [tf.float32, tf.float16, tf.int8, tf.uint64, tf.bool, tf.string])
def test_serialized_tensors_in_every_form_tidy_or_damaged(dtype):
    rng, whole = np.random.default_rng(0), []
    for shape in ([], [0, 2], [3], [2, 2]):
        x = tf.constant(rng.integers(3, size=shape))
        x = tf.as_string(x) if dtype == tf.string else tf.cast(x, dtype)
        listed = tf.make_tensor_proto(tf.reshape(x, [-1])[:1].numpy(), dtype, shape)
        whole += [tf.io.serialize_tensor(x).numpy(), listed.SerializeToString()]
    damaged = [mutate(rng, whole[i % len(whole)]) for i in range(CASES)]

    def parse(message):
        x = tf.io.parse_tensor(message, dtype)
        return x, tf.io.serialize_tensor(x)

    assert_matches(parse, *((np.array(x, object),) for x in whole + damaged), jit=False)


def test_a_tensor_nested_past_the_limit():
    message = b""
    for _ in range(1000):
        message = delimited(15, delimited(3, message))
    with pytest.raises(sparsejit.InputError, match="nested more than 100 deep"):
        ours(lambda x: tf.io.parse_tensor(x, tf.float32), STRING)(b"\x08\1" + message)


def test_a_short_message_cannot_claim_a_vast_tensor():
    proto = tf.make_tensor_proto(1.0)
    proto.tensor_shape.dim.add(size=1 << 40)
    with pytest.raises(sparsejit.InputError, match="SPARSEJIT_MAX_TENSOR_BYTES"):
        ours(lambda x: tf.io.parse_tensor(x, tf.float32), STRING)(proto.SerializeToString())


@pytest.mark.parametrize("shaped", ["ensure_shape", "reshape", "set_shape"])
def test_a_column_of_serialized_tensors(shaped):
    def parse(message):
        x = tf.io.parse_tensor(message, tf.float32)
        if shaped == "set_shape":
            x.set_shape([2, 3])
            return x
        return getattr(tf, shaped)(x, [2, 3])

    def model(column):
        return tf.map_fn(parse, column, fn_output_signature=tf.float32) @ tf.ones([3, 2])

    rows = [tf.io.serialize_tensor(tf.fill([2, 3], float(i))).numpy() for i in range(3)]
    assert_matches(model, strings(*rows), strings(rows[1]), strings(rows[0], b"no tensor"))


def test_a_loop_over_messages_is_batched():
    def model(column):
        def one(message):
            return decoder(["int32", "float"])(message)[1][1] * 2

        return tf.map_fn(one, column, fn_output_signature=tf.float32)

    assert_matches(model, strings(b"\x15abc?", b""), strings(), strings(b"", b"\x15a"), jit=False)
    assert "while" not in {node.op for node in lower(model, [STRINGS])[1].nodes}


def _ranker(lists):
    """As TF-Ranking reads ExampleListWithContext: padded to the longest list, with a mask."""
    message = descriptor_pb2.DescriptorProto(name="List")
    message.field.add(name="examples", number=1, type="TYPE_BYTES", label="LABEL_REPEATED")
    message.field.add(name="context", number=2, type="TYPE_BYTES")
    sizes, (context, examples) = tf.io.decode_proto(
        lists, "List", ["context", "examples"], [tf.string] * 2, _source(message, syntax="proto3")
    )
    dense = {"x": tf.io.FixedLenFeature([], tf.float32, 0.0)}
    parsed = tf.io.parse_example(
        tf.reshape(examples, [-1]), dense | {"ids": tf.io.RaggedFeature(tf.int64)}
    )
    scores = parsed["x"] + tf.reduce_sum(tf.gather(tf.range(9.0), parsed["ids"]), axis=1)
    scale = tf.io.parse_example(context[:, 0], dense)["x"]
    scores = tf.reshape(scores, tf.shape(examples)) * scale[:, None]
    return {"scores": tf.where(tf.sequence_mask(sizes[:, 1], tf.shape(examples)[1]), scores, -1.0)}


def ranking_list(count):
    examples = [encode_example({"x": i / 4, "ids": [*range(i)]}) for i in range(1, count + 1)]
    return b"".join(delimited(1, x) for x in examples) + delimited(2, encode_example({"x": 2.0}))


def test_ranking_lists_parse_with_no_python():
    cases = [strings(*map(ranking_list, counts)) for counts in ([3, 0, 5], [1], [0], [])]
    assert_matches(_ranker, *cases, strings(ranking_list(2)[:-1]))
    plan = WatchedPlan(lower(_ranker, [STRINGS])[1])
    plan.run(cases[0])
    assert plan.in_python == ["embedding_bag"]  # which a model leaves to its program


def test_every_op_is_stored(tmp_path):
    def serve(lists, texts):
        names = ["float", "bytes", "uint64"]
        sizes, values = decoder(names, message_format="text")(texts)
        encoded = tf.io.encode_proto(tf.ones_like(sizes), values, names, NAME, SOURCE)
        parsed = tf.io.parse_tensor(tf.io.serialize_tensor(encoded), tf.string)
        return _ranker(lists) | {"parsed": parsed}

    save_function(tmp_path / "model", serve, {"lists": STRINGS, "texts": STRINGS})
    sparsejit.load(tmp_path / "model").save(tmp_path / "model.sjit")
    request = {"lists": [ranking_list(2)], "texts": [b"float: 2", b""]}
    expected = serve(**{name: tf.constant(x) for name, x in request.items()})
    found = sparsejit.load(tmp_path / "model.sjit")(request)
    np.testing.assert_equal(dict(found), {name: x.numpy() for name, x in expected.items()})
