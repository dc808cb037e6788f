"""The repository's own manifest, through the real command."""

import base64
import io
import itertools
import json
import os
import re
import subprocess
import sys
import tomllib
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from fontTools.ttLib import TTFont
from matplotlib.colors import to_rgb

import microbench
from microbench.paper.print_style import CARD_STYLES
from microbench.plots.theme import colours
from tests import command
from tests.conftest import ROOT, snapshot

pytestmark = pytest.mark.slow

MANIFEST = tomllib.loads((ROOT / "paper.toml").read_text())
SVG = "{http://www.w3.org/2000/svg}"


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    out, temporary = tmp_path_factory.mktemp("paper"), tmp_path_factory.mktemp("t")
    done = command.in_subprocess("figures", "--out", out, env={"PYTHONHASHSEED": "1", "TMPDIR": str(temporary)})
    assert done.returncode == 0, done.stderr
    return out, done, temporary


@pytest.fixture(scope="module")
def out(written):
    return written[0]


@pytest.fixture(scope="module")
def pinned():
    return {gpu: microbench.load(gpu, run=run, store=ROOT / "reports") for gpu, run in MANIFEST["runs"].items()}


def test_twenty_different_figures_come_in_both_widths_and_formats(out):
    names = MANIFEST["figures"]
    assert len({entry if isinstance(entry, str) else entry["probe"] for entry in names.values()}) >= 20
    for width, points in (("single", 239.76), ("double", 504)):
        assert {path.name for path in (out / width).iterdir()} == {f"{n}.{e}" for n in names for e in ("pdf", "svg")}
        for name in names:
            page = re.search(rb"/MediaBox \[ 0 0 ([\d.]+)", (out / width / f"{name}.pdf").read_bytes())
            assert float(page[1]) == points
            assert ElementTree.parse(out / width / f"{name}.svg").getroot().get("width") == f"{points}pt"
    assert len({(out / "single" / f"{name}.pdf").read_bytes() for name in names}) == len(names)


def test_no_label_collides_or_is_cut_off(written):
    assert "crowded" not in written[1].stderr
    assert "fonts lack" not in written[1].stderr


def test_no_temporary_file_is_left(written):
    assert not list(written[2].iterdir())
    assert not list(written[0].rglob(".partial-*"))


def test_every_pdf_embeds_its_fonts(out):
    for path in out.glob("*/*.pdf"):
        content = path.read_bytes()
        assert content.count(b"/FontFile2") == content.count(b"/Type /FontDescriptor") > 0, path
        assert b"/Type3" not in content, path


def test_every_svg_embeds_a_glyph_for_each_character(out):
    for path in out.glob("*/*.svg"):
        faces = re.findall(r"data:font/ttf;base64,([^)]+)\)", path.read_text())
        embedded = {chr(code) for face in faces for code in TTFont(io.BytesIO(base64.b64decode(face))).getBestCmap()}
        used = set("".join(text.text for text in ElementTree.parse(path).iter(f"{SVG}text")))
        assert used, path
        assert used <= embedded, path


def test_the_bytes_are_the_same_in_another_process_on_one_core(out, tmp_path):
    (tmp_path / "matplotlibrc").write_text("font.size: 20\nlines.linewidth: 5\nsavefig.bbox: tight\n")
    one_core = "import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]); " * (sys.platform == "linux")
    other = {"PYTHONHASHSEED": "2", "TZ": "Asia/Tokyo", "LC_ALL": "C", "MATPLOTLIBRC": str(tmp_path)}
    subprocess.run(
        [
            sys.executable,
            "-c",
            f"{one_core}from microbench.cli import main; main()",
            "figures",
            "--out",
            tmp_path / "p",
        ],
        cwd=ROOT,
        env={**os.environ, **command.NO_CARD, **other},
        check=True,
    )
    first, second = snapshot(out), snapshot(tmp_path / "p")
    assert [name for name in first | second if first.get(name) != second.get(name)] == []


def test_a_figures_data_are_the_pinned_samples(out, pinned):
    assert {path.stem for path in (out / "data").iterdir()} == set(MANIFEST["figures"])
    data = pd.read_csv(out / "data" / "memory-latency.csv")
    for gpu, results in pinned.items():
        rows, stored = data[data["gpu"] == gpu], results.recording.analyzed["latency.chase"].samples
        assert set(rows["run"]) == {MANIFEST["runs"][gpu]}
        assert list(rows["latency_cycles"]) == pytest.approx(list(stored.query("order == 'random'")["latency_cycles"]))


def test_tables_hold_the_findings_of_the_report(out, pinned):
    for name in ("latency", "bandwidth"):
        table = pd.read_csv(out / "tables" / f"{name}.csv")
        assert list(table["name"].unique()) == MANIFEST["tables"][name]
        for row in table.itertuples():
            found = pinned[row.gpu][row.name]
            expected = np.array([found.value, found.low, found.high], float)
            assert [row.value, row.low, row.high] == pytest.approx(expected, nan_ok=True)
    lines = (out / "tables" / "single" / "bandwidth.tex").read_text().splitlines()
    first = re.sub(r"\\textsuperscript\{.*?\}", "", lines[lines.index(r"\midrule") + 1]).removesuffix(r" \\")
    values = [results[MANIFEST["tables"]["bandwidth"][0]].value for results in pinned.values()]
    assert list(map(float, first.split(" & ")[1:])) == pytest.approx(values, rel=1e-3)


def test_each_number_has_a_macro_with_its_value(out, pinned):
    macros = dict(re.findall(r"^\\newcommand\*\{\\(\w+)\}\{(.*)\}$", (out / "numbers.tex").read_text(), re.M))
    assert list(macros) == list(MANIFEST["numbers"])
    read = {gpu: results["bandwidth.dram_read_gbps"] for gpu, results in pinned.items()}
    latency = pinned["h100"]["latency.dram_cycles"]
    expected = {
        "DramRead": [read["h100"].value],
        "DramReadShare": [100 * read["h100"].share_of_ceiling],
        "DramReadGain": [read["h200"].value / read["h100"].value],
        "DramLatencyInterval": [latency.low, latency.high],
    }
    for macro, values in expected.items():
        assert list(map(float, re.findall(r"[\d.]+", macros[macro]))) == pytest.approx(values, rel=1e-3)


def test_the_methods_give_each_cards_provenance(out, pinned):
    paragraph = " ".join((out / "methods.tex").read_text().split())
    for gpu, results in pinned.items():
        for fact in (results.device.name, results.device.driver, MANIFEST["runs"][gpu], "NVRTC"):
            assert fact in paragraph


def test_the_sample_paper_uses_every_figure_and_table(out):
    sample = (out / "sample.tex").read_text()
    used = {
        *re.findall(r"includegraphics\{(.*?)\}", sample),
        *(f"{n}.tex" for n in re.findall(r"input\{(.*?)\}", sample)),
    }
    assert used | {"sample.tex"} == {str(p.relative_to(out)) for p in out.rglob("*") if p.suffix in (".pdf", ".tex")}


def test_cards_differ_in_lightness_so_that_no_reader_needs_hue():
    def lightness(colour):  # CIE L*
        rgb = np.array(to_rgb(colour))
        luminance = np.where(rgb > 0.04045, ((rgb + 0.055) / 1.055) ** 2.4, rgb / 12.92) @ [0.2126, 0.7152, 0.0722]
        return max(0, 116 * np.cbrt(luminance) - 16)

    for first, second in itertools.combinations(CARD_STYLES, 2):
        assert abs(lightness(first.line) - lightness(second.line)) > 14
        assert abs(lightness(first.face) - lightness(second.face)) > 20
        assert first.dots != second.dots


def test_curves_and_bars_have_the_print_colours(out):
    for name in ("memory-latency", "fences"):
        svg = (out / "single" / f"{name}.svg").read_text()
        assert all(style.face in svg for style in CARD_STYLES[:2])
        assert not any(colour in svg for colour in colours(list(MANIFEST["runs"])).values())


def test_make_passes_the_manifest_on_as_typed():
    name = "no such $(shell echo paper); file.toml"
    make = ["make", "figures", f"PYTHON={sys.executable}", f"MANIFEST={name}"]
    done = subprocess.run(make, cwd=ROOT, capture_output=True, text=True, check=False)
    assert done.returncode
    assert f"There is no manifest {name}" in done.stderr


def test_the_notebook_is_committed_without_outputs():
    cells = json.loads((ROOT / "notebooks" / "paper.ipynb").read_text())["cells"]
    assert not any(cell.get("outputs") for cell in cells)
    assert sum("parameters" in cell["metadata"].get("tags", ()) for cell in cells) == 1
