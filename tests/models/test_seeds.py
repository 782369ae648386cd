"""A signature may advance a random generator, unless an answer depends on it."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import sparsejit
from tests.models.harness import assert_serves_alike, save_function

X = np.random.default_rng(0).normal(size=(2, 4, 2)).astype(np.float32)
VECTOR = {"x": tf.TensorSpec([3])}
DEPENDS = "an answer depends on this state of a random generator"


def next_seed(state):
    seed = state * 1
    state.assign(state + [0, 1])  # noqa: RUF005
    return seed


def test_keras_recurrent_layers_with_dropout(tmp_path):
    layers, options = keras.layers, {"return_sequences": True}
    model = keras.Sequential(
        [
            keras.Input([None, 2], name="x"),
            layers.Bidirectional(layers.LSTM(2, dropout=0.2, **options)),
            layers.SimpleRNN(2, recurrent_dropout=0.3, **options),
            layers.GRU(2, dropout=0.1, recurrent_dropout=0.1),
        ]
    )
    model.export(str(tmp_path), verbose=False)
    assert_serves_alike(tmp_path, [{"x": X}, {"x": X}])


def test_dropout_that_is_left_on_is_refused(tmp_path):
    x = keras.Input([4, 2], name="x")
    model = keras.Model(x, keras.layers.SimpleRNN(2, dropout=0.5)(x, training=True))
    model.export(str(tmp_path), verbose=False)
    with pytest.raises(sparsejit.UnsupportedOpError, match=f"(?s){DEPENDS}.*training=False"):
        sparsejit.load(tmp_path)


@pytest.mark.parametrize("use", ["value", "shape", "check", "branch", "loop", "before"])
def test_every_use_of_the_seed_is_seen(tmp_path, use):
    state = tf.Variable([1, 2])

    def serve(x):
        if use == "before":
            x += tf.cast(state[1], x.dtype)
        seed = next_seed(state)
        if use == "check":
            tf.debugging.assert_less(seed[1], 3)
        return {
            "value": lambda: x + tf.random.stateless_normal([3], seed),
            "shape": lambda: tf.tile(x, seed[1:]),
            "branch": lambda: tf.cond(seed[1] > 2, lambda: x, lambda: -x),
            "loop": lambda: tf.while_loop(lambda y: y[0] < 9, lambda y: [y + noise()], [x])[0],
        }.get(use, lambda: x)()

    def noise():
        return tf.random.stateless_uniform([3], next_seed(state))

    with pytest.raises(sparsejit.UnsupportedOpError, match=DEPENDS):
        sparsejit.load(save_function(tmp_path, serve, VECTOR, state=state))


def test_only_the_outputs_that_use_a_generator_are_refused(tmp_path):
    generator = tf.random.Generator.from_seed(1)
    serve = lambda x: {"noisy": x + generator.normal([3]), "plain": x * 2}  # noqa: E731
    save_function(tmp_path, serve, VECTOR, generator=generator)
    with pytest.raises(sparsejit.UnsupportedOpError, match="ask only for 'plain'"):
        sparsejit.load(tmp_path)
    assert sparsejit.load(tmp_path, outputs="plain")(x=[1.0, 2, 3])["plain"].tolist() == [2, 4, 6]


def test_a_seed_that_another_signature_shows_may_not_advance(tmp_path):
    root = tf.Module()
    root.state = tf.Variable([1, 2])
    functions = {"step": lambda x: (next_seed(root.state), x)[1], "show": lambda x: root.state + 0}
    signatures = {
        name: tf.function(f, autograph=False).get_concrete_function(VECTOR["x"])
        for name, f in functions.items()
    }
    tf.saved_model.save(root, str(tmp_path), signatures)
    with pytest.raises(sparsejit.UnsupportedOpError, match=DEPENDS):
        sparsejit.load(tmp_path, "step")


def test_a_generator_that_was_never_set_is_refused(tmp_path):
    with tf.Graph().as_default() as graph:
        x = tf.compat.v1.placeholder(tf.float32, [3], name="x")
        state = tf.raw_ops.VarHandleOp(dtype=tf.int64, shape=[3], shared_name="state")
        with tf.control_dependencies([tf.raw_ops.RngReadAndSkip(resource=state, alg=1, delta=1)]):
            tf.identity(x, "y")
    (tmp_path / "m.pb").write_bytes(graph.as_graph_def().SerializeToString())
    with pytest.raises(sparsejit.UnsupportedOpError, match="RngReadAndSkip"):
        sparsejit.load(tmp_path / "m.pb", outputs="y")
