import pytest

from microbench.catalog.recorded import recorded_gpu


@pytest.fixture(scope="session")
def h200():
    return recorded_gpu("h200", None).device
