"""A report opens with the verdict on the card, and keeps its warnings in sight."""

import pytest
from bs4 import BeautifulSoup

import microbench
from microbench.catalog.discovery import Catalog
from microbench.catalog.recording import Recording
from microbench.report import pages
from tests import command
from tests.comparison.stores import run_again, scaled, small_store
from tests.rendered import site

__all__ = ["site"]
READ = "bandwidth.dram_read_gbps"


def parsed(block):
    return BeautifulSoup(block._repr_html_(), "html.parser")


@pytest.fixture
def overview(monkeypatch):
    monkeypatch.setattr(pages, "rendering_locations", lambda: ("..", []))
    return lambda store, gpu="h100": pages.ReportPage("overview", Recording.stored(store, gpu, Catalog()), Catalog())


@pytest.mark.parametrize("name", ["index.html", "README.md"])
def test_the_verdict_and_its_values_come_before_the_datasheet_and_the_notes(site, name):
    health = microbench.health("h100@shipped", store=site)
    text = (site / "h100" / name).read_text().split("<main>")[-1]
    rows = [text.index(row.title) for row in health.rows]
    assert len(rows) == 13
    assert text.index(health.sentence) < min(rows) < max(rows) < min(text.index("L1 size"), text.index("HMM or ATS"))


def test_the_verdict_is_on_the_newest_run_and_links_only_to_its_own_evidence(tmp_path, overview):
    store = small_store(tmp_path, ["bandwidth.dram"], ["h100"])
    assert parsed(overview(store).verdict()).select(f"a[href='sass/bandwidth.dram.html#{READ}']")

    run_again(store, {"bandwidth.dram": scaled("bandwidth_gbps", 0.995)}, profile="quick", power_limit_w=350)
    page = overview(store)
    verdict = parsed(page.verdict())
    assert page.results.recording.analyzed["bandwidth.dram"].record.run.profile == "full"
    assert verdict.select(".verdict.unhealthy")
    assert not verdict.select("a[href^='sass/']")
    assert verdict.select("a[href='#warnings']")
    assert "A newer result" in parsed(page).select_one("#warnings").text


def test_a_failure_is_a_warning_in_plain_sight_and_a_skipped_point_is_not(lab, site):
    lab.add("broken", body="raise RuntimeError('it broke')\nyield {}")
    assert command.microbench("run", "demo", *lab.options, double=True).returncode == 1
    catalog = Catalog([lab.probes])
    page = pages.ReportPage("overview", Recording.stored(lab.store, "test-card", catalog), catalog)
    assert parsed(page.verdict()).select("a[href='#warnings']")
    assert "it broke" in parsed(page).select_one("#warnings .note").text

    shipped = parsed(pages.ReportPage("overview", microbench.load("h100", store=site).recording, catalog))
    (only_warning,) = shipped.select("#warnings .note")
    assert "host was busy" in only_warning.text
    assert "HMM or ATS" in shipped.select_one("details").text

    shipped = parsed(pages.ReportPage("overview", microbench.load("h200", store=site).recording, catalog))
    assert not shipped.select(".note")
    assert "HMM or ATS" in shipped.select_one("details").text
