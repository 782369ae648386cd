"""The `text` suite: tensorflow-text's ops, against the answers that `recorder` has kept."""

import functools
import itertools
import json
import random
import tempfile
import zipfile
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from sparsejit.conformance.compare.answers import Answer
from sparsejit.conformance.compare.comparison import Rules
from sparsejit.conformance.compare.results import Result
from sparsejit.conformance.compare.running import poisoned_variants, read_model
from sparsejit.conformance.compare.trials import Candidate, Trial
from sparsejit.conformance.suites.table import Case, Context
from sparsejit.converter.ir import Array

ARCHIVES = sorted(Path(__file__).parent.glob("*.zip"))


def cases(context: Context) -> list[Case]:
    """The models share `context.cases` requests. The seed says which get one more."""
    titles = {
        title: (archive, name)
        for archive in ARCHIVES
        for name in case_names(archive)
        if context.match in (title := f"{name}@{archive.stem.rpartition('-')[2]}")
    }
    order = random.Random(context.seed).sample(list(titles), len(titles))
    counts = Counter(itertools.islice(itertools.cycle(order), context.cases or 0))
    return [
        Case(title, functools.partial(_replay, *where, context, title, counts.get(title)))
        for title, where in titles.items()
        if context.cases is None or title in counts
    ]


def case_names(archive: Path) -> list[str]:
    with zipfile.ZipFile(archive) as files:
        return sorted({name.partition("/")[0] for name in files.namelist()})


def unpack(archive: Path, name: str, folder: Path) -> tuple[Path, list[tuple[Any, Answer]]]:
    """A case's model, written below `folder`, and its requests with their answers."""
    with zipfile.ZipFile(archive) as files:
        files.extractall(folder, [x for x in files.namelist() if x.startswith(f"{name}/model/")])
        recorded = json.loads(files.read(f"{name}/requests.json"))
    return folder / name / "model", [(_arrays(each["inputs"]), _answer(each)) for each in recorded]


def _arrays(listed: Mapping[str, Any]) -> dict[str, Array]:
    def array(dtype: str, shape: list[int], values: list[Any]) -> Array:
        items = [x.encode("latin-1") for x in values] if dtype == "object" else values
        return np.array(items, dtype).reshape(shape)

    return {name: array(**entry) for name, entry in listed.items()}


def _answer(recorded: Mapping[str, Any]) -> Answer:
    if "error" in recorded:
        return Answer("rejected", message=recorded["error"])
    return Answer("answered", _arrays(recorded["outputs"]))


def _replay(
    archive: Path, name: str, context: Context, title: str, count: int | None
) -> Iterator[Result]:
    with tempfile.TemporaryDirectory(prefix="sparsejit-") as scratch:
        model, requests = unpack(archive, name, Path(scratch))
        variants = poisoned_variants(context.device, title)
        candidate = Candidate(read_model(model, None), variants)
        command = context.command("--only", "text", "--match", title)
        for number, (inputs, want) in enumerate(requests[:count]):
            trial = Trial(candidate, candidate.read(inputs), Rules())
            trial.run_evaluators()
            result = trial.against("recording", want, trial.rules, locate=False)
            yield replace(result, case=f"{title}/{number}", replay=command * result.failed)
