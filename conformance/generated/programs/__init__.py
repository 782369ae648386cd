"""A generator for each kind of random program."""

from sparsejit.conformance.generated.programs import dense, lookups, sparse

TABLES = [kind.CASES for kind in (dense, lookups, sparse)]
