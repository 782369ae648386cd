"""Models with symbolic sizes, against onnxruntime. Each lowers once, and runs wholly jitted."""

import numpy as np

from tests.onnx_import.harness import assert_matches, floats, ints, model_of

K = {"zero": ints([0]), "one": ints([1]), "two": ints([2]), "last": ints([-1])}


def test_sizes_that_depend_on_the_data():
    body = """
        positive = Greater(x, nought)
        y0 = NonZero(positive)
        first = Gather<axis=1>(positive, i0)
        y1 = Compress<axis=0>(x, first)
        whole = Round(x)
        y2, y3, y4, y5 = Unique(whole)
        signs = Cast<to=7>(positive)
        y6, y7, y8, y9 = Unique<axis=0>(signs)
        at = Transpose(y0)
        picked = GatherND(x, at)
        y10 = ScatterND<reduction="add">(x, at, picked)
        count = Shape(picked)
        target = Concat<axis=0>(one, count)
        y11 = Reshape<allowzero=1>(picked, target)
    """
    model = model_of("float[n,3] x", body, nought=np.float32(0), i0=ints(0), **K)
    assert_matches(model, [floats(1, 3)], [floats(7, 3)], [floats(8, 3)], [-abs(floats(3, 3))])


def test_shape_arithmetic():
    body = """
        s = Shape(x)
        outer = Slice(s, zero, two)
        target = Concat<axis=0>(outer, two, last)
        y0 = Reshape(x, target)
        y1 = Reshape(y0, copying)
        y2 = Flatten<axis=2>(x)
        length = Gather(s, i1)
        steps = Range(i0, length, i1)
        y3 = Expand(steps, outer)
        y4 = Slice(x, last, lowest, one, minus_two)
        y5, y6 = Split<axis=2, num_outputs=2>(x)
        y7 = Pad<mode="edge">(x, pads)
        y8 = Pad(x, crop)
        y9 = Trilu<upper=0>(x)
        y10 = ConstantOfShape(outer)
        y11 = Tile(x, repeats)
        y12 = CumSum<reverse=1, exclusive=1>(x, i1)
        y13 = ArgMax<axis=1, select_last_index=1>(x)
        y14, y15 = TopK<axis=1>(x, one)
        y16 = OneHot<axis=0>(steps, length, off_on)
        y17 = Slice(x, lowest, lowest, one, last)
        y18 = Slice(x, last, highest, one, last)
    """
    stored = {
        "copying": [0, 0, -1],
        "lowest": [-(2**63)],
        "highest": [2**63 - 1],
        "minus_two": [-2],
        "pads": [0, 2, 0, 1, 1, 1],
        "crop": [0, -1, 1, 0, 2, -2],
        "repeats": [1, 2, 1],
        "off_on": np.float32([0, 1]),
    }
    model = model_of("float[b,t,4] x", body, i0=0, i1=1, **stored, **K)
    assert_matches(model, [floats(1, 1, 4)], [floats(3, 5, 4)], [floats(2, 7, 4)])


def test_reductions_and_normalizations():
    body = """
        y0 = Softmax<axis=1>(x)
        y1 = LogSoftmax<axis=1>(x)
        y2, y3, y4 = LayerNormalization<axis=-1>(x, w, w)
        y5 = ReduceLogSumExp(x, one)
        y6 = ReduceL2<keepdims=0>(x, zero)
        y7 = ReduceMean(x)
        y8 = Hardmax<axis=1>(x)
        y9 = Gelu<approximate="tanh">(x)
        y10 = MatMul(x, w)
        y11 = Einsum<equation="btd,bsd->bts">(x, x)
        y12 = Mish(x)
        y13 = LpNormalization<axis=1>(x)
        y14 = ReduceSumSquare<noop_with_empty_axes=1>(x)
        y15 = Gemm<transB=1, alpha=0.5, beta=2.0>(flat, m, w)
    """
    model = model_of(
        "float[b,t,4] x", "flat = Flatten<axis=2>(x)" + body, w=floats(4), m=floats(4, 4), **K
    )
    assert_matches(model, [floats(1, 2, 4)], [floats(3, 5, 4)])


def test_windows():
    body = """
        y0 = Conv<auto_pad="SAME_LOWER", strides=[2,3], group=2>(x, w, bias)
        y1 = Conv<pads=[1,0,2,1], dilations=[2,1], group=2>(x, w)
        y2 = ConvTranspose<strides=[2,3], pads=[1,0,0,2], output_padding=[1,0], group=2>(x, w)
        y3 = ConvTranspose<strides=[2,2], auto_pad="SAME_UPPER">(x, w)
        y4, y5 = MaxPool<kernel_shape=[2,3], strides=[2,2], pads=[1,1,0,1], ceil_mode=1>(x)
        y6 = AveragePool<kernel_shape=[3,2], strides=[2,2], pads=[1,1,1,0], ceil_mode=1>(x)
        y7 = AveragePool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1], ceil_mode=1,
                         count_include_pad=1>(x)
        y8 = GlobalAveragePool(x)
        y9 = InstanceNormalization(x, bias, bias)
        y10 = LRN<size=3, alpha=0.5>(x)
        y11 = DepthToSpace<blocksize=2, mode="CRD">(x)
        y12, y13 = MaxPool<kernel_shape=[2,2], storage_order=1>(x)
    """
    model = model_of("float[n,4,h,w_] x", body, w=floats(4, 2, 3, 2), bias=floats(4))
    assert_matches(model, [floats(1, 4, 4, 5)], [floats(2, 4, 7, 6)], atol=1e-4)


def test_resize():
    body = """
        y0 = Resize<nearest_mode="floor", coordinate_transformation_mode="asymmetric">(x, , double)
        y1 = Resize<mode="linear">(x, , uneven)
        outer = Shape<end=2>(x)
        sizes = Concat<axis=0>(outer, space)
        y2 = Resize<mode="cubic", coordinate_transformation_mode="align_corners">(x, , , sizes)
    """
    scales = {"double": np.float32([1, 1, 2, 2]), "uneven": np.float32([1, 1, 0.5, 1.7])}
    model = model_of("float[n,2,h,w] x", body, space=[5, 3], **scales)
    assert_matches(model, [floats(1, 2, 4, 5)], [floats(3, 2, 7, 3)], atol=1e-4)


def test_nearest_settles_ties_as_onnxruntime_does():
    body = 'y0 = Resize(x, , scales) y1 = Resize<nearest_mode="floor">(x, , , sizes)'
    body += "y2 = Resize(x, , , larger)"
    stored = {"scales": np.float32([1.3, 3]), "sizes": [1, 10], "larger": [7, 8]}
    assert_matches(model_of("float[h,w] x", body, **stored), [floats(7, 6)], [floats(2, 2)])


def test_division_by_a_broadcast_number_is_exact():
    body = "y0 = Div(x, d) y1 = Div(c, d) y2 = Div(x, k)"
    model = model_of("float[n] x, float d", body, c=np.float32([41, 47]), k=np.float32(41))
    cases = [[np.float32([41, 47, np.nan]), np.float32(d)] for d in (41, 47)]
    assert_matches(model, *cases, rtol=0, atol=0)


def test_recurrent_layers():
    body = """
        y0, y1, y2 = LSTM<hidden_size=2, direction="bidirectional", clip=0.7>(
            x, w4, r4, b4, lengths, , , peepholes)
        y3, y4 = GRU<hidden_size=2, direction="reverse", linear_before_reset=1>(
            x, w3, r3, b3, lengths)
        y5, y6 = GRU<hidden_size=2, activations=["HardSigmoid", "LeakyRelu"],
                     activation_alpha=[0.3, 0.1], activation_beta=[0.4]>(x, w3, r3, b3, , y4)
    """
    weights = {"peepholes": floats(2, 6)}
    for gates, sides in ((4, 2), (3, 1)):
        weights[f"w{gates}"] = floats(sides, 2 * gates, 3)
        weights[f"r{gates}"] = floats(sides, 2 * gates, 2)
        weights[f"b{gates}"] = floats(sides, 4 * gates)
    assert_matches(
        model_of("float[t,b,3] x, int32[b] lengths", body, **weights),
        [floats(4, 3, 3), np.int32([4, 0, 2])],
        [floats(6, 1, 3), np.int32([5])],
        rejected=[[floats(4, 1, 3), np.int32([5])]],
    )


def test_quantized_arithmetic():
    body = """
        q, y0, y1 = DynamicQuantizeLinear(x)
        y2 = MatMulInteger(q, w, y1, w_zero)
        y3 = QuantizeLinear(x, scales, zeros)
        y4 = DequantizeLinear(y3, scales, zeros)
    """
    w = (floats(3, 2) * 20 + 90).astype(np.uint8)
    stored = {"scales": np.float32([1e-5, 0.01, 1]), "zeros": np.int16([0, -7, 300])}
    model = model_of("float[n,3] x", body, w=w, w_zero=np.uint8([3, 100]), **stored)
    assert_matches(model, [floats(1, 3)], [floats(6, 3)])


def test_forms_of_old_opsets():
    body = """
        y0 = Softmax(x)
        y1 = Slice<starts=[1], ends=[-1], axes=[3]>(x)
        y2 = Pad<pads=[0,0,1,2,0,0,2,1], mode="reflect">(x)
        y3 = Clip<min=-0.5>(x)
        y4, y5 = TopK<k=2>(x)
        y6, y7 = Split<axis=1, split=[1,1]>(x)
        y8 = Squeeze<axes=[1]>(y6)
        y9 = Upsample<scales=[1.0,1.0,2.0,1.5], mode="linear">(x)
        y10 = Upsample<scales=[1.0,1.0,2.5,3.0]>(x)
        y11 = ReduceSum<axes=[0,2]>(x)
        y12 = BatchNormalization(x, v, v, v, v)
        y13 = Dropout<ratio=0.3>(x)
    """
    model = model_of("float[n,2,h,4] x", body, 8, v=abs(floats(2)))
    assert_matches(model, [floats(1, 2, 3, 4)], [floats(3, 2, 6, 4)], jit=False)
    shrunk = model_of("float[n,w] x", "y = Resize(x, s)", 10, s=np.float32([0.6, 1.5]))
    assert_matches(shrunk, [floats(7, 5)], jit=False)
