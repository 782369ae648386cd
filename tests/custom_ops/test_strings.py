"""Custom ops that take or give strings, and so run on the host."""

import functools
import json
import pickle
import sys

import numpy as np
import onnx
import pytest
import tensorflow as tf

import jax_kernels as jk
import sparsejit
from sparsejit import Error, InputError, ModelError, SparseTensor, UnsupportedOpError
from tests.custom_ops.harness import COO, DENSE, load, op, run

TEXT = "(string[?] x) => (string[?] y) { y = my.Op(x) }"
COUNTS = "(string[?] x) => (int32[?] y) { y = my.Op(x) }"
UNSTATED = "(string[?] x) => (float[?] y) { h = my.Op(x) y = Cast<to = 1>(h) }"
LINES = [[b"a b c", b"", b"S\xc3\xa3o  Paulo\0"], [b""], [], [b"x y"] * 70]


def shout(x):
    return {"y": [s.decode().upper() for s in x]}


def split(x):
    rows = [s.split() for s in x]
    cells = [(i, j) for i, row in enumerate(rows) for j in range(len(row))]
    words = [word for row in rows for word in row]
    return {"y": SparseTensor(cells, words, [len(rows), max(map(len, rows), default=0)])}


def strings(items):
    return np.array(items, object)


@pytest.mark.parametrize("kernels", ["native", "portable"])
def test_a_plain_function_takes_bytes_and_may_give_text(kernels):
    op(shout)
    with jk.native.using(kernels):
        model = load(TEXT)
        assert run(model, ["são", b"a\0"])[0].tolist() == ["SÃO".encode(), b"A\0"]
        assert run(model, [])[0].dtype == object


def test_it_is_not_called_at_load_if_the_file_states_its_types():
    calls = []
    op(lambda x: calls.append(x) or {"y": np.array([len(s) for s in x])})
    model = load(COUNTS)
    assert not calls
    for request, lengths in ((["ab", ""], [2, 0]), ([], [])):
        np.testing.assert_array_equal(run(model, request)[0], np.int32(lengths), strict=True)


def test_it_cannot_change_the_request():
    def in_place(x):
        x[0] = b"changed"
        return {"y": x}

    op(in_place)
    request = strings([b"a"])
    assert run(load(TEXT), request)[0].tolist() == [b"changed"] and request[0] == b"a"


def test_an_example_shows_the_types_where_made_up_strings_fail():
    def price(x):
        return {"y": [json.loads(s)["price"] for s in x]}

    op(price)
    with pytest.raises(UnsupportedOpError, match=r"my::Op .*JSONDecodeError.*example="):
        load(UNSTATED)
    op(price, override=True, example={"x": '{"price": 0.5}'})
    assert run(load(UNSTATED), ['{"price": 3}', '{"price": 1.5}'])[0].tolist() == [3, 1.5]
    with pytest.raises(Error, match="example of 'Op' must map"):
        op(price, override=True, example={"z": 1})


@pytest.mark.parametrize("last", ["y = my.Op(i)", "h = my.Op(i) y = Identity(h)"])
def test_strings_are_made_from_the_results_of_a_program(last):
    op(lambda x, names: {"y": np.array(names)[x]})
    model = load(f"""(float[?, 2] x) => (string[?] y) <float[2, 2] w = {{0, 1, 1, 0}}> {{
        s = MatMul(x, w)
        i = ArgMax<axis = 1, keepdims = 0>(s)
        {last.replace("Op", 'Op<names = ["no", "yes"]>')}
    }}""")
    assert run(model, [[1, 0], [0, 1]])[0].tolist() == [b"yes", b"no"]


def test_it_runs_in_onnx_loops_and_only_in_the_branch_that_is_taken():
    op(lambda x: {"y": [s + s[-1:] for s in x if s != b"bad" or 1 / 0]})
    model = load("""(string[?] x, int64 n, bool go) => (string[?] y) {
        y = If(go) <
            then_branch = t() => (string[?] a) {
                a = Loop(n, go, x) <body = b(int64 i, bool c, string[?] s) => (bool d, r) {
                    d = Identity(c)
                    r = my.Op(s)
                }>
            },
            else_branch = e() => (string[?] z) { z = Identity(x) }
        >
    }""")
    assert run(model, ["ab", "c"], 2, True)[0].tolist() == [b"abbb", b"ccc"]
    assert run(model, ["bad"], 2, False)[0].tolist() == [b"bad"]
    with pytest.raises(InputError, match="'Op' raised ZeroDivisionError"):
        run(model, ["bad"], 2, True)


def embed(x):
    words = tf.raw_ops.StringSplitV2(input=x, sep="")
    ids = tf.strings.to_hash_bucket_fast(words.values, 5)
    rows = tf.gather(np.arange(10, dtype=np.float32).reshape(5, 2), ids)
    pooled = tf.math.unsorted_segment_sum(rows, words.indices[:, 0], words.shape[0])
    return {"y": tf.matmul(pooled, tf.ones([2, 3])), "words": words.values}


def save(function, folder):
    module = tf.Module()
    module.f = tf.function(function, input_signature=[tf.TensorSpec([None], tf.string)])
    tf.saved_model.save(module, folder, signatures=module.f)
    return folder


def register_split():
    sparsejit.register_op(
        "StringSplitV2", inputs={"x": DENSE, "sep": DENSE}, outputs={"y": COO}, override=True
    )(lambda x, sep, maxsplit=-1: split(x))


def test_a_tokenizer_matches_tensorflow_in_every_form_of_the_model(tmp_path):
    register_split()
    model = sparsejit.load(save(embed, tmp_path / "saved"), compile="background")
    model.save(tmp_path / "model.sjit")
    live = sparsejit.from_function(tf.function(embed), tf.TensorSpec([None], tf.string))
    forms = [
        model,
        sparsejit.load(tmp_path / "model.sjit"),
        pickle.loads(pickle.dumps(model)),
        live,
    ]
    for lines in LINES:
        want = embed(tf.constant(lines, tf.string))
        for form in forms if lines is LINES[0] else [model]:
            for name, y in form(x=strings(lines)).items():
                np.testing.assert_array_equal(y, want[name].numpy(), strict=True)
    model._session.wait_for_programs()
    assert model.compilations
    with pytest.raises(UnsupportedOpError, match="StringSplitV2"):
        model.save(tmp_path / "model.onnx")
    sparsejit.unregister_op("StringSplitV2")
    with pytest.raises(UnsupportedOpError, match=r"StringSplitV2 .*register_op.*--plugin"):
        sparsejit.load(tmp_path / "model.sjit")


def test_a_saved_model_states_the_types_inside_a_loop(tmp_path):
    def lengths(x):
        def of(s):
            return tf.cond(s == "skip", lambda: -1, lambda: tf.strings.length(s))

        return {"y": tf.map_fn(of, x, fn_output_signature=tf.int32)}

    op(lambda x, unit=None: {"y": len(x.item())}, name="StringLength", override=True)
    y = sparsejit.load(save(lengths, tmp_path))(x=["abc", "skip", ""])["y"]
    np.testing.assert_array_equal(y, np.int32([3, -1, 0]), strict=True)


def test_outputs_are_matched_by_name_where_the_file_has_no_order(tmp_path):
    def last_splits(x):
        def of(s):
            parts = tf.raw_ops.UnicodeDecode(input=[s], input_encoding="UTF-8")
            return tf.cast(parts.char_values, tf.int64)[0] * 10 + parts.row_splits[1]

        return {"y": tf.map_fn(of, x, fn_output_signature=tf.int64)}

    def register(*names):
        def decode(x, **attrs):
            text = x[0].decode()
            return dict(zip(names, ([0, len(text)], [*map(ord, text)]), strict=True))

        outputs = dict.fromkeys(names, DENSE)
        declare = functools.partial(sparsejit.register_op, inputs={"x": DENSE}, override=True)
        declare("UnknownDecode", outputs=outputs)(decode)

    file = save(last_splits, tmp_path) / "saved_model.pb"
    file.write_bytes(file.read_bytes().replace(b"\x12\rUnicodeDecode", b"\x12\rUnknownDecode"))
    register("splits", "values")
    with pytest.raises(UnsupportedOpError, match=r"names \[.*'row_splits'"):
        sparsejit.load(tmp_path)
    register("row_splits", "char_values")
    assert sparsejit.load(tmp_path)(x=["ab", "é"])["y"].tolist() == [972, 2331]


def test_a_table_stands_for_its_keys_and_values():
    pairs = tf.lookup.KeyValueTensorInitializer(["a", "b"], np.int64([7, 8]))
    table = tf.lookup.StaticHashTable(pairs, -1)
    inputs = dict.fromkeys(["keys", "ids", "x", "default"], DENSE)

    @sparsejit.register_op("LookupTableFindV2", inputs=inputs, outputs={"y": DENSE}, override=True)
    def find(keys, ids, x, default):
        return {"y": [dict(zip(keys, ids, strict=True)).get(s.lower(), default[()]) for s in x]}

    model = sparsejit.from_function(lambda x: table.lookup(x), tf.TensorSpec([None], tf.string))
    assert run(model, ["B", "c"])[0].tolist() == [8, -1]


def test_a_sparse_input_may_hold_strings():
    op(lambda x, x_shape: {"y": [b"%d:" % x_shape[1] + b"".join(r) for r in x.to_dense()]}, x=COO)
    model = load("""(int64[?, 2] i, string[?] v, int64[2] s) => (string[?] y) {
        h = my.Op(i, v, s) y = Identity(h)
    }""")
    assert run(model, [[0, 0], [0, 2]], ["a", "b"], [2, 3])[0].tolist() == [b"3:ab", b"3:"]
    with pytest.raises(InputError, match=r"input 'x' of .*'Op' has arrays that do not fit"):
        run(model, [[0, 0], [0, 2]], ["a"], [2, 3])


@pytest.mark.parametrize(
    ("graph", "result", "message"),
    [
        (TEXT, ["a"], r"dict of the outputs \['y'\], not a list"),
        (TEXT, {"y": ["a"], "z": 1}, r"not of \['y', 'z'\]"),
        (TEXT, {"y": None}, "must be an array, not a NoneType"),
        (TEXT, {"y": [1]}, "must hold strings, not int"),
        (TEXT, {"y": [["a"]]}, r"must have shape \[\?\], not \[1, 1\]"),
        (TEXT, {"y": [["a"], []]}, "is not rectangular"),
        (COUNTS, {"y": ["1"]}, r"must be int32\[\?\], not str"),
        (COUNTS, {"y": np.ones(1)}, r"must be int32\[\?\], not float64"),
        (COUNTS, {"y": [2**31]}, "cannot hold 2147483648"),
    ],
)
def test_a_wrong_result_names_the_op(graph, result, message):
    op(lambda x: result)
    model = load(graph)
    with pytest.raises(ModelError, match=f"my::Op.*'Op' .*{message}"):
        run(model, ["a"])


def test_a_sparse_result_is_checked():
    graph = "(string[?] x) => (int64[?, 1] i, string[?] v, int64[1] s) { i, v, s = my.Op(x) }"
    op(lambda x: {"y": SparseTensor([[1]], x, [len(x)])}, y=COO)
    model = load(graph)
    with pytest.raises(InputError, match=r"index 1 of output 'y' is not in \[0, 1\)"):
        run(model, ["a"])
    with pytest.raises(ModelError, match=r"output 'y' of .*'Op' has arrays that do not fit"):
        run(model, ["a", "b"])
    op(shout, override=True)
    with pytest.raises(UnsupportedOpError, match=r"registered with results \['y'\], but has 3"):
        load(graph)


def test_an_exception_rejects_that_request_alone():
    op(shout)
    model = load(TEXT)
    with pytest.raises(InputError, match=r"'Op' raised UnicodeDecodeError.*test_strings.py, line"):
        run(model, [b"\xff"])
    assert run(model, ["a"])[0].tolist() == [b"A"]


def test_a_pickle_and_a_beam_handler_import_the_module_of_an_op(tmp_path, monkeypatch):
    from sparsejit.beam import ModelHandler

    (tmp_path / "ops_to_carry.py").write_text(
        "from tests.custom_ops.harness import op\nop(lambda x: {'y': x + b'!'})"
    )
    monkeypatch.syspath_prepend(tmp_path)
    __import__("ops_to_carry")
    header = '<ir_version: 10, opset_import: ["": 21, "my": 1]> graph '
    onnx.save(onnx.parser.parse_model(header + TEXT), path := tmp_path / "model.onnx")
    model, handler = pickle.dumps(sparsejit.load(path)), pickle.dumps(ModelHandler(path))

    def as_in_a_new_process(pickled):
        del sys.modules["ops_to_carry"]
        sparsejit.unregister_op("Op")
        return pickle.loads(pickled)

    assert run(as_in_a_new_process(model), ["a"])[0].tolist() == [b"a!"]
    assert as_in_a_new_process(handler).load_model().infer([{"x": "a"}]) == [{"y": b"a!"}]
