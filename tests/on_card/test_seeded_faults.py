"""`verify` on seeded faults and right variants of real kernels, with `allclose` beside it. Use -s to see the table."""

import pytest

from microbench import MicrobenchError
from microbench.gpu import in_process


@pytest.fixture(autouse=True)
def _needs_card():
    """In the place of the lab's own card, which changes CuPy's allocator and stream."""
    try:
        in_process.current_device()
    except MicrobenchError as error:
        pytest.exit(f"These tests need a GPU. {error}", returncode=1)
    import cupy

    with cupy.cuda.Stream.null, cupy.cuda.using_allocator(cupy.cuda.MemoryPool().malloc):
        yield


def test_97_percent_of_held_out_faults_are_caught_and_no_right_variant_is_refused():
    pytest.importorskip("torch")
    from tests.on_card.seeded_faults.measure import HELD_OUT, measure, meets_target

    totals = measure(HELD_OUT)
    assert totals["Faults"] >= 155
    assert totals["Right variants"] >= 42
    assert meets_target(totals), totals


def test_verify_beats_allclose_on_the_development_set_and_refuses_no_right_variant():
    pytest.importorskip("torch")
    from tests.on_card.seeded_faults.measure import DEVELOPMENT, measure

    totals = measure(DEVELOPMENT)
    assert totals["Faults"] >= 160
    assert totals["Right variants"] >= 42
    assert totals["Caught by verify"] > totals["Caught by allclose"], totals
    assert totals["Refused by verify"] == totals["Exceptions"] == 0, totals
