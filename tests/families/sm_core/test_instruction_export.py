"""Tests of a probe's table in the report, as CSV and on the command line."""

import csv
import io
import json
from urllib.parse import unquote

import pytest
from bs4 import BeautifulSoup

import microbench
from microbench.report import pages
from tests import command

HOSTILE = "=</script><b>&"
TABLE = f"""tabulate=lambda samples, findings: samples.groupby("size_bytes", as_index=False)["rate_gbps"].median()
    .assign(note={HOSTILE!r})"""


@pytest.mark.slow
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
    monkeypatch.setattr(pages, "show", lambda *blocks: shown.extend(blocks))
    microbench.open_report("overview", **lab.locations).probe("demo.tabled")
    notebook_link = BeautifulSoup(shown[-1].text, "html.parser").a["href"]
    assert unquote(notebook_link.partition(",")[2]) == written


def test_a_probe_describes_its_points_in_columns_and_an_error_in_describe_is_reported(lab):
    lab.add("good", options='describe=lambda point, listings: {"words": f"{point}, {len(listings)} listings"}')
    assert set(microbench.run("demo.good", **lab.locations).samples["words"]) == {
        f"size_bytes={size}, 0 listings" for size in (1, 2)
    }
    lab.add("bad", options="describe=lambda point, listings: listings[0]")
    with pytest.raises(microbench.MicrobenchError, match=r"describe\(\) of demo.bad failed"):
        _ = microbench.run("demo.bad", **lab.locations).samples
