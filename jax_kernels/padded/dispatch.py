"""Running a kernel's C++ form on the CPU and its portable form everywhere else."""

import functools
from collections.abc import Callable, Hashable, Sequence
from types import ModuleType
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jax_kernels import native
from jax_kernels.padded import platforms, primitives, two_forms
from jax_kernels.padded.two_forms import Form

_PREFIX = "sparsejit_"
_tangents: dict[Form, Form] = {}


def run(portable: Form, on_cpu: Form | None, *operands: Any, **options: Hashable) -> Any:
    """Call `form(*operands, **options)`. `on_cpu` is None where only the portable form applies."""
    platform = platforms.known()
    if platform not in (None, "cpu") or not register_handlers():
        on_cpu = None
    tangent, static = _tangents.get(portable), tuple(options.items())
    if platform or (on_cpu is None and tangent is None):
        return two_forms.apply(on_cpu or portable, static, platform, *operands)
    kernel = two_forms.Kernel(portable, on_cpu, tangent, static, primitives.Settings.current())
    return two_forms.bind(kernel, *operands)


def differentiated_by(tangent: Form) -> Callable[[Form], Form]:
    """Decorates a portable form, whose own derivative would otherwise serve for both forms.

    `tangent(results, operands, tangents, **options)` gives the first result, which is the only
    float one, and its tangent; or None, to decline. An operand that does not vary has None for its
    tangent. `bilinear` has the primitives in which to write one.
    """

    def decorate(portable: Form) -> Form:
        _tangents[portable] = tangent
        return portable

    return decorate


def register_handlers() -> bool:
    """Make the C++ forms known to XLA. False where the portable forms are to run."""
    module = native.module("kernels")
    if module is not None:
        _register(module)
    return module is not None


def is_native() -> bool:
    """Whether the trace that is under way is sure to get the C++ forms."""
    return platforms.known() == "cpu" and native.chosen() == "native"


def call(
    handler: str,
    results: Sequence[jax.ShapeDtypeStruct],
    *operands: ArrayLike,
    mode: int = 0,
    in_place: bool = False,
) -> tuple[Array, ...]:
    """One custom call. `in_place` lets the first result take over the first operand's buffer."""
    custom_call = jax.ffi.ffi_call(
        _PREFIX + handler,
        results,
        vmap_method="sequential",
        input_output_aliases={0: 0} if in_place else None,
    )
    return primitives.varying_like(tuple(custom_call(*operands, mode=np.int64(mode))), operands)


def whole_bytes(array: Array) -> bool:
    """Whether the C++ kernels can move these elements. XLA packs those smaller than a byte."""
    return jax.dtypes.itemsize_bits(array.dtype) >= 8


@functools.cache
def _register(module: ModuleType) -> None:
    for name, capsule in module.handlers().items():
        jax.ffi.register_ffi_target(_PREFIX + name, capsule, platform="cpu")
