"""Forms of ops that keep their meaning inside XLA's library fusions.

On the CPU, XLA hands a reduction of 4,096 elements or more to YNNPACK, with the arithmetic that
feeds it. That library's maximum and minimum skip NaN, and it drops a conversion that a later one
undoes. It has no `select`, so one on the result puts things right. A compiler option would slow
every sum, and would not reach a model that runs under its caller's `jax.jit`.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from sparsejit.converter import ir


def _nan_where(is_nan: Any, data: Any) -> Any:
    return jnp.where(is_nan, np.asarray(np.nan, data.dtype), data)


def extreme_of_pair(extreme: Callable[[Any, Any], Any], x: Any, y: Any) -> Any:
    """`lax.max` or `lax.min`, which is NaN where either operand is."""
    result = extreme(x, y)
    if not ir.is_float(result.dtype):
        return result
    suspects = [v for v in (x, y) if not isinstance(v, np.ndarray) or np.isnan(v).any()]
    if not suspects:
        return result
    return _nan_where(functools.reduce(jnp.logical_or, map(jnp.isnan, suspects)), result)


def extreme_of_groups(extremes: Any, data: Any, any_in_group: Callable[[Any], Any]) -> Any:
    """The `extremes` of groups of `data`, with NaN for each group that holds one."""
    if not ir.is_float(data.dtype):
        return extremes
    return _nan_where(any_in_group(jnp.isnan(data)), extremes)


def converted(data: Any, dtype: np.dtype) -> Any:
    """A conversion that still rounds or wraps where its result is widened again."""
    source = np.dtype(data.dtype)
    if {source.kind, dtype.kind} == {"i", "u"} and source.itemsize == dtype.itemsize:
        return lax.bitcast_convert_type(data, dtype)
    result = lax.convert_element_type(data, dtype)
    rounds = ir.is_float(source) and ir.is_float(dtype) and dtype.itemsize < source.itemsize
    return _nan_where(jnp.isnan(data), result) if rounds else result
