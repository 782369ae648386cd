"""Giving TensorFlow the ops of tensorflow-text, for a model that has them."""

import importlib
import importlib.util
from typing import Any

import tensorflow as tf
from tensorflow.python.framework import op_def_registry

import sparsejit.converter.tf.ops  # noqa: F401  (fills the registry)
from sparsejit.conformance.oracles.subjects import Unavailable
from sparsejit.converter.tf.registry import TEXT_OPS


def load_for(graph_def: Any) -> None:
    """It takes seconds to import, so that waits for a graph with an op that TensorFlow lacks."""
    functions = graph_def.library.function
    ops = {
        node.op for nodes in (graph_def.node, *(f.node_def for f in functions)) for node in nodes
    }
    ops -= {function.signature.name for function in functions}
    missing = {op for op in ops if op_def_registry.get(op) is None}
    if missing and importlib.util.find_spec("tensorflow_text"):
        importlib.import_module("tensorflow_text")
    elif needed := sorted(missing & TEXT_OPS):
        release = ".".join(tf.__version__.split(".")[:2])
        raise Unavailable(
            f"TensorFlow needs tensorflow-text for {needed[0]} "
            f"(pip install 'tensorflow-text=={release}.*')"
        )
