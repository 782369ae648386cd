"""The models that an oracle can be asked to run.

A worker keeps the last few that it has loaded, so make one object and use it for many requests.
"""

import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar, NamedTuple, Protocol

from sparsejit.converter.ir import Array
from sparsejit.converter.ir.graph import Keys


@dataclass(frozen=True)
class Subject:
    oracle: ClassVar[str]
    key: uuid.UUID = field(default_factory=uuid.uuid4, kw_only=True)


@dataclass(frozen=True)
class TfGraph(Subject):
    """A GraphDef, serialized or in a file. Feeds and fetches are tensor names such as `x:0`.

    `initializers` are the nodes to run first, such as those that fill tables.
    """

    oracle = "tensorflow"
    source: bytes | Path
    initializers: tuple[str, ...] = ()


@dataclass(frozen=True)
class TfSavedModel(Subject):
    """Feeds and fetches are the signature's names, with composite tensors as flat parts."""

    oracle = "tensorflow"
    folder: Path
    signature: str


@dataclass(frozen=True)
class TfTask(Subject):
    """A call of a function whose module imports TensorFlow. The output "result" holds its value."""

    oracle = "tensorflow"
    module: str
    function: str
    arguments: tuple[object, ...]


@dataclass(frozen=True)
class OnnxModel(Subject):
    """A ModelProto, serialized or in a file."""

    oracle = "onnxruntime"
    source: bytes | Path


class Maps(NamedTuple):
    """A list of maps, with a row of `values` for each."""

    keys: Keys
    values: Array


class Rejected(Exception):
    """In a worker: the oracle raised for this request."""


class Unavailable(Exception):
    """In a worker: the oracle cannot do what is asked, for this reason."""


class Loaded(Protocol):
    """In a worker: a subject that is ready to run. See `Oracles` for the methods."""

    def run(
        self, feeds: Mapping[str, Array], fetches: Sequence[str]
    ) -> Mapping[str, Array | Maps]: ...

    def trace(self, feeds: Mapping[str, Array], nodes: Sequence[str]) -> dict[str, Array]: ...
