"""The command `fleet check`: its exit status, its table and its files."""

import html
import os
import re
import shlex
import subprocess
import sys

import pandas as pd
import pytest

from microbench.catalog.discovery import Catalog
from microbench.core.errors import MicrobenchError
from microbench.fleet import pages, running, summary
from microbench.fleet.folder import NodeStatus, PlannedNode
from tests import command
from tests.browser import DESKTOP, PHONE, browser, visiting  # noqa: F401
from tests.conftest import ROOT
from tests.fleet.planted import (
    PROBES,
    RATE,
    Planted,
    card,
    copier,
    pcie_card,
    shipped_results,
    with_properties,
    without_value,
)

MARKUP = "=<img src=x onerror=alert(1)>"


@pytest.fixture
def fleet(tmp_path, catalog):
    planted = Planted(tmp_path / "fleet", catalog)
    odd = [
        card(rate=2800),
        card(without_value("failed", MARKUP)),
        with_properties(card(), power_limit_w=400.0),
    ]
    planted.nodes([*odd, *(card(rate=3200 + step) for step in range(29)), *[pcie_card()] * 8])
    planted.expect("gpu6", PlannedNode(8, "accept", refusal="Slurm has it as down."))
    return planted


def check(fleet, *options):
    return command.microbench("fleet", "check", "--folder", fleet.folder.root, *options)


def test_a_rejected_fleet_is_explained_and_a_fixed_one_leaves_no_old_page(fleet):
    done, output = check(fleet), fleet.folder.pages
    assert done.returncode == 3, done.stderr
    assert all(part in done.stdout for part in (RATE, "2800 GB/s", "12.9 % below", "3213 GB/s"))
    assert "Missing nodes: gpu6" in done.stdout
    assert all(part in done.stdout for part in ("Not accepted", "4 of 6 pass", "38 pass, 1 error, 1 fail"))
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
    assert (done.returncode, done.stdout.startswith("Accepted"), "32 pass" in done.stdout) == (0, True, True)
    assert not list(output.glob("*.kept*"))
    assert not list(output.glob("outliers/*"))
    assert (output / "notes.txt").read_text() == "mine"
    assert len(list(fleet.folder.root.glob(f"earlier/*-gpu1/*/{summary.FILE}"))) == 8


@pytest.mark.parametrize("viewport", [DESKTOP, PHONE])
def test_the_pages_work_in_a_browser(browser, fleet, viewport):  # noqa: F811
    pages.write(fleet.check(), fleet.folder, fleet.folder.pages, ["peer cards"])
    with visiting(browser, fleet.folder.pages / pages.INDEX, viewport) as visit:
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
    assert all(summary.load(fleet.folder.card("gpu1", listed), fleet.code) for listed in cards)
    assert (tmp_path / "out" / pages.INDEX).exists()
    done = command.microbench("fleet", "check", "--folder", tmp_path / "out")
    assert (done.returncode, "holds no fleet" in done.stderr) == (1, True)


def test_a_users_files_in_the_output_folder_are_kept(tmp_path, catalog):
    fleet = Planted(tmp_path / "fleet", catalog).nodes([card(rate=2800)])
    (site := tmp_path / "site").mkdir()
    users_files = {"index.html": "my page", "index.kept1.html": "my older page", "spread-of-a-prism.svg": "my drawing"}
    for name, text in users_files.items():
        (site / name).write_text(text)
    assert "index.kept2.html" in check(fleet, "--output", site).stderr
    (site / pages.CSV).write_text("my remarks")
    assert "verdicts.kept1.csv" in check(fleet, "--output", site).stderr
    assert "kept" not in check(fleet, "--output", site).stderr
    left = [path.read_text() for path in site.glob("[!.]*.*") if path.name not in (pages.INDEX, pages.CSV)]
    assert sorted(left) == sorted([*users_files.values(), "my remarks"])
    assert "Not accepted" in (site / pages.INDEX).read_text()


def test_a_tilde_is_the_home_and_no_file_of_the_check_names_it(tmp_path, lab):
    home = tmp_path / "ada lovelace"
    lab.add("steady")
    home.mkdir()
    probes = lab.probes.rename(home / "myprobes")
    Planted(home / "before", Catalog(probes)).nodes([card(latency=None)])
    fleet = Planted(home / "fleet", Catalog(probes))
    fleet.plan.probe_folders = [str(probes)]
    fleet.nodes([card(rate=2800)])
    fleet.node("gpu2", card())
    (fleet.folder.node("gpu2") / "node.json").write_text("{")
    fleet.folder.save_status(NodeStatus("gpu3", "error", reason="/scratch/lovelace/cache is full"))
    (home / "policy.toml").write_text("[models.h100]\nreference = '~/before'")
    places = ["--folder=~/fleet", "--output=~/out", "--store=~/store", "--probe-folder=~/myprobes"]
    for against in ("--policy=~/policy.toml", "--reference=~/before", f"--reference={home / 'before'}"):
        done = command.microbench("fleet", "check", *places, against, env={"HOME": str(home)})
        assert done.returncode == 3, done.stderr
        written = "".join(path.read_text() for path in (home / "out").rglob("*") if path.is_file())
        assert all(part in written for part in ("reference before", "nodes/gpu2/node.json", "cache is full"))
        assert "lovelace" not in written
        assert tmp_path.name not in written
    (page,) = home.glob("out/outliers/*")
    report = shlex.split(html.unescape(re.search("<pre>(.*?)</pre>", page.read_text())[1]))
    assert (fleet.folder.root / report[report.index("--store") + 1] / summary.FILE).exists()
    assert command.microbench("fleet", "drop", "gpu3", places[0], env={"HOME": str(home)}).returncode == 0
    assert not (ROOT / "~").exists()


@pytest.mark.slow
def test_a_closed_pipe_changes_neither_the_files_nor_the_exit_status(tmp_path, catalog):
    fleet = Planted(tmp_path / "fleet", catalog).nodes([card(rate=2800)])
    reader, writer = os.pipe()
    os.close(reader)
    words = [sys.executable, "-m", "microbench", "fleet", "check", "--folder", fleet.folder.root]
    assert subprocess.run(words, cwd=ROOT, stdout=writer, stderr=writer).returncode == 3
    os.close(writer)
    assert {pages.INDEX, pages.CSV} <= {path.name for path in fleet.folder.pages.iterdir()}
