"""A generator for each kind of random program."""

from sparsejit.conformance.suites.generated.programs import dense, fused, lookups, sparse

TABLES = [kind.CASES for kind in (dense, fused, lookups, sparse)]
