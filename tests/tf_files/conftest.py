"""Sample files, written by TensorFlow once per run. A test that changes one works on a copy."""

import shutil

import numpy as np
import pytest
import tensorflow as tf

tf1 = tf.compat.v1


class Everything(tf.Module):
    """Captures each kind of object, with clashing variable names, and has no signature."""

    def __init__(self, vocabulary):
        # Attribute names with characters that checkpoint keys escape.
        self.weights = {"a/b": tf.Variable(2.0, name="w"), "a.b": [tf.Variable(30.0, name="w")]}
        self.unused = tf.Variable(-1.0, name="w")
        self.offset = tf.constant(np.arange(200, dtype=np.float32))
        self.file = tf.saved_model.Asset(str(vocabulary))
        lines = tf.lookup.TextFileInitializer(self.file.asset_path, tf.string, -2, tf.int64, -1)
        self.words = tf.lookup.StaticHashTable(lines, -1)
        self.prices = tf.lookup.experimental.MutableHashTable(tf.string, tf.float32, 0.5)
        self.prices.insert(["b"], [400.0])

    @tf.function
    def __call__(self, x, extras, training=False):
        y = x * self.weights["a/b"] + self.weights["a.b"][0] + self.offset[7]
        words, (sparse, ragged) = extras["words"], extras["pair"]
        return {
            "y": y * 0 if training else y,
            "tables": {"id": self.words.lookup(words), "price": self.prices.lookup(words)},
            "text": tf.io.read_file(self.file),
            "sparse": sparse * 2.0,
            "ragged": ragged + 1,
        }


@pytest.fixture(scope="session")
def vocabulary(tmp_path_factory):
    path = tmp_path_factory.mktemp("vocabulary") / "words.txt"
    path.write_text("a\nb\nc\n")
    return path


@pytest.fixture(scope="session")
def callable_model(tmp_path_factory, vocabulary):
    module = Everything(vocabulary)
    pair = tf.SparseTensorSpec([None, 4]), tf.RaggedTensorSpec([None, None], tf.int32)
    extras = {"words": tf.TensorSpec([None], tf.string), "pair": pair}
    for shape, training in [([None], True), ([2], False), ([None], False)]:
        module.__call__.get_concrete_function(tf.TensorSpec(shape), extras, training)
    path = tmp_path_factory.mktemp("callable")
    tf.saved_model.save(module, str(path), signatures={})
    return path


@pytest.fixture(scope="session")
def tf2_model(tmp_path_factory):
    module = tf.Module()
    module.w = tf.Variable([[1.0], [2.0], [3.0]])
    sparse, ragged = tf.SparseTensorSpec([None, 3]), tf.RaggedTensorSpec([None, None], tf.int32)

    def score(x, scale, pair):
        return {
            "score": tf.sparse.sparse_dense_matmul(x, module.w) * scale,
            "sparse": tf.sparse.add(*pair),
            "ragged": tf.RaggedTensor.from_value_rowids(x.values, x.indices[:, 0], validate=False),
        }

    def lookalike(x, x_1, x_2):
        return tf.sparse.to_dense(tf.SparseTensor(x, x_1, x_2))

    parts = [([None, 2], tf.int64), ([None], tf.float32), ([2], tf.int64)]
    module.score = tf.function(score, input_signature=[sparse, tf.TensorSpec([]), [sparse] * 2])
    module.lookalike = tf.function(lookalike, input_signature=[tf.TensorSpec(*p) for p in parts])
    module.rows = tf.function(lambda r: r.flat_values, input_signature=[ragged])
    path = tmp_path_factory.mktemp("tf2")
    signatures = {name: getattr(module, name) for name in ("score", "lookalike", "rows")}
    tf.saved_model.save(module, str(path), signatures=signatures)
    return path


@pytest.fixture(scope="session")
def tf1_models(tmp_path_factory, vocabulary):
    """The same model in binary and in text: a meta graph for training, then one for serving."""
    root = tmp_path_factory.mktemp("tf1")
    with tf.Graph().as_default(), tf1.Session() as session:
        x = tf1.sparse_placeholder(tf.float32, [None, 3], name="x")
        rows = tf1.ragged.placeholder(tf.int32, 2, [], name="rows")
        w = tf1.get_variable(
            "w", [3, 2], partitioner=tf1.fixed_size_partitioner(2), use_resource=False
        )
        y = tf.identity(tf.sparse.sparse_dense_matmul(x, w), name="y")
        file = tf.constant(str(vocabulary), name="file")
        init = tf.group(y.graph.as_graph_element(file), name="init")
        session.run(tf1.global_variables_initializer())
        info = tf1.saved_model.build_tensor_info
        signature = tf1.saved_model.build_signature_def(
            {"x": info(x), "rows": info(rows)}, {"y": info(y), "file": info(file)}
        )
        for name in ("binary", "text"):
            builder = tf1.saved_model.Builder(str(root / name))
            builder.add_meta_graph_and_variables(session, ["train"], {"fit": signature})
            builder.add_meta_graph(
                ["serve"], {"predict": signature}, assets_collection=[file], main_op=init
            )
            builder.save(as_text=name == "text")
            for key in ("saved_model_main_op", "saved_model_assets"):
                tf1.get_default_graph().clear_collection(key)
    return root


@pytest.fixture
def tf1_copy(tf1_models, tmp_path):
    return shutil.copytree(tf1_models / "binary", tmp_path / "model")


@pytest.fixture(scope="session")
def function_graph():
    """A concrete function, and the one that it calls, which is full of ops with several outputs."""

    @tf.function
    def inner(x, records):
        features = {
            "a": tf.io.VarLenFeature(tf.int64),
            "b": tf.io.VarLenFeature(tf.float32),
            "c": tf.io.FixedLenFeature([], tf.float32),
            "d": tf.io.RaggedFeature(tf.int64),
        }
        parsed = tf.io.parse_example(records, features)
        halves = tf.sparse.split(parsed["b"], num_split=2, axis=1)
        with tf.control_dependencies([tf.debugging.Assert(x[0] > 0, [x])]):
            picked = tf.unstack(x)[2] + parsed["c"]
        return picked, tf.unique(x).idx, halves[1].values, parsed["d"].row_splits, x

    outer = tf.function(lambda x, records: inner(x, records))
    specs = tf.TensorSpec([3]), tf.TensorSpec([None], tf.string)
    return outer.get_concrete_function(*specs), inner.get_concrete_function(*specs)
