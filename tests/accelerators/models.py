"""The recorded models and the benchmark's workloads, each with one request."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import sparsejit
from benchmarks import workloads
from sparsejit.conformance.compare.recordings import find_recordings, read_recording
from tests.accelerators.cases import Case

_WORKLOADS = {**workloads.ALL, "more_columns": workloads.with_columns(1000)}
_BATCH = 300


def recorded(folders: Sequence[Path]) -> Iterator[Case]:
    for folder in folders:
        for path in map(Path.resolve, find_recordings(folder)):
            yield Case("models", path.name, str(path))


def benchmarked(is_wanted: Callable[[str], bool]) -> Iterator[Case]:
    """Exports those that have not been, so this is not for a process that has a compiler."""
    for name in filter(is_wanted, _WORKLOADS):
        import tensorflow as tf

        yield Case("workloads", name, str(workloads.build(tf, name, _WORKLOADS[name]).path))


def run_recorded(case: Case, device: Any) -> None:
    recording = read_recording(Path(case.path))
    model = sparsejit.load(recording.model, recording.request.signature, recording.outputs, device)
    model({**recording.request.inputs(model.inputs), **recording.empty_inputs})


def run_benchmarked(case: Case, device: Any) -> None:
    request = _WORKLOADS[case.name].draw(np.random.default_rng(0), _BATCH)
    sparsejit.load(case.path, device=device)(request)
