"""Compare a model on disk with what TensorFlow makes of the same files."""

import numpy as np
import tensorflow as tf

import sparsejit
from tests.tf.harness import array, assert_same

v1 = tf.compat.v1


def assert_same_outputs(got, want):
    assert got.keys() == want.keys()
    for name, expected in want.items():
        assert_same(got[name], array(np.asarray(expected)), name)


def assert_serves_alike(path, requests, signature="serving_default", tags=None):
    """Gives the loaded model."""
    model = sparsejit.load(path)
    loaded = tf.saved_model.load(str(path), tags)
    for request in requests:
        want = loaded.signatures[signature](
            **{k: tf.constant(array(x)) for k, x in request.items()}
        )
        assert_same_outputs(model(request), {name: x.numpy() for name, x in want.items()})
    return model


def save_function(path, function, specs, **tracked):
    """A TensorFlow 2 SavedModel of a function that takes the specs by keyword."""
    root = tf.Module()
    for name, trackable in tracked.items():
        setattr(root, name, trackable)
    named = {name: tf.TensorSpec(spec.shape, spec.dtype, name) for name, spec in specs.items()}
    tf.saved_model.save(root, str(path), tf.function(function).get_concrete_function(**named))
    return path


def save_session(path, session, inputs, outputs, tag="serve", as_text=False, **options):
    """A TensorFlow 1 SavedModel."""
    builder = v1.saved_model.Builder(str(path))
    signature = v1.saved_model.predict_signature_def(inputs, outputs)
    builder.add_meta_graph_and_variables(session, [tag], {"serving_default": signature}, **options)
    builder.save(as_text)
    return path


def examples(rows):
    """Each dict of lists as a serialized tf.Example."""

    def feature(values):
        if isinstance(values[0], str):
            return {"bytes_list": {"value": [value.encode() for value in values]}}
        return {"float_list" if isinstance(values[0], float) else "int64_list": {"value": values}}

    features = ({name: feature(values) for name, values in row.items() if values} for row in rows)
    return [tf.train.Example(features={"feature": each}).SerializeToString() for each in features]
