import pytest

from microbench import Gpu, MicrobenchError
from microbench.runner.stopping import wake


@pytest.fixture(scope="session")
def card():
    try:
        return Gpu()
    except MicrobenchError as error:
        pytest.exit(f"These tests need a GPU. {error}", returncode=1)


@pytest.fixture
def gpu(card):
    card.begin_probe("test", 0)
    wake(card.spin)
    yield card
    card.end_probe()


@pytest.fixture(autouse=True)
def _needs_card(card):
    """Stop the session if there is no GPU, since a test that could not run must not count as a pass."""


@pytest.fixture
def hopper(gpu):
    if gpu.device.arch != 90:
        pytest.skip("cubins are edited only for sm_90")
    return gpu
