"""Tests `microbench reference`, and that docs/reference matches its output."""

import re

import microbench
from microbench.report import reference
from tests import command
from tests.comparison.stores import small_store
from tests.conftest import ROOT

FOLDER = ROOT / "docs" / "reference"


def test_the_reference_is_current(catalog):
    fresh = reference.pages(catalog, FOLDER)
    outdated = [
        path.name for path in {*fresh, *FOLDER.iterdir()} if not path.exists() or path.read_text() != fresh.get(path)
    ]
    assert not outdated, "Run `python -m microbench reference`."


def test_the_reference_lists_every_recorded_finding(tmp_path):
    store = small_store(tmp_path, ["latency.chase", "bandwidth.dram", "tensor.mma_forms", "launch.layers"], ["h100"])
    text = "".join(path.read_text() for path in FOLDER.iterdir()).replace("\\", "").replace("**", "")
    findings = microbench.load("h100", store=store.root).recording.findings
    assert len(findings) > 200
    assert [finding.name for finding in findings if f"| `{finding.name}` | {finding.unit} | " not in text] == []


def test_every_link_in_the_reference_has_a_target():
    links = [link for path in FOLDER.iterdir() for link in re.findall(r"\]\(([^)]+)\)", path.read_text())]
    assert len(links) > 200
    for name, _, anchor in (link.partition("#") for link in links):
        headings = re.findall(r"^## (.*)", (FOLDER / name).read_text(), re.MULTILINE)
        assert not anchor or anchor in [heading.replace(".", "") for heading in headings]


def test_a_users_probes_are_listed_with_their_text_escaped(lab):
    lab.add("own_rate", title="a | <b>*c*")
    for _ in range(2):
        done = command.microbench("reference", lab.folder / "pages", "--probe-folder", lab.probes)
        assert done.returncode == 0, done.stderr
    page = (lab.folder / "pages" / "demo.md").read_text()
    assert r"| **`demo.own_rate_gbps`** | GB/s | a \| \<b\>\*c\* |" in page
    assert "(../probes/demo/own_rate.py)" in page


def test_a_users_own_readme_is_not_replaced(tmp_path):
    (tmp_path / "README.md").write_text("Mine")
    done = command.microbench("reference", tmp_path)
    assert done.returncode == 1
    assert "README.md" in done.stderr
    assert [path.read_text() for path in tmp_path.iterdir()] == ["Mine"]
