"""Models that must be refused when they are loaded, with nothing of them run."""

import pytest
import tensorflow as tf

import sparsejit
from tests.models.harness import save_function, save_session, v1

MATRIX = {"x": tf.TensorSpec([2, 2])}


def refusal(path, **options):
    with pytest.raises(sparsejit.UnsupportedOpError) as raised:
        sparsejit.load(path, **options)
    return raised.value


def test_one_error_names_every_unsupported_op_and_its_nodes(tmp_path):
    def serve(x):
        root = tf.linalg.sqrtm(tf.linalg.sqrtm(x, name="first"), name="second")
        chosen = tf.cond(root[0, 0] > 0, lambda: tf.linalg.svd(x, compute_uv=False), lambda: x[0])
        step = lambda y: [tf.raw_ops.SelfAdjointEigV2(input=y, name="turn")[1]]  # noqa: E731
        (looped,) = tf.while_loop(lambda y: y[0, 0] > 0, step, [x])
        return {"chosen": chosen, "looped": looped, "fine": x + 1}

    error = refusal(save_function(tmp_path, serve, MATRIX))
    last_names = {op: sorted(n.split("/")[-1] for n in nodes) for op, nodes in error.ops.items()}
    assert last_names == {
        "MatrixSquareRoot": ["first", "second"],
        "Svd": ["Svd"],
        "SelfAdjointEigV2": ["turn"],
    }
    assert all(word in str(error) for op, nodes in error.ops.items() for word in (op, *nodes))
    fine = sparsejit.load(tmp_path, outputs=["fine"])({"x": [[0.0, 1.0], [2.0, 3.0]]})
    assert fine["fine"].tolist() == [[1, 2], [3, 4]]


@pytest.mark.parametrize("where", ["signature", "branch", "loop"])
def test_a_file_is_never_written(tmp_path, where):
    target = tmp_path / "written"

    def write(x):
        tf.io.write_file(str(target), "contents")
        return x - 1

    serve = {
        "signature": write,
        "branch": lambda x: tf.cond(x[0, 0] > 0, lambda: write(x), lambda: x),
        "loop": lambda x: tf.while_loop(lambda y: y[0, 0] > 0, lambda y: [write(y)], [x]),
    }[where]
    assert list(refusal(save_function(tmp_path / "model", serve, MATRIX)).ops) == ["WriteFile"]
    assert not target.exists()


def test_an_initialiser_writes_no_file_either(tmp_path):
    with tf.Graph().as_default(), v1.Session() as session:
        x = v1.placeholder(tf.float32, [])
        write = tf.io.write_file(str(tmp_path / "written"), "contents")
        save_session(tmp_path / "model", session, {"x": x}, {"y": x + 1}, main_op=write)
    assert sparsejit.load(tmp_path / "model")({"x": 1.0}) == {"y": 2.0}
    assert not (tmp_path / "written").exists()


def test_python_is_never_called(tmp_path):
    calls = []

    def serve(x):
        return tf.numpy_function(calls.append, [x], x.dtype) + tf.py_function(
            calls.append, [x], x.dtype
        )

    error = refusal(save_function(tmp_path, serve, MATRIX))
    assert error.reasons == {"PyFunc": "it runs Python", "EagerPyFunc": "it runs Python"}
    assert not calls


def test_a_signature_may_not_change_state(tmp_path):
    calls, last = tf.Variable(0), tf.Variable(tf.eye(2))
    seen = tf.lookup.experimental.MutableHashTable(tf.string, tf.float32, 0.0)

    def serve(x):
        calls.assign_add(1)
        tf.cond(x[0, 0] > 0, lambda: last.assign(x), lambda: x)
        seen.insert("corner", x[0, 0])
        return x

    error = refusal(save_function(tmp_path, serve, MATRIX, state=[calls, last, seen]))
    assert set(error.ops) == {"AssignAddVariableOp", "AssignVariableOp", "LookupTableInsertV2"}
    assert all("a signature must not" in reason for reason in error.reasons.values())
