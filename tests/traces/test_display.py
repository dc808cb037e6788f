"""Tests what a user sees of a trace: the command, the notebook display, and the card that the estimate is based on."""

import base64
import json
import shutil
import sys
from xml.etree import ElementTree

import pytest
from bs4 import BeautifulSoup

import microbench
from microbench import Finding, MicrobenchError
from microbench.catalog.recording import Recording
from microbench.cli.trace import show_trace
from microbench.families.launch import launch_cost
from tests import command
from tests.conftest import ROOT
from tests.traces.planted import REAL, SMALL_TRACES, as_bytes, kernel, launched, operator, read

HOSTILE = "[/red]<b>$\\x$\x1b[2J\u202e\n"


@pytest.fixture
def costs(monkeypatch):
    """Replace each GPU's launch findings by a planted cost per call, and check that no other family is read."""
    planted = {}

    def findings_of(recording, family):
        assert family == "launch"
        if (call_us := planted.get(recording.gpu)) is None:
            return {}
        values = {launch_cost.CALL: call_us, launch_cost.GAP: 1.0}
        return {name: Finding(name, value, value, value, probe="launch.empty") for name, value in values.items()}

    monkeypatch.setattr(Recording, "findings_of", findings_of)
    return planted


@pytest.mark.parametrize(
    ("card", "recorded", "chosen", "used", "why"),
    [
        ("NVIDIA H200", ["h100", "h200"], None, "h200", "the same model"),
        ("NVIDIA H100 80GB HBM3", ["h100", "h200"], None, "h100", "the same model"),
        ("NVIDIA H100 80GB HBM3", ["h200"], None, "h200", "a fallback"),
        ("NVIDIA H100 PCIe", ["h100", "h200"], None, "h100", "a fallback"),
        (None, ["h100", "h200"], None, "h100", "does not name its card"),
        ("NVIDIA H100 80GB HBM3", ["h100", "h200"], "NVIDIA H200", "h200", "you chose"),
    ],
)
def test_the_estimate_says_which_card_it_is_based_on(tmp_path, costs, card, recorded, chosen, used, why):
    costs |= {gpu: {"h100": 2.0, "h200": 3.0}[gpu] for gpu in recorded}
    cards = [{"id": 0, "name": "another"}, {"id": 1, "name": card}]
    (tmp_path / "t.json").write_bytes(as_bytes(launched("ab" * 5, device=1), deviceProperties=cards))
    summary = microbench.trace(tmp_path / "t.json", gpu=chosen, store=ROOT / "reports").summary
    assert summary["launch_cost"]["gpu"] == used
    assert summary["chains"][0]["estimated_host_saving_us"] == 5 * costs[used]
    assert why in summary["saving_note"]


def test_without_a_recorded_cost_the_analysis_is_kept_and_says_why_it_has_no_estimate(tmp_path, costs, shipped):
    for record in shipped.root.glob("h200/runs/*/launch.empty/*.json"):
        record.write_text("{")
    for options, why in (
        ({"store": tmp_path / "nowhere"}, "No GPU is recorded"),
        ({"store": shipped.root, "gpu": "h100"}, "h100 recording lacks launch.native_call_us"),
        ({"store": shipped.root}, "launch.empty"),
    ):
        summary = microbench.trace(**options).summary
        assert (summary["launch_cost"], summary["chains"][0]["estimated_host_saving_us"]) == (None, None)
        assert why in summary["saving_note"]
        assert "microbench run launch" in summary["saving_note"]


def test_the_command_prints_one_json_object_and_nothing_else(tmp_path):
    done = command.microbench("trace", REAL["train"], "--format", "json", "--store", tmp_path)
    assert (done.returncode, done.stderr) == (0, "")
    assert (
        json.loads(done.stdout, parse_constant=pytest.fail) == microbench.trace(REAL["train"], store=tmp_path).summary
    )


def test_the_command_prints_tables_by_default():
    done = command.microbench("trace", REAL["decode"])
    assert (done.returncode, done.stderr) == (0, "")
    assert all(words in done.stdout for words in ("2,177.9 µs", "CPU-bound", "aten::mm", "rsqrt: vectorized"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["README.md"], "not a PyTorch"), ([REAL["graph"], "--gpu", "a100"], "Choose from: h100")],
)
def test_the_command_answers_bad_input_with_one_message(arguments, message):
    done = command.microbench("trace", *arguments, "--format", "json")
    assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (1, "", 1)
    assert message in done.stderr


def test_no_value_is_truncated_at_80_columns(tmp_path, capsys, monkeypatch):
    summary = read(tmp_path, launched(["a" * 300, "b" * 300] * 3, period=10**8, dur=12_345_678)).summary
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.setenv("TERM", "dumb")
    show_trace(summary)
    lines = capsys.readouterr().out.splitlines()
    assert max(map(len, lines)) <= 80
    assert any(line.split()[:3] == ["0", "512,345,678", "74,074,068"] for line in lines)
    assert any(line.split()[1:] == ["3", "3", "6.0", "1.5"] for line in lines)


def test_the_gaps_are_shown_and_a_negligible_fusion_is_not(tmp_path, capsys):
    trace = read(tmp_path, (SMALL_TRACES / "data_loader_gaps.json").read_bytes())
    show_trace(trace.summary)
    page = BeautifulSoup(trace._repr_html_(), "html.parser")
    for lines in (capsys.readouterr().out.splitlines(), [row.get_text(" ") for row in page.select("tr, h3")]):
        assert sum("DataLoader" in line and "61,994.0" in line for line in lines) == 2
        assert not any("worth fusing" in line for line in lines)
    assert trace.gaps["duration_us"].is_monotonic_decreasing


@pytest.mark.parametrize(("name", "drawn"), [("gpus_in_turn", "other idle"), ("mostly_nccl", "communication")])
def test_the_timeline_agrees_with_the_verdict(tmp_path, name, drawn):
    lanes = read(tmp_path, (SMALL_TRACES / f"{name}.json").read_bytes()).timeline().figure.axes[0]
    labels = {patch.get_label() for patch in lanes.patches}
    assert drawn in labels
    assert "idle, waiting for the host" not in labels


def test_names_are_escaped_everywhere(tmp_path, capsys):
    events = [operator(HOSTILE, 0, 50_000), *launched([HOSTILE, "b"] * 3, period=5000, stream=HOSTILE)]
    trace = read(tmp_path, as_bytes(events, deviceProperties=[{"name": HOSTILE}]))
    show_trace(trace.summary)
    page = BeautifulSoup(trace._repr_html_(), "html.parser")
    for text in (capsys.readouterr().out, page.get_text(), repr(trace)):
        assert r"[/red]<b>$\x$\x1b[2J\u202e\n" in text
        assert not set(text) & set("\x1b\u202e")
    assert not page.select("b, script")
    assert trace.summary["operators"][0]["operator"] == HOSTILE


@pytest.mark.parametrize("name", REAL)
def test_the_result_displays_a_timeline_and_fetches_nothing(tmp_path, name):
    trace = read(tmp_path, REAL[name].read_bytes())
    page = BeautifulSoup(trace._repr_html_(), "html.parser")
    (image,) = page.select("[src], [href], script")
    assert ElementTree.fromstring(
        base64.b64decode(image["src"].removeprefix("data:image/svg+xml;base64,"))
    ).tag.endswith("svg")
    assert trace.verdict in page.get_text()
    assert trace.kernels["delay_us"].sum() == pytest.approx(trace.tklqt_us)


@pytest.mark.parametrize("kernels", [10, 4000], ids=["bars", "slices"])
def test_the_areas_in_the_timeline_match_the_planted_times(tmp_path, kernels):
    trace = read(tmp_path, launched("a" * kernels, dur=4))
    lanes = trace.timeline().figure.axes[0]
    scale = trace.kernels["start_us"].add(4).max() / lanes.get_xlim()[1]
    areas = {}
    for patch in lanes.patches:
        values, edges, baseline = patch.get_data()
        areas[patch.get_label()] = scale * ((values - baseline) * (edges[1:] - edges[:-1])).sum() / 0.8
    gaps = kernels - 1
    expected = {"launch call": 3 * kernels, "kernel": 4 * kernels, "idle, waiting for the host": 14 * gaps}
    assert areas == pytest.approx(expected | {"other idle": 2 * gaps})


def test_the_timeline_zooms_and_keeps_many_streams_and_devices_readable(tmp_path):
    trace = read(tmp_path, [kernel(n, 10 * n, stream=n // 10, device=n % 10) for n in range(300)])
    lanes, delays = trace.timeline(100, 400).figure.axes
    assert lanes.get_xlim() == (100, 400)
    assert len(lanes.get_yticklabels()) == 8 * 4
    assert "GPU 0, 28 other streams" in [label.get_text() for label in lanes.get_yticklabels()]
    assert "8 busiest of 10 GPUs" in delays.get_xlabel()
    with pytest.raises(MicrobenchError, match="not a valid range"):
        trace.timeline(400, 100)


def test_the_manual_runs_and_names_every_json_key(tmp_path, monkeypatch):
    manual, names = (ROOT / "docs" / "traces.md").read_text(), {}
    shutil.copy(REAL["train"], tmp_path / "trace.json.gz")
    monkeypatch.chdir(tmp_path)
    exec(manual.split("```python\n")[1].partition("```")[0], names)
    summary = read(tmp_path, REAL["decode"].read_bytes()).summary
    keys = {
        *summary,
        *summary["launch_cost"],
        *(key for part in ("devices", "gaps", "operators", "chains") for key in summary[part][0]),
    }
    assert names["trace"].summary.keys() == summary.keys()
    assert [key for key in keys if f"`{key}`" not in manual] == []
