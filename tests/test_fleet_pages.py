"""The command `fleet check`: its exit status, its table and its files."""

import pandas as pd
import pytest

from microbench.core.errors import MicrobenchError
from microbench.fleet import pages, running, summary
from microbench.fleet.folder import PlannedNode
from microbench.fleet.summary import Figure
from tests import command
from tests.browser import DESKTOP, PHONE, browser, visiting  # noqa: F401
from tests.planted_fleets import PCIE, PROBES, RATE, Planted, card, copier, shipped_results, with_facts

MARKUP = "=<img src=x onerror=alert(1)>"


@pytest.fixture
def fleet(tmp_path, catalog):
    planted = Planted(tmp_path / "fleet", catalog)
    odd = [
        card(rate=2800),
        card(Figure(PROBES[RATE], "failed", reason=MARKUP)),
        with_facts(card(), power_limit_w=400.0),
    ]
    planted.nodes([*odd, *(card(rate=3200 + step) for step in range(29)), *[card(rate=1900, on=PCIE)] * 8])
    planted.expect("gpu6", PlannedNode(8, "accept", refusal="Slurm has it as down."))
    return planted


def check(fleet, *options):
    return command.microbench("fleet", "check", "--folder", fleet.folder.root, *options)


def test_a_rejected_fleet_is_explained_and_a_mended_one_leaves_no_old_page(fleet):
    done, output = check(fleet), fleet.folder.pages
    assert done.returncode == 3, done.stderr
    assert f"{RATE} is 2800 GB/s: 12.9 % below the 3213 GB/s of like cards" in done.stdout
    assert "Missing nodes: gpu6" in done.stdout
    assert "Not accepted. Nodes: 4 of 6 pass (1 missing). Cards: 38 pass, 1 error, 1 fail." in done.stdout
    rows = pd.read_csv(output / pages.CSV)
    assert rows["verdict"].value_counts().to_dict() == {"pass": 79, "missing": 1, "fail": 1, "error": 1}
    assert rows.query("verdict == 'error'")["reason"].item() == f"'{MARKUP}"
    assert len(list(output.glob("outliers/gpu1-*.html"))) == 3
    assert len(list(output.glob("spread-*.svg"))) == 2

    with pytest.raises(MicrobenchError, match="Unknown node 'gpu7'"):
        running.drop(fleet.folder, ["gpu1", "gpu7"])
    running.drop(fleet.folder, ["gpu1", "gpu6"])
    (output / "notes.txt").write_text("mine")
    done = check(fleet)
    assert (done.returncode, done.stdout.splitlines()[0]) == (0, "Accepted. Nodes: 4 of 4 pass. Cards: 32 pass.")
    assert not list(output.glob("outliers/*"))
    assert (output / "notes.txt").read_text() == "mine"
    assert len(list(fleet.folder.root.glob(f"earlier/*-gpu1/*/{summary.FILE}"))) == 8


@pytest.mark.parametrize("viewport", [DESKTOP, PHONE])
def test_the_pages_work_in_a_browser(browser, fleet, viewport):  # noqa: F811
    index = pages.write(fleet.check(), fleet.folder, fleet.folder.pages, ["like cards"])
    with visiting(browser, index, viewport) as visit:
        assert visit.page.inner_text("#absent") == "gpu6"
        assert visit.page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True, True]
        assert visit.overflow() == 0
        visit.page.fill("input[type=search]", "error")
        visit.page.click("tbody tr:not([hidden]) a")
        visit.page.wait_for_selector("h1:has-text('gpu1: error')")
        assert MARKUP in visit.page.inner_text("main")
        assert (visit.errors, visit.requests, visit.overflow()) == ([], [], 0)


def test_many_cards_without_summaries_are_analysed_and_an_empty_folder_is_an_error(tmp_path, catalog):
    results = shipped_results([PROBES[RATE]])
    fleet = Planted(tmp_path / "fleet", catalog, "full", [PROBES[RATE]])
    cards = fleet.node("gpu1", *[results[0].run.device] * 5, fill=copier(results))
    done = check(fleet, "--require", "Bandwidth.dram_*", "--output", tmp_path / "out")
    assert done.returncode == 0, done.stdout + done.stderr
    assert "5 cards have no summary" in done.stderr
    assert all(summary.sealed(fleet.folder.card("gpu1", own), fleet.code) for own in cards)
    assert (tmp_path / "out" / pages.INDEX).exists()
    done = command.microbench("fleet", "check", "--folder", tmp_path / "out")
    assert (done.returncode, "holds no fleet" in done.stderr) == (1, True)
