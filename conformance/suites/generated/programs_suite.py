"""The `programs` suite: random chains of ops under dynamic sizes."""

from sparsejit.conformance.suites.generated.running import graph_cases
from sparsejit.conformance.suites.table import Case, Context

KINDS = ("sparse", "ragged", "dense", "control", "lookup", "segments")
_USUAL_CASES = 960


def cases(context: Context) -> list[Case]:
    return graph_cases("programs", KINDS, _USUAL_CASES, context)
