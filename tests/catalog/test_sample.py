"""A GPU with no run in the default folder falls back to the shipped sample, and the output always says so."""

import json
import shutil

import pytest

import microbench
from microbench.catalog import sample
from microbench.catalog.sample import SampleWarning, StoreWithSample
from microbench.cli.commands import application
from microbench.store.folder import Store
from tests.conftest import ROOT, snapshot

SAMPLE_NOTE = "sample that ships with microbench"
PROBE = "latency.chase"


def copy_one_result(gpu, root, *, shipped, probe=PROBE):
    result = Store(ROOT / "reports").current(gpu)[probe].folder
    run = root / gpu / "runs" / (result.parent.name if shipped else "own")
    shutil.copytree(result, run / probe)
    if shipped:
        (run / "shipped").touch()


@pytest.fixture
def installed(tmp_path, monkeypatch):
    """Set up a small sample and an empty working directory, and check afterwards that the sample is unchanged."""
    root = tmp_path / "site" / "reports"
    for gpu in ("h100", "h200"):
        copy_one_result(gpu, root, shipped=True)
    copy_one_result("h100", root, shipped=False, probe="launch.empty")  # a checkout's owner has runs there too
    monkeypatch.setattr(sample, "bundled", lambda name: root)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.syspath_prepend(ROOT)
    (tmp_path / "user").mkdir()
    monkeypatch.chdir(tmp_path / "user")
    before = snapshot(root)
    yield Store(root)
    assert snapshot(root) == before


def command(capsys, *arguments):
    application(arguments)(list(arguments), standalone_mode=False)
    return capsys.readouterr()


def test_load_warns_with_the_samples_date_and_takes_only_shipped_runs(installed, tmp_path):
    day = installed.current("h100")[PROBE].started[:10]
    with pytest.warns(SampleWarning, match=f"{SAMPLE_NOTE}, measured {day}") as caught:
        results = microbench.load("H100")
    assert caught[0].filename == __file__
    assert list(results.recording.analyzed) == [PROBE]
    assert SAMPLE_NOTE in repr(results)
    assert SAMPLE_NOTE in results._repr_html_()
    assert not snapshot(tmp_path / "user")


@pytest.mark.filterwarnings("error::microbench.catalog.sample.SampleWarning")
def test_one_run_of_the_users_displaces_the_whole_sample_of_that_gpu(installed, tmp_path):
    copy_one_result("h100", tmp_path / "user" / "reports", shipped=False, probe="launch.empty")
    results = microbench.load("h100")
    assert list(results.recording.analyzed) == ["launch.empty"]
    assert SAMPLE_NOTE not in repr(results)
    with pytest.raises(microbench.MicrobenchError, match="no previous run"):
        microbench.compare("h100@previous", "h100@latest")


def test_a_folder_that_the_user_named_does_not_fall_back_to_the_sample(installed, tmp_path):
    with pytest.raises(microbench.MicrobenchError, match="Nothing is recorded for h100"):
        microbench.load("h100", store=tmp_path / "misspelt" / "reports")


def test_a_comparison_puts_the_users_card_first_and_marks_only_the_sample(installed, tmp_path, capsys):
    copy_one_result("h200", tmp_path / "user" / "reports", shipped=False)
    assert StoreWithSample().gpus() == ["h200", "h100"]
    printed = command(capsys, "compare", "--format", "csv")
    assert [line.split(": ")[1] for line in printed.err.splitlines() if SAMPLE_NOTE in line] == ["h100"]
    with pytest.warns(SampleWarning, match="no run of h100") as caught:
        microbench.compare("h200", "h100")
    assert len(caught) == 1


def test_the_note_goes_to_stderr_and_leaves_the_json_valid(installed, capsys):
    printed = command(capsys, "findings", "h100", "--format", "json")
    assert {record["probe"] for record in json.loads(printed.out)} == {PROBE}
    assert printed.err.count(SAMPLE_NOTE) == 1
    assert command(capsys, "list", PROBE).err.count(SAMPLE_NOTE) == 2


def test_the_sample_is_never_exported_as_the_users(installed, capsys):
    with pytest.raises(microbench.MicrobenchError, match="Nothing is recorded for h100"):
        command(capsys, "export", "h100", "out.zip")


@pytest.mark.slow
def test_a_report_of_the_users_run_keeps_no_table_or_figure_of_the_sample(installed, tmp_path, capsys):
    reports = tmp_path / "user" / "reports"
    left = [reports / "h100" / "tables" / "core.instructions.csv", reports / "h100" / "figures" / "launch.empty.svg"]
    for path in left:
        path.parent.mkdir(parents=True)
        path.write_text("of the sample")
    copy_one_result("h100", reports, shipped=False)
    assert "Rendering the recording of" in command(capsys, "report", "h100", "--measure", "no").out
    assert SAMPLE_NOTE not in (reports / "h100" / "index.html").read_text()
    assert not any(path.exists() for path in left)
