"""When two answers are the same.

Names, dtypes, shapes, integers and strings must be equal. A float must lie within
`atol + rtol * |expected|`, and NaN and infinities must be where the oracle has them. Where the
oracle rejects a request, so must sparsejit.
"""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from sparsejit.conformance.compare.answers import Answer
from sparsejit.conformance.compare.results import Difference, Verdict
from sparsejit.converter import ir
from sparsejit.converter.errors import InputError
from sparsejit.converter.ir import Array


class Tolerance(NamedTuple):
    rtol: float
    atol: float


DEFAULT_TOLERANCES: Mapping[str, Tolerance] = {
    "float64": Tolerance(1e-9, 1e-11),
    "float32": Tolerance(1e-4, 1e-5),
    "float16": Tolerance(4e-3, 4e-3),
    "bfloat16": Tolerance(3e-2, 3e-2),
}

# One number for every float dtype, or numbers by dtype name.
Bound = float | Mapping[str, float] | None


def tolerances(rtol: Bound = None, atol: Bound = None) -> dict[str, Tolerance]:
    """The default tolerances, with these in their place."""

    def resolved(name: str, bound: Bound) -> dict[str, float]:
        given = bound if isinstance(bound, Mapping) else dict.fromkeys(DEFAULT_TOLERANCES, bound)
        for dtype, number in given.items():
            if dtype not in DEFAULT_TOLERANCES:
                known = ", ".join(DEFAULT_TOLERANCES)
                raise InputError(f"{name} can be set for {known}, not for {dtype!r}")
            if number is not None and not 0 <= number < math.inf:
                raise InputError(f"{name} must be finite and at least 0, not {number}")
        return {dtype: number for dtype, number in given.items() if number is not None}

    relative, absolute = resolved("rtol", rtol), resolved("atol", atol)
    return {
        dtype: Tolerance(relative.get(dtype, default.rtol), absolute.get(dtype, default.atol))
        for dtype, default in DEFAULT_TOLERANCES.items()
    }


@dataclass(frozen=True)
class Rules:
    """How the outputs of one model are compared.

    `unordered` maps an output that holds sparse values to the one that holds their indices: values
    at equal indices then compare as multisets. Outputs in `random` compare by dtype and shape.
    """

    tolerances: Mapping[str, Tolerance] = field(default_factory=lambda: DEFAULT_TOLERANCES)
    unordered: Mapping[str, str] = field(default_factory=dict)
    random: Collection[str] = ()


def judge(got: Answer, want: Answer, rules: Rules) -> Verdict:
    """Compare sparsejit's answer with an oracle's."""
    if not got.ran:
        return Verdict("error", got.message)
    if not want.ran:
        return Verdict("crashed" if want.status == "crashed" else "skipped", want.message)
    if got.status == want.status == "rejected":
        return Verdict("pass", f"both reject it: {got.message}")
    if got.status == "rejected":
        return Verdict("mismatch", f"sparsejit rejects what the oracle answers: {got.message}")
    if want.status == "rejected":
        return Verdict("mismatch", f"sparsejit answers what the oracle rejects: {want.message}")
    differences = compare_outputs(got.outputs, want.outputs, rules)
    faults = [f"'{each.output}': {each.fault}" for each in differences if each.fault]
    return Verdict("mismatch" if faults else "pass", "; ".join(faults), differences)


def compare_outputs(
    got: Mapping[str, Array], want: Mapping[str, Array], rules: Rules
) -> tuple[Difference, ...]:
    def one(name: str) -> Difference:
        if name not in got or name not in want:
            return Difference(
                name, None, f"only {'sparsejit' if name in got else 'the oracle'} has it"
            )
        ours, theirs = np.asarray(got[name]), np.asarray(want[name])
        if name in rules.random:
            return Difference(name, None, _type_fault(ours, theirs))
        indices = want.get(rules.unordered.get(name, ""))
        if indices is not None and ours.shape == theirs.shape == indices.shape[:1]:
            ours, theirs = (
                _sorted_at_duplicates(ours, indices),
                _sorted_at_duplicates(theirs, indices),
            )
        return compare(name, ours, theirs, rules.tolerances)

    return tuple(map(one, {**got, **want}))


def compare(
    name: str, got: Array, want: Array, bounds: Mapping[str, Tolerance] = DEFAULT_TOLERANCES
) -> Difference:
    """The difference between two arrays, and their worst element if it is too large."""
    if fault := _type_fault(got, want):
        return Difference(name, None, fault)
    ours, theirs = got.ravel(), want.ravel()
    if ir.is_float(want.dtype):
        distance, excess = _float_distance(ours, theirs, bounds[want.dtype.name])
    else:
        distance = excess = _exact_distance(ours, theirs)
    largest = float(distance.max(initial=0))
    wrong = np.count_nonzero(excess > 0)
    if not wrong:
        return Difference(name, largest)
    worst = int(excess.argmax())
    place = [int(i) for i in np.unravel_index(worst, want.shape)]
    return Difference(
        name,
        largest,
        f"{wrong:,} of {want.size:,} elements differ; the worst is at {place}: "
        f"{format_element(ours[worst])}, expected {format_element(theirs[worst])}",
    )


def format_element(element: Any) -> str:
    return f"{element!r:.80}" if isinstance(element, bytes) else str(element)


def _type_fault(got: Array, want: Array) -> str:
    ours, theirs = (ir.TensorType(x.dtype, x.shape) for x in (got, want))
    return "" if ours == theirs else f"it is {ours}, expected {theirs}"


def _float_distance(got: Array, want: Array, bound: Tolerance) -> tuple[Array, Array]:
    """How far apart the elements are, and how far beyond the tolerance."""
    with np.errstate(all="ignore"):
        ours, theirs = got.astype(np.float64), want.astype(np.float64)
        finite = np.isfinite(ours) & np.isfinite(theirs)
        same = (ours == theirs) | (np.isnan(ours) & np.isnan(theirs))
        distance = np.where(finite, abs(ours - theirs), np.where(same, 0, np.inf))
        return distance, distance - np.where(finite, bound.atol + bound.rtol * abs(theirs), 0)


def _exact_distance(got: Array, want: Array) -> Array:
    if not ir.is_integer(want.dtype):
        return np.asarray(got != want, np.float64)
    # Unsigned subtraction neither overflows nor, as floats would, hides a low bit.
    high, low = np.maximum(got, want).astype(np.uint64), np.minimum(got, want).astype(np.uint64)
    return np.asarray(high - low, np.float64)


def _sorted_at_duplicates(values: Array, indices: Array) -> Array:
    """The values, sorted within each run of equal indices."""
    rows = indices if indices.ndim == 2 else indices[:, None]
    runs = np.cumsum(np.append(0, (rows[1:] != rows[:-1]).any(axis=1)))[: len(values)]
    order = np.argsort(values.astype(np.float64) if ir.is_float(values.dtype) else values)
    return values[order[np.argsort(runs[order], kind="stable")]]
