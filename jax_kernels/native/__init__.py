"""The C++ routines, and the switch between them and their portable twins."""

import contextlib
import contextvars
import functools
import importlib
import os
import warnings
from collections.abc import Iterator
from types import ModuleType
from typing import Literal

from sparsejit.converter.errors import Error

Kernels = Literal["native", "portable"]

_chosen: contextvars.ContextVar[Kernels | None] = contextvars.ContextVar("kernels", default=None)
_used: contextvars.ContextVar[set[str] | None] = contextvars.ContextVar("used", default=None)


def chosen() -> Kernels:
    """Which kernels the caller wants: the innermost `using`, else `SPARSEJIT_KERNELS`."""
    choice = _chosen.get() or os.environ.get("SPARSEJIT_KERNELS") or "native"
    if choice not in ("native", "portable"):
        raise Error(f"SPARSEJIT_KERNELS must be 'native' or 'portable', not {choice!r}")
    return "native" if choice == "native" else "portable"


@contextlib.contextmanager
def using(kernels: Kernels) -> Iterator[None]:
    """Choose the kernels for whatever is traced or bound inside the block."""
    token = _chosen.set(kernels)
    try:
        yield
    finally:
        _chosen.reset(token)


@contextlib.contextmanager
def noting_use() -> Iterator[set[str]]:
    """The modules that are asked for in the block. If none is, the choice makes no difference."""
    token = _used.set(used := set[str]())
    try:
        yield used
    finally:
        _used.reset(token)


def module(name: Literal["kernels", "text"]) -> ModuleType | None:
    """The extension module, or None where the portable forms are to run."""
    if (used := _used.get()) is not None:
        used.add(name)
    return _load(name) if chosen() == "native" else None


@functools.cache
def _load(name: str) -> ModuleType | None:
    try:
        return importlib.import_module(f"{__name__}._{name}")
    except ImportError as error:
        warnings.warn(
            f"sparsejit's native {name} module is missing ({error}), so the slower portable forms "
            "run. Reinstall with a C++ compiler, or set SPARSEJIT_KERNELS=portable to hide this.",
            RuntimeWarning,
            stacklevel=1,
        )
        return None
