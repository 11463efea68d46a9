import os
from contextlib import contextmanager

import pytest

import ricci

# Otherwise JAX takes most of a GPU's memory for itself.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not ricci.best_device().startswith("cuda"):
        pytest.skip("no GPU")


@pytest.fixture
def raises():
    """`with raises(kind, *fragments)`: an error of this kind, whose text holds every fragment."""

    @contextmanager
    def check(kind, *fragments):
        with pytest.raises(ricci.Error) as caught:
            yield
        assert caught.value.kind == kind, caught.value
        for fragment in fragments:
            assert fragment in str(caught.value)

    return check


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param
