"""Whole layers, as Keras 2 and 3 and TensorFlow 1 write them."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

from tests.tf.dense_cases import batches, floats, spec
from tests.tf.harness import assert_matches

raw = tf.raw_ops
each_keras = pytest.mark.parametrize("library", [tf_keras, keras], ids=["keras2", "keras3"])


def frozen(model, input_spec):
    """The model as a function, with seeded weights as its constants."""
    weights = [floats(*w.shape, seed=i) / 2 for i, w in enumerate(model.weights)]
    named = zip(weights, model.weights, strict=True)
    model.set_weights([np.abs(x) if "variance" in w.name else x for x, w in named])
    traced = tf.function(model, autograph=False).get_concrete_function(input_spec)
    return convert_variables_to_constants_v2(traced)


@each_keras
def test_transformer_block(library):
    layers = library.layers
    x = library.Input((None, 8))
    attended = layers.MultiHeadAttention(2, 4)(x, x, use_causal_mask=True)
    y = layers.Dense(8, activation="gelu")(layers.LayerNormalization()(x + attended))
    model = library.Model(x, layers.GlobalAveragePooling1D()(y))
    cases = [(floats(*shape, 8),) for shape in ((3, 5), (1, 1), (2, 8))]
    specs = [spec(None, None, 8)]
    assert_matches(frozen(model, *specs), *cases, specs=specs)


@each_keras
def test_convolutional_network(library):
    layers = library.layers
    model = library.Sequential(
        [
            library.Input((9, 9, 2)),
            layers.Conv2D(4, 3, strides=2, padding="same", activation="relu"),
            layers.BatchNormalization(),
            layers.UpSampling2D(),
            layers.SeparableConv2D(3, 3, activation="swish"),
            layers.MaxPooling2D(),
            layers.Conv2DTranspose(2, 3, strides=2),
            layers.Dropout(0.5),
            layers.Flatten(),
            layers.Dense(3, activation="softmax"),
        ]
    )
    assert_matches(frozen(model, spec(None, 9, 9, 2)), *batches(9, 9, 2))


def test_fused_recurrent_cells():
    wci, wcf, wco = floats(3, 2)
    weights = {"w": floats(5, 8), "b": floats(8), "wci": wci, "wcf": wcf, "wco": wco}
    gru = {"w_ru": floats(5, 4), "w_c": floats(5, 2), "b_ru": floats(4), "b_c": floats(2)}

    def function(x):
        state = {"cs_prev": x[:, 0, :2], "h_prev": x[:, 1, :2], **weights}
        sequence = {"x": tf.transpose(x, [1, 0, 2]), "seq_len_max": 4, **state}
        return [
            *raw.LSTMBlockCell(x=x[:, 2], **state, cell_clip=0.5, use_peephole=True),
            *raw.GRUBlockCell(x=x[:, 2], h_prev=x[:, 1, :2], **gru),
            *raw.BlockLSTM(**sequence),
            raw.BlockLSTMV2(**sequence, use_peephole=True).h,
        ]

    assert_matches(function, *batches(4, 3, sizes=(3, 1)))
