"""Scoring with Apache Beam's RunInference. It needs the extra `sparsejit[beam]`."""

import logging
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import IO, Any

try:
    from apache_beam.io.filesystem import CompressionTypes
    from apache_beam.io.filesystems import FileSystems
    from apache_beam.ml.inference import base
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        f"{error}: install it with pip install 'sparsejit[beam]'", name=error.name
    ) from None

from jax_kernels.runtime import Options
from jax_kernels.runtime.devices import gpu_memory
from sparsejit.converter import remote
from sparsejit.converter.errors import InputError
from sparsejit.converter.locating import locate
from sparsejit.model import Model
from sparsejit.op_modules import import_ops, modules_of_ops
from sparsejit.pickling import Source
from sparsejit.scoring.documents import named
from sparsejit.scoring.formats import BATCH_SIZE
from sparsejit.scoring.layout import Layout
from sparsejit.scoring.scorer import Scored, Scorer, by_row

__all__ = ["ModelHandler"]

_log = logging.getLogger(__name__)


class _Loaded:
    """Other processes call this through a proxy, so its one method takes and gives plain data."""

    def __init__(self, model: Model) -> None:
        self._scorer = Scorer(Layout(model._session, _log.warning), _log.warning)

    def infer(self, rows: Sequence[Any]) -> list[dict[str, Any] | InputError]:
        lone = self._scorer.layout.lone
        rows = [row if isinstance(row, bytes) else named(row, lone) for row in rows]
        inferences: list[Any] = []
        for result in self._scorer.score(rows):
            inferences += _inferences(result) if isinstance(result, Scored) else [result]
        return inferences


class ModelHandler(base.ModelHandler[Any, Any, _Loaded]):
    """Scores serialized tf.Example records, dict rows or a lone input's values, keyed or not.

    Each element gives a `PredictionResult`, or (key, `PredictionResult`), whose `inference` maps
    output names to that row's values. With `RunInference(...).with_exception_handling()`, a bad
    element goes to `failed_postprocessing[0]` and the rest of its batch is scored.

    `path`, `signature`, `outputs` and `device` are those of `sparsejit.load`, and the model may
    also be on any of Beam's file systems. In a streaming pipeline, `max_batch_duration_secs` lets
    a batch gather across bundles for that long. `large_model`, `model_copies` and `env_vars` are
    as for Beam's own handlers.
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
        large_model: bool = False,
        model_copies: int | None = None,
        env_vars: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__()
        if batch_size < 1:
            raise InputError(f"batch_size must be at least 1, not {batch_size}")
        if model_copies is not None and model_copies < 1:
            raise InputError(f"model_copies must be at least 1, not {model_copies}")
        self._copies, self._is_shared = model_copies or 1, large_model or model_copies is not None
        self._env_vars = dict(env_vars or {})  # Beam sets them before it loads the model
        self._path, self._options = _located(os.fspath(path)), (signature, outputs, device)
        self._op_modules = modules_of_ops()
        # Left to itself, Beam tries sizes all over the range, and each bucket costs a compilation.
        self._batching: dict[str, Any] = {
            "min_batch_size": batch_size,
            "max_batch_size": batch_size,
        }
        if max_batch_duration_secs is not None:
            self._batching["max_batch_duration_secs"] = max_batch_duration_secs

    def load_model(self) -> _Loaded:
        """Beam calls this once in each worker process, or once for each shared copy."""
        gpu_memory.share()
        import_ops(self._op_modules)
        signature, outputs, device = self._options
        source = Source(locate(self._path, _store_for(self._path)), signature, outputs)
        return _Loaded(Model(source.read(), Options(device)))

    def share_model_across_processes(self) -> bool:
        return self._is_shared

    def model_copies(self) -> int:
        return self._copies

    def run_inference(
        self, batch: Sequence[Any], model: _Loaded, inference_args: Mapping[str, Any] | None = None
    ) -> list[Any]:
        inferences = model.infer([_as_row(x[1] if _is_keyed(x) else x) for x in batch])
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


class _BeamStore:
    """Beam's file systems have the pipeline's credentials."""

    def open(self, url: str) -> IO[bytes]:
        file: IO[bytes] = FileSystems.open(url, compression_type=CompressionTypes.UNCOMPRESSED)
        return file

    def names_in(self, url: str) -> list[str] | None:
        [found] = FileSystems.match([f"{url}/**"])
        inside = (x.path.removeprefix(f"{url}/").partition("/") for x in found.metadata_list)
        return sorted({name + slash for name, slash, _ in inside if name}) or None


def _store_for(path: str) -> remote.Store | None:
    """None for a scheme that Beam does not know, which fsspec may."""
    try:
        FileSystems.get_filesystem(path)
    except ValueError:
        return None
    return _BeamStore()


def _located(path: str) -> str:
    """A worker may have another working directory."""
    return os.path.abspath(path) if os.path.exists(path) else path


def _is_keyed(element: Any) -> bool:
    return isinstance(element, tuple) and len(element) == 2 and not hasattr(element, "_fields")


def _as_row(row: Any) -> Any:
    """A `beam.Row` or a NamedTuple becomes a dict."""
    if hasattr(row, "_asdict"):
        return row._asdict()
    return dict(row) if isinstance(row, Mapping) and not isinstance(row, dict) else row


def _inferences(scored: Scored) -> list[dict[str, Any]]:
    columns = [by_row(name, output) for name, output in scored.outputs.items()]
    return [dict(zip(scored.outputs, row, strict=True)) for row in zip(*columns, strict=True)]


def _raise_if_bad(element: Any) -> Any:
    result = element[1] if _is_keyed(element) else element
    if isinstance(result.inference, InputError):
        raise result.inference
    return element
