import pytest

from jax_kernels.runtime import CUSTOM_LOWERINGS


@pytest.fixture(autouse=True)
def own_registry():
    before = dict(CUSTOM_LOWERINGS)
    yield
    CUSTOM_LOWERINGS.clear()
    CUSTOM_LOWERINGS.update(before)
