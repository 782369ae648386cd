"""A model among other things: files of programs, pickles, forks, and the caller's use of JAX."""

import copy
import multiprocessing
import os
import pickle
import subprocess
import sys
import traceback
import warnings

import jax
import numpy as np
import onnx
import pytest
from onnx import helper

import sparsejit
from jax_kernels.runtime import Options, Pipeline
from jax_kernels.runtime.compiling import shipping
from jax_kernels.runtime.compiling.stored import restore, store
from sparsejit.converter import ir
from sparsejit.converter.ir.interpreter import Interpreter
from sparsejit.converter.sjit import write_sjit
from tests.runtime.graphs import build, coo_batch, floats, i64, lookup_graph

GRAPH = lookup_graph(floats(100, 8))
PARTS = coo_batch(np.random.default_rng(0), 5, 3, 100)
REQUEST = {"items": sparsejit.SparseTensor(*PARTS)}
[ANSWER] = Interpreter(GRAPH)(PARTS)


def assert_right(model):
    np.testing.assert_allclose(model(REQUEST)["y"], ANSWER, 1e-5, 1e-6)


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    path = tmp_path_factory.mktemp("plain") / "model.sjit"
    inputs = {"items": ir.Spec(ir.INT64, (None, None), sparse=True)}
    write_sjit(ir.Module(GRAPH, inputs, {"y": ir.Spec(ir.FLOAT32, (None, 20))}), path)
    return path


@pytest.fixture(scope="module")
def stored(plain):
    model = sparsejit.load(plain)
    model.warm_up([REQUEST], max_batch=2)
    model.save(path := plain.with_name("stored.sjit"), programs=True)
    return path


def python(script, *arguments, **options):
    command = [sys.executable, "-c", script, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, **options)
    assert done.returncode == 0, done.stderr
    return done


@pytest.mark.parametrize("narrow", [False, True])
def test_a_program_that_has_sorted_can_be_stored(narrow):
    graph, ids = build(ir.unique, i64(None)), np.array([3, 1, 3])
    options = Options(kernels="portable", narrow=narrow, forms="gpu" if narrow else None)
    first, second = (Pipeline(graph, options) for _ in range(2))
    first([ids])
    restore(second, store(first), "here")
    assert (second([ids])[0].tolist(), second.compilations) == ([0, 1], 0)
    assert second([ids << 32])[1].tolist() == [0, 1, 0]


@pytest.mark.parametrize("origin", ["compiled", "loaded", "cached"])
def test_stored_programs_answer_in_a_new_process_with_no_compilation(stored, origin, tmp_path):
    if origin == "loaded":
        sparsejit.load(stored, programs=True).save(stored := tmp_path / "m.sjit", programs=True)
    if origin == "cached":
        cache = {
            "JAX_COMPILATION_CACHE_DIR": str(tmp_path / "cache"),
            "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
        }
        script = """
import sys, sparsejit
for _ in range(2):
    model = sparsejit.load(sys.argv[1])
    model(items=sparsejit.SparseTensor([[0, 0]], [7], [1, 1]))
model.save(sys.argv[2], programs=True)
"""
        python(script, stored, stored := tmp_path / "m.sjit", env=os.environ | cache)
    script = """
import sys, sparsejit
model = sparsejit.load(sys.argv[1], programs=True)
print(model(items=sparsejit.SparseTensor([[0, 0]], [7], [1, 1]))["y"].tolist(), model.compilations)
try:
    model(items=sparsejit.SparseTensor([[0, 0]], [100], [1, 1]))
except sparsejit.InputError as error:
    print(error)
"""
    done = python(script, stored)
    want = sparsejit.load(stored, programs=True)(
        items=sparsejit.SparseTensor([[0, 0]], [7], [1, 1])
    )
    assert done.stdout.splitlines() == [
        f"{want['y'].tolist()} 0",
        "TheOp node 'the_node': index 100 at position 0 is not in [0, 100)",
    ]
    assert not done.stderr


def test_stored_programs_are_used_only_when_asked_for(stored, tmp_path):
    unasked = sparsejit.load(stored)
    assert_right(unasked)
    assert unasked.compilations == 1
    unasked.save(tmp_path / "again.sjit")
    with pytest.warns(RuntimeWarning, match="again.sjit: it holds no programs"):
        sparsejit.load(tmp_path / "again.sjit", programs=True)
    with pytest.raises(sparsejit.ModelError, match=r"only a \.sjit file can hold programs"):
        unasked.save(tmp_path / "model.onnx", programs=True)


@pytest.mark.parametrize(
    ("owner", "name", "other", "what"),
    [
        (jax, "__version__", "0.0", "JAX version"),
        (shipping, "own_build", lambda: "0", "build of sparsejit"),
        (shipping, "_cpu", lambda: "0", "CPU"),
    ],
)
def test_programs_from_elsewhere_are_passed_over(stored, monkeypatch, owner, name, other, what):
    with monkeypatch.context() as patch:
        patch.setattr(owner, name, other)
        with pytest.warns(RuntimeWarning, match=f"compiled for another {what}"):
            model = sparsejit.load(stored, programs=True)
    assert_right(model)
    assert model.compilations == 1


def test_new_weights_do_not_meet_old_programs(stored, tmp_path):
    model = sparsejit.load(stored, programs=True).with_params({"dense": floats(8, 20) * 0})
    model.save(tmp_path / "zero.sjit", programs=True)
    assert not sparsejit.load(tmp_path / "zero.sjit", programs=True)(REQUEST)["y"].any()


def test_a_pickle_stands_alone_and_keeps_its_programs(stored, tmp_path):
    (path := tmp_path / "gone.sjit").write_bytes(stored.read_bytes())
    model = sparsejit.load(path, device=jax.devices("cpu")[0], compile="background")
    assert_right(model)
    path.unlink()
    for twin in (first := pickle.loads(pickle.dumps(model)), copy.deepcopy(first)):
        assert_right(twin)
        assert twin.compilations == 0 and twin._session.options == model._session.options


def test_a_model_that_is_lowered_for_each_request_pickles_as_its_path(tmp_path):
    tensor = helper.make_tensor_value_info
    graph = helper.make_graph(
        [helper.make_node("CumSum", ["x", "axis"], ["y"])],
        "graph",
        [tensor("x", 7, [2, 2]), tensor("axis", 7, [])],
        [tensor("y", 7, [2, 2])],
    )
    onnx.save(helper.make_model(graph), tmp_path / "model.onnx")
    model = sparsejit.load(tmp_path / "model.onnx")
    assert not model._session.has_single_graph
    twin = pickle.loads(pickle.dumps(model))
    assert twin(x=[[1, 2], [3, 4]], axis=1)["y"].tolist() == [[1, 3], [3, 7]]


@pytest.mark.filterwarnings("ignore:.*fork")
def test_after_a_fork_calls_work_and_say_why_they_are_slow(stored):
    warm, cold = sparsejit.load(stored, programs=True), sparsejit.load(stored)

    function, params = warm.as_jax(REQUEST)

    def child():
        with warnings.catch_warnings(record=True) as notes:
            warnings.simplefilter("always")
            cold.warm_up(REQUEST)
            for model in (warm, cold, sparsejit.load(stored)):
                assert_right(model)
        assert ["'spawn'" in str(note.message) for note in notes] == [True]
        with pytest.raises(sparsejit.Error, match="forked"):
            warm.as_jax(REQUEST)
        with pytest.raises(sparsejit.Error, match="forked"):
            function(params, function.prepare(REQUEST))

    process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
    process.start()
    process.join(60)
    assert process.exitcode == 0


def test_a_call_inside_a_trace_works_and_breaks_nothing(plain):
    model = sparsejit.load(plain)
    np.testing.assert_allclose(jax.jit(lambda z: z + model(REQUEST)["y"])(0.0), ANSWER, 1e-5, 1e-6)
    assert_right(model)


@pytest.mark.parametrize(
    "setting",
    [
        lambda: jax.set_mesh(jax.make_mesh((1,), ("d",))),
        lambda: jax.debug_nans(True),
        lambda: jax.transfer_guard("disallow"),
        jax.disable_jit,
    ],
)
def test_the_callers_settings_do_not_reach_a_call(setting, tmp_path):
    def model(ids):  # NaN wherever there is padding
        return ir.gather(ir.weight(floats(100), "table"), ids) / ir.cast(ids, ir.FLOAT32) * 0.0

    specs = {"ids": ir.Spec(ir.INT64, (None,))}, {"y": ir.Spec(ir.FLOAT32, (None,))}
    write_sjit(ir.Module(build(model, i64(None)), *specs), tmp_path / "model.sjit")
    with setting():
        loaded = sparsejit.load(tmp_path / "model.sjit")
        assert [loaded(ids=[1, 2, 3])["y"].tolist() for _ in range(2)] == [[0, 0, 0]] * 2


@pytest.mark.skipif(sys.platform != "linux", reason="it caps the data segment")
def test_running_out_of_memory_is_our_own_error(stored):
    script = """
import resource, sys, sparsejit
model = sparsejit.load(sys.argv[1], programs=True)
resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30))
try:
    model(items=sparsejit.SparseTensor([[0, 0]], [7], [15_000_000, 1]))
except sparsejit.InputError as error:
    print(error)
print(model(items=sparsejit.SparseTensor([[0, 0]], [7], [1, 1]))["y"].shape)
"""
    message, shape = python(script, stored).stdout.splitlines()
    assert "not enough memory" in message and shape == "(1, 20)"


def test_a_users_own_modules_do_not_shadow_ours(plain, tmp_path):
    for name in ("converter", "conformance"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit('shadowed')")
    script = "import sys, sparsejit, sparsejit.testing; print(*sparsejit.load(sys.argv[1]).inputs)"
    assert python(script, plain, cwd=tmp_path).stdout == "items\n"


def test_errors_print_and_pickle_under_their_public_names():
    error = sparsejit.InputError("why")
    assert traceback.format_exception_only(error) == ["sparsejit.InputError: why\n"]
    refusal = pickle.loads(pickle.dumps(sparsejit.UnsupportedOpError({"Op": ["node"]})))
    assert refusal.ops == {"Op": ["node"]}
