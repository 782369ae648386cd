import json
import re
import runpy
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import sparsejit

EXAMPLES = Path(__file__).parents[2] / "examples"


def example(name):
    return runpy.run_path(str(EXAMPLES / f"{name}.py"))


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    example("recommender")["main"](folder)
    return folder


def test_custom_csr_transpose(capsys):
    main = example("custom_csr_transpose")["main"]
    try:
        main()
    finally:
        sparsejit.unregister_op("CsrTranspose")
        sparsejit.unregister_op("RowSparseTranspose")
    printed = [json.loads(line.partition(":")[2]) for line in capsys.readouterr().out.splitlines()]
    transpose = [[1, 0, 0], [0, 0, 0], [2, 0, 3], [0, 0, 0]]
    assert printed == [transpose, transpose, [0, 2]]


def test_the_recommender_answers_its_request_as_tensorflow_does(exported):
    request = json.loads((exported / "request.json").read_text())["inputs"]

    def sparse(name, dtype):
        indices, values, shape = (
            request[f"{name}/{part}"] for part in ("indices", "values", "dense_shape")
        )
        return tf.SparseTensor(indices, tf.constant(values, dtype), shape)

    module = tf.saved_model.load(exported / "model")
    candidate = tf.constant(request["candidate"], tf.int64)
    want = module.score(sparse("history", tf.int64), sparse("tastes", tf.float32), candidate)
    got = sparsejit.load(exported / "model")(request)
    np.testing.assert_allclose(got["chance"], want["chance"], rtol=1e-5)


def test_fine_tuning_learns(exported, capsys):
    example("fine_tune")["main"](exported)
    before, after = map(int, re.findall(r"(\d+)%", capsys.readouterr().out))
    assert before < 65 and after > 95
