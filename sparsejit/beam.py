"""Scoring with Apache Beam's RunInference. It needs the extra `sparsejit[beam]`."""

import logging
import os
import shutil
import tempfile
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

try:
    from apache_beam.io.filesystem import CompressionTypes
    from apache_beam.io.filesystems import FileSystems
    from apache_beam.ml.inference import base
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        f"{error}: install it with pip install 'sparsejit[beam]'", name=error.name
    ) from None

from sparsejit.api import load
from sparsejit.converter.errors import InputError, ModelError
from sparsejit.scoring.formats import BATCH_SIZE
from sparsejit.scoring.scorer import Scored, Scorer, by_row

__all__ = ["ModelHandler"]

_log = logging.getLogger(__name__)


class ModelHandler(base.ModelHandler[Any, Any, Scorer]):
    """Scores serialized tf.Example records or dict rows, bare or as (key, row) pairs.

    Each element gives a `PredictionResult`, or (key, `PredictionResult`), whose `inference` maps
    output names to that row's values. With `RunInference(...).with_exception_handling()`, a bad
    element goes to `failed_postprocessing[0]` and the rest of its batch is scored.

    `path`, `signature`, `outputs` and `device` are those of `sparsejit.load`. A `.sjit` or `.onnx`
    file may also be on any of Beam's file systems. In a streaming pipeline,
    `max_batch_duration_secs` lets a batch gather across bundles for that long.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        signature: str | None = None,
        outputs: Sequence[str] | None = None,
        device: str | None = None,
        *,
        batch_size: int = BATCH_SIZE,
        max_batch_duration_secs: float | None = None,
    ) -> None:
        super().__init__()
        if batch_size < 1:
            raise InputError(f"batch_size must be at least 1, not {batch_size}")
        self._path, self._options = _located(os.fspath(path)), (signature, outputs, device)
        # Left to itself, Beam tries sizes all over the range, and each bucket costs a compilation.
        self._batching: dict[str, Any] = {
            "min_batch_size": batch_size,
            "max_batch_size": batch_size,
        }
        if max_batch_duration_secs is not None:
            self._batching["max_batch_duration_secs"] = max_batch_duration_secs

    def load_model(self) -> Scorer:
        """Beam calls this once in each worker process, whose threads share the model."""
        if not FileSystems.get_scheme(self._path):
            return Scorer(load(self._path, *self._options), _log.warning)
        if not self._path.lower().endswith((".sjit", ".onnx")):
            raise ModelError(f"{self._path} is remote, so it must be one file: convert it to .sjit")
        folder = tempfile.TemporaryDirectory(prefix="sparsejit-")
        copy = Path(folder.name, self._path.rpartition("/")[2])
        plain = CompressionTypes.UNCOMPRESSED
        with (
            FileSystems.open(self._path, compression_type=plain) as remote,
            copy.open("wb") as file,
        ):
            shutil.copyfileobj(remote, file)
        scorer = Scorer(load(copy, *self._options), _log.warning)
        weakref.finalize(scorer, folder.cleanup)  # the weights are mapped from the copy
        return scorer

    def run_inference(
        self, batch: Sequence[Any], model: Scorer, inference_args: Mapping[str, Any] | None = None
    ) -> list[Any]:
        rows = [_as_row(element[1] if _is_keyed(element) else element) for element in batch]
        inferences: list[Any] = []
        for result in model.score(rows):
            inferences += _inferences(result) if isinstance(result, Scored) else [result]
        return [
            (element[0], base.PredictionResult(element[1], inference, self._path))
            if _is_keyed(element)
            else base.PredictionResult(element, inference, self._path)
            for element, inference in zip(batch, inferences, strict=True)
        ]

    def get_postprocess_fns(self) -> Iterable[Callable[[Any], Any]]:
        # What `run_inference` raises fails its whole batch; what this raises fails one element.
        return [_raise_if_bad]

    def batch_elements_kwargs(self) -> Mapping[str, Any]:
        return self._batching

    def validate_inference_args(self, inference_args: Mapping[str, Any] | None) -> None:
        if inference_args:
            raise InputError("the model takes no inference_args: put each input in the rows")

    def update_model_path(self, model_path: str | None = None) -> None:
        self._path = _located(model_path) if model_path else self._path

    def get_metrics_namespace(self) -> str:
        return "sparsejit"


def _located(path: str) -> str:
    """A worker may have another working directory."""
    return os.path.abspath(path) if os.path.exists(path) else path


def _is_keyed(element: Any) -> bool:
    return isinstance(element, tuple) and len(element) == 2 and not hasattr(element, "_fields")


def _as_row(row: Any) -> Any:
    """A `beam.Row` or a NamedTuple becomes a dict."""
    return row._asdict() if hasattr(row, "_asdict") else row


def _inferences(scored: Scored) -> list[dict[str, Any]]:
    columns = [by_row(name, output) for name, output in scored.outputs.items()]
    return [dict(zip(scored.outputs, row, strict=True)) for row in zip(*columns, strict=True)]


def _raise_if_bad(element: Any) -> Any:
    result = element[1] if _is_keyed(element) else element
    if isinstance(result.inference, InputError):
        raise result.inference
    return element
