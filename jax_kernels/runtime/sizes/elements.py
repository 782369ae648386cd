"""Following small integer tensors by element, so that rules see through shape arithmetic."""

import functools
import math
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from jax_kernels.runtime.sizes.facts import Facts
from jax_kernels.runtime.sizes.polynomials import Extent, Size
from jax_kernels.runtime.staging.context import MOST_ELEMENTS_TRACKED, Context
from jax_kernels.runtime.staging.tensor import Tensor
from sparsejit.converter import ir
from sparsejit.converter.ir import Graph, Node, Value

# The operands that give sizes.
_SIZE_OPERANDS: Mapping[str, slice] = {
    **dict.fromkeys(("iota", "random"), slice(1)),
    **dict.fromkeys(("reshape", "broadcast_to", "tile", "top_k"), slice(1, 2)),
    **dict.fromkeys(("slice", "sparse_reshape"), slice(1, 3)),
    **dict.fromkeys(("sparse_to_dense", "sparse_fill_empty_rows", "embedding_bag"), slice(3, 4)),
    "pad": slice(2, 3),
}
_DTYPES = (ir.BOOL, ir.INT32, ir.INT64)

_ARITHMETIC: Mapping[str, Callable[..., Extent]] = {
    "add": lambda facts, a, b: a + b,
    "subtract": lambda facts, a, b: a - b,
    "multiply": lambda facts, a, b: a * b,
    "negative": lambda facts, a: -a,
    "absolute": lambda facts, a: facts.maximum(a, -a),
    "maximum": Facts.maximum,
    "minimum": Facts.minimum,
    "equal": Facts.equal,
    "not_equal": lambda facts, a, b: 1 - facts.equal(a, b),
    "less": Facts.less,
    "less_equal": lambda facts, a, b: 1 - facts.less(b, a),
    "select": Facts.select,
    "cast": lambda facts, a: a,
    "floor_divide": Facts.floor_divide,
    "floor_mod": lambda facts, a, b: a - b * facts.floor_divide(a, b),
}
# These round toward zero, which is the same where nothing is negative.
_TRUNCATING = {"divide": "floor_divide", "truncate_mod": "floor_mod"}
_LOGIC: Mapping[str, Callable[..., Extent]] = {
    "and": Facts.minimum,
    "or": Facts.maximum,
    "not": lambda facts, a: 1 - a,
}
_REDUCTIONS = {"sum": "add", "prod": "multiply", "max": "maximum", "min": "minimum"}
_COMPUTED = {*_ARITHMETIC, *_TRUNCATING, *_LOGIC, "reduce"}


def size_values(graph: Graph, wanted: Iterable[Value] = ()) -> set[Value]:
    """The values that sizes are computed from."""
    found = set(wanted)
    for node in reversed(graph.nodes):
        sources = list(node.inputs[_SIZE_OPERANDS.get(node.op, slice(0))])
        sources += [node.inputs[i] for i in node.attrs.get("shape_operands", ())]
        needed = [i for i, output in enumerate(node.outputs) if output in found]
        for subgraph in node.subgraphs:
            inner = size_values(subgraph, [subgraph.outputs[i] for i in needed if node.op == "if"])
            operands = node.inputs[len(node.inputs) - len(subgraph.inputs) :]
            sources += [x for x, y in zip(operands, subgraph.inputs, strict=True) if y in inner]
            found |= inner
        if needed and (node.op in _COMPUTED or ir.OPS[node.op].moves):
            # What is picked out of a long vector is data until then.
            picks = node.op in ("gather", "gather_nd", "gather_elements", "slice", "reduce")
            sources += [x for x in node.inputs if not picks or ir.product(x.shape or [None])]
        found.update(x for x in sources if x.dtype in _DTYPES)
    return found


def is_small(x: Tensor) -> bool:
    return not x.padded_axes and math.prod(x.capacities) <= MOST_ELEMENTS_TRACKED


def track(context: Context, node: Node, operands: Sequence[Tensor], wanted: bool) -> Tensor | None:
    """The node's result as extents, if it is `wanted` as a size or comes from sizes alone."""
    op = ir.OPS[node.op]
    if not (op.moves or node.op in _COMPUTED) or node.outputs[0].dtype not in _DTYPES:
        return None
    if not all(x.dtype in _DTYPES and is_small(x) for x in operands):
        return None
    if not wanted and any(x.constant is None and x.elements is None for x in operands):
        return None
    if op.moves:
        result = _move(context, node, operands)
    else:
        result = _compute(context.facts, node, [context.elements(x) for x in operands])
    if result is None or np.size(result) > MOST_ELEMENTS_TRACKED:
        return None
    return context.tracked(result, node.outputs[0].dtype)


def _move(context: Context, node: Node, operands: Sequence[Tensor]) -> Any:
    op = ir.OPS[node.op]
    assert op.moves and op.evaluate
    moved = range(len(operands))[op.moves]
    steering = [x.constant for i, x in enumerate(operands) if i not in moved]
    if any(x is None for x in steering) or node.attrs.get("out_of_range") == "zero":
        return None
    if node.op in ("broadcast_to", "tile", "pad") and np.max(steering, initial=0) > 8:  # type: ignore[arg-type]
        return None
    return op.evaluate(*(context.elements(operands[i]) for i in moved), *steering, **node.attrs)


def _compute(facts: Facts, node: Node, operands: list[ir.Array]) -> Any:
    name, dtype = node.op, node.outputs[0].dtype
    if name in ("floor_divide", "floor_mod", *_TRUNCATING):
        lows = [min((facts.bounds(e)[0] for e in x.flat), default=1) for x in operands]
        if lows[1] < 1 or (name in _TRUNCATING and lows[0] < 0):
            return None
        name = _TRUNCATING.get(name, name)
    if name in _LOGIC and dtype != ir.BOOL:
        return None
    if name == "reduce":
        return _reduce(facts, operands[0], dtype, **node.attrs)
    try:
        np.broadcast_shapes(*(x.shape for x in operands))
    except ValueError:
        return None
    function = _LOGIC.get(name) or _ARITHMETIC[name]
    each = np.frompyfunc(lambda *x: _as(facts, function(facts, *x), dtype), len(operands), 1)
    return each(*operands)


def _reduce(
    facts: Facts, x: ir.Array, dtype: np.dtype, kind: str, axes: Any, keepdims: bool
) -> Any:
    if x.ndim > 1 or (axes is not None and (not x.ndim or set(axes) - {0, -1})):
        return None
    combine = functools.partial(_ARITHMETIC[_REDUCTIONS[kind]], facts)
    items = list(x.flat) or [operator.index(ir.identity_of(kind, dtype).astype(np.int64))]
    result = _as(facts, functools.reduce(combine, items), dtype)
    return [result] if keepdims and x.ndim else result


def _as(facts: Facts, extent: Extent, dtype: np.dtype) -> Extent:
    if dtype != ir.BOOL:
        return facts.wrap(extent, 8 * dtype.itemsize)
    low, high = facts.bounds(extent)
    if isinstance(extent, Size) and low >= 0 and high <= 1:
        return extent
    return 1 - facts.equal(extent, 0)
