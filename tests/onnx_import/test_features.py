"""Strings and ai.onnx.ml, against onnxruntime."""

import numpy as np

from tests.onnx_import.harness import assert_matches, floats, ints, model_of, results_of


def strings(*items):
    return np.array(items, object)


def test_string_keys_feed_a_jitted_lookup():
    body = """
        ids = ai.onnx.ml.LabelEncoder<keys_strings=["a","é",""], values_int64s=[2,0,1],
                                      default_int64=3>(x)
        y0 = Gather(table, ids)
        y1 = ai.onnx.ml.LabelEncoder<keys_int64s=[3,0,9000000000],
                                     values_strings=["p","q","r"]>(ids)
        y2 = ai.onnx.ml.OneHotEncoder<cats_strings=["é","b"]>(x)
        y3 = ai.onnx.ml.CategoryMapper<cats_strings=["b"], cats_int64s=[5]>(x)
    """
    model = model_of("string[n] x", body, table=floats(4, 2))
    assert_matches(model, [strings("é", "b", "", "a")], [strings("z")])


def test_float_keys_match_nan_and_both_zeros():
    body = "y = ai.onnx.ml.LabelEncoder<keys_floats=[0.0,1.5,-2.0], values_int64s=[7,8,9]>(x)"
    model = model_of("float[n] x", body)
    model.graph.node[0].attribute[0].floats[1] = np.nan
    assert_matches(model, [np.float32([-0.0, 0, -np.nan, -2, 1.5])], jit=False)


def test_string_ops():
    body = """
        y0, y1 = StringSplit<maxsplit=1>(x)
        y2, y3 = StringSplit<delimiter="-">(x)
        y4 = StringConcat(x, tail)
        y5 = RegexFullMatch<pattern="[a-z ]+">(x)
        y6 = Equal(x, tail)
    """
    model = model_of("string[n] x", body, tail=strings("b"))
    assert_matches(model, [strings(" a  b c ", "b", "x--y-", "q ")], [strings(" ")], jit=False)


def test_casts_between_strings_and_numbers():
    body = "y0 = Cast<to=8>(x) y1 = Cast<to=1>(y0) y2 = Cast<to=8>(i) y3 = Cast<to=6>(y2)"
    x = np.float32([0.1, -3, 1e20, np.inf, -np.inf, np.nan])
    assert_matches(model_of("float[n] x, int64[m] i", body), [x, ints([-5, 0, 7])], jit=False)


def test_preprocessing_and_linear_models():
    body = """
        a = ai.onnx.ml.Imputer<imputed_value_floats=[1.0,2.0,3.0], replaced_value_float=0.0>(x)
        y0 = ai.onnx.ml.Scaler<offset=[1.0,0.0,2.0], scale=[0.5,2.0,1.0]>(a)
        y1 = ai.onnx.ml.Normalizer(x)
        y2 = ai.onnx.ml.Normalizer<norm="L1">(x)
        y3 = ai.onnx.ml.Normalizer<norm="L2">(x)
        y4 = ai.onnx.ml.FeatureVectorizer<inputdimensions=[2,4]>(x, a)
        y5 = ai.onnx.ml.LinearRegressor<coefficients=[1.0,2.0,3.0], intercepts=[0.5]>(x)
        y6, y7 = ai.onnx.ml.LinearClassifier<coefficients=[1.0,2.0,3.0,-1.0,0.5,2.0],
            intercepts=[0.5,0.1], classlabels_strings=["no","yes"], post_transform="SOFTMAX">(x)
        y8 = ai.onnx.ml.Binarizer<threshold=0.3>(x)
    """
    x = np.concatenate([floats(5, 3), np.float32([[0, 0, 0], [-1, -4, -2]])])
    assert_matches(model_of("float[n,3] x", body), [x], jit=False)


def test_negative_powers_of_integers_round_toward_zero():
    model = model_of("int64[n] x, int64[n] p", "y = Pow(x, p)")
    assert_matches(model, [ints([2, 1, -1, -1, 3]), ints([-1, -3, -3, -2, 4])], jit=False)


def test_scattered_mean_of_large_integers_does_not_overflow():
    model = model_of(
        "int64[1] x, int64[2] u", 'y = ScatterND<reduction="mean">(x, i, u)', 29, i=[[0], [0]]
    )
    top = 2**63 - 1
    assert results_of(model, ints([top]), ints([top, top - 1])) == [[top - 1]]
