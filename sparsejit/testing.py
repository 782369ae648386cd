"""Assertions for your own test suite. They need no particular test runner."""

from collections.abc import Callable, Sequence
from typing import Any

from sparsejit.checking import check
from sparsejit.conformance.checking import Requests
from sparsejit.conformance.compare.comparison import Bound, Rules, tolerances
from sparsejit.conformance.compare.functions import function_faults
from sparsejit.converter.loading import PathLike

__all__ = ["assert_function_conforms", "assert_model_conforms"]


def assert_model_conforms(path: PathLike, inputs: Requests | None = None, **options: Any) -> None:
    """Fail, with the report, unless `sparsejit.check` passes. It takes the same arguments."""
    __tracebackhide__ = True
    report = check(path, inputs, **options)
    if not report.ok:
        raise AssertionError(str(report))


def assert_function_conforms(
    function: Callable[..., Any],
    reference: Callable[..., Any],
    *cases: Sequence[Any],
    rtol: Bound = None,
    atol: Bound = None,
) -> None:
    """Fail unless a JAX function, such as a custom op's, gives what `reference` gives.

    Each case is a tuple of arguments: arrays, or pytrees of them. The function runs under
    `jax.jit` with 64-bit types, and the reference, in NumPy or TensorFlow, on the same arguments.
    Where the reference raises, the function must raise or fail a `checkify.check`.
    """
    __tracebackhide__ = True
    if faults := function_faults(function, reference, cases, Rules(tolerances(rtol, atol))):
        raise AssertionError("\n".join(faults))
