"""Models of common designs, exported here and compared with live TensorFlow."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras

from tests.models.harness import assert_serves_alike, examples, save_function

BATCHES = (1, 7, 5)  # the last two share a program, with different padding
WORDS = ["the", "film", "was", "good", "bad", "not", "very", "plot"]
STRINGS = tf.TensorSpec([None], tf.string)


@pytest.fixture
def random():
    keras.utils.set_random_seed(0)
    return np.random.default_rng(0)


def export(model, path, random):
    """With no weight left at its initial 0 or 1, where leaving it out would go unnoticed."""
    for weight in model.weights:
        if weight.dtype == "float32":
            weight.assign_add(random.uniform(0, 0.1, weight.shape).astype(np.float32))
    model.export(str(path), verbose=False)
    return path


def sentences(random, count):
    words = [*WORDS, "GOOD!", "unheard-of"]
    return [" ".join(random.choice(words, random.integers(not i, 9))) for i in range(count)]


def test_two_tower_retrieval(tmp_path, random):
    layers = keras.layers
    users = [f"user {i}" for i in range(20)]
    user_tower = keras.Sequential([layers.StringLookup(vocabulary=users), layers.Embedding(21, 8)])
    history_lookup, history = (
        layers.IntegerLookup(vocabulary=np.arange(5, 900, 7)),
        layers.Embedding(200, 8),
    )
    query_tower = keras.Sequential([layers.Dense(16, "relu"), layers.Dense(8)])
    titles = tf.Variable([f"title {i}" for i in range(100)])
    candidates = tf.Variable(tf.nn.l2_normalize(random.normal(size=(100, 8)).astype("f"), 1))

    def serve(user, watched):
        taste = tf.reduce_mean(history(history_lookup(watched)), 1)
        query = tf.nn.l2_normalize(query_tower(tf.concat([user_tower(user), taste], 1)), 1)
        scores, best = tf.math.top_k(tf.matmul(query, candidates, transpose_b=True), 10)
        return {"scores": scores, "titles": tf.gather(titles, best)}

    serve(tf.constant(["user 1"]), tf.constant([[5]], tf.int64))
    specs = {"user": STRINGS, "watched": tf.TensorSpec([None, None], tf.int64)}
    state = [user_tower, history_lookup, history, query_tower, titles, candidates]
    requests = [
        {
            "user": [f"user {i}" for i in random.integers(25, size=batch)],
            "watched": random.integers(60, size=(batch, 1 + batch % 4)),
        }
        for batch in BATCHES
    ]
    assert_serves_alike(save_function(tmp_path, serve, specs, state=state), requests)


def test_deepfm(tmp_path, random):
    layers, ops = keras.layers, keras.ops
    inputs = {
        name: keras.Input([1], dtype=dtype, name=name)
        for name, dtype in {"site": "string", "ad": "int64", "price": "float32"}.items()
    }
    fields = [
        layers.Hashing(50)(inputs["site"]),
        layers.Hashing(50, salt=7)(inputs["ad"]),
        layers.Discretization([-1.0, 0.0, 1.0])(inputs["price"]),
        layers.HashedCrossing(50)((inputs["site"], inputs["ad"])),
    ]
    linear = layers.Add()([layers.Embedding(50, 1)(field)[:, 0] for field in fields])
    factors = layers.Concatenate(axis=1)([layers.Embedding(50, 4)(field) for field in fields])
    pairs = ops.square(ops.sum(factors, 1)) - ops.sum(ops.square(factors), 1)
    deep = layers.BatchNormalization()(layers.Dense(8, "relu")(layers.Flatten()(factors)))
    logit = linear + 0.5 * ops.sum(pairs, 1, keepdims=True) + layers.Dense(1)(deep)
    model = keras.Model(inputs, {"click": ops.sigmoid(logit)})
    requests = [
        {
            "site": [[word] for word in random.choice(WORDS, batch).tolist()],
            "ad": random.integers(-(2**40), 2**40, (batch, 1)),
            "price": random.normal(size=(batch, 1)).astype("f"),
        }
        for batch in BATCHES
    ]
    assert_serves_alike(export(model, tmp_path, random), requests)


def test_keras_2_with_dense_features(tmp_path, random):
    columns = tf.feature_column
    age = columns.numeric_column("age", default_value=30.0)
    buckets = columns.bucketized_column(age, [25, 40])
    words = columns.categorical_column_with_vocabulary_list("words", WORDS[:5], num_oov_buckets=2)
    item = columns.categorical_column_with_identity("item", 10, default_value=0)
    features = [
        age,
        buckets,
        columns.indicator_column(words),
        columns.embedding_column(item, 3, combiner="sqrtn"),
        columns.embedding_column(columns.crossed_column([buckets, words], 20), 3),
    ]
    layers = tf_keras.layers
    model = tf_keras.Sequential([layers.DenseFeatures(features), layers.Dense(2, "tanh")])

    def serve(records):
        return model(tf.io.parse_example(records, columns.make_parse_example_spec(features)))

    def row():
        return {
            "age": random.uniform(10, 60, random.integers(2)).tolist(),
            "words": random.choice(WORDS, random.integers(4)).tolist(),
            "item": random.integers(14, size=random.integers(3)).tolist(),
        }

    requests = [{"records": examples(row() for _ in range(batch))} for batch in BATCHES]
    serve(requests[1]["records"])
    path = save_function(tmp_path, serve, {"records": STRINGS}, state=model)
    assert_serves_alike(path, [*requests, {"records": [b""]}])


def text_classifier(library, recurrent, length):
    layers = library.layers
    text = library.Input([], dtype="string", name="text")
    tokens = layers.TextVectorization(vocabulary=WORDS, output_sequence_length=length)(text)
    encoded = layers.Embedding(len(WORDS) + 2, 4, mask_zero=True)(tokens)
    for layer in recurrent:
        encoded = layer(encoded)
    return library.Model(text, layers.Dense(2, "softmax")(encoded))


def test_bidirectional_lstm_text_classifier(tmp_path, random):
    layers = keras.layers
    recurrent = [layers.Bidirectional(layers.LSTM(3, return_sequences=True)), layers.GRU(3)]
    path = export(text_classifier(keras, recurrent, None), tmp_path, random)
    assert_serves_alike(path, [{"text": sentences(random, batch)} for batch in BATCHES])


def test_keras_2_lstm_of_fixed_length(tmp_path, random):
    model = text_classifier(tf_keras, [tf_keras.layers.LSTM(3)], 6)
    specs = {"text": STRINGS}
    state = model.variables, model.layers[1]._lookup_layer.lookup_table  # quicker than all layers
    save_function(tmp_path, lambda text: model(text), specs, state=state)
    assert_serves_alike(tmp_path, [{"text": sentences(random, batch)} for batch in BATCHES])


def test_small_cnn(tmp_path, random):
    layers = keras.layers
    stack = [
        keras.Input([12, 12, 3], dtype="uint8", name="image"),
        layers.Rescaling(1 / 255),
        layers.Conv2D(4, 3, padding="same"),
        layers.BatchNormalization(),
        layers.ReLU(6),
        layers.MaxPooling2D(),
        layers.SeparableConv2D(6, 3, strides=2, padding="same", activation="swish"),
        layers.AveragePooling2D(2, padding="same"),
        layers.Dropout(0.5),
        layers.Flatten(),
        layers.Dense(3, "softmax"),
    ]
    requests = [{"image": random.integers(256, size=(n, 12, 12, 3), dtype="u1")} for n in BATCHES]
    assert_serves_alike(export(keras.Sequential(stack), tmp_path, random), requests)


def test_transformer_block(tmp_path, random):
    layers = keras.layers
    tokens = keras.Input([None], dtype="int32", name="tokens")
    x = layers.Embedding(20, 8, mask_zero=True)(tokens)
    attended = layers.MultiHeadAttention(2, 4)(x, x, use_causal_mask=True)
    x = layers.LayerNormalization()(layers.Add()([x, attended]))
    x = layers.LayerNormalization()(layers.Add()([x, layers.Dense(8)(layers.Dense(16, "gelu")(x))]))
    model = keras.Model(tokens, {"states": x, "pooled": layers.GlobalAveragePooling1D()(x)})

    def padded(batch, length):
        kept = np.arange(length) < random.integers(1, length + 1, (batch, 1))
        return {"tokens": random.integers(1, 20, (batch, length), dtype="i4") * kept}

    requests = [padded(batch, length) for batch, length in zip(BATCHES, (3, 11, 6), strict=True)]
    assert_serves_alike(export(model, tmp_path, random), requests)
