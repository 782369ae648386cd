"""A kernel as one JAX primitive, whose form is chosen only when a program is lowered.

An exported program gets the portable form, so that it runs where sparsejit is not installed.
"""

import dataclasses
import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import jax
from jax import Array
from jax.extend.core import ClosedJaxpr, JaxprEqn
from jax.interpreters import ad, batching, mlir

from jax_kernels.padded import platforms, primitives
from jax_kernels.padded.primitives import Settings, zero_tangent

Form = Callable[..., Any]
Options = tuple[tuple[str, Hashable], ...]
Axes = tuple[int | None, ...]

_kernel_p = primitives.define("kernel", multiple_results=True)


@dataclasses.dataclass(frozen=True)
class Kernel:
    portable: Form
    on_cpu: Form | None
    tangent: Form | None  # see `dispatch.differentiated_by`
    options: Options
    settings: Settings


@dataclasses.dataclass(frozen=True, repr=False)
class _Call:
    """A kernel on flat lists of arrays, under the `vmap`s that it has met, innermost first."""

    kernel: Kernel
    operands: Any  # the structure of the pytree
    results: Any
    types: tuple[tuple[tuple[int, ...], Any], ...]  # of the results
    maps: tuple[Axes, ...] = ()

    def __repr__(self) -> str:
        return self.kernel.portable.__module__

    def run(self, form: Form, *leaves: Array) -> list[Array]:
        def flat(*leaves: Array) -> list[Array]:
            return jax.tree.leaves(
                apply(
                    form, self.kernel.options, platforms.known(), *self.operands.unflatten(leaves)
                )
            )

        mapped = functools.reduce(jax.vmap, self.maps, flat)
        return primitives.varying_like(mapped(*leaves), leaves)

    def own_tangent(self, *arrays: Sequence[Array | None]) -> tuple[Array, Array] | None:
        """The first result and its tangent, from the results, the operands and their tangents."""
        if (rule := self.kernel.tangent) is None:
            return None

        def flat(results: Any, operands: Any, tangents: Any) -> Any:
            trees = (
                self.results.unflatten(results),
                *map(self.operands.unflatten, (operands, tangents)),
            )
            return rule(*trees, **dict(self.kernel.options))

        mapped = functools.reduce(lambda f, axes: jax.vmap(f, (0, axes, axes)), self.maps, flat)
        return mapped(*map(tuple, arrays))


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def apply(form: Form, options: Options, _platform: str | None, *operands: Any) -> Any:
    """One form of a kernel, traced once for each type of operands and each `platforms.known`."""
    return form(*operands, **dict(options))


@functools.partial(jax.jit, static_argnums=0)
def bind(kernel: Kernel, *operands: Any) -> Any:
    operands = primitives.varying_like(operands)
    leaves, tree = jax.tree.flatten(operands)
    form = kernel.on_cpu or kernel.portable
    shapes = apply.eval_shape(form, kernel.options, platforms.known(), *operands)
    results, result_tree = jax.tree.flatten(shapes)
    call = _Call(kernel, tree, result_tree, tuple((x.shape, x.dtype) for x in results))
    return jax.tree.unflatten(result_tree, _kernel_p.bind(*leaves, call=call))


def portable_jaxpr(equation: JaxprEqn) -> ClosedJaxpr | None:
    """What the equation computes, if it is a kernel's."""
    if equation.primitive is not _kernel_p:
        return None
    call = equation.params["call"]
    with call.kernel.settings.entered():
        portable = jax.make_jaxpr(functools.partial(call.run, call.kernel.portable))
        return portable(*(x.aval for x in equation.invars))


def _types(*operands: Any, call: _Call) -> list[Any]:
    return [primitives.result_type(operands[0], *result) for result in call.types]


def _lower(context: Any, *operands: Any, call: _Call, on_cpu: bool = False) -> Any:
    kernel, exporting = call.kernel, context.module_context.lowering_parameters.for_export
    form = kernel.on_cpu if on_cpu and kernel.on_cpu and not exporting else kernel.portable
    with kernel.settings.entered():
        return mlir.lower_fun(functools.partial(call.run, form))(context, *operands)


def _batch(operands: Sequence[Array], axes: Axes, *, call: _Call) -> Any:
    size = next(x.shape[axis] for x, axis in zip(operands, axes, strict=True) if axis is not None)
    types = tuple(((size, *shape), dtype) for shape, dtype in call.types)
    mapped = dataclasses.replace(call, types=types, maps=(*call.maps, tuple(axes)))
    return _kernel_p.bind(*operands, call=mapped), [0] * len(types)


def _jvp(operands: Sequence[Array], tangents: Sequence[Any], *, call: _Call) -> Any:
    # Operands that do not vary stay out: a zero tangent against an infinity would give NaN.
    given = [None if type(x) is ad.Zero or x.dtype == jax.float0 else x for x in tangents]
    with call.kernel.settings.entered():
        if call.kernel.tangent is not None and any(x is not None for x in given):
            results = _kernel_p.bind(*operands, call=call)
            if (first := call.own_tangent(results, operands, given)) is not None:
                return [first[0], *results[1:]], [first[1], *map(zero_tangent, results[1:])]

        def portable(varying: list[Array | None]) -> list[Array]:
            merged = (x if y is None else y for x, y in zip(operands, varying, strict=True))
            return call.run(call.kernel.portable, *merged)

        varying = [None if dot is None else x for x, dot in zip(operands, given, strict=True)]
        results, dots = jax.jvp(portable, (varying,), (given,))
        pairs = zip(results, dots, strict=True)
        return results, [zero_tangent(x) if dot.dtype == jax.float0 else dot for x, dot in pairs]


_kernel_p.def_abstract_eval(_types)
mlir.register_lowering(_kernel_p, _lower)
mlir.register_lowering(_kernel_p, functools.partial(_lower, on_cpu=True), platform="cpu")
batching.primitive_batchers[_kernel_p] = _batch
ad.primitive_jvps[_kernel_p] = _jvp
