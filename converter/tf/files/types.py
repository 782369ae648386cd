"""The plain objects that TensorFlow's files are read into."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from sparsejit.converter.protos.tensors import DType, OpaqueType, Shape

Ref: TypeAlias = tuple[str, int]  # a node or function argument, and a flat output index

# What a bare GraphDef says about most of its outputs.
UNKNOWN_TYPE = OpaqueType("unknown")


@dataclass(frozen=True)
class FunctionRef:
    """The value of an attribute that names a library function."""

    name: str
    attrs: dict[str, Any]


@dataclass
class TfNode:
    """One op. An attribute is an int, float, bool, bytes, DType, Shape, array or FunctionRef, or
    a tuple of those. Arrays may be read-only views."""

    name: str
    op: str
    inputs: list[Ref]
    controls: list[str]
    attrs: Mapping[str, Any]
    # In a function, if the file does not define the op: the outputs in use, as refs number them.
    output_names: tuple[str, ...] = ()


@dataclass
class TfGraph:
    """The main graph, or a function's body. No argument has the name of a node."""

    name: str
    nodes: dict[str, TfNode]
    arguments: list[tuple[str, DType]] = field(default_factory=list)
    results: list[Ref] = field(default_factory=list)
    control_results: list[str] = field(default_factory=list)


@dataclass
class Tensor:
    """A dense input or output of a signature."""

    ref: Ref
    dtype: DType
    shape: Shape
    default: np.ndarray | None = field(default=None, compare=False)  # of an input
    aliases: tuple[str, ...] = field(default=(), compare=False)


@dataclass
class Sparse:
    """A sparse input or output. `aliases` are the flat names that TensorFlow 2 gave its parts."""

    indices: Tensor
    values: Tensor
    dense_shape: Tensor
    shape: Shape
    aliases: tuple[str, ...] = ()


@dataclass
class Signature:
    inputs: dict[str, Tensor | Sparse]
    outputs: dict[str, Tensor | Sparse]
    names_in_file: dict[str, str] = field(default_factory=dict)  # of inputs, if they differ
