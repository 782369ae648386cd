"""The `models` suite: recordings, replayed with no oracle at hand, and again from `.sjit`."""

import functools
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from jax_kernels.runtime import Options
from sparsejit.conformance.compare.answers import Answer
from sparsejit.conformance.compare.comparison import Rules
from sparsejit.conformance.compare.recordings import find_recordings, read_recording
from sparsejit.conformance.compare.results import Result
from sparsejit.conformance.compare.running import poisoned_variants, read_model
from sparsejit.conformance.compare.trials import Candidate, Trial
from sparsejit.conformance.suites.table import Case, Context
from sparsejit.converter.errors import InputError
from sparsejit.converter.loading import write_model

_STORED = "again from a .sjit file"
_NOT_STORED = "not from a .sjit file: lowered for each request"


def cases(context: Context) -> list[Case]:
    if context.models is None:
        raise InputError("the suite 'models' needs a folder of recordings: give --models DIR")
    folders = find_recordings(context.models)
    replay = functools.partial(_replay, context=context, alone=len(folders) == 1)
    return [Case(f.resolve().name, functools.partial(replay, f)) for f in folders]


def _replay(folder: Path, context: Context, alone: bool) -> Iterator[Result]:
    """Alone, it gets every portable form, and so the one with which a saved case failed."""
    recording = read_recording(folder)
    front_end = read_model(recording.model, recording.request.signature, recording.outputs)
    case = None if alone else f"{folder.resolve().name} {context.seed}"
    variants = [Options(context.device), *poisoned_variants(context.device, case)]
    candidate = Candidate(front_end, variants)
    inputs = {**recording.request.inputs(front_end.inputs), **recording.empty_inputs}
    trial = Trial(candidate, candidate.read(inputs), recording.rules)
    result = trial.against("recording", recording.answer, trial.rules)
    if not result.failed and not candidate.first.has_single_graph:
        result = replace(result, routes=(*result.routes, _NOT_STORED))
    elif not result.failed:
        stored = _replay_stored(candidate, inputs, recording.answer, trial.rules)
        result = replace(result, routes=(*result.routes, _STORED))
        result = replace(stored, variant="a round trip through .sjit") if stored.failed else result
    yield replace(result, replay=context.command("--replay", folder)) if result.failed else result


def _replay_stored(
    original: Candidate, inputs: Mapping[str, Any], want: Answer, rules: Rules
) -> Result:
    with tempfile.TemporaryDirectory(prefix="sparsejit-") as scratch:
        write_model(original.first.module(), path := Path(scratch, "model.sjit"))
        candidate = Candidate(read_model(path, None), [original.first.options])
        trial = Trial(candidate, candidate.read(inputs), rules)
        return trial.against("recording", want, rules, locate=False)
