"""`microbench health` and `microbench.health()`: what they judge, what they print, and the exit status."""

import json
import re
import tempfile

import pytest
from bs4 import BeautifulSoup

import microbench
from microbench.core.errors import DriverError
from microbench.diagnosis import examination
from microbench.store.archive import export
from tests import command
from tests.conftest import ROOT, snapshot
from tests.diagnosis.planted import PROBES, slow_dram


@pytest.mark.parametrize(("share", "status"), [(1, 0), (0.8, 3)])
def test_stored_results_give_one_screen_and_the_exit_status_of_a_fleet_check(planter, share, status):
    planter.plant(probes=PROBES, changes=slow_dram(share))
    finished = command.microbench("health", "--store", planter.store.root)
    assert finished.returncode == status
    assert len(finished.stdout.splitlines()) <= 30
    assert ("not healthy" in finished.stdout, "Remedy" in finished.stdout) == (bool(status), bool(status))
    assert "stored results" in finished.stdout


def test_json_is_the_python_result(planter):
    planter.plant(changes=slow_dram(0.8))
    finished = command.microbench("health", "H100 SXM", "--store", planter.store.root, "--measure=no", "--format=json")
    health = microbench.health("h100", store=planter.store.root, measure=False)
    document = json.loads(finished.stdout)
    assert (document, bool(health)) == (health.as_dict(), False)
    assert document["checks"][0]["share"] == pytest.approx(0.8, abs=0.005)
    assert document["checks"][0]["remedy"]


def test_an_archive_is_judged_without_being_imported_or_left_behind(planter, tmp_path, monkeypatch):
    export(planter.store, planter.plant(changes=slow_dram(0.8)), tmp_path / "my card.zip")
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    before = snapshot(tmp_path)
    finished = command.microbench("health", tmp_path / "my card.zip", "--store", tmp_path / "other")
    assert (finished.returncode, snapshot(tmp_path)) == (3, before)


def test_a_second_h200_passes_with_its_memory_errors_and_vbios():
    # The archive holds the probes of the table's rows, from `microbench health` on another card than the shipped one.
    health = microbench.health(ROOT / "tests/fixtures/another_h200.zip")
    assert (health.verdict, health.slow_host) == ("healthy", False)
    assert [row.result for row in health.rows] == ["pass"] * 12
    assert "VBIOS 96.00.A5.00.1A, ECC on" in health.origin
    without_probe, other_host = health.notes
    assert "microbench run tensor.wrong_results" in without_probe
    assert other_host.startswith("Kernel launch")


def test_a_card_that_is_present_is_measured_afresh_and_only_that_run_is_judged(planter, monkeypatch):
    planter.plant(changes=slow_dram(0.8))

    def measure(request, store):
        assert (request.profile, request.resume, store.root) == ("quick", "no", planter.store.root)
        return store.select(planter.plant(probes=PROBES, day=2), "latest").results

    monkeypatch.setattr(examination.session, "measure", measure)
    health = microbench.health(store=planter.store.root)
    assert (health.verdict, [note for note in health.notes if "tensor.wrong_results" not in note]) == ("healthy", [])
    assert "run2" in health.origin


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--store", "{shipped}"], "no run of yours"),  # the shipped recording must not answer for an absent card
        (["h100", "--measure", "yes"], "driver|GPU"),
        (["a100"], "Nothing is recorded for a100.*h100"),
        (["h100@nonsense"], "Choose from"),
        (["h100@latest", "--measure", "yes"], "nothing can be measured"),
        (["--store", "nowhere", "--measure", "no"], "no results folder"),
        (["absent.zip"], "Cannot read absent.zip"),
        (["README.md"], "not a complete zip file"),
        (["reports/h100"], "--store"),
    ],
)
def test_when_there_is_nothing_to_judge_the_status_is_1_with_the_cause(shipped, arguments, words):
    finished = command.microbench("health", *(argument.format(shipped=shipped.root) for argument in arguments))
    assert (finished.returncode, finished.stdout) == (1, "")
    assert re.search(words, finished.stderr)
    assert not (ROOT / "nowhere").exists()


def test_a_driver_that_fails_to_start_is_an_error_although_healthy_results_are_stored(planter, monkeypatch):
    def measure(request, store):
        raise DriverError("The driver shows no usable GPU (CUDA_ERROR_ECC_UNCORRECTABLE).", "Check nvidia-smi.")

    planter.plant()
    monkeypatch.setattr(examination.session, "measure", measure)
    with pytest.raises(microbench.MicrobenchError, match=r"ECC_UNCORRECTABLE.*--measure no"):
        microbench.health(store=planter.store.root)


def test_stored_text_stays_text_in_html_markdown_and_the_terminal(planter):
    planter.plant(probes=PROBES, vbios="<b id=x>|\x1b[2J", power_limit_w=300.0)
    health = microbench.health(store=planter.store.root, measure=False)
    page = BeautifulSoup(health._repr_html_(), "html.parser")
    assert (page.find(id="x"), len(page.select("tbody tr"))) == (None, 12)
    assert page.select_one(".verdict.unhealthy").text == health.sentence
    assert r"\<b id=x\>\|" in health.markdown()
    assert sum(line.startswith("|") for line in health.markdown().splitlines()) == 14
    printed = command.microbench("health", "--store", planter.store.root, "--measure", "no").stdout
    assert "\x1b" not in printed + repr(health)
