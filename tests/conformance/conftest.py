import numpy as np
import pytest

from sparsejit.conformance.oracles import Oracles
from tests.conformance.models import save_function


@pytest.fixture(scope="session")
def oracles():
    with Oracles() as workers:
        workers.start("tensorflow")
        yield workers


@pytest.fixture
def shared_workers(oracles, monkeypatch):
    """Make `sparsejit.check` use the running workers, since TensorFlow takes seconds to start."""
    monkeypatch.setattr(oracles, "close", lambda: None)
    monkeypatch.setattr("sparsejit.conformance.checking.Oracles", lambda: oracles)


@pytest.fixture(scope="session")
def chain(oracles, tmp_path_factory):
    """A SavedModel with one node for each fault that the tests plant."""
    import tensorflow as tf

    def serve(indices, values, shape, ids, key):
        flat, flat_shape = tf.raw_ops.SparseReshape(
            input_indices=indices, input_shape=shape, new_shape=[-1, 3], name="reshape"
        )
        rows, moved = tf.raw_ops.SparseReorder(
            input_indices=flat, input_values=values * 2, input_shape=flat_shape, name="reorder"
        )
        looked_up = tf.gather(table, ids, name="lookup")
        return {
            "rows": rows,
            "total": tf.reduce_sum(tf.tanh(moved), name="total") + 1,
            "scaled": moved - 1,
            "found": tf.exp(looked_up),
            "key": tf.negative(key, name="negate") * 3,
        }

    table = np.linspace(0, 1, 10, dtype=np.float32)
    specs = [
        tf.TensorSpec([None, 2], tf.int64),
        tf.TensorSpec([None], tf.float32),
        tf.TensorSpec([2], tf.int64),
        tf.TensorSpec([None], tf.int64),
        tf.TensorSpec([None], tf.int64),
    ]
    return save_function(tmp_path_factory.mktemp("models") / "chain", serve, specs)
