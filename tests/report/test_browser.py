"""Tests the report and the comparison pages in Chromium, the way a reader uses them."""

import csv
import html
import io
import re
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pandas as pd
import pytest

import microbench
from microbench.display.markup import fragment
from tests import command
from tests.browser import DESKTOP, PHONE, browser, visiting
from tests.catalog.test_search import BEST_ANSWERS
from tests.comparison.stores import run_again, scaled, small_store
from tests.rendered import FAMILIES, site
from tests.tiers import first_then_slow, slow

__all__ = ["browser", "site"]

PAGES = first_then_slow(["h100/index.html", "compare/index.html", *(f"h100/{name}.html" for name in FAMILIES)], 3)
LABEL = "=<b>&_% X1"
SHOWN_ROWS = "tbody tr:not(.heading, .detail):visible"
# These scripts find cells whose content overflows into a neighbour, and headings with nothing under them.
OVERFLOWING_CELLS = """() => [...document.querySelectorAll("td, th, .mark > *")]
  .filter(cell => cell.clientWidth && cell.scrollWidth > cell.clientWidth + 2).map(cell => cell.textContent)"""
EMPTY_SECTIONS = """() => [...document.querySelectorAll("main h2")].filter((heading, index, all) => {
  const end = (all[index + 1]?.getBoundingClientRect().top ?? document.querySelector("main").getBoundingClientRect().bottom);
  return end - heading.getBoundingClientRect().bottom < 4.5 * parseFloat(getComputedStyle(document.body).fontSize);
}).map(heading => heading.textContent)"""  # noqa: E501


def first_cells(box):
    return [text.strip() for text in box.locator(f"{SHOWN_ROWS} > td:first-child").all_inner_texts()]


def shown_findings(box):
    return box.evaluate(
        "box => [...box.querySelectorAll('td[data-probe]')].filter(td => td.offsetParent).map(td => td.title)"
    )


def sort_by(box, heading):
    box.get_by_role("button", name=heading).first.click()


def is_visible_below_header(page, anchor):
    header, heading = (page.locator(selector).bounding_box() for selector in ("header", f'h2[id="{anchor}"]'))
    return header["y"] + header["height"] <= heading["y"] < page.viewport_size["height"]


@pytest.mark.parametrize("name", PAGES)
def test_a_page_loads_offline_without_errors_and_fits_a_desktop_and_a_phone(browser, site, name):
    with visiting(browser, site / name) as visit:
        page = visit.page
        assert page.evaluate("[...document.images].every(image => image.naturalWidth && image.alt)")
        assert page.evaluate(EMPTY_SECTIONS) == []
        page.evaluate(
            "document.querySelectorAll('main details:not(details *)').forEach(details => details.open = true)"
        )
        page.locator("header label").click()
        for viewport in (DESKTOP, PHONE):
            page.set_viewport_size(viewport)
            assert (visit.overflow(), page.evaluate(OVERFLOWING_CELLS)) == (0, []), viewport
        assert (visit.errors, visit.requests) == ([], [])


@pytest.mark.parametrize("name", PAGES)
def test_every_link_leads_to_a_file_and_an_anchor_that_exist(browser, site, name):
    with visiting(browser, site / name) as visit:
        links = visit.page.evaluate("[...document.links].map(link => link.href).filter(to => !to.startsWith('data:'))")
        ids = visit.page.evaluate("[...document.querySelectorAll('[id]')].map(element => element.id)")
    assert len(ids) == len(set(ids))
    anchors = {(site / name).resolve(): set(ids)}
    for link in map(urlsplit, links):
        path = Path(unquote(link.path))
        assert (link.scheme, path.is_file(), path.is_relative_to(site.resolve())) == ("file", True, True), link
        if link.fragment:
            if path not in anchors:
                anchors[path] = set(map(html.unescape, re.findall(r' id="([^"]*)"', path.read_text())))
            assert unquote(link.fragment) in anchors[path], link


@pytest.mark.parametrize("viewport", [DESKTOP, slow(PHONE)], ids=["desktop", "phone"])
def test_a_reader_navigates_from_the_comparison_to_a_findings_section_and_between_pages(browser, site, viewport):
    with visiting(browser, site / "compare" / "index.html", viewport) as visit:
        page = visit.page
        page.locator("nav").get_by_text("H100").click()
        page.locator("td[title='bandwidth.l2_read_gbps'] a").first.click()
        page.wait_for_url("**/h100/bandwidth.html#bandwidth.l2")
        assert is_visible_below_header(page, "bandwidth.l2")
        page.locator("nav").get_by_text("Latency").click()
        page.wait_for_url("**/latency.html")
        assert page.locator("nav [aria-current]").inner_text() == "Latency"
        page.locator("#sections summary").click()
        assert page.locator("#sections a:visible").count() == page.locator("main h2").count()
        page.locator("#sections").get_by_text("All findings").click()
        assert is_visible_below_header(page, "All-findings")
        assert not page.locator("#sections a:visible").count()

        assert not page.locator(".code").first.is_visible()
        page.locator("header label").click()
        assert page.locator(".code").first.is_visible()
        assert (visit.errors, visit.requests) == ([], [])


@pytest.mark.parametrize("viewport", [DESKTOP, slow(PHONE)], ids=["desktop", "phone"])
def test_findings_are_searched_by_name_and_sorted_by_value_with_their_details(browser, site, viewport):
    with visiting(browser, site / "h100" / "bandwidth.html", viewport) as visit:
        box = visit.page.locator(".browse:has(.findings)")
        box.get_by_role("searchbox").fill("BANDWIDTH.dram_ _gbps")
        for descending in (False, True):
            sort_by(box, "Value")
            rates = [float(text.split()[0]) for text in box.locator(f"{SHOWN_ROWS} b").all_inner_texts()]
            assert len(set(rates)) > 4
            assert rates == sorted(rates, reverse=descending)
        names = [cell.get_attribute("title") for cell in box.locator(f"{SHOWN_ROWS} > td:first-child").all()]
        assert all(name.startswith("bandwidth.dram_") for name in names)
        assert box.locator(".detail:visible code").all_inner_texts() == names
        assert box.locator("output").inner_text().startswith(f"{len(names)} of ")


def test_the_datasheet_searches_every_finding_in_the_order_of_the_command(browser, site):
    results = microbench.load("h100", store=site)
    with visiting(browser, site / "h100" / "index.html") as visit:
        box = visit.page.locator(".browse").first
        headlines = shown_findings(box)
        assert headlines == list(results.findings.query("headline")["name"])
        for words in (
            *BEST_ANSWERS,
            "TLB",
            "latencies",
            "µs",
            "l1.5 size",
            "dram_ _gbps",
            "cach",
            "2:4",
            "read by TMA",
        ):
            box.locator("input").fill(words)
            assert shown_findings(box) == list(results.search(words)["name"])[:50] != [], words
        assert not box.locator(".heading:visible").count()
        box.locator("input").fill("no such finding")
        assert (shown_findings(box), box.locator("output").inner_text()) == ([], f"0 of {len(results.findings)} rows")
        box.locator("input").fill("")
        families = len({name.partition(".")[0] for name in headlines})
        assert (shown_findings(box), box.locator(".heading:visible").count()) == (headlines, families)
        assert visit.errors == []


@pytest.mark.slow
def test_the_comparison_sorts_its_ratios_and_searches_and_downloads_its_reproduction_table(browser, site):
    with visiting(browser, site / "compare" / "index.html") as visit:
        page = visit.page
        box = page.locator(".browse").first
        sort_by(box, "÷")
        ratios = list(map(float, box.locator(f"{SHOWN_ROWS} > td b").all_inner_texts()))
        assert ratios == sorted(ratios) != ratios[::-1]

        box = page.locator(".browse:has(#repeats)")
        with page.expect_download() as download:
            box.get_by_text("Download as CSV").click()
        table = pd.read_csv(download.value.path()).query("gpu == 'h100' and paper.str.contains('Huerta')")
        box.get_by_role("searchbox").fill("huerta")
        assert first_cells(box) == list(table["result"]) != []
        assert (visit.errors, visit.requests) == ([], [])


def test_long_tables_are_searched_and_sorted_independently_and_blanks_come_last(browser, tmp_path):
    hostile = "=</script><b>&"
    rates = [10.0, None, 9.5, -2.0, 100.0, *[50.0] * 25]
    frame = pd.DataFrame({"Form": [*(f"add.{n}" for n in range(4)), hostile, *["MUL"] * 25], "Rate": rates})
    table = fragment("table", frame)._repr_html_()
    (tmp_path / "page.html").write_text(f"<meta charset=utf-8>{fragment('style').text}{table}{table}")
    with visiting(browser, tmp_path / "page.html") as visit:
        searched, untouched = visit.page.locator(".browse").all()
        searched.get_by_role("searchbox").fill("ADD")
        for order in ((3, 2, 0, 1), (0, 2, 3, 1)):
            sort_by(searched, "Rate")
            assert first_cells(searched) == [f"add.{n}" for n in order]
        searched.get_by_role("searchbox").fill("9.5 add")
        assert (first_cells(searched), searched.locator("output").inner_text()) == (["add.2"], "1 of 30 rows")
        searched.get_by_role("searchbox").fill("<b>")
        assert (first_cells(searched), first_cells(untouched), visit.errors) == ([hostile], list(frame["Form"]), [])


@pytest.mark.slow
def test_a_label_is_escaped_on_each_page_and_in_each_csv(browser, lab):
    table = f"tabulate=lambda samples, findings: samples.head(1)[['rate_gbps']].assign(**{{{LABEL!r}: {LABEL!r}}})"
    lab.add("mine", title=LABEL, options=table)
    probe = lab.probes / "demo" / "mine.py"
    probe.write_text(probe.read_text().replace("What does mine measure?", f"What is {LABEL}?"))
    (lab.probes / "published.csv").write_text(
        f"finding,card,value,method,source,match\ndemo.mine_gbps,{LABEL},90,{LABEL},{LABEL},like\n"
    )
    (lab.probes / "reproductions.csv").write_text(
        f"paper,result,finding,card,published,source,reason,basis\n{LABEL},{LABEL},demo.mine_gbps,{LABEL},9,{LABEL},"
        f"{LABEL},known\n"
    )

    def run(*arguments):
        done = command.microbench(*arguments, *lab.options, double=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    run("report", "--probes", "demo")
    run("run", "demo", "--fresh")
    run("compare", "test-card x1")
    texts = [
        run(*arguments, "--format", "csv")
        for arguments in (
            ("findings", "test-card"),
            ("table", "test-card", "demo.mine"),
            ("compare", "test-card x1"),
            ("compare", "test-card@previous test-card@latest"),
        )
    ]
    for folder in ("test-card", "compare"):
        with visiting(browser, lab.store.root / folder / "index.html") as visit:
            page = visit.page
            assert page.locator("td[title='demo.mine_gbps']").first.inner_text().strip() == LABEL
            assert f"What is {LABEL}?" in page.locator("#sections a").all_text_contents()
            assert not [text for text in page.locator("b").all_text_contents() if text.startswith("&_%")]
            assert (visit.errors, visit.requests) == ([], [])
            for link in page.evaluate("[...document.querySelectorAll('a[download]')].map(link => link.href)"):
                inline, path = unquote(link.partition(",")[2]), Path(unquote(urlsplit(link).path))
                texts.append(inline if link.startswith("data:") else path.read_text())
    assert len(texts) == 7
    for text in texts:
        cells = {cell for row in csv.reader(io.StringIO(text)) for cell in row}
        assert f"'{LABEL}" in cells
        assert not any(cell.startswith("=") for cell in cells)


@pytest.mark.slow
def test_two_runs_of_one_card_fit_a_phone(browser, tmp_path):
    store = small_store(tmp_path, ["bandwidth.dram"], ["h100"])
    run_again(store, {"bandwidth.dram": scaled("bandwidth_gbps", 0.8)}, driver="999.1")
    assert command.microbench("compare", "h100@previous h100@latest", "--store", store.root).returncode == 3
    with visiting(browser, store.root / "compare" / "index.html", PHONE) as visit:
        assert visit.page.get_by_text("worse", exact=True).first.is_visible()
        assert visit.page.get_by_text("999.1", exact=True).first.is_visible()
        assert (visit.overflow(), visit.page.evaluate(OVERFLOWING_CELLS), visit.page.evaluate(EMPTY_SECTIONS)) == (
            0,
            [],
            [],
        )
        assert (visit.errors, visit.requests) == ([], [])
