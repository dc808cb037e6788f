"""A probe's table: in the report, in a browser, as CSV and from the command line."""

import csv
import io
import json
import os
import shutil
import subprocess
from urllib.parse import unquote

import pandas as pd
import pytest
from bs4 import BeautifulSoup

import microbench
from microbench.report import pages
from microbench.report.markup import fragment
from tests import command

HOSTILE = "=</script><b>&"
TABLE = f"""tabulate=lambda samples, findings: samples.groupby("size_bytes", as_index=False)["rate_gbps"].median()
    .assign(note={HOSTILE!r})"""


def test_a_probes_table_is_written_beside_the_report_and_printed_by_the_command(lab, monkeypatch):
    lab.add("tabled", options=TABLE)
    lab.add("bare")
    assert command.microbench("report", "--probes", "demo", *lab.options, double=True).returncode == 0
    folder = lab.store.root / "test-card"
    (link,) = BeautifulSoup((folder / "index.html").read_text(), "html.parser").select("a[download]")
    written = (folder / link["href"]).read_text()
    assert list(csv.reader(io.StringIO(written)))[1:] == [[f"{n}", f"{n}00.0", f"'{HOSTILE}"] for n in (1, 2)]

    def printed(*arguments):
        return command.microbench("table", "test-card", *arguments, *lab.options)

    assert printed("demo.tabled", "--format", "csv").stdout == written
    assert json.loads(printed("demo.tabled", "--format", "json").stdout)[1]["rate_gbps"] == 200
    assert HOSTILE in printed("demo.tabled").stdout
    refused = printed("demo.bare")
    assert (refused.returncode, "demo.tabled" in refused.stderr) == (1, True)

    shown = []
    monkeypatch.setattr(pages, "_show", lambda *blocks: shown.extend(blocks))
    microbench.open_report("overview", **lab.places).probe("demo.tabled")
    by_hand = BeautifulSoup(shown[-1].text, "html.parser").a["href"]
    assert unquote(by_hand.partition(",")[2]) == written


def test_a_probe_describes_its_points_in_columns_and_its_fault_is_named(lab):
    lab.add("good", options='describe=lambda point, listings: {"words": f"{point}, {len(listings)} listings"}')
    assert set(microbench.run("demo.good", **lab.places).samples["words"]) == {
        f"size_bytes={size}, 0 listings" for size in (1, 2)
    }
    lab.add("bad", options="describe=lambda point, listings: listings[0]")
    with pytest.raises(microbench.MicrobenchError, match=r"describe\(\) of demo.bad failed"):
        _ = microbench.run("demo.bad", **lab.places).samples


def test_in_a_browser_long_tables_search_and_sort_each_by_itself(tmp_path):
    browser = shutil.which("chromium") or pytest.skip("Chromium is not installed")
    rates = [10.0, None, 9.5, -2.0, 100.0, *[50.0] * 25]
    frame = pd.DataFrame({"Form": [*(f"add.{n}" for n in range(4)), HOSTILE, *["MUL"] * 25], "Rate": rates})
    inspect = """<script>onload = () => {
      const [one, other] = document.querySelectorAll(".browse"), seen = [];
      const shown = box => [...box.querySelectorAll("tbody tr")].filter(row => row.offsetHeight).map(row => row.cells[0].textContent);
      const search = text => { const box = one.querySelector("input"); box.value = text; box.dispatchEvent(new Event("input", {bubbles: true})); };
      search("ADD");
      for (const _ of [0, 1]) { one.querySelectorAll("th button")[1].click(); seen.push(shown(one)); }
      search("9.5 add"); seen.push(shown(one), one.querySelector("output").value);
      search("<b>"); seen.push(shown(one), shown(other).length, one.querySelector("input").offsetHeight > 0);
      document.title = JSON.stringify(seen);
    }</script>"""  # noqa: E501
    table = fragment("table", frame)._repr_html_()
    (tmp_path / "page.html").write_text(f"<meta charset=utf-8>{fragment('style').text}{table}{table}{inspect}")
    flags = ["--headless", "--disable-gpu", "--no-first-run", "--disable-background-networking", "--disable-quic"]
    flags += ["--disable-component-update", "--disable-sync", f"--user-data-dir={tmp_path / 'profile'}"]
    flags += ["--no-sandbox"] * (os.geteuid() == 0)
    shown = subprocess.run([browser, *flags, "--dump-dom", tmp_path / "page.html"], capture_output=True, timeout=120)
    up, down = ["add.3", "add.2", "add.0", "add.1"], ["add.0", "add.2", "add.3", "add.1"]
    seen = json.loads(BeautifulSoup(shown.stdout, "html.parser").title.text)
    assert seen == [up, down, ["add.2"], "1 of 30 rows", [HOSTILE], 30, True]
