"""Small models for the tests of the harness."""

import onnx

CHAIN_REQUEST = {
    "indices": [[2, 5], [0, 1], [1, 4], [0, 0], [2, 2]],
    "values": [0.1, 0.2, 0.3, 0.4, 0.5],
    "shape": [3, 6],
    "ids": [9, 0, 4],
    "key": [2**40 + 1, 7],
}


def save_function(folder, function, specs, **tracked):
    import tensorflow as tf

    module = tf.Module()
    for name, resource in tracked.items():
        setattr(module, name, resource)
    module.serve = tf.function(function, input_signature=specs, autograph=False)
    tf.saved_model.save(module, str(folder), signatures=module.serve)
    return folder


def onnx_model(text):
    return onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 18]> {text}')


def save_lookup(path):
    """An ONNX model that looks up ids in a table of four rows."""
    model = onnx_model(
        """lookup (int64[N] ids) => (float[N] y) <float[4] table = {1, 2, 3, 4}> {
            found = Gather(table, ids)
            root = Sqrt(found)
            y = Neg(root)
        }"""
    )
    onnx.save(model, path)
    return path
