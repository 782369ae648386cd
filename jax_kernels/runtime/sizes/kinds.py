"""The sizes of a request to one stage, as a list: a *place* is a position in it.

First come the axes of all inputs, then the elements of the inputs that give shapes, and then the
readings.
"""

import enum
import itertools
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

from jax_kernels.runtime.sizes.batch import leading_axis
from jax_kernels.runtime.sizes.readings import Readings
from sparsejit.converter import ir
from sparsejit.converter.ir import Array, Graph, Value
from sparsejit.converter.ir.interpreter import Binder
from sparsejit.converter.ir.sizes import Symbol, Symbols, Token, size_values

LONGEST_SHAPE = 16  # elements


class Role(enum.Enum):
    STATIC = enum.auto()
    BATCH = enum.auto()  # an axis that the graph shows to be the batch
    LEADING = enum.auto()  # an axis that may be the batch too, or may list entries
    INNER = enum.auto()
    COUNT = enum.auto()  # an element or a reading that is likely to grow with the batch
    WIDTH = enum.auto()  # and one that is not


@dataclass(frozen=True)
class Kind:
    """Requests whose places mean the same. Only inputs of unknown rank make a second kind."""

    ranks: tuple[int, ...] = ()
    shapes: tuple[tuple[int, tuple[int, ...]], ...] = ()  # of the inputs whose elements are sizes
    roles: tuple[Role, ...] = field(default=(), compare=False)
    # For each place, the first that always holds the same size. Only that one has a capacity.
    twins: tuple[int, ...] = field(default=(), compare=False)
    first_reading: int = field(default=0, compare=False)

    def own(self, *roles: Role) -> list[int]:
        return [i for i, role in enumerate(self.roles) if role in roles and self.twins[i] == i]


def shape_inputs(graph: Graph) -> list[int]:
    sizes = size_values(graph)
    return [i for i, x in enumerate(graph.inputs) if x in sizes and x.dtype != ir.BOOL]


class SizeReader:
    """`symbols` describes the whole graph, and `batch` has those of its symbols that are that."""

    def __init__(self, graph: Graph, bind: Binder, symbols: Symbols, batch: set[Symbol]) -> None:
        self._inputs, self._symbols, self._batch = graph.inputs, symbols, batch
        self._shape_inputs = shape_inputs(graph)
        self._unranked = [i for i, x in enumerate(graph.inputs) if x.shape is None]
        self._readings = Readings(graph, bind)
        self._kinds: dict[Hashable, Kind] = {}

    def __call__(self, inputs: Sequence[Array]) -> tuple[Kind, list[int | None]]:
        sizes = list(itertools.chain.from_iterable([x.shape for x in inputs]))
        shapes = tuple(
            (i, inputs[i].shape) for i in self._shape_inputs if inputs[i].size <= LONGEST_SHAPE
        )
        for i, _ in shapes:
            sizes += inputs[i].ravel().tolist()
        key = shapes, *(inputs[i].ndim for i in self._unranked)
        if key not in self._kinds:
            self._kinds[key] = self._kind(inputs, shapes)
        return self._kinds[key], sizes + self._readings(inputs)

    def _kind(self, inputs: Sequence[Array], shapes: tuple[tuple[int, ir.Shape], ...]) -> Kind:
        places: list[tuple[Role, Token | None]] = []
        given = dict(shapes)
        for i, (value, x) in enumerate(zip(self._inputs, inputs, strict=True)):
            for axis, token in enumerate(self._symbols.dims(value) or [None] * x.ndim):
                if i in given or isinstance(token, int):
                    places.append((Role.STATIC, token))
                elif (token or Symbol(value, axis, True)) in self._batch:
                    places.append((Role.BATCH, token))
                else:
                    leads = axis == leading_axis(value)
                    places.append((Role.LEADING if leads else Role.INNER, token))
        for i in given:
            tokens = self._symbols.tokens(self._inputs[i]) or [None] * inputs[i].size
            places += [(Role.WIDTH if j else Role.COUNT, t) for j, t in enumerate(tokens)]
        first_reading = len(places)
        places += [(_role_of_reading(x), None) for x in self._readings.values]
        first: dict[Token, int] = {}
        twins = tuple(
            first.setdefault(token, i) if isinstance(token, Symbol) else i
            for i, (_, token) in enumerate(places)
        )
        roles = tuple(role for role, _ in places)
        return Kind(tuple(x.ndim for x in inputs), shapes, roles, twins, first_reading)  # type: ignore[arg-type]


def _role_of_reading(x: Value) -> Role:
    is_largest = x.producer is not None and x.producer.attrs.get("kind") == "max"
    return Role.WIDTH if is_largest else Role.COUNT
