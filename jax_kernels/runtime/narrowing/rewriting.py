"""Tracing a function again, with each int64 that is sure to fit in 32 bits held as an int32."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax import lax
from jax.extend import source_info_util
from jax.extend.core import ClosedJaxpr, JaxprEqn, Literal, Primitive
from jax.interpreters import mlir

from jax_kernels.padded import two_forms
from jax_kernels.runtime.narrowing.intervals import (
    Interval,
    bounded,
    exact_results,
    hull,
    interval_of,
    lies_in,
    range_of,
)

_WIDE, _NARROW = np.dtype(np.int64), np.dtype(np.int32)
_ROOM = range_of(_NARROW)

# The operands that are indices. They need not be as wide as the data.
_INDICES = {
    "dynamic_slice": slice(1, None),
    "dynamic_update_slice": slice(2, None),
    **dict.fromkeys(
        ["gather", "scatter", "scatter-add", "scatter-min", "scatter-max"], slice(1, 2)
    ),
}
# Each holds its arithmetic as a function of one dtype, so it is traced anew for another.
_COMBINING = {
    "scatter-add": lax.scatter_add,
    "scatter-min": lax.scatter_min,
    "scatter-max": lax.scatter_max,
}
_RESULT_DTYPE = {
    "iota": "dtype",
    "argmax": "index_dtype",
    "argmin": "index_dtype",
    "convert_element_type": "new_dtype",
}

_within_p = Primitive("sparsejit_within")
_within_p.def_abstract_eval(lambda x, interval: x)
mlir.register_lowering(_within_p, lambda context, x, interval: [x])


def within(x: Any, low: int, high: int) -> Any:
    """`x`, with the promise that every element which matters lies between these."""
    return _within_p.bind(x, interval=(low, high))


def narrowed(function: Callable[..., Sequence[Any]], *arguments: Any) -> list[Any]:
    """Inside a trace: the arrays that `function(*arguments)` gives, bit for bit."""
    values = [_Value(x, x.dtype) for x in arguments]
    return [value.array() for value in _run(jax.make_jaxpr(function)(*arguments), values)]


class _Value:
    """An array of `dtype`, which may be at hand in the other width, or in both."""

    def __init__(self, array: Any, dtype: Any, interval: Interval | None = None) -> None:
        self.dtype, self.interval = dtype, bounded(interval, dtype)
        self._first, self._arrays = array, {_dtype_of(array): array}

    @classmethod
    def of_constant(cls, constant: Any, dtype: Any) -> "_Value":
        if isinstance(constant, jax.core.Tracer) or not isinstance(dtype, np.dtype):
            return cls(constant, dtype)
        array = np.asarray(constant, dtype)
        return cls(array, dtype, interval_of(array))

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self._first.shape)

    @property
    def fits(self) -> bool:
        return self.dtype != _WIDE or lies_in(self.interval, _ROOM)

    def array(self, narrow: bool = False) -> Any:
        dtype = _NARROW if narrow and self.dtype == _WIDE else self.dtype
        if dtype not in self._arrays:
            self._arrays[dtype] = self._first.astype(dtype)
        return self._arrays[dtype]

    def known_within(self, interval: Interval) -> "_Value":
        return _Value(self._first, self.dtype, interval)


def _run(closed: ClosedJaxpr, arguments: Sequence[_Value]) -> list[_Value]:
    jaxpr = closed.jaxpr
    values = dict(zip(jaxpr.invars, arguments, strict=True))
    for variable, constant in zip(jaxpr.constvars, closed.consts, strict=True):
        values[variable] = _Value.of_constant(constant, _dtype(variable))

    def read(atom: Any) -> _Value:
        is_literal = isinstance(atom, Literal)
        return _Value.of_constant(atom.val, _dtype(atom)) if is_literal else values[atom]

    for equation in jaxpr.eqns:
        source = equation.source_info
        names = source_info_util.current_name_stack() + source.name_stack
        with (
            source_info_util.user_context(source.traceback, name_stack=names),
            equation.ctx.manager,
        ):
            results = _apply(equation, [*map(read, equation.invars)])
        values.update(zip(equation.outvars, results, strict=True))
    return [*map(read, jaxpr.outvars)]


def _dtype(atom: Any) -> Any:
    return _dtype_of(atom.aval)


def _dtype_of(x: Any) -> Any:
    """None for what is no array, such as a token."""
    return getattr(x, "dtype", None)


def _apply(equation: JaxprEqn, operands: list[_Value]) -> list[_Value]:
    name, params = equation.primitive.name, equation.params
    if equation.primitive is _within_p:
        return [operands[0].known_within(params["interval"])]
    if name == "jit" and not _is_sharded(equation):
        return _run(params["jaxpr"], operands)
    if name == "custom_jvp_call":  # programs are never differentiated
        return _run(params["call_jaxpr"], operands)
    if (portable := two_forms.portable_jaxpr(equation)) is not None:
        return _run(portable, operands)
    if name in _CONTROL:
        changes, intervals = _CONTROL[name](params, [x.interval for x in operands])
        return _results(
            equation, _bind(equation, [x.array() for x in operands], changes), intervals
        )
    return _apply_plain(equation, operands)


def _is_sharded(call: JaxprEqn) -> bool:
    shardings = *call.params["in_shardings"], *call.params["out_shardings"]
    return any(isinstance(each, jax.sharding.Sharding) for each in shardings)


def _apply_plain(equation: JaxprEqn, operands: list[_Value]) -> list[_Value]:
    name = equation.primitive.name
    intervals = exact_results(equation, [x.interval for x in operands])
    if intervals is None:
        return _results(equation, _bind(equation, [x.array() for x in operands], {}), None)
    results_fit = all(
        _dtype(result) != _WIDE or lies_in(interval, _ROOM)
        for result, interval in zip(equation.outvars, intervals, strict=True)
    )
    changes = {}
    if name in _RESULT_DTYPE:  # its operand and its result need not be of one width
        arrays = [x.array(x.fits) for x in operands]
        if results_fit and _dtype(equation.outvars[0]) == _WIDE:
            changes[_RESULT_DTYPE[name]] = _NARROW
    else:
        indices = range(len(operands))[_INDICES.get(name, slice(0))]
        narrow = results_fit and all(x.fits for i, x in enumerate(operands) if i not in indices)
        short = all(n <= _ROOM[1] for x in operands[:1] for n in x.shape)
        narrow_indices = short and all(operands[i].fits for i in indices)
        arrays = [
            x.array(narrow_indices if i in indices else narrow) for i, x in enumerate(operands)
        ]
    return _results(equation, _bind(equation, arrays, changes), intervals)


def _bind(equation: JaxprEqn, arrays: Sequence[Any], changes: dict[str, Any]) -> Sequence[Any]:
    primitive, params = equation.primitive, equation.params | changes
    if primitive.name == "convert_element_type" and arrays[0].dtype == params["new_dtype"]:
        return arrays
    if primitive.name in _COMBINING:
        options = {k: v for k, v in params.items() if not k.startswith("update_")}
        return [_COMBINING[primitive.name](*arrays, **options)]
    results = primitive.bind(*arrays, **primitive.get_bind_params(params))
    return results if primitive.multiple_results else [results]


def _results(
    equation: JaxprEqn, arrays: Sequence[Any], intervals: Sequence[Interval] | None
) -> list[_Value]:
    known = intervals or [None] * len(arrays)  # type: ignore[list-item]
    return [*map(_Value, arrays, map(_dtype, equation.outvars), known)]


# Branches and loops keep their signatures. Nothing is known of what a loop carries.

_Rewritten = tuple[dict[str, Any], list[Interval] | None]


def _body(
    closed: ClosedJaxpr, known: Sequence[Interval | None]
) -> tuple[ClosedJaxpr, list[Interval]]:
    """`known` are the intervals of its first few arguments. Also gives those of its results."""
    found: list[Interval] = []

    def function(*arrays: Any) -> list[Any]:
        values = [
            _Value(x, _dtype_of(x), known[i] if i < len(known) else None)
            for i, x in enumerate(arrays)
        ]
        results = _run(closed, values)
        found.extend(x.interval for x in results)
        return [x.array() for x in results]

    return jax.make_jaxpr(function)(*closed.in_avals), found


def _cond(params: dict[str, Any], operands: list[Interval]) -> _Rewritten:
    branches, results = zip(
        *(_body(each, operands[1:]) for each in params["branches"]), strict=True
    )
    return {"branches": branches}, [*map(hull, *results)]


def _while(params: dict[str, Any], operands: list[Interval]) -> _Rewritten:
    first, second = params["cond_nconsts"], params["body_nconsts"]
    return {
        "cond_jaxpr": _body(params["cond_jaxpr"], operands[:first])[0],
        "body_jaxpr": _body(params["body_jaxpr"], operands[first : first + second])[0],
    }, None


def _scan(params: dict[str, Any], operands: list[Interval]) -> _Rewritten:
    """Releases of JAX mark the carry differently. In all, it has the type of one of the results."""
    body = params["jaxpr"]
    results = {_type_of(x) for x in body.out_avals}
    pairs = zip(body.in_avals, operands, strict=True)
    known = [None if _type_of(x) in results else interval for x, interval in pairs]
    return {"jaxpr": _body(body, known)[0]}, None


def _type_of(x: Any) -> tuple[Any, Any]:
    return _dtype_of(x), getattr(x, "shape", None)


_CONTROL = {"cond": _cond, "while": _while, "scan": _scan}
