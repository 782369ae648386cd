"""How a Pipeline runs its graph."""

from dataclasses import dataclass, field
from typing import Any, Literal

from jax_kernels import native
from sparsejit.converter.errors import Error

CompileMode = Literal["wait", "background"]


@dataclass(frozen=True)
class Options:
    device: Any = None  # "cpu", "gpu", "tpu", a jax.Device or a Mesh; None is JAX's default
    kernels: native.Kernels = field(default_factory=native.chosen)
    compile: CompileMode = "wait"
    smallest_bucket: int = 1
    # For a job that ends, where time in all matters more than that of a call.
    thrifty: bool = False
    # Hold int64 values in 32 bits where they fit. Always so on an accelerator.
    narrow: bool = False
    # For tests: pad every axis that can be, with NaN and huge integers, to show that none leaks.
    poison: bool = False
    # For benchmarks: pad nothing, to show what padding costs.
    exact: bool = False
    # For tests: on the CPU, run the forms of the kernels that this platform gets.
    forms: Literal["gpu", "tpu"] | None = None

    def __post_init__(self) -> None:
        if self.compile not in ("wait", "background"):
            raise Error(f"compile must be 'wait' or 'background', not {self.compile!r}")
