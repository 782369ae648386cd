"""The logic of `make accelerator-compile`. Nothing here needs an accelerator's compiler."""

import os
import re
import shutil
from contextlib import closing
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jax_kernels.runtime.staging.tensor import RULES
from tests.accelerators import counting, ops, report, targets, worker
from tests.accelerators.__main__ import main
from tests.accelerators.cases import Case, Outcome
from tests.accelerators.compiling import Compilers
from tests.accelerators.supervision import Worker, outcomes
from tests.conformance.models import onnx_model

HLO = """HloModule jit_f, is_scheduled=true

%fused (p: f32[8]) -> f32[8] {
  %p = f32[8]{0} parameter(0)
  %a = f32[8]{0} add(%p, %p)
  ROOT %b = f32[8]{0} multiply(%a, %p)
}

%arm (x: f32[8]) -> f32[8] {
  %x = f32[8]{0:T(128)} parameter(0)
  %start = (f32[8]{0:T(128)S(1)}, f32[8]{0:T(128)}, u32[]{:S(2)}) copy-start(%x)
  ROOT %done = f32[8]{0:T(128)S(1)} copy-done(%start)
}

%body (s: (s32[], f32[8])) -> (s32[], f32[8]) {
  %s = (s32[], f32[8]{0}) parameter(0)
  %i = s32[] get-tuple-element(%s), index=0
  %v = f32[8]{0} get-tuple-element(%s), index=1
  %c = f32[8]{0} conditional(%i, %v, %v), branch_computations={%arm, %arm}
  ROOT %t = (s32[], f32[8]{0}) tuple(%i, %c)
}

%test (s.1: (s32[], f32[8])) -> pred[] {
  ROOT %go = pred[] custom-call(), custom_call_target="library"
}

ENTRY %main (y: (s32[], f32[8])) -> f32[8] {
  %y = (s32[], f32[8]{0}) parameter(0)
  %w = (s32[], /*index=1*/f32[8]{0}) while(%y), condition=%test, body=%body
  %g = f32[8]{0} get-tuple-element(%w), index=1
  ROOT %f = f32[8]{0} fusion(%g), kind=kLoop, calls=%fused, metadata={op_name="a while(b)"}
}
"""
THUNKS = """001: kCustomKernel [source | next=005 (1)] loop_fusion grid: [1, 1, 1]
005: kConditional  [prev=001 (1) | sink]
  branch_0:
    002: kCopy         [source | sink] kCopy
  branch_1:
    003: kCustomKernel [source | next=004 (1)] sort_5_0 grid: [1, 1, 1]
    004: kCublasLtMatmul [prev=003 (1) | sink]
"""
PASSED, FAILED, REFUSED = Outcome("passed"), Outcome("failed", "why"), Outcome("refused", "remedy")


@pytest.fixture
def namespaces():
    try:
        targets.without_network()
    except targets.Unavailable as error:
        pytest.skip(str(error))


def cases(*names):
    return [Case("ops", name) for name in names]


def test_launches_count_inside_loops_and_arms_but_not_inside_fusions():
    assert counting.steps(HLO) == counting.Steps(launches=4, loops=1, conditionals=1)
    assert counting.thunk_launches(THUNKS) == 4


def test_an_op_is_wide_if_it_takes_or_gives_64_bits():
    def function(x, y):
        return jax.lax.neg(x.astype(np.int32)), jnp.matmul(y, y)

    with jax.enable_x64(True):
        lowered = jax.jit(function).lower(np.ones(64, np.int64), np.ones((2, 2), np.uint64))
    assert counting.wide_ops(lowered) == (2, 3)
    assert counting.beyond_a_tpu(lowered) == {"64-bit stablehlo.dot_general"}


@pytest.mark.parametrize(
    ("found", "unavailable", "status", "last"),
    [
        ([PASSED, REFUSED], {}, 0, "1 passed, 0 failed"),
        ([PASSED, FAILED], {}, 1, "1 passed, 1 failed"),
        ([PASSED], {"tpu-v5e": "it is missing"}, 1, "1 passed, 1 failed"),
        ([], {}, 1, "0 passed, 0 failed"),
    ],
)
def test_only_a_whole_run_with_no_failure_succeeds(found, unavailable, status, last):
    results = {"h100": list(zip(cases("a", "b"), found, strict=False))}
    assert report.exit_status(results, unavailable) == status
    assert list(report.lines(results, unavailable))[-1] == last


def test_a_failure_that_needs_the_whole_group_is_not_lost():
    found = dict(outcomes(lambda group: FAILED if len(group) > 1 else PASSED, cases("a", "b")))
    assert [each.status for each in found.values()] == ["failed", "passed"]


def test_an_abort_names_its_case_and_the_rest_go_on(namespaces, tmp_path):
    with closing(Worker(targets.TPU, tmp_path, "tests.accelerators.aborting")) as fake:
        found = dict(outcomes(lambda group: fake.ask("compile", group), cases("a", "fatal", "b")))
        namespace, variables = fake.ask("surroundings")
    assert [each.status for each in found.values()] == ["passed", "failed", "passed"]
    message = found[Case("ops", "fatal")].message
    assert "SIGABRT" in message and "the last words" in message
    assert namespace != os.readlink("/proc/self/ns/net")
    assert (variables["TPU_SKIP_MDS_QUERY"], variables["JAX_PLATFORMS"]) == ("1", "cpu")


def test_nothing_starts_without_a_network_namespace(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(SystemExit, match=r"Nothing was compiled: .* network namespace"):
        main([])


def test_a_missing_compiler_and_a_model_that_does_not_load_fail(namespaces, tmp_path, capsys):
    (tmp_path / "broken").mkdir()
    for name, text in [("model.onnx", "junk"), ("request.json", "{}"), ("expected.json", "{}")]:
        (tmp_path / "broken" / name).write_text(text)
    (tmp_path / "bare.onnx").write_text("junk")
    chosen = ["--part", "models", "--models", str(tmp_path), "--target", "tpu-v5e"]
    assert main([*chosen, "--packages", str(tmp_path), "--uv", shutil.which("false")]) == 1
    said = capsys.readouterr().out
    assert "tpu-v5e: NOT COMPILED, since libtpu" in said
    assert "failed broken: " in said and "failed bare.onnx: " in said


def test_a_pattern_that_names_no_case_fails(namespaces):
    with pytest.raises(SystemExit, match="no case matches top_kk"):
        main(["--part", "kernels", "--target", "tpu-lowered", "--only", "top_k/*", "top_kk"])


def test_the_runtime_does_not_hide_a_compilers_error(monkeypatch, tmp_path):
    def refuse(*_):
        raise jax.errors.JaxRuntimeError("UNIMPLEMENTED: no such product")

    model = onnx_model("negation (float[N] x) => (float[N] y) { y = Neg(x) }")
    (path := tmp_path / "m.onnx").write_bytes(model.SerializeToString())
    monkeypatch.setattr(Compilers, "_compile", refuse)
    for case in (Case("models", "m", str(path)), *cases("einsum/int64")):
        with pytest.raises(Exception, match="no such product"):
            worker.compile_cases(targets.TPU_LOWERED, None, [case], None)


def test_launches_that_xla_does_not_list_are_not_guessed():
    with pytest.raises(RuntimeError, match="cannot be counted"):
        Compilers("cuda", with_thunks=True).function(jnp.negative, np.ones(2, np.float32))


def test_cases_are_derived_for_every_rule_in_each_dtype():
    names = {case.name for case in ops.cases()}
    assert {name.split("/")[0] for name in names} == set(RULES) - {"custom"}
    assert {name.removesuffix("/wide") for name in names} == set(ops.calls())
    assert {"unique/float64", "conv/uint8", "bitcast/int8/dtype=float64", "while/bool"} <= names
    assert "exp/int32" not in names


def test_a_refusal_is_not_a_failure(tmp_path):
    def status(name):
        return worker.compile_cases(targets.TPU_LOWERED, None, cases(name), tmp_path).status

    assert (status("einsum/float64"), status("einsum/int64")) == ("refused", "passed")
    assert status("einsum/int64/wide") == "passed"
    narrow, wide = (
        Path(tmp_path, "tpu-lowered", f"einsum_{name}.0.stablehlo.txt").read_text()
        for name in ("int64", "int64_wide")
    )
    takes_int32 = re.compile(r"@main\(.*%arg\d: tensor<\d+xi32>")
    assert takes_int32.search(narrow) and not takes_int32.search(wide)
