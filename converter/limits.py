"""Limits that keep a small file or request from claiming unbounded time or memory.

Each can be set through the environment variable `SPARSEJIT_<NAME>`.
"""

import math
import os
from collections.abc import Iterable

from sparsejit.converter.errors import Error, InputError, ModelError


def _limit(name: str, default: int) -> int:
    text = os.environ.get(f"SPARSEJIT_{name}")
    if text is None:
        return default
    try:
        return int(text)
    except ValueError:
        raise Error(f"SPARSEJIT_{name} must be a whole number, not {text!r}") from None


def max_nesting() -> int:
    """How deep calls, branches and loops may nest."""
    return _limit("MAX_NESTING", 64)


def max_nodes() -> int:
    """How many nodes a graph may have once its calls are inlined."""
    return _limit("MAX_NODES", 2_000_000)


def max_tensor_bytes() -> int:
    """How large a tensor may be when no stored bytes vouch for its size."""
    return _limit("MAX_TENSOR_BYTES", 4 << 30)


def max_program_bytes(request_bytes: int) -> int:
    """How much memory one run may take in all. A large request vouches for a large run."""
    one_tensor = max_tensor_bytes()
    default = 4 << 30 if one_tensor <= 4 << 30 else 4 * one_tensor
    return _limit("MAX_PROGRAM_BYTES", default + 1024 * request_bytes)


def max_loop_turns() -> int:
    """How many times one run of a loop may go round."""
    return _limit("MAX_LOOP_TURNS", 10_000_000)


def endless_loop_message(turns: int) -> str:
    return (
        f"a loop has not ended after {turns:,} turns (set SPARSEJIT_MAX_LOOP_TURNS to allow more)"
    )


def max_programs() -> int:
    """How many compiled programs one stage of a model keeps."""
    return _limit("MAX_PROGRAMS", 64)


def check_allocation(
    shape: Iterable[int], itemsize: int, error: type[InputError | ModelError] = InputError
) -> None:
    """Refuse a tensor of this shape before it is allocated."""
    dims = [int(dim) for dim in shape]
    if any(dim < 0 for dim in dims):
        raise error(f"shape {dims} has a negative dimension")
    # An empty tensor counts too: NumPy and XLA both multiply its other dimensions.
    size = math.prod(dim for dim in dims if dim) * itemsize
    if size >= 1 << 62 or (size > 1 << 20 and 0 not in dims and size > max_tensor_bytes()):
        raise error(
            f"a tensor of shape {dims} needs {size:,} bytes, over the limit of "
            f"{max_tensor_bytes():,} (set SPARSEJIT_MAX_TENSOR_BYTES to raise it)"
        )
