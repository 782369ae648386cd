"""The `programs` suite: random chains of ops under dynamic sizes."""

from sparsejit.conformance.suites.generated.running import PER_NAME, graph_cases
from sparsejit.conformance.suites.table import Case, Context

KINDS = (
    "sparse",
    "ragged",
    "dense",
    "control",
    "lookup",
    "segments",
    "pooled_lookup",
    "small_table",
    "fused",
    "columns",
    "layers",
    "ranking",
    "long_ranking",
    "rows",
)
_USUAL_CASES = 4 * len(KINDS) * PER_NAME


def cases(context: Context) -> list[Case]:
    return graph_cases("programs", KINDS, _USUAL_CASES, context)
