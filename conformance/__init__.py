"""Comparing models with TensorFlow and onnxruntime. No other package imports those two."""
