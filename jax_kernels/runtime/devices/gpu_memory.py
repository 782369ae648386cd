"""Leaving room on a GPU for other workers. By default each JAX process takes 75% of its memory."""

import multiprocessing
import os

from jax_kernels.runtime import forks

_PREALLOCATE = "XLA_PYTHON_CLIENT_PREALLOCATE"
_SETTINGS = (
    _PREALLOCATE,
    "XLA_PYTHON_CLIENT_ALLOCATOR",
    "XLA_PYTHON_CLIENT_MEM_FRACTION",
    "XLA_CLIENT_MEM_FRACTION",
)


def share() -> None:
    """In one of several workers: take memory as it is needed, unless the user has chosen.

    JAX reads this once, when it starts.
    """
    if not forks.started and not any(map(os.environ.get, _SETTINGS)):
        os.environ[_PREALLOCATE] = "false"


def share_in_a_child() -> None:
    if forks.is_child or multiprocessing.parent_process() is not None:
        share()
