"""TensorFlow 1 Hub modules: no saver, no "serve" tag, and a signature named "default"."""

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

import sparsejit
from tests.models.harness import v1

IDS = np.array([0, 3, 6, 4])


def save_module(path, use_resource):
    """Gives the answer for inference. The graph for training comes first, and doubles it."""
    saved = SavedModel(saved_model_schema_version=1)
    for tags in ["train"], ["eval"]:
        with tf.Graph().as_default(), v1.Session() as session:
            v1.set_random_seed(0)
            parts = v1.fixed_size_partitioner(3)
            table = v1.get_variable("table", [7, 2], partitioner=parts, use_resource=use_resource)
            bias = v1.get_variable("layer/bias", [2], use_resource=use_resource)
            ids = v1.placeholder(tf.int64, [None])
            y = (v1.nn.embedding_lookup(table, ids) + bias) * (1.0 + ("train" in tags))
            meta = saved.meta_graphs.add()
            meta.CopyFrom(v1.train.export_meta_graph())
            meta.meta_info_def.tags.extend(tags)
            for name, output in ("default", y), ("other", y):
                signature = v1.saved_model.predict_signature_def({"ids": ids}, {name: output})
                meta.signature_def[name].CopyFrom(signature)
            session.run(v1.global_variables_initializer())
            for variable in v1.global_variables():  # so that the initialisers would not do
                session.run(variable.assign_add(tf.ones_like(variable)))
            prefix = str(path / "variables" / "variables")
            v1.train.Saver().save(session, prefix, write_meta_graph=False, write_state=False)
            answer = session.run(y, {ids: IDS})
    (path / "saved_model.pb").write_bytes(saved.SerializeToString())
    return answer


@pytest.mark.parametrize("use_resource", [False, True])
def test_whole_and_partitioned_variables_are_restored(tmp_path, use_resource):
    want = save_module(tmp_path, use_resource)
    np.testing.assert_allclose(sparsejit.load(tmp_path)(ids=IDS)["default"], want, rtol=1e-6)


def test_a_module_without_its_checkpoint_is_refused(tmp_path):
    save_module(tmp_path, True)
    (tmp_path / "variables" / "variables.index").unlink()
    with pytest.raises(sparsejit.ModelError, match="neither in the checkpoint nor initialised"):
        sparsejit.load(tmp_path)
