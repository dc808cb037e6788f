"""Tests whole reports: running the notebooks with papermill, and the pages that result."""

import csv
import json
import re
import sys
from concurrent.futures import ThreadPoolExecutor

import nbformat
import pytest
from bs4 import BeautifulSoup

import microbench
from microbench.core.paths import bundled
from microbench.display import tables
from microbench.report.execute import execute
from tests import command
from tests.conftest import RECORDED, ROOT
from tests.rendered import FAMILIES, RENDERED, site
from tests.tiers import slow

__all__ = ["site"]


def page(path):
    return BeautifulSoup(path.read_text(), "html.parser")


def unrecorded(gpu):
    """Return the findings of the probes that are recorded only for another card."""
    own = microbench.load(f"{gpu}@shipped").recording
    others = (microbench.load(f"{name}@shipped").recording for name in RECORDED if name != gpu)
    return {finding.name for other in others for finding in other.findings if finding.probe not in own.analyzed}


def unexplained_gaps(parsed, excused):
    excuses = ["is inconclusive", "† another card", *(f"{name} is not recorded" for name in excused)]
    return [gap.text for gap in parsed.select(".reading .muted") if not any(why in gap.text for why in excuses)]


@pytest.mark.parametrize("gpu", RENDERED)
def test_the_datasheet_has_every_headline_finding_and_each_family_page_has_figures_and_links_to_sass(site, gpu):
    results = microbench.load(gpu, store=site)
    datasheet = page(site / gpu / "index.html").find("table", class_="findings")
    readme = (site / gpu / "README.md").read_text()
    for finding in (finding for finding in results.recording.findings if finding.headline):
        row = datasheet.find("td", title=finding.name).parent.get_text()
        for text in (tables.value_text(finding), tables.interval_text(finding), tables.share_text(finding)):
            assert text in row
            assert text in readme
    excused = unrecorded(gpu)
    for family in set(results.recording.families):
        parsed = page(site / gpu / f"{family}.html")
        assert len(parsed.select("figure img")) >= sum(probe.startswith(family) for probe in results.recording.analyzed)
        assert parsed.select(".reading b")
        assert unexplained_gaps(parsed, excused) == []
        assert all(value.parent["href"].startswith("sass/") for value in parsed.select(".reading a b"))
        assert parsed.select(".reading a b")


@pytest.mark.parametrize("gpu", RENDERED)
def test_a_shipped_report_marks_only_what_is_from_another_card_and_asks_for_no_measurement(site, gpu):
    recording = microbench.load(gpu, store=site).recording
    cards = {probe.partition(".")[0]: one.record.device.card_id for probe, one in recording.analyzed.items()}
    for family, card in cards.items():
        text = page(site / gpu / f"{family}.html").text
        assert ("† another card" in text) == (card != cards["latency"]), family
        assert "Measure yours" not in text, family


def test_the_unified_page_ranks_strategies_and_says_what_has_not_run(site):
    parsed = page(site / "h100" / "unified.html")
    assert parsed.find("th", string="Fastest")
    assert parsed.find("td", string="eviction").find_next("td").text == "uncalibrated"
    assert parsed.find("strong", string=re.compile("not been\\s+run on hardware"))
    assert parsed.find("td", string="GB200")


def test_the_core_page_judges_the_papers_claims_and_explains_a_sequence(site):
    parsed = page(site / "h100" / "core.html")
    for claim, verdict in (("FADD needs a stall count of 4", "confirmed"), ("HADD2 takes 5 cycles", "different")):
        assert parsed.find("td", string=claim).parent.select("td")[-1].text.strip() == verdict
    assert "is not recorded" not in parsed.text
    assert "scoreboard" in parsed.find("th", string="Waited").find_parent("table").text


@pytest.mark.parametrize("gpu", RENDERED)
def test_the_committed_readme_matches_the_one_rendered_from_the_recording(site, gpu):
    committed = ROOT / "docs" / "reports" / gpu
    assert (site / gpu / "README.md").read_text() == (committed / "README.md").read_text(), "Run `make shipped-pages`."
    assert {path.name for path in committed.glob("figures/*")} == {path.name for path in (site / gpu).glob("figures/*")}


@pytest.mark.slow
def test_pages_fetch_nothing_link_to_what_exists_and_name_no_folder(site):
    paths = list(site.glob("*/*.html"))
    assert len(paths) >= len(FAMILIES) + 2
    for path in paths:
        parsed = page(path)
        assert not parsed.select("script[src], iframe")
        assert not re.search(r"url\(|@import", "".join(style.text for style in parsed.select("style")))
        assert str(site.parent) not in path.read_text()
        for target in (tag.get("href") or tag["src"] for tag in parsed.select("[href], [src]")):
            assert target.startswith(("data:", "#")) or (path.parent / target.partition("#")[0]).is_file(), target


@pytest.mark.slow
def test_the_comparison_overlays_every_recorded_probe_and_tabulates_ratios(site):
    compared = page(site / "compare" / "index.html")
    comparison = microbench.compare(*RECORDED, store=site)
    probes = {probe for recording in comparison.recordings for probe in recording.analyzed}
    ratio = comparison.findings.query("name == 'bandwidth.dram_read_gbps'")["ratio"]
    assert len(compared.select("figure img")) == len(probes) + 1  # the rooflines
    assert f"{ratio.iloc[1]:.3f}" in compared.find("td", title="bandwidth.dram_read_gbps").parent.get_text()


def test_a_users_probe_is_measured_and_reported_with_its_text_escaped(lab):
    title = "=<b>&_%|"
    lab.add("mine", title=title)
    done = command.microbench("report", "--probes", "demo", *lab.options, double=True)
    assert done.returncode == 0, done.stderr
    assert "not measured" not in done.stdout
    index = page(lab.store.root / "test-card" / "index.html")
    assert index.find("td", title="demo.mine_gbps").get_text().strip() == title
    assert index.select_one("figure img")["alt"] == "What does mine measure?"
    assert r"| =\<b\>\&\_%\| |" in (lab.store.root / "test-card" / "README.md").read_text()
    printed = command.microbench("findings", "test-card", "--format", "csv", *lab.options).stdout
    assert next(csv.DictReader(printed.splitlines()))["title"] == f"'{title}"


def test_notebooks_are_committed_clean_with_one_parameters_cell():
    for path in bundled("notebooks").glob("*.ipynb"):
        cells = nbformat.read(path, as_version=4).cells
        assert sum("parameters" in cell.metadata.get("tags", ()) for cell in cells) == 1, path
        assert not any(cell.get("outputs") or cell.get("execution_count") for cell in cells), path


@pytest.mark.parametrize(
    ("parameters", "message"), [({"mesure": True}, "Did you mean 'measure'"), ({"measure": "no"}, "takes a bool")]
)
def test_a_wrong_parameter_stops_before_papermill_starts(tmp_path, parameters, message):
    with pytest.raises(microbench.MicrobenchError, match=message):
        execute(bundled("notebooks") / "latency.ipynb", tmp_path / "out.ipynb", parameters)
    assert not list(tmp_path.iterdir())


def one_cell_notebook(folder, source):
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(source)])
    notebook.metadata.kernelspec = {"name": "no-such-kernel", "display_name": "None", "language": "python"}
    nbformat.write(notebook, folder / "in.ipynb")
    return folder / "in.ipynb"


@pytest.mark.parametrize("count", [3, slow(64)])
def test_kernels_start_concurrently_on_this_interpreter_despite_a_decoy_spec_and_awkward_folders(
    tmp_path, monkeypatch, count
):
    long_path = tmp_path / ("long" * 40)
    (decoy := long_path / "kernels" / "python3").mkdir(parents=True)
    (decoy / "kernel.json").write_text(json.dumps({"argv": ["false"], "display_name": "Decoy", "language": "python"}))
    (tmp_path / "home").write_text("a home that cannot be written to, even by root")
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("JUPYTER_PATH", str(long_path))
    monkeypatch.setattr("tempfile.tempdir", str(long_path))
    notebook = one_cell_notebook(long_path, "import os, sys; print(sys.executable, os.getpid())")
    with ThreadPoolExecutor(count) as pool:
        done = list(pool.map(lambda index: execute(notebook, long_path / f"{index}.ipynb", {}), range(count)))
    interpreters, pids = zip(*(result.cells[-1].outputs[-1].text.split() for result in done), strict=True)
    assert (set(interpreters), len(set(pids))) == ({sys.executable}, count)


def test_a_killed_kernel_raises_an_error_instead_of_hanging(tmp_path):
    with pytest.raises(microbench.MicrobenchError, match="died"):
        execute(one_cell_notebook(tmp_path, "import os; os.kill(os.getpid(), 9)"), tmp_path / "out.ipynb", {})
