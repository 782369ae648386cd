"""What a model's variables and tables hold once it has loaded."""

import numpy as np
import pytest
import tensorflow as tf

import sparsejit
from sparsejit.converter.tf.vocabulary import read_vocabulary
from tests.models.harness import assert_serves_alike, save_function, save_session, v1

raw = tf.raw_ops
NUMBERS = [{"x": [1.0, 2.0]}]


def save_scaling(path, initialiser, resource=True):
    """x * w, where w is 5 in the checkpoint and `initialiser(w, one)` runs on loading."""
    with tf.Graph().as_default(), v1.Session() as session:
        x = v1.placeholder(tf.float32, [None])
        w, one = (v1.Variable(value, use_resource=resource) for value in (5.0, 1.0))
        main_op = tf.group(initialiser(w, one))
        session.run(v1.global_variables_initializer())
        return save_session(path, session, {"x": x}, {"y": x * w}, main_op=main_op)


def set_to(w, value):
    with tf.control_dependencies([v1.assign(w, value)]):
        return tf.identity(0.0)


def scale_of(path):
    return sparsejit.load(path)(x=[1.0])["y"].item()


@pytest.fixture(params=["functions", "dataflow"])
def control_flow(request):
    if request.param == "dataflow":
        v1.disable_control_flow_v2()
    yield request.param
    v1.enable_control_flow_v2()


@pytest.mark.parametrize(("threshold", "scale"), [(0.0, 5), (2.0, 7)])
def test_only_the_branch_that_is_taken_initialises(tmp_path, control_flow, threshold, scale):
    def initialiser(w, one):
        return tf.cond(one > threshold, lambda: tf.constant(0.0), lambda: set_to(w, 7.0))

    assert scale_of(save_scaling(tmp_path / "m", initialiser, control_flow == "functions")) == scale


def test_only_the_case_that_is_chosen_initialises(tmp_path):
    def initialiser(w, one):
        arms = [lambda value=value: set_to(w, value) for value in (6.0, 7.0, 8.0)]
        return tf.switch_case(tf.cast(one, tf.int32), arms)

    assert scale_of(save_scaling(tmp_path / "m", initialiser)) == 7


def test_an_assignment_behind_a_dead_switch_is_not_made(tmp_path):
    def initialiser(w, one):
        return raw.Assign(ref=raw.RefSwitch(data=w._ref(), pred=one > 0)[0], value=7.0).op

    assert scale_of(save_scaling(tmp_path / "m", initialiser, resource=False)) == 5


@pytest.mark.parametrize(
    "initialiser",
    [
        lambda w, one: tf.while_loop(lambda i: i > one, lambda i: [i + set_to(w, 7.0)], [0.0]),
        lambda w, one: tf.cond(tf.random.uniform([]) > one, lambda: set_to(w, 7.0), lambda: 0.0),
    ],
    ids=["loop", "random"],
)
def test_an_assignment_that_may_not_run_is_refused(tmp_path, initialiser):
    with pytest.raises(sparsejit.UnsupportedOpError, match="inside a branch or a loop"):
        scale_of(save_scaling(tmp_path / "m", initialiser))


def save_table_filled_twice(path, keys):
    with tf.Graph().as_default(), v1.Session() as session:
        x = v1.placeholder(tf.string, [None])
        table = raw.HashTableV2(key_dtype=tf.string, value_dtype=tf.int32, shared_name=str(path))
        first = raw.LookupTableImportV2(table_handle=table, keys=["a", "b"], values=[1, 2])
        with tf.control_dependencies([first]):
            second = raw.LookupTableImportV2(table_handle=table, keys=keys, values=[9] * len(keys))
        y = raw.LookupTableFindV2(table_handle=table, keys=x, default_value=-1)
        return save_session(path, session, {"x": x}, {"y": y}, main_op=second)


def test_a_table_keeps_what_it_was_first_given(tmp_path):
    assert_serves_alike(save_table_filled_twice(tmp_path / "m", ["a", "c"]), [{"x": list("abc")}])
    with pytest.raises(sparsejit.ModelError, match="initialised twice"):
        sparsejit.load(save_table_filled_twice(tmp_path / "other", ["a"]))


def test_a_model_saved_without_a_saver(tmp_path):
    root, options = tf.Module(), tf.saved_model.SaveOptions(experimental_skip_saver=True)
    root.w = tf.Variable(5.0)
    serve = tf.function(lambda x: {"y": x * root.w}, [tf.TensorSpec([None], name="x")])
    tf.saved_model.save(root, str(tmp_path / "m"), serve, options)
    assert_serves_alike(tmp_path / "m", NUMBERS)
    root.table = tf.lookup.experimental.MutableHashTable(tf.int64, tf.int64, 0)
    tf.saved_model.save(root, str(tmp_path / "table"), serve, options)
    assert scale_of(tmp_path / "table") == 5


def test_a_table_saved_without_a_saver_is_refused_only_where_entries_would_be_missed(tmp_path):
    root, options = tf.Module(), tf.saved_model.SaveOptions(experimental_skip_saver=True)
    root.table = tf.lookup.experimental.MutableHashTable(tf.int64, tf.int64, -1)
    specs = [tf.TensorSpec([None], tf.int64, "x")]
    signatures = {
        "find": tf.function(lambda x: {"y": root.table.lookup(x)}, specs),
        "double": tf.function(lambda x: {"y": x * 2}, specs),
    }
    tf.saved_model.save(root, str(tmp_path / "empty"), signatures, options)
    assert sparsejit.load(tmp_path / "empty", signature="find")(x=[3])["y"].tolist() == [-1]
    root.table.insert(np.int64([3]), np.int64([4]))
    tf.saved_model.save(root, str(tmp_path / "full"), signatures, options)
    assert sparsejit.load(tmp_path / "full", signature="double")(x=[3])["y"].tolist() == [6]
    with pytest.raises(sparsejit.UnsupportedOpError, match="mutable table"):
        sparsejit.load(tmp_path / "full", signature="find")


def test_a_vocabulary_line_loses_one_carriage_return_at_its_end(tmp_path):
    (tmp_path / "lines").write_bytes(b"newyork\nnew\ryork\na\r\r\nb\r\n\rc\nd\r")
    lines = tf.lookup.TextFileInitializer(str(tmp_path / "lines"), tf.string, -2, tf.int64, -1)
    table = tf.lookup.StaticHashTable(lines, -1)
    specs = {"x": tf.TensorSpec([None], tf.string)}
    path = save_function(tmp_path / "m", lambda x: {"y": table[x]}, specs, table=table)
    queries = ["newyork", "new\ryork", "a", "a\r", "b", "b\r", "c", "\rc", "d", "d\r"]
    assert_serves_alike(path, [{"x": queries}])


@pytest.mark.parametrize("dtype", ["i8", "f4"])
def test_a_vocabulary_has_no_python_numerals(dtype):
    with pytest.raises(sparsejit.ModelError, match="is not a number"):
        read_vocabulary(b"a\t1_0\n", [(1, np.dtype(dtype))], -1, b"\t", 0)
