"""The other ways to run a whole model, each through its fastest entry."""

import functools
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

import sparsejit
from benchmarks.kernel_peers import optional
from benchmarks.subjects import Request, Subject
from sparsejit.conformance.oracles.subjects import TfGraph, TfSavedModel, Unavailable
from sparsejit.converter import ir
from sparsejit.converter.ir.graph import part_names_in_file
from sparsejit.converter.onnx.tensors import as_stored, as_text

_ERRORS_ONLY = 3


@dataclass(frozen=True)
class Peer:
    """Only the call that `bind` gives is timed. `outputs` names the arrays of its result."""

    name: str
    bind: Callable[[Request], Callable[[], Any]]
    outputs: Callable[[Any], dict[str, np.ndarray]]
    on_our_export: bool = False


def oracle(subject: Subject, model: sparsejit.Model) -> Peer | None:
    """The model's own runtime, if that is installed."""
    if subject.path.suffix == ".onnx":
        return _onnxruntime("onnxruntime", subject.path, model)
    return _tensorflow_session(subject, model)


def peers(subject: Subject, model: sparsejit.Model, scratch: Path) -> Iterator[Peer]:
    makers = [functools.partial(oracle, subject, model)]
    if subject.path.suffix == ".onnx":  # waking threads may cost more than a small request does
        makers.append(
            functools.partial(_onnxruntime, "onnxruntime, one thread", subject.path, model, 1)
        )
    else:
        makers.append(functools.partial(_tensorflow_function, subject, model))
        makers.append(functools.partial(_on_our_export, model, scratch))
    return filter(None, (make() for make in makers))


def _tensorflow_names(model: sparsejit.Model) -> dict[str, str]:
    """TensorFlow 2 knows the parts of a sparse argument as x, x_1 and x_2."""
    names: dict[str, str] = {}
    for name, spec in model.inputs.items():
        parts = part_names_in_file({name: spec})
        names.update(zip(parts, (spec.sparse and spec.aliases) or parts.values(), strict=True))
    return names


def _tensorflow_session(subject: Subject, model: sparsejit.Model) -> Peer | None:
    if optional("tensorflow") is None:
        return None
    from sparsejit.conformance.oracles import tf_runner

    signature = model._session.front_end.signature_name
    frozen = subject.path.is_file()
    try:
        loaded = tf_runner.load(
            TfGraph(subject.path) if frozen else TfSavedModel(subject.path, signature)
        )
    except Unavailable as reason:
        print(f"  {reason}, so it is left out", file=sys.stderr)
        return None
    names, fetches = _tensorflow_names(model), ir.part_names(model.outputs)

    @functools.cache
    def callable_for(feeds: tuple[str, ...]) -> Callable[..., Any]:
        return loaded.callable([names[name] for name in feeds], fetches)

    return Peer(
        "TensorFlow session",
        lambda request: functools.partial(callable_for(tuple(request)), *request.values()),
        lambda results: dict(zip(fetches, results, strict=True)),
    )


def _tensorflow_function(subject: Subject, model: sparsejit.Model) -> Peer | None:
    if (tf := optional("tensorflow")) is None:
        return None
    try:
        restored = tf.saved_model.load(str(subject.path))
        function = restored.signatures[model._session.front_end.signature_name]
    except (OSError, KeyError, ValueError, RuntimeError):
        return None  # only a session can run it, or TensorFlow lacks one of its ops
    names = _tensorflow_names(model)
    if set(names.values()) != set(function.structured_input_signature[1]):
        return None

    def run(request: Request, _owner: Any = restored) -> dict[str, Any]:
        results = function(**{names[name]: tf.constant(x) for name, x in request.items()})
        return {name: x.numpy() for name, x in results.items()}

    return Peer("TensorFlow function", lambda request: functools.partial(run, request), dict)


def _on_our_export(model: sparsejit.Model, scratch: Path) -> Peer | None:
    try:
        model.save(path := scratch / "export.onnx")
    except sparsejit.ModelError:
        print("  it has no ONNX form, so onnxruntime is left out", file=sys.stderr)
        return None
    peer = _onnxruntime("onnxruntime, on our export", path, model)
    return peer and replace(peer, on_our_export=True)


def _onnxruntime(name: str, path: Path, model: sparsejit.Model, threads: int = 0) -> Peer | None:
    if (runtime := optional("onnxruntime")) is None:
        return None
    options = runtime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = _ERRORS_ONLY  # or it warns of converters' shapes at each call
    session, fetches = runtime.InferenceSession(path, options), ir.part_names(model.outputs)
    in_file = part_names_in_file(model.inputs)

    def bind(request: Request) -> Callable[[], Any]:
        feeds = {in_file.get(name, name): as_text(x) for name, x in request.items()}
        return functools.partial(session.run, fetches, feeds)

    def as_array(result: Any) -> np.ndarray:
        is_zipped = isinstance(result, list)
        return np.float32([[*row.values()] for row in result]) if is_zipped else as_stored(result)

    return Peer(name, bind, lambda results: dict(zip(fetches, map(as_array, results), strict=True)))
