"""The process in which one oracle runs: it sends its version, and then answers questions."""

import importlib
import resource
import sys
from collections.abc import Callable, Hashable, Mapping, Sequence
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

from sparsejit.conformance.compare.answers import Answer
from sparsejit.conformance.oracles.subjects import (
    Loaded,
    Maps,
    Rejected,
    Subject,
    TfTask,
    Unavailable,
)
from sparsejit.converter.ir import Array

_RUNNERS = {"tensorflow": "tf_runner", "onnxruntime": "ort_runner"}
_MODELS_KEPT = 4
_LONGEST_MESSAGE = 500


class _Server:
    def __init__(self, load: Callable[[Any], Loaded]) -> None:
        self._load = load
        self._loaded: dict[Hashable, Loaded] = {}

    def answer(
        self, subject: Subject, method: str, feeds: Mapping[str, Array], names: Sequence[str]
    ) -> Answer:
        try:
            if isinstance(subject, TfTask):
                function = getattr(importlib.import_module(subject.module), subject.function)
                return Answer(
                    "answered", {"result": np.array(function(*subject.arguments), object)}
                )
            return _answered(getattr(self._model(subject), method)(feeds, names))
        except Rejected as error:
            return Answer("rejected", message=_brief(error))
        except Unavailable as error:
            return Answer("unavailable", message=_brief(error))
        except Exception as error:
            return Answer("crashed", message=f"{type(error).__name__}: {_brief(error)}")

    def _model(self, subject: Subject) -> Loaded:
        if subject.key not in self._loaded:
            if len(self._loaded) == _MODELS_KEPT:
                del self._loaded[next(iter(self._loaded))]
            try:
                self._loaded[subject.key] = self._load(subject)
            except Unavailable:
                raise
            except Exception as error:
                raise Unavailable(f"{subject.oracle} cannot load the model: {error}") from None
        return self._loaded[subject.key]


def _answered(results: Mapping[str, Array | Maps]) -> Answer:
    outputs = {name: x.values if isinstance(x, Maps) else x for name, x in results.items()}
    keys = {name: x.keys for name, x in results.items() if isinstance(x, Maps)}
    return Answer("answered", outputs, keys=keys)


def _brief(error: Exception) -> str:
    return " ".join(str(error).split())[:_LONGEST_MESSAGE]


def main(oracle: str, descriptor: str) -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a crash is expected, and leaves no file
    runner = importlib.import_module(f"{__package__}.{_RUNNERS[oracle]}")
    server = _Server(runner.load)
    with Connection(int(descriptor)) as pipe:
        pipe.send(runner.VERSION)
        while True:
            try:
                question = pipe.recv()
            except EOFError:
                return
            pipe.send(server.answer(*question))


if __name__ == "__main__":
    main(*sys.argv[1:])
