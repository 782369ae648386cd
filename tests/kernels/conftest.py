import jax
import pytest

from jax_kernels import native


@pytest.fixture(params=["native", "portable"])
def kernels(request):
    with native.using(request.param):
        yield request.param


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield
