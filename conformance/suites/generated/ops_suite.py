"""The `ops` suite: generated cases for every TensorFlow op in the registry."""

import re

import sparsejit.converter.tf.ops  # noqa: F401  (fills the registry)
from sparsejit.conformance.suites.generated.running import PER_NAME, graph_cases
from sparsejit.conformance.suites.table import Case, Context
from sparsejit.converter.tf.registry import LOWERINGS, STRUCTURAL, TEXT_OPS

# The ops that sparsejit exists for get twice as many graphs.
_STRESSED = re.compile(r"^(Sparse(?!Matrix)|Gather|Ragged|Unique|Where)")


def registered_ops() -> list[str]:
    """Without those of tensorflow-text, which the `text` suite has."""
    return sorted({*LOWERINGS, *STRUCTURAL} - TEXT_OPS)


def cases(context: Context) -> list[Case]:
    names = [op for op in registered_ops() for _ in range(2 if _STRESSED.match(op) else 1)]
    return graph_cases("ops", names, len(names) * PER_NAME, context)
