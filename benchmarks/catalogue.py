"""Every model that the benchmark can measure, by name."""

import functools
import sys
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path

import sparsejit
from benchmarks import exported_models, own_models, workloads
from benchmarks.kernel_peers import optional
from benchmarks.recorded import recorded_subject
from benchmarks.subjects import Subject, select
from sparsejit.conformance.compare.recordings import find_recordings


def subjects(
    scratch: Path, recorded: Sequence[Path], only: str, usual: Collection[str] | None = None
) -> Iterator[Subject]:
    """The models that `only` selects. Without it, all recordings and the `usual` own models."""
    makers: dict[str, Callable[[], Subject | None]] = {}
    if tf := optional("tensorflow"):
        for make in (own_models.safe_lookup, own_models.hashed_features):
            makers[make.__name__] = functools.partial(make, tf, scratch / make.__name__)
        makers |= {name: functools.partial(workloads.build, tf, name) for name in workloads.ALL}
    else:
        makers |= {name: functools.partial(workloads.exported, name) for name in workloads.ALL}
    makers["mini_lm"] = functools.partial(own_models.mini_lm, scratch)
    makers["lightgbm"] = functools.partial(exported_models.lightgbm, scratch)
    for name, legacy in (("pytorch_dlrm", False), ("pytorch_dlrm_legacy", True)):
        makers[name] = functools.partial(exported_models.pytorch_dlrm, scratch, legacy)
    if usual is not None and not only:
        makers = {name: make for name, make in makers.items() if name in usual}
    for folder in (folder for parent in recorded for folder in find_recordings(parent)):
        name = str(folder) if folder.name in makers else folder.name
        makers[name] = functools.partial(recorded_subject, folder)
    for name in select(makers, only):
        try:
            subject = makers[name]()
        except sparsejit.Error as error:
            print(f"{name} is left out: {error}", file=sys.stderr)
            continue
        if subject:
            yield subject
