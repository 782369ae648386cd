"""TensorFlow and onnxruntime, each in a worker process, since they crash on some inputs.

    with Oracles() as oracles:
        answer = oracles.run(TfGraph(graph_def), {"x:0": x}, ["y:0"])

Nothing that an oracle does raises here: see `Answer`. This process imports neither library.
"""

from sparsejit.conformance.oracles.process import Oracles
from sparsejit.conformance.oracles.subjects import OnnxModel, Subject, TfGraph, TfSavedModel, TfTask

__all__ = ["OnnxModel", "Oracles", "Subject", "TfGraph", "TfSavedModel", "TfTask"]
