"""Elementwise ops. Junk in gives junk out, so only their checks need a mask."""

import functools
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from jax_kernels.padded import platforms
from jax_kernels.runtime.sizes.polynomials import total
from jax_kernels.runtime.staging.context import Context
from jax_kernels.runtime.staging.rules.broadcasting import broadcast
from jax_kernels.runtime.staging.rules.fusion_guards import converted, extreme_of_pair
from jax_kernels.runtime.staging.tensor import Tensor, resized, rule
from sparsejit.converter import ir
from sparsejit.converter.errors import InputError


def _power(x: Any, y: Any) -> Any:
    if ir.is_float(x.dtype):
        whole = isinstance(y, np.ndarray) and y.shape == () and y in (1, 2, 3, 4)
        return lax.integer_pow(x, int(y)) if whole else jnp.power(x, y)
    # jnp.power looks at only six bits of an integer exponent.
    x, y = jnp.broadcast_arrays(x, y)

    def square(_: Any, state: tuple[Any, Any, Any]) -> tuple[Any, Any, Any]:
        result, base, exponent = state
        return jnp.where(exponent & 1, result * base, result), base * base, exponent >> 1

    return platforms.repeated(8 * x.dtype.itemsize, square, (jnp.ones_like(x), x, y))[0]


def _less_equal(x: Any, y: Any) -> Any:
    """XLA would take 0 <= abs(y) and 0 <= y * y for true, even of NaN."""
    return lax.lt(x, y) | lax.eq(x, y) if ir.is_float(x.dtype) else lax.le(x, y)


def _unsigned_or(signed: Callable[..., Any], unsigned: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *operands: (unsigned if operands[0].dtype.kind == "u" else signed)(*operands)


_SAME_NAME = (
    "floor ceil sqrt rsqrt exp expm1 log log1p sin cos tan asin acos atan sinh cosh tanh asinh "
    "acosh atanh erf erfc lgamma digamma atan2 sign shift_left"
)
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(lax, name) for name in _SAME_NAME.split()},
    "negative": lax.neg,
    "absolute": _unsigned_or(lax.abs, lambda x: x),
    "rint": lambda x: lax.round(x, lax.RoundingMethod.TO_NEAREST_EVEN),
    "sigmoid": lax.logistic,
    "erfinv": lax.erf_inv,
    "is_nan": jnp.isnan,
    "is_inf": jnp.isinf,
    "not": lax.bitwise_not,
    "and": lax.bitwise_and,
    "or": lax.bitwise_or,
    "xor": lax.bitwise_xor,
    "shift_right": _unsigned_or(lax.shift_right_arithmetic, lax.shift_right_logical),
    "add": lax.add,
    "subtract": lax.sub,
    "multiply": lax.mul,
    "divide": lax.div,
    "floor_divide": jnp.floor_divide,
    "floor_mod": jnp.mod,
    "truncate_mod": lax.rem,
    "power": _power,
    "maximum": functools.partial(extreme_of_pair, lax.max),
    "minimum": functools.partial(extreme_of_pair, lax.min),
    "equal": lax.eq,
    "not_equal": lax.ne,
    "less": lax.lt,
    "less_equal": _less_equal,
    "select": jnp.where,
}

_DIVISION = (lambda y: y != 0, "integer division by zero")
# What the second operand must satisfy where it is an integer.
_DOMAINS: dict[str, tuple[Callable[[Any], Any], str]] = {
    **dict.fromkeys(("divide", "floor_divide", "floor_mod", "truncate_mod"), _DIVISION),
    "power": (lambda y: y >= 0, "an integer cannot be raised to a negative power"),
}


def _elementwise(name: str, context: Context, *operands: Tensor) -> Tensor:
    data, dims = broadcast(context, *operands)
    function = _FUNCTIONS[name]
    if name == "divide" and ir.is_float(operands[1].dtype):
        function = _exact_division
    result = context.tensor(function(*data), dims)
    if name in _DOMAINS and ir.is_integer(operands[1].dtype):
        holds, message = _DOMAINS[name]
        if operands[1].constant is None or not holds(operands[1].constant).all():
            ok = jnp.broadcast_to(holds(data[1]), jnp.broadcast_shapes(*(x.shape for x in data)))
            context.require_all(context.tensor(ok, dims), message)
    return result


def _exact_division(x: Any, y: Any) -> Any:
    """XLA would multiply by a constant or broadcast y's reciprocal, making floor(49 / 49) 0."""
    if isinstance(y, np.ndarray) and (np.abs(np.frexp(y.astype(np.float64))[0]) == 0.5).all():
        return lax.div(x, y)
    # This select changes no result, and it fuses. On a constant x, it would be folded away.
    x = lax.optimization_barrier(jnp.asarray(x)) if isinstance(x, np.ndarray) else x
    return jnp.divide(x, jnp.where(jnp.isnan(x), x, y))


for _name in _FUNCTIONS:
    rule(_name)(functools.partial(_elementwise, _name))


@rule("cast")
def cast(context: Context, x: Tensor, *, dtype: np.dtype) -> Tensor:
    data = x.data
    if ir.is_float(x.dtype) and ir.is_integer(dtype):
        via = ir.float_to_integer_via(dtype)
        limit = np.iinfo(via)
        data = jnp.trunc(lax.convert_element_type(data, jnp.promote_types(np.float32, x.dtype)))
        inside = (data >= float(limit.min)) & (data < float(limit.max + 1))
        data = jnp.where(inside, data.astype(via), via.type(limit.min))
    return Tensor(dtype, x.dims, converted(data, dtype))


@rule("bitcast")
def bitcast(context: Context, x: Tensor, *, dtype: np.dtype) -> Tensor:
    data, dims = x.data, x.dims
    if dtype.itemsize > x.dtype.itemsize:
        if not x.rank:
            raise InputError(f"a scalar does not make one {dtype}")
        pieces = dtype.itemsize // x.dtype.itemsize
        context.unify(total(dims[-1:]), pieces, f"the last axis must make one {dtype}")
        data, dims = resized(data, (*x.capacities[:-1], pieces)), dims[:-1]
    data = lax.bitcast_convert_type(data, dtype)
    return context.tensor(data, (*dims, *data.shape[len(dims) :]))
