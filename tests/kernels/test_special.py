"""The special function unit against SHA-256 digests of an H200's outputs."""

import csv
from pathlib import Path

import pytest

from microbench.kernels.emulator import special
from microbench.kernels.emulator.special import FUNCTIONS, special_function
from tests.kernels import special_fit
from tests.on_card import special_functions
from tests.on_card.special_functions import SWEEPS, Sweep, digest, model_outputs

FIXTURE = Path(__file__).parents[1] / "fixtures" / "kernels" / "special_functions_h200.csv"
DIGESTS = {Sweep.named(row["sweep"]): row["sha256"] for row in csv.DictReader(FIXTURE.read_text().splitlines())}
COEFFICIENT_LINES = Path(special.__file__).with_name("special_coefficients.csv").read_text().splitlines()


def test_the_fixture_covers_every_sweep_and_function():
    assert set(DIGESTS) == set(SWEEPS)
    assert {sweep.function for sweep in SWEEPS} == set(FUNCTIONS)


@pytest.mark.parametrize("sweep", SWEEPS, ids=lambda sweep: sweep.name)
def test_outputs_equal_the_cards(sweep):
    assert digest(model_outputs(sweep)) == DIGESTS[sweep]


@pytest.mark.parametrize("function", FUNCTIONS)
@pytest.mark.parametrize("bits", [0x8001, 0xBC00, 0x3FC03E00, 0xBFC0BE00])
def test_bits_above_the_format_are_ignored(function, bits):
    index = FUNCTIONS.index(function)
    width = 16 if function.endswith("F16") else 32
    assert special_function(index, bits | -1 << width) == special_function(index, bits % (1 << width))


@pytest.mark.slow
@pytest.mark.parametrize("function", ["RCP", "RSQ", "SQRT", "EX2", "LG2", "SIN", "TANH"])
def test_the_fit_gives_the_shipped_coefficients(function, tmp_path, monkeypatch):
    # The digests show that the model's outputs are the card's, so they can stand in for the recording.
    monkeypatch.setattr(special_functions, "card_outputs", model_outputs)
    monkeypatch.setattr(special_functions, "SWEEPS", [sweep for sweep in SWEEPS if sweep.function == function])
    special_functions.record(tmp_path / "recording.zip")
    recording = special_functions.read_recording([tmp_path / "recording.zip"])
    shipped = [line for line in COEFFICIENT_LINES if line.startswith(f"{function},")]
    assert special_fit.coefficient_lines(recording, function) == shipped


@pytest.mark.slow
def test_the_comparison_with_a_card_finds_a_mismatch_in_a_later_chunk(monkeypatch):
    def faulty_card(sweep):
        return model_outputs(sweep) ^ (sweep.inputs() == 0x3C00)

    monkeypatch.setattr(special_functions, "card_outputs", faulty_card)
    monkeypatch.setattr(special_functions, "CHUNK", 1000)
    assert special_functions.mismatches("EX2.F16", 3) == (21846, 1, [(0x3C00, 0x4001, 0x4000)])
