"""XLA's threads do not survive a fork, and a program that needs one would wait for ever."""

import functools
import os
import warnings

from sparsejit.converter.errors import Error

_ADVICE = (
    "this process was forked after sparsejit had started JAX, which cannot run here. Load the "
    "model after the fork (gunicorn without --preload), or start workers with multiprocessing's "
    "'spawn' or 'forkserver' method, to which a model can be pickled"
)

started = False
is_child = False  # of a process that had imported sparsejit
forked = False  # and had started JAX


def note_start() -> None:
    global started
    started = True


def require_jax() -> None:
    if forked:
        raise Error(_ADVICE)


@functools.cache
def warn_once() -> None:
    warnings.warn(f"sparsejit runs slowly, in NumPy: {_ADVICE}", RuntimeWarning, stacklevel=1)


def _in_child() -> None:
    global forked, is_child
    forked, is_child = started, True


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_in_child)
