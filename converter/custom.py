"""What the front ends know of an op that a user has registered: how its operands lie in a graph."""

import abc
import enum
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from sparsejit.converter import ir
from sparsejit.converter.errors import Error, ModelError, UnsupportedOpError
from sparsejit.converter.ir import Dim, Graph, NeedsStatic, Node, Shape, Value
from sparsejit.converter.lowering import Lowering, Unsupported

_Item = TypeVar("_Item")


class Storage(enum.Enum):
    """How an input or an output of a custom op is held. Its value names its tensors in a graph."""

    DENSE = ("array",)
    COO = ("indices", "values", "dense_shape")
    CSR = ("indptr", "indices", "values", "shape")
    ROW_SPARSE = ("indices", "values", "shape")

    def __repr__(self) -> str:
        return str(self)


class Stated(NamedTuple):
    """What a file says of one result of a node. A front end's site has `stated_results()`."""

    dtype: np.dtype | None = None
    shape: Shape = None


def grouped(storages: Mapping[str, Storage], flat: Iterable[_Item]) -> dict[str, list[_Item]]:
    """The tensors of each input, or of each output."""
    rest = iter(flat)
    return {name: [next(rest) for _ in storage.value] for name, storage in storages.items()}


def labels(storages: Mapping[str, Storage]) -> list[str]:
    return [
        name if storage is Storage.DENSE else f"{name}.{part}"
        for name, storage in storages.items()
        for part in storage.value
    ]


def array_dims(storage: Storage, count: Any, shape: Sequence[Any]) -> list[tuple[Any, ...]]:
    """The dimensions of each array that holds `count` entries of `shape`. Any may be None."""
    match storage:
        case Storage.DENSE:
            return [tuple(shape)]
        case Storage.COO:
            return [(count, len(shape)), (count,)]
        case Storage.CSR:
            return [(None if shape[0] is None else shape[0] + 1,), (count,), (count,)]
        case Storage.ROW_SPARSE:
            return [(count,), (count, *shape[1:])]


def known_sizes(storage: Storage, parts: Sequence[Value]) -> list[Dim]:
    """The number of entries, then the shape."""
    if storage is Storage.DENSE:
        return [0, *parts[0].dims]
    indices, values, shape = parts[-3:]
    dims = [None if d is None else max(d, 0) for d in shape.known_elements() or ()]
    if storage is Storage.ROW_SPARSE:
        dims[1:] = map(ir.first_known, values.dims[1:], dims[1:])
    return [ir.first_known(indices.dim(0), values.dim(0)), *dims]


def checked(what: str, storage: Storage, parts: Sequence[Value]) -> list[Value]:
    """The tensors of a sparse operand, with their ranks known and their indices checked."""
    if storage is Storage.DENSE:
        return list(parts)
    *arrays, shape = parts
    for label, part in zip(storage.value, parts, strict=True):
        if label != "values" and not ir.is_integer(part.dtype):
            raise ModelError(f"the {label} of {what} must be integers, not {part.type}")
    rank = _rank(storage, arrays, ir.with_rank(shape, 1))
    expected = [*array_dims(storage, None, [None] * rank), (rank,)]
    for label, part, dims in zip(storage.value, parts, expected, strict=True):
        if part.shape is not None and not ir.fits(part.shape, dims):
            raise ModelError(f"{label} of type {part.type} cannot be part of {what}, {storage}")
    *arrays, shape = (
        ir.ensure_shape(part, shape=dims) for part, dims in zip(parts, expected, strict=True)
    )
    shape = ir.int64(shape)
    ir.check(shape >= 0, shape, message=f"{what} cannot have size {{0}}")
    indices = ir.int64(arrays[-2])
    limit = shape if storage is Storage.COO else shape[1 if storage is Storage.CSR else 0]
    ir.check(
        (indices >= 0) & (indices < limit),
        indices,
        ir.broadcast_to(limit, ir.shape(indices)),
        message=f"index {{0}} of {what} is not in [0, {{1}})",
    )
    if storage is Storage.CSR:
        _check_pointers(what, ir.int64(arrays[0]), ir.dim(indices, 0))
    return [*arrays, shape]


def _rank(storage: Storage, arrays: Sequence[Value], shape: Value) -> int:
    if storage is Storage.CSR:
        return 2
    if storage is Storage.ROW_SPARSE:
        return max(shape.dim(0) or arrays[1].rank, 1)
    width = ir.with_rank(arrays[0], 2).dim(1)
    return shape.static_dim(0) if width is None else width


def _check_pointers(what: str, indptr: Value, count: Value) -> None:
    at = ir.iota(ir.dim(indptr, 0))
    before = ir.gather(indptr, at - 1, out_of_range="zero")
    rises = ir.select(ir.equal(at, 0), ir.equal(indptr, 0), indptr >= before)
    ends = (at < ir.dim(indptr, 0) - 1) | ir.equal(indptr, count)
    message = f"indptr of {what} must rise from 0 to {{1}}, but is {{0}} at position {{position}}"
    ir.check(rises & ends, indptr, count, message=message)


class CustomLowering(Lowering, abc.ABC):
    """Lowers a registered op to a `custom` or a `host_custom` node."""

    inputs: Mapping[str, Storage]
    outputs: Mapping[str, Storage]

    @abc.abstractmethod
    def adopt(self, node: Node) -> None:
        """Make a node that was read from a file run this op, or raise if it does not fit."""


def custom_nodes(graph: Graph) -> list[Node]:
    return [node for node in graph.walk() if node.op in ("custom", "host_custom")]


def adopt_custom_nodes(graph: Graph, lowerings: Mapping[str, Lowering]) -> None:
    """A file holds only the names of its custom ops. Each must be registered by now."""
    ops: dict[str, list[str]] = {}
    reasons = {}
    for node in custom_nodes(graph):
        name = node.attrs["name"]
        lowering = lowerings.get(name)
        try:
            if not isinstance(lowering, CustomLowering):
                raise Unsupported(
                    "a custom op: call sparsejit.register_op before loading, or pass --plugin"
                )
            lowering.adopt(node)
        except (Unsupported, NeedsStatic, Error) as error:
            ops.setdefault(name, []).append(node.source.name)
            reasons[name] = str(error)
    if ops:
        raise UnsupportedOpError(ops, reasons)
