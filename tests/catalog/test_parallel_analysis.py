"""Findings are computed in parallel worker processes."""

import os

import pytest

import microbench
from microbench import MicrobenchError
from microbench.catalog import parallel_analysis
from microbench.catalog.recording import Recording

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


@pytest.fixture(autouse=True)
def two_workers(monkeypatch):
    monkeypatch.setattr(parallel_analysis, "usable_cores", lambda: 2)


def measured(lab, **analyses):
    for filler in "stuvwx":  # two workers are started only for eight probes or more
        lab.add(filler)
    for name, analyze in analyses.items():
        lab.add(name, options=f"analyze={analyze}")
    return microbench.run("demo", **lab.locations).recording


def test_the_findings_equal_those_of_one_process_even_where_a_probe_uses_others(catalog, repeats):
    stored = [
        result for result in repeats.current("h100").values() if result.probe.startswith(("unified.", "latency."))
    ]
    results = [result.load() for result in stored]
    ahead = parallel_analysis.analyze_ahead(Recording.of(stored, catalog))
    assert ahead.analyzed["unified.model"].findings[0].status == "ok"
    assert ahead.findings == Recording.of(results, catalog).findings


def test_the_work_is_done_in_other_processes(lab):
    report_pid = 'lambda *_: [Finding("demo.{}_count", *[os.getpid()] * 3)]'
    recording = parallel_analysis.analyze_ahead(measured(lab, a=report_pid.format("a"), b=report_pid.format("b")))
    assert [finding.value not in (None, os.getpid()) for finding in recording.findings[:2]] == [True, True]


@pytest.mark.slow
def test_a_faulty_analysis_is_reported_as_in_one_process(lab):
    recording = parallel_analysis.analyze_ahead(measured(lab, a="analyze", b="lambda *_: 1 / 0"))
    assert recording.analyzed["demo.a"].findings[0].value == 100
    with pytest.raises(MicrobenchError, match=r"analyze\(\) of demo.b failed \(ZeroDivisionError"):
        _ = recording.findings


@pytest.mark.slow
def test_a_worker_that_dies_only_costs_time(lab):
    dies = f"lambda *given: analyze(*given) if os.getpid() == {os.getpid()} else os._exit(1)"
    recording = parallel_analysis.analyze_ahead(measured(lab, a=dies, b=dies))
    assert [finding.value for finding in recording.findings] == [100] * 8
