"""Empty axes, NaN and other places where the standard says little and onnxruntime decides."""

import numpy as np
import pytest

from sparsejit.converter.errors import InputError, UnsupportedOpError
from sparsejit.converter.onnx.tensors import as_stored
from tests.onnx_import.harness import assert_matches, floats, ints, model_of, results_of

NAN, INF = np.nan, np.inf
TYPES = {"float": "f4", "double": "f8", "float16": "f2", "int32": "i4", "int64": "i8"}
REDUCTIONS = ["Sum", "Prod", "Max", "Min", "Mean", "L1", "L2", "SumSquare", "LogSum", "LogSumExp"]


def words(*strings):
    return np.array(strings, object)


@pytest.mark.parametrize("name", TYPES)
def test_every_reduction_of_nothing(name):
    ops = REDUCTIONS[:-2] if name.startswith("int") else REDUCTIONS
    body = " ".join(f"y{op} = Reduce{op}<keepdims=0>(x, last) y_{op} = Reduce{op}(x)" for op in ops)
    cases = [[np.ones(shape, TYPES[name])] for shape in [(2, 3), (2, 0), (0, 3), (0, 0)]]
    model = model_of(f"{name}[a, b] x", body, last=ints([-1]))
    assert_matches(model, *cases, jit=name == "float", rtol=1e-3)


def test_the_mean_of_an_empty_bag_is_zero():
    body = """
        y = Loop(bags, yes) <body = turn (int64 i, bool go) => (bool more, float[w] row) {
            at = Unsqueeze(i, zero)
            next = Add(at, one)
            from = Gather(bounds, at)
            to = Gather(bounds, next)
            members = Slice(ids, from, to, zero)
            vectors = Gather(table, members)
            row = ReduceMean<keepdims=0>(vectors, zero)
            more = Identity(yes)
        }>"""
    stored = {"table": floats(9, 2), "zero": [0], "one": [1], "yes": True}
    model = model_of("int64[n] ids, int64[b] bounds, int64 bags", body, **stored)
    request = [ints([4, 7, 1]), ints([0, 2, 2, 3]), ints(3)]
    assert_matches(model, request)
    assert results_of(model, *request)[0][1] == [0, 0]


def test_the_mean_loss_of_an_empty_batch():
    model = model_of("float[n, 3] x, int64[n] t", "y = NegativeLogLikelihoodLoss(x, t)")
    assert_matches(model, [floats(0, 3), ints([])], jit=False)


@pytest.mark.parametrize(
    "call",
    [
        *(f"Global{kind}Pool(x)" for kind in ("Average", "Max", "Lp")),
        *(f"{kind}Normalization(x, scale)" for kind in ("Layer", "RMS")),
    ],
)
def test_ops_that_need_an_element_reject_an_empty_axis(call):
    model = model_of("float[n, 3, w] x, float[w] scale", f"y = {call}", 21 + 2 * ("RMS" in call))
    cases = [[floats(*shape), floats(shape[2])] for shape in [(2, 3, 4), (0, 3, 4), (2, 3, 0)]]
    assert_matches(model, *cases[:2], rejected=cases[2:], jit="Average" in call)


def test_an_empty_axis_is_normalised_to_nothing():
    ops = ("Softmax", "LogSoftmax", "Hardmax", "LpNormalization")
    model = model_of("float[n, w] x", " ".join(f"y{op} = {op}(x)" for op in ops))
    assert_matches(model, [floats(2, 0)], [floats(2, 3)])


def test_arg_max_and_arg_min_of_nan():
    rows = np.stack(np.meshgrid(*[np.float32([NAN, -INF, 1, INF])] * 3), -1).reshape(-1, 3)
    body = " ".join(
        f"y{op}{last} = {op}<axis=1, select_last_index={last}>(x)"
        for op in ("ArgMax", "ArgMin")
        for last in (0, 1)
    )
    assert_matches(model_of("float[n, w] x", body), [rows])


@pytest.mark.parametrize("name", ["float", "double", "float16"])
def test_clip_without_a_bound_stops_at_the_last_finite_number(name):
    body = 'y = Clip(x) y_low = Clip(x, zero) y_high = Clip(x, "", zero)'
    model = model_of(f"{name}[n] x", body, zero=np.zeros((), TYPES[name]))
    assert_matches(model, [np.array([-INF, -1, 1, INF, NAN], TYPES[name])], jit=name == "float")


@pytest.mark.parametrize(("name", "dtype"), [("int32", "i4"), ("uint8", "u1"), ("float", "f4")])
def test_shrink_by_a_fraction(name, dtype):
    body = "y = Shrink<lambd=1.5, bias=1.5>(x) y_far = Shrink<lambd=2.5, bias=-0.25>(x)"
    x = np.array([-100, -3, -2, -1, 0, 1, 2, 3, 100]).astype(dtype)
    assert_matches(model_of(f"{name}[n] x", body), [x], jit=name == "int32")


def test_a_decimal_string_is_cut_to_an_integer():
    model = model_of("string[n] x", "y = Cast<to=7>(x)")
    good = words("100.5", "-100.9", " 7", "5.", "-0.5", "9007199254740993.5")
    assert_matches(model, [good], rejected=[[words(".5")]], jit=False)
    for text in ("1e3", "1.5e2", "12abc", "1.2.3"):
        with pytest.raises(InputError, match="not a valid int64"):
            results_of(model, as_stored(words(text)))


@pytest.mark.parametrize("case", ["LOWER", "UPPER"])
def test_case_is_changed_character_by_character(case):
    attributes = f'case_change_action="{case}", locale="C.UTF-8", stopwords=["İki", "ΩΣ"]'
    model = model_of("string[n] x", f"y = StringNormalizer<{attributes}>(x)")
    text = words("İSTANBUL", "ΟΔΟΣ", "a\0B", "straße", "ǅ ﬁ ᾳ 𐐨", "", "iki", "ωσ", "ως")
    assert_matches(model, [text], [words("IKI")])


def test_where_the_standard_is_followed_and_not_onnxruntime():
    split = model_of("string[n] x", "y, n = StringSplit(x)")
    assert results_of(split, as_stored(words("a\tb c"))) == [[["a", "b", "c"]]]
    pool = 'y = MaxPool<kernel_shape=[2], dilations=[2], auto_pad="SAME_UPPER">(x)'
    x = np.float32([[[1, 2, 3, 4]]])
    assert results_of(model_of("float[1, 1, w] x", pool), x) == [[[[2, 3, 4, 3]]]]
    with pytest.raises(UnsupportedOpError, match="not part of opset 14"):
        results_of(model_of("float[1, 1, w] x", "y = LayerNormalization(x, x)", 14), x)
