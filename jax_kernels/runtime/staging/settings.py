"""Keeping the caller's use of JAX, and ours, out of each other's way."""

import contextlib
import contextvars
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import TypeVar

import jax

from jax_kernels import native

_Result = TypeVar("_Result")


@contextlib.contextmanager
def staging_settings(kernels: native.Kernels) -> Iterator[None]:
    """The settings that the rules are written for, whatever the caller's are."""
    with (
        jax.enable_x64(True),
        jax.numpy_rank_promotion("allow"),
        jax.numpy_dtype_promotion("standard"),
        native.using(kernels),
    ):
        yield


@contextlib.contextmanager
def undebugged() -> Iterator[None]:
    """JAX's debugging aids are for the caller's own code. Padding may well hold a NaN."""
    with (
        jax.disable_jit(False),
        jax.debug_nans(False),
        jax.debug_infs(False),
        jax.transfer_guard("allow"),
    ):
        yield


def apart(function: Callable[[], _Result]) -> _Result:
    """Call it on a new thread, which is inside none of the caller's traces, meshes or scopes."""
    future: Future[_Result] = Future()

    def run() -> None:
        try:
            with undebugged():
                future.set_result(function())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=contextvars.copy_context().run, args=(run,), daemon=False).start()
    return future.result()
