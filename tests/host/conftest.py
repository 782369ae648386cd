import pytest

from jax_kernels import native


@pytest.fixture(params=["native", "portable"], autouse=True)
def kernels(request):
    """Runs every test on the native routines and on their portable twins."""
    with native.using(request.param):
        if request.param == "native" and native.module("text") is None:
            pytest.skip("the native text module is not built")
        yield request.param
