"""Adding up the work of a trace, by the capacities that each tensor's size follows."""

import itertools
import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from jax_kernels.padded import dispatch
from jax_kernels.runtime.sizes.facts import Facts
from jax_kernels.runtime.sizes.polynomials import Extent, Size, Unknown, terms_of
from jax_kernels.runtime.sizes.work import Key, Work
from jax_kernels.runtime.staging.tensor import Tensor
from sparsejit.converter.ir import Node
from sparsejit.converter.ir.heaviness import BAGS

# Rough nanoseconds on one core of a CPU. Only their proportions need to be about right.
_PER_CALL, _PER_NODE, _PER_PRODUCT, _PER_CELL = 20_000.0, 100.0, 0.025, 0.2
_PER_CELL_OF = {
    **dict.fromkeys(("reshape", "expand_dims", "squeeze", "ensure_shape", "shape"), 0.01),
    **dict.fromkeys(("exp", "log", "tanh", "sigmoid", "erf", "power", "softmax", "gather"), 0.6),
    **dict.fromkeys(("scatter_nd", "cumulative", "nonzero", "floor_mod", "floor_divide"), 1.5),
    **dict.fromkeys(("top_k", "unique", "sparse_reorder", "search_sorted"), 5.0),
    "sparse_product": 10.0,
}
_STACKS = ("dense", "top_dense")
# These read only some of their first operand.
_LOOKUPS = ("gather", "gather_nd", "gather_elements", *BAGS, "slice", "shape")

# A capacity as a sum of products of keys, with the share that each product has in it.
_Shares = dict[tuple[Key, ...], float]
_Axis = tuple[Extent, int]  # a length and its capacity


class Meter:
    def __init__(self) -> None:
        self._pads_bags = not dispatch.is_native()  # the C++ skips the padding of its entries
        self.capacities: dict[Key, int] = {}
        self.largest_result = 0  # bytes
        self._shares: dict[Extent, _Shares] = {}
        self._terms: defaultdict[tuple[Key, ...], np.ndarray] = defaultdict(lambda: np.zeros(2))
        self._terms[()] += _PER_CALL, 0

    def follow(self, extent: Size, key: Key, capacity: int) -> None:
        """From here on, the extent's room is the capacity that this key has."""
        self.capacities[key] = max(capacity, 1)
        for unknown in extent.unknowns():
            self._shares.setdefault(Size.of(unknown), {(key,): 1.0})
        self._shares[extent] = {(key,): 1.0}

    def charge_input(self, facts: Facts, x: Tensor) -> None:
        self._charge(facts, _axes(x), _PER_CELL, x.dtype.itemsize)

    def charge(
        self, facts: Facts, node: Node, operands: Sequence[Tensor], results: Sequence[Tensor]
    ) -> None:
        self._terms[()] += _PER_NODE, 0
        rate = _PER_CELL_OF.get(node.op, _PER_CELL)
        wholly_read = operands[:4] if node.op == "grouped_bag" else operands[node.op in _LOOKUPS :]
        wholly_read = operands[-1:] if node.op in _STACKS else wholly_read
        read = max(wholly_read, key=_cells, default=None)
        for x in results:
            if read is not None:
                self._inherit(facts, x, read)
            self._charge(facts, _axes(x), rate, x.dtype.itemsize)
            self.largest_result = max(self.largest_result, _cells(x) * x.dtype.itemsize)
        if read is not None and all(_cells(read) > _cells(x) for x in results):
            self._charge(facts, _axes(read), rate)
        if node.op in BAGS and self._pads_bags:
            self._charge(
                facts, _axes(operands[1]) + _axes(results[0])[1:], _PER_CELL_OF["scatter_nd"]
            )
        if node.op == "tree_ensemble" and self._pads_bags:
            steps = _cells(operands[2]) * max(node.attrs["depth"], 1)
            self._charge(facts, [*_axes(results[0])[:-1], (steps, steps)], _PER_CELL_OF["gather"])
        if node.op in _STACKS:
            self._charge(facts, _stack_products(node, operands, results[0]), _PER_PRODUCT)
        elif results and (products := _products(node, operands, results[0])):
            self._charge(facts, products, _PER_PRODUCT)

    def total(self) -> Work:
        keys = tuple(sorted(self.capacities, key=lambda key: not isinstance(key, int)))
        numbers = {key: i for i, key in enumerate(keys)}
        factors = np.full((len(self._terms), max(map(len, self._terms))), len(keys))
        for row, term in zip(factors, self._terms, strict=True):
            row[: len(term)] = [numbers[key] for key in term]
        nanoseconds, size = np.array([*self._terms.values()]).T
        return Work(keys, factors, nanoseconds, size)

    def _inherit(self, facts: Facts, x: Tensor, source: Tensor) -> None:
        """A count that a kernel found has as much room as the operand that it counted in."""
        for dim in x.dims:
            if isinstance(dim, Size) and dim.unknown and not self._shares_of(facts, dim):
                self._shares[dim] = _product([self._shares_of(facts, d) for d in source.dims])

    def _charge(self, facts: Facts, axes: Sequence[_Axis], rate: float, itemsize: int = 0) -> None:
        cells = math.prod(capacity for _, capacity in axes)
        for keys, share in _product([self._shares_of(facts, dim) for dim, _ in axes]).items():
            each = cells * share / self._room(keys)
            self._terms[keys] += each * rate, each * itemsize

    def _room(self, keys: Sequence[Key]) -> float:
        return math.prod(self.capacities[key] for key in keys)

    def _shares_of(self, facts: Facts, extent: Extent) -> _Shares:
        """Empty where no capacity has a say."""
        if not isinstance(extent, Size):
            return {}
        extent = facts.resolve(extent)
        if extent in self._shares:
            return self._shares[extent]
        weights: defaultdict[tuple[Key, ...], float] = defaultdict(float)
        for monomial, scale in terms_of(extent):
            shares = _product([self._of_unknown(facts, unknown) for unknown in monomial])
            for keys, share in shares.items() if scale > 0 else ():
                weights[keys] += scale * share * self._room(keys)
        whole = sum(weights.values())
        return {keys: weight / whole for keys, weight in weights.items()} if any(weights) else {}

    def _of_unknown(self, facts: Facts, unknown: Unknown) -> _Shares:
        if (itself := Size.of(unknown)) not in self._shares and unknown.operation is not None:
            arguments = unknown.arguments[unknown.operation == "select" :]
            sign = 1 if unknown.operation == "min" else -1  # whose bound is the result's?
            ranked = sorted(arguments, key=lambda argument: sign * facts.bounds(argument)[1])
            found = (self._shares_of(facts, argument) for argument in ranked)
            self._shares[itself] = next(filter(None, found), {})
        return self._shares.get(itself, {})


def rough_cost(node: Node) -> float:
    """Nanoseconds for each cell of its result, to rank nodes whose sizes are unknown."""
    contracts = node.op in ("matmul", "conv", "einsum", *_STACKS)
    reduces = node.op in ("reduce", "arg_reduce", "pool", *BAGS)
    return 10.0 if contracts else 1.0 if reduces else _PER_CELL_OF.get(node.op, _PER_CELL)


def _product(factors: Sequence[_Shares]) -> _Shares:
    product: defaultdict[tuple[Key, ...], float] = defaultdict(float)
    for choice in itertools.product(*(shares.items() for shares in factors if shares)):
        product[sum((keys for keys, _ in choice), ())] += math.prod(share for _, share in choice)
    return dict(product)


def _axes(x: Tensor) -> list[_Axis]:
    return list(zip(x.dims, x.capacities, strict=True))


def _cells(x: Tensor) -> int:
    return math.prod(x.capacities)


def _products(node: Node, operands: Sequence[Tensor], result: Tensor) -> list[_Axis]:
    """For a contraction, axes with a cell for each multiplication."""
    if node.op == "matmul":
        return [*_axes(result), _axes(operands[0])[-2 if node.attrs["transpose_a"] else -1]]
    if node.op == "conv":
        return _axes(result) + _axes(operands[1])[:-1]
    if node.op == "einsum":
        terms = zip(node.attrs["equation"].split("->")[0].split(","), operands, strict=True)
        labelled = [pair for term, x in terms for pair in zip(term, _axes(x), strict=True)]
        return list(dict(sorted(labelled, key=lambda pair: pair[1][1])).values())
    return []


def _stack_products(node: Node, operands: Sequence[Tensor], result: Tensor) -> list[_Axis]:
    first = 1 + (node.op == "top_dense")
    weights = sum(map(_cells, operands[first : first + len(node.attrs["layers"])]))
    return [*_axes(result)[:-1], (weights, weights)]
