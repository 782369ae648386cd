"""Every public kernel with its gradient, as a user's own `jax.jit` would compile them."""

from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jax_kernels as jk
from tests.accelerators.cases import Case
from tests.accelerators.compiling import Compilers
from tests.kernels.subjects import SUBJECTS, Subject, below, floats, subject

_TYPES = ("float32,int32", "float32,int64", "float64,int64")


def _lookup_loss(table: Any, ids: Any) -> Any:
    return jnp.sin(jk.embedding_bag(table, ids, ids % 2, 2)).sum()


_SUBJECTS: dict[str, Subject] = {
    **SUBJECTS,
    "row_sparse_grad": subject(jk.row_sparse_grad(_lookup_loss), floats(9, 2), below(9, 4)),
}


def cases() -> Iterator[Case]:
    for name in filter(str.islower, jk.__all__):
        yield from (Case("kernels", f"{name}/{types}") for types in _TYPES)


def compile_with_gradient(compilers: Compilers, case: Case) -> None:
    name, types = case.name.split("/")
    real, whole = types.split(",")
    rng = np.random.default_rng(0)
    operands = [np.asarray(draw(rng)) for draw in _SUBJECTS[name].operands]
    operands = [x.astype(real if x.dtype.kind == "f" else whole) for x in operands]

    def loss(*operands: Any) -> Any:
        results = jax.tree.leaves(_SUBJECTS[name].call(*operands))
        return sum(jnp.sin(jnp.asarray(x, real)).sum() for x in results), results

    varying = [place for place, x in enumerate(operands) if x.dtype.kind == "f"]
    with jax.enable_x64(whole == "int64"):
        compilers.function(jax.grad(loss, varying, has_aux=True), *operands)
