"""Whole models, NumPy in and NumPy out, against TensorFlow and onnxruntime."""

import functools
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

import sparsejit
from benchmarks import own_models, timing
from benchmarks.kernel_peers import optional
from benchmarks.own_models import Request, Subject
from benchmarks.timing import Contender
from sparsejit.conformance.compare.recordings import find_recordings, read_recording
from sparsejit.conformance.oracles.subjects import TfGraph, TfSavedModel
from sparsejit.converter import ir, serving
from sparsejit.made_up.requests import example_requests

Peer = Callable[[Request], Contender]


def subjects(scratch: Path, recorded: Path | None, only: str = "") -> Iterator[Subject]:
    """The models whose names contain `only`."""
    tf = optional("tensorflow")
    for make in (own_models.safe_lookup, own_models.hashed_features) if tf else ():
        if only in make.__name__:
            yield make(tf, scratch / make.__name__)
    if only in "mini_lm" and (encoder := own_models.mini_lm(scratch)):
        yield encoder
    for folder in find_recordings(recorded) if recorded else ():
        if only in folder.name:
            yield recorded_subject(folder)


def recorded_subject(folder: Path) -> Subject:
    recording = read_recording(folder)
    signature, outputs = recording.request.signature, recording.outputs
    session = sparsejit.load(recording.model, signature, outputs)._session
    arrays = session.read(recording.request.inputs(session.inputs), {})
    request = dict(zip(ir.part_names(session.inputs), arrays, strict=True))
    lengths = {len(x) for x in arrays if x.ndim}

    def draw(batch: int) -> Request:
        if len(lengths) != 1:  # not one row per example, so the rows cannot be drawn again
            return example_requests(session.front_end, 0, [batch])[0]
        rows = np.random.default_rng(batch).integers(max(lengths), size=batch)
        return {name: x[rows] if x.ndim else x for name, x in request.items()}

    return Subject(folder.name, recording.model, draw, signature, outputs)


def _tensorflow(subject: Subject, model: sparsejit.Model) -> Iterator[Peer]:
    tf = optional("tensorflow")
    if tf is None or subject.path.suffix == ".onnx":
        return
    from sparsejit.conformance.oracles import tf_runner

    signature, fetches = model._session.front_end.signature_name, ir.part_names(model.outputs)
    frozen = subject.path.is_file()
    loaded = tf_runner.load(
        TfGraph(subject.path) if frozen else TfSavedModel(subject.path, signature)
    )

    # TensorFlow 2 knows the parts of a sparse argument as x, x_1 and x_2.
    names: dict[str, str] = {}
    for name, spec in model.inputs.items():
        parts = ir.part_names({name: spec})
        names.update(zip(parts, spec.aliases or parts, strict=True))

    def in_session(request: Request) -> Contender:
        run, values = loaded.callable([names[x] for x in request], fetches), list(request.values())
        return Contender(
            "TensorFlow session",
            lambda: run(*values),
            outputs=lambda x: dict(zip(fetches, x, strict=True)),
        )

    yield in_session
    try:
        restored = tf.saved_model.load(str(subject.path))
        function = restored.signatures[signature]
    except (OSError, KeyError, ValueError):
        return  # only a session can run it
    if set(names.values()) != set(function.structured_input_signature[1]):
        return

    def as_function(request: Request, _owner: Any = restored) -> Contender:
        def run() -> dict[str, Any]:
            results = function(**{names[name]: tf.constant(x) for name, x in request.items()})
            return {name: x.numpy() for name, x in results.items()}

        return Contender("TensorFlow function", run)

    yield as_function


def _onnxruntime(subject: Subject, model: sparsejit.Model, scratch: Path) -> Iterator[Peer]:
    """For a TensorFlow model it runs sparsejit's own export, which no other tool can make."""
    path, runtime = subject.path, optional("onnxruntime")
    if runtime is None or any(spec.dtype == ir.STRING for spec in model.inputs.values()):
        return
    if path.suffix != ".onnx":
        try:
            model.save(path := scratch / "export.onnx")
        except sparsejit.ModelError:
            return
    options = runtime.SessionOptions()
    # Its idle threads would otherwise spin on through the next contender's turn.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session, fetches = runtime.InferenceSession(path, options), ir.part_names(model.outputs)
    yield lambda request: Contender(
        "onnxruntime" if path == subject.path else "onnxruntime, on our export",
        functools.partial(session.run, fetches, request),
        role="peer" if path == subject.path else "variant",
        outputs=lambda x: dict(zip(fetches, x, strict=True)),
    )


def run(subject: Subject, scratch: Path) -> Iterator[timing.Result]:
    model = sparsejit.load(subject.path, subject.signature, subject.outputs)
    peers = [*_tensorflow(subject, model), *_onnxruntime(subject, model, scratch)]
    for batch in subject.batches:
        work, request = f"{subject.name}, batch {batch}", subject.draw(batch)
        print(work, file=sys.stderr)
        try:
            model(request)
        except sparsejit.InputError as error:
            print(f"  left out, since the model rejects it: {error}", file=sys.stderr)
            continue
        ours = Contender(
            "sparsejit", functools.partial(model, request), "subject", serving.flat_parts
        )
        yield timing.measure(
            work, [ours, *(peer(request) for peer in peers)], target=subject.target
        )
