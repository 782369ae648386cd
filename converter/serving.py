"""TensorFlow Serving's JSON: reading a predict request, and writing requests and outputs."""

import base64
import json
import math
import os
import re
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from sparsejit.converter import ir
from sparsejit.converter.errors import InputError
from sparsejit.converter.ir.graph import SPARSE_PARTS

_KEYS = ("signature_name", "inputs", "instances")
_LARGE_EXPONENT = re.compile(r"\d[eE]\+?\d{3}")


@dataclass(frozen=True)
class PredictRequest:
    """It names the signature to load, and that signature's input names then give it its meaning."""

    signature: str | None
    columns: Any  # a dict by input name, or else the value of a lone unnamed input

    def inputs(self, names: Collection[str]) -> dict[str, Any]:
        """Nested lists by name, for a model with these inputs. Binary strings are `bytes`."""
        is_sparse = isinstance(self.columns, dict) and set(self.columns) == set(SPARSE_PARTS)
        if isinstance(self.columns, dict) and not (is_sparse and len(names) == 1):
            return self.columns
        if len(names) == 1:
            return dict.fromkeys(names, self.columns)
        if self.columns == []:
            return {name: [] for name in names}
        listed = ", ".join(f"'{name}'" for name in names) or "none"
        raise InputError(f"the request must name its inputs; the model's are {listed}")


def missing_unit_axes(rank: int, declared: ir.Shape) -> int:
    """How many last axes of length 1 a batch leaves out, as `[1, 2, 5]` does for `[?, 1]`."""
    rest = (declared or ())[rank:]
    return len(rest) if rank and set(rest) == {1} else 0


def with_unit_axes(columns: Mapping[str, Any], specs: Mapping[str, ir.Spec]) -> dict[str, Any]:
    """Nested lists by name, with the brackets of those axes put back."""
    completed = dict(columns)
    dense = {alias: spec for spec in specs.values() if not spec.sparse for alias in spec.aliases}
    for name, spec in {**dense, **specs}.items():
        rank, first = 0, columns.get(name)
        while isinstance(first, list) and first:
            rank, first = rank + 1, first[0]
        if not isinstance(first, list) and (missing := missing_unit_axes(rank, spec.shape)):
            completed[name] = _bracketed(columns[name], rank, missing)
    return completed


def _bracketed(value: Any, rank: int, missing: int) -> Any:
    if rank and isinstance(value, list):
        return [_bracketed(item, rank - 1, missing) for item in value]
    for _ in range(missing):
        value = [value]
    return value


def read_request(path: str | os.PathLike[str]) -> PredictRequest:
    return _as_request(read_json(path), os.fspath(path))


def parse_request(text: str | bytes, source: str = "the request") -> PredictRequest:
    """`source` says where the text came from, in messages."""
    return _as_request(parse_json(text, source), source)


def read_json(path: str | os.PathLike[str]) -> Any:
    try:
        return parse_json(Path(path).read_bytes(), os.fspath(path))
    except OSError as error:
        raise InputError(f"cannot read {os.fspath(path)}: {error.strerror}") from None


def parse_json(text: str | bytes, source: str) -> Any:
    """JSON with NaN and Infinity, in which each `{"b64": ...}` becomes bytes."""
    try:
        if isinstance(text, bytes):
            text = text.decode(json.detect_encoding(text))
        return json.loads(
            text.removeprefix("\ufeff"),
            object_pairs_hook=_decode_object,
            parse_float=_finite_float if _LARGE_EXPONENT.search(text) else None,
        )
    except RecursionError:
        raise InputError(f"{source} nests too deep") from None
    except ValueError as error:
        raise InputError(f"{source} is not valid JSON: {error}") from None


def _finite_float(text: str) -> float:
    if math.isinf(number := float(text)):
        raise ValueError(f"{text} is too large for a float")
    return number


def _decode_object(pairs: list[tuple[str, Any]]) -> Any:
    members = dict(pairs)
    if len(members) < len(pairs):
        [(repeated, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"the key {repeated!r} is given twice")
    if len(members) != 1 or not isinstance(encoded := members.get("b64"), str):
        return members
    try:  # like TensorFlow Serving, take both alphabets, with or without padding
        return base64.b64decode(encoded + "=" * (-len(encoded) % 4), b"-_", validate=True)
    except ValueError:
        raise ValueError(f"{encoded[:40]!r} is not base64") from None


def _as_request(body: Any, source: str) -> PredictRequest:
    if not isinstance(body, dict) or ("inputs" in body) == ("instances" in body):
        raise InputError(f'{source} must be a JSON object with either "inputs" or "instances"')
    if unknown := [key for key in body if key not in _KEYS]:
        raise InputError(f"{source} has the key {unknown[0]!r}; it may have {', '.join(_KEYS)}")
    signature = body.get("signature_name")
    if not isinstance(signature, str | None):
        raise InputError(f'"signature_name" in {source} must be a string')
    columns = body["inputs"] if "inputs" in body else _as_columns(body["instances"], source)
    return PredictRequest(signature or None, columns)


def _as_columns(rows: Any, source: str) -> Any:
    if not isinstance(rows, list):
        raise InputError(f'"instances" in {source} must be a list')
    if not any(isinstance(row, dict) for row in rows):
        return rows
    for number, row in enumerate(rows):
        if not isinstance(row, dict):
            raise InputError(f"instance {number} of {source} must name its inputs, as others do")
        if odd := sorted(row.keys() ^ rows[0].keys()):
            raise InputError(f"only one of instances 0 and {number} of {source} has {odd[0]!r}")
    return {name: [row[name] for row in rows] for name in rows[0]}


def json_values(array: Any) -> Any:
    """Nested lists for `json.dumps`. A string is text if it is UTF-8, and else `{"b64": ...}`."""
    array = np.asarray(array, object if isinstance(array, bytes) else None)
    if array.dtype.kind in "OS":
        return np.asarray(np.frompyfunc(_json_string, 1, 1)(array), object).tolist()
    return (array.astype(np.float32) if array.dtype == ir.BFLOAT16 else array).tolist()


def _json_string(item: Any) -> Any:
    try:
        return item.decode() if isinstance(item, bytes) else item
    except UnicodeDecodeError:
        return {"b64": base64.b64encode(item).decode()}


def flat_parts(named: Mapping[str, Any]) -> dict[str, Any]:
    """With each sparse `x` as `x/indices`, `x/values` and `x/dense_shape`."""
    flat: dict[str, Any] = {}
    for name, value in named.items():
        if hasattr(value, "dense_shape"):
            flat |= {f"{name}/{part}": getattr(value, part) for part in SPARSE_PARTS}
        else:
            flat[name] = value
    return flat


def json_columns(named: Mapping[str, Any]) -> dict[str, Any]:
    """A model's inputs or outputs for `json.dumps`, by name, with sparse ones as flat parts."""
    return {name: json_values(value) for name, value in flat_parts(named).items()}


def json_request(inputs: Mapping[str, Any], signature: str | None = None) -> dict[str, Any]:
    """A columnar predict request for `json.dumps`."""
    return ({"signature_name": signature} if signature else {}) | {"inputs": json_columns(inputs)}
