"""What our JAX primitives share: the settings of a trace, and types on a mesh."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import jax
from jax import lax
from jax.extend.core import Primitive
from jax.interpreters import ad
from jax.sharding import NamedSharding, PartitionSpec
from jax.typing import DTypeLike

from jax_kernels import native
from jax_kernels.padded import platforms

_Tree = TypeVar("_Tree")


class Settings(NamedTuple):
    """JAX applies a primitive's rules after the scopes in which it was traced have closed."""

    kernels: native.Kernels
    x64: bool
    platform: str | None

    @classmethod
    def current(cls) -> "Settings":
        return cls(native.chosen(), jax.enable_x64.value, platforms.known())

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        with (
            native.using(self.kernels),
            jax.enable_x64(self.x64),
            platforms.tracing_for(self.platform),
            jax.numpy_rank_promotion("allow"),
            jax.numpy_dtype_promotion("standard"),
        ):
            yield


def define(name: str, multiple_results: bool = False) -> Primitive:
    """A primitive that runs, on concrete arrays, as its lowering says."""
    primitive = Primitive(f"sparsejit_{name}")
    primitive.multiple_results = multiple_results

    @functools.partial(jax.jit, static_argnums=0)
    def compiled(params: Any, *operands: Any) -> Any:
        return primitive.bind(*operands, **dict(params))

    def run(*operands: Any, **params: Any) -> Any:
        with jax.disable_jit(False):
            return compiled(tuple(params.items()), *operands)

    primitive.def_impl(run)
    return primitive


def result_type(like: Any, shape: Sequence[int], dtype: DTypeLike) -> Any:
    """The abstract value of a result that lies on the same devices as the operand `like`."""
    whole = like.sharding.update(spec=PartitionSpec())
    return like.update(shape=tuple(shape), dtype=dtype, weak_type=False, sharding=whole)


def zero_tangent(result: Any) -> Any:
    return ad.Zero(jax.typeof(result).to_tangent_aval())


def varying_like(values: _Tree, *others: Any) -> _Tree:
    """Inside `shard_map`, `values` typed as differing between devices wherever any of these do."""

    def axes_of(array: Any) -> frozenset[Any]:
        return frozenset(jax.typeof(array).manual_axis_type.varying)

    if not jax.sharding.get_abstract_mesh().manual_axes:
        return values
    axes = frozenset().union(*map(axes_of, jax.tree.leaves((values, others))))
    return jax.tree.map(lambda x: lax.pcast(x, tuple(axes - axes_of(x)), to="varying"), values)


def on_any_sharding(function: Callable[..., Any], *operands: Any) -> Any:
    """`function(*operands)`. On a mesh with explicit axes, XLA splits it and each device gets all.

    Such a mesh would otherwise want to be told the sharding of every gather and scatter.
    """
    meshes = [jax.sharding.get_abstract_mesh()]
    meshes += [jax.typeof(x).sharding.mesh for x in jax.tree.leaves(operands)]
    mesh = next((mesh for mesh in meshes if not mesh.empty), meshes[0])
    if not mesh.explicit_axes:
        return function(*operands)
    whole = NamedSharding(mesh, PartitionSpec())
    with jax.sharding.use_abstract_mesh(mesh):
        automatic = jax.sharding.auto_axes(function, axes=mesh.explicit_axes, out_sharding=whole)
        return automatic(*operands)
