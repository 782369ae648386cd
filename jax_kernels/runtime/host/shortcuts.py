"""Quicker host steps for the small ops around strings, where an evaluator's checks cost the most.

Each is one NumPy call. If that raises, the evaluator runs, and says properly what is wrong.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from jax_kernels.runtime.host.rules import bind_host_op
from sparsejit.converter import ir
from sparsejit.converter.ir import Node
from sparsejit.converter.ir.interpreter import Step

_UFUNCS = {
    **{name: getattr(np, name) for name in ("add", "subtract", "multiply", "equal", "not_equal")},
    **{name: getattr(np, name) for name in ("less", "less_equal", "maximum", "minimum")},
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "select": np.where,
}


def bind_host_step(node: Node) -> Step | None:
    quick = _shortcut(node)
    evaluate = ir.OPS[node.op].evaluate
    if quick is None or evaluate is None:
        return bind_host_op(node)
    careful = functools.partial(evaluate, **node.attrs)

    def step(*operands: Any) -> Any:
        try:
            return quick(*operands)
        except (ValueError, IndexError):
            return careful(*operands)

    return step


def _shortcut(node: Node) -> Callable[..., Any] | None:
    op, attrs = node.op, node.attrs
    if not node.outputs or any(x.shape is None for x in (*node.inputs, *node.outputs)):
        return None
    x, result = node.inputs[0], node.outputs[0]
    known = node.inputs[-1].constant
    # With only vectors and scalars, no result can outgrow its operands.
    if op in _UFUNCS and result.rank == 1 and result.dtype != ir.STRING:
        return _UFUNCS[op]
    if op == "cast" and not ir.is_float(x.dtype):
        return lambda x: x.astype(attrs["dtype"])
    if (
        op == "reshape"
        and known is not None
        and known.ndim == 1
        and (known != 0).all()
        and (known >= -1).all()
    ):
        target = tuple(known.tolist())
        return lambda x, _: x.reshape(target)
    if op == "expand_dims" and len(attrs["axes"]) == 1:
        key = (*[slice(None)] * (attrs["axes"][0] % result.rank), None)
        return lambda x: x[key]
    if op == "squeeze" and attrs["axes"]:
        return lambda x: x.squeeze(attrs["axes"])
    if op == "gather" and known is not None and not known.ndim and known >= 0:
        index = (*[slice(None)] * (attrs["axis"] % x.rank), int(known), ...)
        return lambda x, _: x[index]
    return None
