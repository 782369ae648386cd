"""A JAX function against a reference function, by the rules that hold for models."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.experimental import checkify

from sparsejit.conformance.compare.answers import Answer
from sparsejit.conformance.compare.comparison import Rules, judge
from sparsejit.converter.errors import InputError
from sparsejit.converter.ir import Array
from sparsejit.converter.ir.graph import SPARSE_PARTS


def function_faults(
    function: Callable[..., Any],
    reference: Callable[..., Any],
    cases: Sequence[Sequence[Any]],
    rules: Rules,
) -> list[str]:
    """A line for each case on which the two differ."""
    if not cases or not all(isinstance(case, tuple) for case in cases):
        raise InputError("give at least one case, each a tuple of arguments")
    jitted = jax.jit(checkify.checkify(function))
    faults, answered = [], False
    for number, case in enumerate(cases, 1):
        want = _ask_reference(reference, case)
        answered |= want.status == "answered"
        verdict = judge(_ask_jitted(jitted, case), want, rules)
        if verdict.status != "pass":
            faults.append(f"case {number}: {verdict.message}")
    return faults or ([] if answered else [f"the reference raises on every case: {want.message}"])


def _ask_jitted(jitted: Callable[..., Any], case: Sequence[Any]) -> Answer:
    with jax.enable_x64(True):
        try:
            error, results = jitted(*case)
            error.throw()
        except (ValueError, TypeError, IndexError) as error:
            return Answer("rejected", message=f"{type(error).__name__}: {error}")
    return Answer("answered", _named(results))


def _ask_reference(reference: Callable[..., Any], case: Sequence[Any]) -> Answer:
    try:
        results = reference(*case)
    except Exception as error:
        return Answer("rejected", message=f"{type(error).__name__}: {error}")
    return Answer("answered", _named(results))


def _named(results: Any) -> dict[str, Array]:
    """By position, with any library's sparse tensor as its three parts."""

    def is_sparse(x: Any) -> bool:
        return hasattr(x, "dense_shape")

    flat = [
        part
        for leaf in jax.tree.leaves(results, is_leaf=is_sparse)
        for part in ([getattr(leaf, name) for name in SPARSE_PARTS] if is_sparse(leaf) else [leaf])
    ]
    return {f"result {number}": np.asarray(part) for number, part in enumerate(flat)}
