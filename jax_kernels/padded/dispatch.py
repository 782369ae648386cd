"""Running a kernel's C++ form on the CPU and its portable form everywhere else."""

import contextlib
import contextvars
import functools
from collections.abc import Callable, Hashable, Iterator, Sequence
from types import ModuleType
from typing import Any

import jax
import numpy as np
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero
from jax.typing import ArrayLike

from jax_kernels import native

Form = Callable[..., Any]
_PREFIX = "sparsejit_"
_cpu_only = contextvars.ContextVar("cpu_only", default=False)


def run(portable: Form, on_cpu: Form | None, *operands: Any, **options: Hashable) -> Any:
    """Call `form(*operands, **options)`. `on_cpu` is None where only the portable form applies."""
    if not register_handlers():
        on_cpu = None
    elif on_cpu is not None and _cpu_only.get():
        portable, on_cpu = on_cpu, None
    return _run(portable, on_cpu, tuple(options.items()), *operands)


def register_handlers() -> bool:
    """Make the C++ forms known to XLA. False where the portable forms are to run."""
    module = native.module("kernels")
    if module is not None:
        _register(module)
    return module is not None


@contextlib.contextmanager
def cpu_only(holds: bool) -> Iterator[None]:
    """For a trace that runs on the CPU and is never differentiated: skip the portable forms."""
    token = _cpu_only.set(holds)
    try:
        yield
    finally:
        _cpu_only.reset(token)


def is_native() -> bool:
    """Whether the trace that is under way is sure to get the C++ forms."""
    return _cpu_only.get() and native.chosen() == "native"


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
    return tuple(custom_call(*operands, mode=np.int64(mode)))


def whole_bytes(array: Array) -> bool:
    """Whether the C++ kernels can move these elements. XLA packs those smaller than a byte."""
    return jax.dtypes.itemsize_bits(array.dtype) >= 8


@functools.cache
def _register(module: ModuleType) -> None:
    for name, capsule in module.handlers().items():
        jax.ffi.register_ffi_target(_PREFIX + name, capsule, platform="cpu")


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _run(
    portable: Form, on_cpu: Form | None, options: tuple[tuple[str, Hashable], ...], *operands: Any
) -> Any:
    portable = functools.partial(portable, **dict(options))
    if on_cpu is None:
        return portable(*operands)
    return _by_platform(portable, functools.partial(on_cpu, **dict(options)), operands)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _by_platform(portable: Form, on_cpu: Form, operands: tuple[Any, ...]) -> Any:
    return lax.platform_dependent(*operands, cpu=on_cpu, default=portable)


def _portable_jvp(portable: Form, _on_cpu: Form, primals: Any, tangents: Any) -> Any:
    leaves, tree = jax.tree.flatten(primals[0])
    # Operands that do not vary stay out: a zero tangent against an infinity would give NaN.
    varying = {
        place: tangent
        for place, tangent in enumerate(jax.tree.leaves(tangents[0]))
        if not isinstance(tangent, SymbolicZero)
    }

    def of_varying(values: dict[int, Array]) -> Any:
        merged = [values.get(place, leaf) for place, leaf in enumerate(leaves)]
        return portable(*jax.tree.unflatten(tree, merged))

    return jax.jvp(of_varying, ({place: leaves[place] for place in varying},), (varying,))


_by_platform.defjvp(_portable_jvp, symbolic_zeros=True)
