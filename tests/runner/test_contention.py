"""Contention from another process on the card: how it is detected, and what it changes."""

import dataclasses
import shutil

import pytest

import microbench
from microbench import GiB
from microbench.core.contention import card_sharing
from microbench.core.result import Contention
from tests import command
from tests.comparison.stores import run_again, small_store
from tests.conftest import STEADY

QUIET, TIME_SLICED = [0.1, 1.0], [0.1, 2404.0, 0.1]


def contended(result):
    return dataclasses.replace(result, contention=Contention(TIME_SLICED))


@pytest.mark.parametrize(
    ("contention", "device", "state"),
    [
        (Contention(QUIET, 0, 3 * 2**20, 0), {}, "exclusive"),
        (Contention(QUIET), {}, "exclusive"),
        (Contention(TIME_SLICED, 0, 0, 0), {}, "shared"),  # a container hides the process
        (Contention(QUIET, 1, 0, 0), {}, "unknown"),
        (Contention(QUIET, None, GiB, 0), {}, "unknown"),
        (Contention(QUIET, None, 0, 40), {}, "unknown"),
        (Contention(QUIET, 0, 0, 0), {"mps": True}, "unknown"),
        (Contention(QUIET, 0, 0, 40), {"mps": True}, "shared"),
        (Contention(QUIET, 0, 0, 0), {"mig": True}, "unknown"),
        (Contention([]), {}, "unknown"),
        (None, {}, "unknown"),
    ],
)
def test_the_evidence_classifies_a_card_as_exclusive_shared_or_unknown(tmp_path, contention, device, state):
    result = small_store(tmp_path, ["latency.dsm"], ["h100"]).results("h100")[0].load()
    run = dataclasses.replace(result.run, device=dataclasses.replace(result.device, **device))
    assert card_sharing(dataclasses.replace(result, run=run, contention=contention)).state == state


@pytest.mark.slow
def test_brief_contention_flags_only_that_probe_and_resuming_repeats_it(lab):
    body = 'gpu.gap_us = 2400.0 if os.environ.get("CONTENDED") and point.size_bytes == 2 else 1.0\ntime.sleep(0.05)\n'
    lab.add("contended", body + STEADY, options="axes=lambda device: dict(size_bytes=[1, 2, 3])")
    lab.add("zquiet")
    done = command.microbench("run", "demo", *lab.options, double=True, env={"CONTENDED": "1"})
    assert done.returncode == 1
    assert [note for note in done.stderr.splitlines() if "Another process" in note and "demo.contended" in note]
    results = microbench.load("test-card", **lab.locations)
    assert results["demo.contended_gbps"].value == 100
    assert [finding.contended for finding in results.recording.findings] == [True, False]

    assert command.microbench("run", "demo", "--resume", *lab.options, double=True).returncode == 0
    assert [probe for probe, _ in lab.attempts()] == ["demo.contended", "demo.zquiet", "demo.contended"]
    assert not microbench.load("test-card", **lab.locations).notes


def test_a_finding_derived_from_a_contended_result_is_flagged_too(tmp_path):
    store = small_store(tmp_path, ["core.pipes", "core.instructions", "core.sub_cores"], ["h100"])
    clean = store.current("h100")["core.pipes"].folder
    run_again(store, {"core.pipes": contended})
    shutil.rmtree(clean)
    results = microbench.load("h100", store=store.root)
    assert "core.pipes" in results["core.ffma_latency_cycles"].conditions[0]
    assert not results["core.sub_cores_count"].contended


def test_a_contended_run_gets_no_verdict(tmp_path):
    store = small_store(tmp_path, ["latency.dsm"], ["h100"])
    run_again(store, {"latency.dsm": contended})
    changes = microbench.compare("h100@previous h100@latest", store=store.root).table("changes")
    assert set(changes["verdict"]) == {"not compared"}
    assert changes["reason"].str.contains("another process").all()
