"""The recorded models and the benchmark's workloads, each with one request."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import sparsejit
from benchmarks import workloads
from sparsejit.conformance.compare.recordings import read_recording
from sparsejit.made_up.requests import example_requests
from tests.accelerators.cases import Case

_WORKLOADS = {**workloads.ALL, "more_columns": workloads.with_columns(1000)}
_BATCH, _MADE_UP_BATCH = 300, 8


def _is_recording(path: Path) -> bool:
    return any((path / name).exists() for name in ("request.json", "expected.json"))


def _is_model(path: Path) -> bool:
    return path.suffix in (".onnx", ".sjit") or any(path.glob("saved_model.pb*"))


def recorded(folders: Sequence[Path]) -> Iterator[Case]:
    """Each folder is a recording or a model, or holds some."""
    for folder in folders:
        paths = [folder] if _is_recording(folder) or _is_model(folder) else folder.glob("[!.]*")
        found = sorted(path for path in paths if _is_recording(path) or _is_model(path))
        if not found:
            raise sparsejit.InputError(f"{folder} holds no recording and no model")
        yield from (Case("models", path.name, str(path)) for path in found)


def benchmarked(is_wanted: Callable[[str], bool]) -> Iterator[Case]:
    """Exports those that have not been, so this is not for a process that has a compiler."""
    for name in filter(is_wanted, _WORKLOADS):
        import tensorflow as tf

        yield Case("workloads", name, str(workloads.build(tf, name, _WORKLOADS[name]).path))


def run_recorded(case: Case, device: Any) -> None:
    """A request is made up for a model that has none, or only one that it rejects."""
    if _is_recording(path := Path(case.path)):
        recording = read_recording(path)
        request = recording.request
        model = sparsejit.load(recording.model, request.signature, recording.outputs, device)
        if recording.answer.status != "rejected":
            model({**request.inputs(model.inputs), **recording.empty_inputs})
            return
    else:
        model = sparsejit.load(path, device=device)
    model(example_requests(model._session.front_end, 0, [_MADE_UP_BATCH])[0])


def run_benchmarked(case: Case, device: Any) -> None:
    request = _WORKLOADS[case.name].draw(np.random.default_rng(0), _BATCH)
    sparsejit.load(case.path, device=device)(request)
