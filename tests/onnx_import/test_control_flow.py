"""If, Loop, Scan, sequences and local functions, against onnxruntime."""

import numpy as np
import pytest

from sparsejit.converter import passes
from sparsejit.converter.errors import ModelError, UnsupportedOpError
from sparsejit.converter.onnx.importer import OnnxFrontEnd
from tests.onnx_import.harness import assert_matches, floats, ints, model_of

HEADER = '<domain: "local", opset_import: ["" : 21, "local" : 1]>'
COUNTED_LOOP = """
    y0, y1 = Loop<body = turn (int64 i, bool go, float[n] a) => (bool on, float[n] b, float[n] c) {
        on = Identity(go)
        step = Cast<to=1>(i)
        b = Add(a, step)
        c = Mul(b, x)
    }>(count, , x)
"""


def test_if_with_branches_of_different_sizes():
    body = """
        y = If<
            then_branch = yes () => (float[?] a) { a = Concat<axis=0>(x, x) },
            else_branch = no () => (float[?] b) <int64[1] i = {2}> { b = Gather(x, i) }
        >(flag)
    """
    model = model_of("float[n] x, bool flag", body)
    cases = [floats(2), True], [floats(5), False]
    assert_matches(model, *cases, rejected=[[floats(2), False]])


def test_loop_with_a_known_count():
    model = model_of("float[n] x, int64 count", COUNTED_LOOP)
    assert_matches(model, [floats(3), ints(4)], [floats(5), ints(1)], [floats(2), ints(11)])
    graph = passes.optimize(OnnxFrontEnd(model).lower({}).graph)
    (loop,) = (node for node in graph.walk() if node.op == "while")
    inside = {node.op for node in loop.attrs["body"].nodes}
    assert "scatter_nd" in inside and "concat" not in inside  # rows are written in place


def test_loop_that_its_body_ends():
    body = """
        y0, y1, y2 = Loop<body = turn (int64 i, bool go, float[?] a)
                => (bool on, float[?] b, int64 c, float[n] d) {
            b = Concat<axis=0>(a, x)
            c = Size(b)
            on = Less(c, limit)
            d = Neg(x)
        }>(most, begin, x)
    """
    model = model_of("float[n] x, int64 limit", body, most=ints(2**63 - 1), begin=True)
    assert_matches(model, [floats(2), ints(7)], [floats(3), ints(0)], [floats(1), ints(12)])


def test_loop_of_no_turns():
    model = model_of("float[2] x, int64 count", COUNTED_LOOP.replace("[n]", "[2]"))
    assert_matches(model, [floats(2), ints(0)], [floats(2), ints(-3)], [floats(2), ints(2)])


def test_scan_along_other_axes_and_backward():
    body = """
        start = ReduceSum<keepdims=0>(x, axis)
        y0, y1 = Scan<
            num_scan_inputs=1, scan_input_axes=[1], scan_input_directions=[1],
            scan_output_axes=[-1], scan_output_directions=[1],
            body = turn (float[b] total, float[b] item) => (float[b] next, float[b] out) {
                next = Add(total, item)
                out = Tanh(next)
            }>(start, x)
    """
    assert_matches(model_of("float[b,t] x", body, axis=[1]), [floats(2, 5)], [floats(3, 1)])


def test_sequences_of_known_length():
    body = """
        pieces = SplitToSequence<axis=1, keepdims=0>(x)
        none = SequenceEmpty()
        length = SequenceLength(pieces)
        built = Loop<body = turn (int64 i, bool go, seq(float) a) => (bool on, seq(float) b) {
            on = Identity(go)
            item = SequenceAt(pieces, i)
            b = SequenceInsert(a, item, front)
        }>(length, , none)
        fewer = SequenceErase(built)
        mapped = SequenceMap<body = each (float[?] p) => (float[?] q) { q = Neg(p) }>(fewer)
        chosen = If<
            then_branch = yes () => (seq(float) s) { s = Identity(mapped) },
            else_branch = no () => (seq(float) t) { t = Identity(fewer) }
        >(flag)
        y0 = ConcatFromSequence<axis=1, new_axis=1>(chosen)
        held = Optional(x)
        y1 = OptionalHasElement(held)
    """
    model = model_of("float[n,3] x, bool flag", body, front=ints(0))
    assert_matches(model, [floats(2, 3), True], [floats(5, 3), False], jit=False)


def test_local_functions():
    functions = f"""
        {HEADER} Leak <slope: float = 0.5> (a) => (b) {{ b = LeakyRelu<alpha: float = @slope>(a) }}
        {HEADER} Twice <rate> (a, high) => (b, c) {{
            b = local.Leak<slope: float = @rate>(a)
            c = Clip(b, , high)
        }}
    """
    body = """
        y0 = local.Leak(x)
        y1, y2 = local.Twice<rate=0.1>(x, top)
        y3, y4 = local.Twice<rate=2.0>(x)
    """
    model = model_of("float[n] x", body, functions=functions, top=np.float32(0.2))
    assert_matches(model, [floats(6)], jit=False)


def test_recursion_is_refused():
    functions = (
        f"{HEADER} F (a) => (b) {{ b = local.G(a) }} {HEADER} G (a) => (b) {{ b = local.F(a) }}"
    )
    with pytest.raises(ModelError, match="local::F calls itself"):
        OnnxFrontEnd(model_of("float x", "y = local.F(x)", functions=functions))


def test_calls_that_multiply_are_refused_before_lowering():
    functions = f"{HEADER} F0 (a) => (b) {{ b = Neg(a) }}" + "".join(
        f"{HEADER} F{i + 1} (a) => (b) {{ c = local.F{i}(a) b = local.F{i}(c) }}" for i in range(40)
    )
    with pytest.raises(ModelError, match="too many nodes"):
        OnnxFrontEnd(model_of("float x", "y = local.F40(x)", functions=functions))


def test_every_unsupported_op_is_named_at_once():
    body = """
        unused = local.Unused(x)
        a = local.First(x)
        b = Relu<surprise=1>(x)
        c = local.Wrapper(a)
        y = If<
            then_branch = yes () => (float p) { p = local.InBranch(c) },
            else_branch = no () => (float q) { q = Bernoulli(b) }
        >(flag)
    """
    functions = f"{HEADER} Wrapper (a) => (b) {{ b = local.InFunction(a) }}"
    with pytest.raises(UnsupportedOpError) as caught:
        OnnxFrontEnd(model_of("float x, bool flag", body, functions=functions)).lower({})
    assert caught.value.ops == {
        "local::First": ["a"],
        "Relu": ["b"],
        "local::InFunction": ["c/b"],
        "local::InBranch": ["p"],
        "Bernoulli": ["q"],
    }
    assert caught.value.reasons["Relu"] == "attribute 'surprise'"
