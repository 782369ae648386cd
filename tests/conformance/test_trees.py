"""A slice of the `trees` suite."""

from jax_kernels.runtime.routes import Route
from sparsejit.conformance.suites.table import Context, cases_of, run_cases


def test_a_seeded_slice(oracles):
    cases = cases_of("trees", Context(oracles, cases=12))
    results = [result for found in run_cases("trees", cases) for result in found]
    assert [result for result in results if result.status != "pass"] == []
    assert len(results) == 12
    assert any(route.startswith(Route.SINGLE_ROW) for result in results for route in result.routes)
