"""An oracle's answer to one request, saved beside the model for a host that has no oracle.

A recording is a folder with the model (`model/`, `model.pb`, `model.pbtxt` or `model.onnx`),
`request.json`, which is a TensorFlow Serving predict request, and `expected.json`.
"""

import itertools
import json
import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from jax_kernels.runtime.calling.conversion import as_array
from sparsejit.conformance.compare.answers import Answer
from sparsejit.conformance.compare.comparison import DEFAULT_TOLERANCES, Rules, tolerances
from sparsejit.converter import ir, serving
from sparsejit.converter.errors import Error, InputError, ModelError
from sparsejit.converter.ir import Array
from sparsejit.converter.ir.graph import Keys
from sparsejit.converter.onnx.graphs import external_files
from sparsejit.converter.tf.files.folder import Folder

_MODELS = ("model", "model.pb", "model.pbtxt", "model.onnx")
_REQUEST, _EXPECTED = "request.json", "expected.json"


@dataclass(frozen=True)
class Recording:
    model: Path
    request: serving.PredictRequest
    outputs: list[str] | None  # what to ask `load` for
    empty_inputs: Mapping[str, Array]  # JSON's [] does not show their shapes
    answer: Answer
    rules: Rules


def find_recordings(folder: Path) -> list[Path]:
    """The folder itself if it is a recording, and else those in it."""

    def is_one(path: Path) -> bool:
        return any((path / name).exists() for name in (_REQUEST, _EXPECTED))

    try:
        found = [folder] if is_one(folder) else sorted(filter(is_one, folder.glob("[!.]*/")))
    except OSError as error:
        raise InputError(f"cannot read {folder}: {error.strerror}") from None
    if not found:
        why = f"has no folder with an {_EXPECTED}" if folder.is_dir() else "is not a folder"
        raise InputError(f"{folder} {why}; `sparsejit check MODEL --record DIR` makes recordings")
    return found


def read_recording(folder: Path) -> Recording:
    model = next((folder / name for name in _MODELS if (folder / name).exists()), None)
    if model is None:
        raise InputError(f"{folder} has none of {', '.join(_MODELS)}")
    request = serving.read_request(folder / _REQUEST)
    expected = serving.read_json(folder / _EXPECTED)
    try:
        if "error" in expected:
            answer = Answer("rejected", message=str(expected["error"]))
        else:
            outputs = {name: _array(name, **entry) for name, entry in expected["outputs"].items()}
            keys = {k: _keys(k, x, outputs[k]) for k, x in expected.get("map_keys", {}).items()}
            answer = Answer("answered", outputs, keys=keys)
        selected = expected.get("selected_outputs")
        if selected is None and model.suffix in (".pb", ".pbtxt"):
            selected = list(answer.outputs)
        empty = {
            name: _array(name, expected["input_dtypes"][name], shape, [])
            for name, shape in expected.get("empty_inputs", {}).items()
        }
        rules = Rules(
            tolerances(expected.get("rtol"), expected.get("atol")),
            dict(expected.get("unordered", {})),
            list(expected.get("random", ())),
        )
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise InputError(f"{folder / _EXPECTED} is malformed: {cause}") from None
    return Recording(model, request, selected, empty, answer, rules)


def _array(name: str, dtype: str, shape: Sequence[int], values: Any) -> Array:
    return as_array(name, values, ir.TensorType(ir.DTYPES[dtype], None)).reshape(shape)


def _keys(name: str, keys: Sequence[Any], values: Array) -> Keys:
    if values.shape[1:] != (len(set(keys)),) or len(set(keys)) < len(keys):
        raise ValueError(f"'{name}' needs one key in map_keys for each of its columns")
    return tuple(keys)


def save_recording(
    parent: Path,
    name: str,
    model: Path | bytes,
    inputs: Mapping[str, Array],
    answer: Answer,
    *,
    versions: Mapping[str, str],
    signature: str | None = None,
    outputs: Sequence[str] | None = None,
    rules: Rules | None = None,
) -> Path:
    """Write a new folder `name-1`, `name-2`, ... in `parent`, and give its path.

    `model` is a SavedModel's folder, a model's file or a serialized GraphDef. `outputs` is what
    `load` was asked for, which a GraphDef needs, and `versions` names the oracle that answered.
    """
    if isinstance(model, Path) and parent.resolve().is_relative_to(model.resolve()):
        raise InputError(f"cannot record into {parent}: it is inside the model")
    expected = {**versions, **_expected(inputs, answer), **_rules(rules or Rules())}
    if outputs is not None:
        expected["selected_outputs"] = list(outputs)
    try:
        parent.mkdir(parents=True, exist_ok=True)
        # A hidden folder first, so that a recording is never seen half written.
        with tempfile.TemporaryDirectory(prefix=".recording-", dir=parent) as scratch:
            (staged := Path(scratch, "new")).mkdir()
            _place_model(model, staged, link=isinstance(model, Path) and parent in model.parents)
            (staged / _REQUEST).write_text(json.dumps(serving.json_request(inputs, signature)))
            (staged / _EXPECTED).write_text(json.dumps(expected))
            numbered = (parent / f"{name}-{number}" for number in itertools.count(1))
            return staged.rename(next(path for path in numbered if not os.path.lexists(path)))
    except OSError as error:
        raise Error(f"cannot record into {parent}: {error.strerror}") from None


def _expected(inputs: Mapping[str, Array], answer: Answer) -> dict[str, Any]:
    expected: dict[str, Any] = {
        "input_dtypes": {name: ir.dtype_name(x.dtype) for name, x in inputs.items()}
    }
    if empty := {name: x.shape for name, x in inputs.items() if not x.size and x.ndim > 1}:
        expected["empty_inputs"] = empty
    if answer.status == "rejected":
        return expected | {"error": answer.message}
    outputs = {
        name: {
            "dtype": ir.dtype_name(x.dtype),
            "shape": np.shape(x),
            "values": serving.json_values(x),
        }
        for name, x in answer.outputs.items()
    }
    return (
        expected | {"outputs": outputs} | ({"map_keys": dict(answer.keys)} if answer.keys else {})
    )


def _rules(rules: Rules) -> dict[str, Any]:
    changed = {k: bound for k, bound in rules.tolerances.items() if bound != DEFAULT_TOLERANCES[k]}
    entries = {
        "rtol": {dtype: bound.rtol for dtype, bound in changed.items()},
        "atol": {dtype: bound.atol for dtype, bound in changed.items()},
        "unordered": dict(rules.unordered),
        "random": sorted(rules.random),
    }
    return {key: entry for key, entry in entries.items() if entry}


def _place_model(model: Path | bytes, folder: Path, link: bool) -> None:
    """With `link`, the model is another recording's, and the two can share its files."""
    if isinstance(model, bytes):
        (folder / "model.pb").write_bytes(model)
        return
    for name, source in _files_of(model):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        try:
            (os.link if link else shutil.copyfile)(source, folder / name)
        except OSError:
            shutil.copyfile(source, folder / name)


def _files_of(model: Path) -> Iterator[tuple[Path, Path]]:
    """Each file's name in a recording, and where it is. Links out of the model are not followed."""
    if model.is_dir():
        root, prefix = Folder(model), Path("model")
        names = [path.relative_to(model) for path in model.rglob("*") if path.is_file()]
    else:
        root, prefix, suffix = Folder(model.parent), Path(), model.suffix.lower()
        yield Path(f"model{suffix if suffix in ('.onnx', '.pbtxt') else '.pb'}"), model
        names = [*map(Path, external_files(model))] if suffix == ".onnx" else []
    for name in names:
        try:
            if not name.is_absolute() and ".." not in name.parts:
                yield prefix / name, root.locate(str(name))
        except ModelError:
            continue
