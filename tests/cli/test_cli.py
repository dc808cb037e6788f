"""The command and the Makefile, as a user meets them on a machine with no GPU."""

import csv
import json
import os
import subprocess
import sys

import pytest

from microbench.cli import terminal
from tests.command import NO_CARD, microbench
from tests.conftest import ROOT, snapshot
from tests.tiers import first_then_slow


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["report", "a100"], "recorded (h100"),
        (["report"], "No GPU was named"),
        (["report", "../h100"], "not a GPU label"),
        (["report", "h100", "--measure", "yes"], "GPU"),
        (["report", "h100", "--probes", "latncy.*"], "Did you mean 'latency'"),
        (["report", "h100", "--profile", "quik"], "Did you mean 'quick'"),
        (["run"], "GPU"),
        (["run", ""], "Unknown probe"),
        (["run", "chase"], "Did you mean 'latency.chase'"),
        (["run", "latency.chase", "--axis", "footprint=4KiB"], "Did you mean 'footprint_bytes'"),
        (["run", "latency.chase", "--axis", "order=randon"], "Did you mean 'random'"),
        (["findings", "h100-pcie"], "Nothing is recorded for h100-pcie"),
        (["compare", "h100", "H100"], "two different GPUs"),
        (["export", "/etc", "out.zip"], "not a GPU label"),
        (["import", "README.md"], "not a complete zip file"),
        (["import", "missing.zip"], "No such file"),
    ],
)
def test_bad_input_gets_one_message_and_changes_nothing(shipped, arguments, message):
    before = snapshot(shipped.root)
    done = microbench(*arguments, "--store", shipped.root)
    assert (done.returncode, done.stdout) == (1, "")
    assert len(done.stderr.splitlines()) == 1
    assert message in done.stderr
    assert snapshot(shipped.root) == before


def test_findings_as_json_csv_and_a_table_agree(shipped):
    printed = {
        form: microbench("findings", "H100", "--format", form, "--store", shipped.root).stdout
        for form in ("json", "csv", "table")
    }
    records, rows = json.loads(printed["json"]), list(csv.DictReader(printed["csv"].splitlines()))
    assert {"name", "value", "low", "high", "unit", "status", "probe", "stale", "proofs"} <= records[0].keys()
    assert records[0]["stale"] is False
    assert records[0]["proofs"] == {"machine_code": "passed", "output": "passed", "physics": "not applicable"}
    assert {row["name"]: float(row["value"]) if row["value"] else None for row in rows} == {
        record["name"]: record["value"] for record in records
    }
    assert all(record["name"] in printed["table"] for record in records)


def test_list_shows_a_probes_recordings_method_and_axes(shipped):
    listed = microbench("list", "tensor.wgmma", "--store", shipped.root).stdout
    assert f"{shipped.current('h100')['tensor.wgmma'].started[:10]} ok" in listed
    assert "warpgroups: 1, 2" in listed


def test_doctor_tells_what_is_absent_from_what_is_broken(shipped):
    healthy = microbench("doctor", "--store", shipped.root)
    states = dict(line.split()[:2] for line in healthy.stdout.splitlines()[2:])
    assert (healthy.returncode, states["compiler"], states["GPU"]) == (0, "ok", "absent")
    next(shipped.root.rglob("samples.parquet")).write_bytes(b"")
    damaged = microbench("doctor", "--store", shipped.root)
    assert damaged.returncode == 1
    assert "samples.parquet is damaged" in damaged.stdout


def test_a_broken_probe_file_is_named(lab):
    (lab.probes / "demo" / "typo.py").write_text("import numpi")
    done = microbench("list", *lab.options)
    assert done.returncode == 1
    assert "typo.py fails to load (ModuleNotFoundError" in done.stderr


@pytest.mark.parametrize(
    "label", first_then_slow(["h100; touch {}", "$(shell touch {})", "`touch {}`", '"; touch {}; "', "--help"])
)
def test_make_passes_a_label_on_as_text(tmp_path, label):
    label = label.format(tmp_path / "touched")
    done = subprocess.run(
        ["make", "report", f"GPU={label}", f"PYTHON={sys.executable}"],
        cwd=ROOT,
        env={**os.environ, **NO_CARD, "MAKEFLAGS": ""},
        capture_output=True,
        text=True,
    )
    assert done.returncode != 0
    assert f"{label!r} is not a GPU label" in done.stderr
    assert not (tmp_path / "touched").exists()


@pytest.mark.parametrize(
    ("numeric", "expected"),
    [
        (False, ["Name          Long", "              head", "a long name   1234", "              5"]),
        (True, ["Name        Long", "            head", "a long...  12345"]),
    ],
)
def test_a_narrow_terminal_wraps_text_but_never_numbers(capsys, monkeypatch, numeric, expected):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    monkeypatch.setenv("COLUMNS", "16")
    terminal.show_table(["Name", "Long head"], [["a long name", "12345"]], numeric=numeric)
    assert [line for line in capsys.readouterr().out.splitlines() if line.strip("─-")] == expected
