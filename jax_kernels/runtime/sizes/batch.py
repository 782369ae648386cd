"""Which size of a request is its batch. A wrong answer costs padding or programs, no more."""

from collections.abc import Iterator, Mapping, Sequence

from sparsejit.converter import ir
from sparsejit.converter.ir import Array, Graph, Spec, Value
from sparsejit.converter.ir.sizes import Symbol, Symbols


class BatchAxis:
    """The rows of the inputs that are declared sparse, or else what gives the outputs their rows.

    `dense_shapes` are the positions of the graph's inputs that are a sparse tensor's shape.
    """

    def __init__(self, graph: Graph, symbols: Symbols, dense_shapes: Sequence[int] = ()) -> None:
        self._numbers = {x: i for i, x in enumerate(graph.inputs)}
        self._symbols = symbols
        declared = [Symbol(graph.inputs[i], 0, False) for i in dense_shapes]
        self.tokens = self._origins([t for x in graph.outputs for t in self._rows_of(x)])
        self.tokens = set(declared) or self.tokens
        self._places = [(self._numbers[t.value], t.position, t.is_length) for t in self.tokens]
        self._leading = [
            (i, axis, True)
            for i, x in enumerate(graph.inputs)
            if (axis := leading_axis(x)) is not None
        ]

    def __call__(self, inputs: Sequence[Array]) -> int:
        for places in (self._places, self._leading):
            if sizes := [size for place in places if (size := _read(inputs, *place)) > 0]:
                return min(sizes)
        return 1

    def _origins(self, tokens: list[Symbol]) -> set[Symbol]:
        """The sizes of the inputs that are the fewest steps back from these."""
        seen = set(tokens)
        while tokens and not any(t.value in self._numbers for t in tokens):
            tokens = list({s for t in tokens for s in self._sources(t)} - seen)
            seen.update(tokens)
        return {t for t in tokens if t.value in self._numbers}

    def _sources(self, token: Symbol) -> Iterator[Symbol]:
        if (node := token.value.producer) is None:
            return
        sizes = ir.OPS[node.op].size_operands(node.inputs, node.attrs) if token.is_length else ()
        given = [t for x in sizes for t in self._first_element(x)]
        yield from given
        for x in () if given else node.inputs:
            yield from self._rows_of(x) or self._first_element(x)

    def _rows_of(self, x: Value) -> list[Symbol]:
        dims = self._symbols.dims(x)
        if dims is None:
            return [Symbol(x, 0, True)]
        return [t for t in dims if isinstance(t, Symbol)][:1]

    def _first_element(self, x: Value) -> list[Symbol]:
        return [t for t in self._symbols.tokens(x) or () if isinstance(t, Symbol)][:1]


def dense_shapes(specs: Mapping[str, Spec]) -> list[int]:
    """The positions among a module's inputs of the shapes of those that are sparse."""
    shapes = {f"{name}/dense_shape" for name, spec in specs.items() if spec.sparse}
    return [i for i, name in enumerate(ir.part_names(specs)) if name in shapes]


def leading_axis(x: Value) -> int | None:
    """The first axis that is not static: the one that is likely to grow with the batch."""
    if x.shape is None:
        return 0
    return x.shape.index(None) if None in x.shape else None


def _read(inputs: Sequence[Array], number: int, position: int, is_length: bool) -> int:
    x = inputs[number]
    if is_length:
        return x.shape[position] if position < x.ndim else 0
    return int(x.reshape(-1)[position]) if position < x.size else 0
