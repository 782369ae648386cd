"""The suites of cases that `sparsejit conformance` runs."""
