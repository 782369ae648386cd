"""A generator for every TensorFlow op that sparsejit supports, one file for each family."""

from sparsejit.conformance.suites.generated.ops import (
    arithmetic,
    control,
    csr,
    indexing,
    layers,
    layout,
    lists,
    messages,
    parsing,
    ragged,
    sparse,
    state,
    strings,
)

_FAMILIES = (arithmetic, control, csr, indexing, layers, layout, lists, parsing, ragged, sparse)
TABLES = [family.CASES for family in (*_FAMILIES, messages, state, strings)]
