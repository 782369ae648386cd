"""The gradient of a table as the rows that a step touched.

JAX wants a gradient to have its array's type. So the backward pass is traced, and then run with
each sum of rows into a table put off: what is still put off at the end never was dense.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import ClosedJaxpr, JaxprEqn, Literal

from jax_kernels import padded
from jax_kernels.containers import RowSparseTensor
from jax_kernels.padded import bilinear, repeatable
from jax_kernels.padded.operands import accumulator, prefix, require
from jax_kernels.padded.primitives import on_any_sharding


def row_sparse_grad(
    function: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """Like `jax.grad`, but each array in the first of `argnums` gets a `RowSparseTensor`.

    >>> def loss(table):
    ...     return embedding_bag(table, [4, 1, 4], [0, 0, 1], 2).sum()
    >>> slope = row_sparse_grad(loss)(np.ones((1000, 2), np.float32))
    >>> slope.indices.tolist(), slope.values.tolist()
    ([4, 1, 0], [[2.0, 2.0], [1.0, 1.0], [0.0, 0.0]])

    Those arrays are tables, of which `function` may only look up whole rows: by the bags,
    `sparse_dense_matmul`, `gather_nd` or plain indexing, and outside any loop or branch. Any other
    use is an error. Nothing of a large table's size is made.

    Each row that was read comes once, in the order first read. There is room for one for each
    lookup, and the spare room holds zeros at row 0. So apply it with `table.at[indices].add`.
    """
    places = [argnums] if isinstance(argnums, int) else list(argnums)

    @functools.wraps(function)
    def gradient(*arguments: Any, **keywords: Any) -> Any:
        def with_aux(*chosen: Any) -> Any:
            given = list(arguments)
            for place, value in zip(places, chosen, strict=True):
                given[place] = value
            out = function(*given, **keywords)
            return out if has_aux else (out, None)

        loss, pull_back, aux = jax.vjp(with_aux, *(arguments[i] for i in places), has_aux=True)
        scalar = (
            isinstance(loss, Array)
            and loss.shape == ()
            and jnp.issubdtype(loss.dtype, jnp.floating)
        )
        require(scalar, "row_sparse_grad: the function must give one real float")
        one = jnp.ones_like(loss)
        program, shapes = jax.make_jaxpr(pull_back, return_shape=True)(one)
        tables = jax.tree.leaves_with_path(shapes[0])
        # Every dtype is settled by now, and a model's own program holds 64-bit ones.
        with jax.enable_x64(True):
            results = _run(program, [one])
            others = list(map(_dense, results[len(tables) :]))
        rows = [_row_sparse(*table, x) for table, x in zip(tables, results, strict=False)]
        slopes = jax.tree.unflatten(jax.tree.structure(shapes), [*rows, *others])
        slopes = slopes[0] if isinstance(argnums, int) else slopes
        return (slopes, aux) if has_aux else slopes

    return gradient


class _Term(NamedTuple):
    """The operands of a `bilinear.product`, but that an entry is absent if its row is negative."""

    ids: Array
    rows: Array
    source: Array
    weights: Array | None = None


@dataclasses.dataclass
class _PutOff:
    """A sum of rows, which is worked out only if something needs it as an array."""

    step: Callable[[], list[Any]]
    place: int  # among the step's results
    terms: list[_Term]


@dataclasses.dataclass
class _Made:
    array: Any
    maker: str  # for the error, if it turns out to be a table's gradient


def _dense(value: Any) -> Any:
    if isinstance(value, _PutOff):
        return value.step()[value.place]
    return value.array if isinstance(value, _Made) else value


def _terms(value: Any) -> list[_Term] | None:
    return value.terms if isinstance(value, _PutOff) else None


def _run(program: ClosedJaxpr, operands: Sequence[Any]) -> list[Any]:
    jaxpr = program.jaxpr
    values = dict(zip((*jaxpr.constvars, *jaxpr.invars), (*program.consts, *operands), strict=True))

    def read(atom: Any) -> Any:
        return atom.val if isinstance(atom, Literal) else values[atom]

    for equation in jaxpr.eqns:
        results = _step(equation, list(map(read, equation.invars)))
        values.update(zip(equation.outvars, results, strict=True))
    return list(map(read, jaxpr.outvars))


def _step(equation: JaxprEqn, operands: list[Any]) -> list[Any]:
    primitive = equation.primitive
    if primitive.name == "jit":
        return _run(equation.params["jaxpr"], operands)

    def bind() -> list[Any]:
        arrays, params = list(map(_dense, operands)), primitive.get_bind_params(equation.params)
        with equation.ctx.manager:
            results = primitive.bind(*arrays, **params)
        return results if primitive.multiple_results else [results]

    rule = _RULES.get(primitive.name)
    with equation.ctx.manager:
        sums = rule(equation, *operands) if rule else None
    if sums is None:
        return [_Made(x, primitive.name) for x in bind()]
    results = functools.cache(bind)
    return [_PutOff(results, i, terms) for i, terms in enumerate(sums)]


Sums = list[list[_Term]] | None


def _of_product(equation: JaxprEqn, *operands: Any) -> Sums:
    return [[_Term(*map(_dense, operands))]]


def _of_zeros(equation: JaxprEqn, value: Any, *_: Any) -> Sums:
    zero = isinstance(equation.invars[0], Literal) and not np.any(value)
    return [[]] if zero else None


def _of_sum(equation: JaxprEqn, *operands: Any) -> Sums:
    left, right = map(_terms, operands)
    return None if left is None or right is None else [left + right]


def _of_same_rows(equation: Any, value: Any, *_: Any) -> Sums:
    before, after = (atoms[0].aval for atoms in (equation.invars, equation.outvars))
    same = before.shape[:1] == after.shape[:1] and equation.params.get("dimensions") is None
    terms = _terms(value)
    return (
        [terms] if same and terms is not None and jnp.issubdtype(after.dtype, jnp.inexact) else None
    )


def _of_split(equation: JaxprEqn, value: Any) -> Sums:
    if (terms := _terms(value)) is None or equation.params["axis"]:
        return None
    ends = np.cumsum(equation.params["sizes"]).tolist()
    return [
        [x._replace(rows=jnp.where(x.rows < end, x.rows - start, -1)) for x in terms]
        for start, end in zip([0, *ends], ends, strict=False)
    ]


def _of_scatter(equation: Any, base: Any, indices: Any, updates: Any) -> Sums:
    """What `table[ids]` and `jnp.take` leave in a gradient."""
    shape, index_shape, update_shape = (atom.aval.shape for atom in equation.invars)
    outer = index_shape[:-1]
    whole_rows = lax.ScatterDimensionNumbers(
        tuple(range(len(outer), len(update_shape))), (0,), (0,)
    )
    if (
        (terms := _terms(base)) is None
        or equation.params["dimension_numbers"] != whole_rows
        or update_shape != (*outer, *shape[1:])
    ):
        return None
    rows = jnp.ravel(_dense(indices))
    if equation.params["mode"] == lax.GatherScatterMode.CLIP:
        rows = jnp.clip(rows, 0, shape[0] - 1)
    return [[*terms, _rows_added(equation, rows, updates)]]


def _of_added(equation: JaxprEqn, base: Any, updates: Any, *columns: Any) -> Sums:
    """What a model's own gather leaves."""
    if (terms := _terms(base)) is None or len(columns) > 1:
        return None
    return [[*terms, _rows_added(equation, _dense(columns[0]), updates)]]


def _rows_added(equation: Any, rows: Array, updates: Any) -> _Term:
    shape = equation.outvars[0].aval.shape
    rows = bilinear.places((rows >= 0) & (rows < shape[0]), rows, shape[0])
    source = jnp.reshape(_dense(updates), (len(rows), math.prod(shape[1:])))
    return _Term(bilinear.places(rows >= 0, jnp.arange(len(rows)), len(rows)), rows, source)


_RULES: dict[str, Callable[..., Sums]] = {
    bilinear.product_p.name: _of_product,
    repeatable.add_p.name: _of_added,
    "add_any": _of_sum,
    "broadcast_in_dim": _of_zeros,
    "convert_element_type": _of_same_rows,
    "reshape": _of_same_rows,
    "reshard": _of_same_rows,
    "scatter-add": _of_scatter,
    "split": _of_split,
}


def _row_sparse(path: Any, table: jax.ShapeDtypeStruct, value: Any) -> RowSparseTensor:
    name = f"table {jax.tree_util.keystr(path)}" if path else "the table"
    require(table.ndim > 0, f"row_sparse_grad: {name} is a scalar, which has no rows")
    terms = _terms(value)
    require(
        terms is not None,
        f"row_sparse_grad: {name} is used for more than looking up whole rows: its gradient is "
        f"made by '{getattr(value, 'maker', 'a constant')}'. Pass it in another argument",
    )
    merge = functools.partial(_merged, shape=table.shape, dtype=table.dtype)
    indices, values = on_any_sharding(merge, terms)
    return RowSparseTensor(indices, values, table.shape)


def _merged(terms: list[_Term], shape: tuple[int, ...], dtype: np.dtype) -> tuple[Array, Array]:
    """The distinct rows, and the sum at each."""
    size = min(sum(len(term.rows) for term in terms), shape[0])
    if size == 0:
        return jnp.zeros(0, np.int32), jnp.zeros((0, *shape[1:]), dtype)
    rows = jnp.concatenate([term.rows for term in terms])
    # An absent entry borrows the row of the first that is present, and so adds none of its own.
    named = jnp.where(rows < 0, jnp.maximum(rows[lax.argmax(rows >= 0, 0, np.int32)], 0), rows)
    firsts, inverse, count = padded.unique(named)
    indices = jnp.where(prefix(count, size), jnp.take(named, firsts[:size], mode="clip"), 0)
    ranks = lax.split(bilinear.places(rows >= 0, inverse, size), [len(x.rows) for x in terms])
    sums = [
        bilinear.product(jnp.where(own < 0, -1, ids), own, source, weights, size)
        for (ids, _, source, weights), own in zip(terms, ranks, strict=True)
    ]
    values = functools.reduce(jnp.add, (x.astype(accumulator(dtype)) for x in sums))
    return indices, values.reshape(size, *shape[1:]).astype(dtype)
