"""How a Pipeline runs its graph."""

from dataclasses import dataclass, field
from typing import Any

from jax_kernels import native


@dataclass(frozen=True)
class Options:
    device: Any = None  # "cpu", "gpu", "tpu", a jax.Device or a Mesh; None is JAX's default
    kernels: native.Kernels = field(default_factory=native.chosen)
    smallest_bucket: int = 1
    # For tests: pad every axis that can be, with NaN and huge integers, to show that none leaks.
    poison: bool = False
