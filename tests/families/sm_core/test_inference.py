"""Tests of the core family's analyses, on simulated SMs with known parameters and on pure noise."""

import itertools
import random
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from microbench import MicrobenchError
from microbench.families.sm_core.issue_policies import POLICIES
from microbench.families.sm_core.parameters import Parameters, QueueTiming
from probes.core import (
    banks,
    counters,
    dispatch,
    model,
    queues,
    reuse,
    scheduler,
    stalls,
    sub_cores,
    write_port,
    yielding,
)
from tests.families.sm_core.planted import CORE, PIPES, findings_of, planted_samples
from tests.planted import DEVICE

TIMED = (sub_cores, scheduler, yielding, banks, reuse, dispatch, queues)


def values(module, core=CORE, **options):
    findings = findings_of(module, planted_samples(module, core, **options))
    return {name.removeprefix("core."): finding.meaning or finding.value for name, finding in findings.items()}


@pytest.fixture(scope="module")
def findings():
    return {name: finding for module in TIMED for name, finding in findings_of(module, planted_samples(module)).items()}


def test_the_experiments_together_recover_the_planted_core(findings):
    assert Parameters.from_findings(findings) == CORE


def test_a_finding_that_is_not_a_whole_number_of_cycles_gives_no_model(findings):
    name = "core.lds_interval_cycles"
    with pytest.raises(MicrobenchError, match=r"lds_interval_cycles is 2\.5"):
        Parameters.from_findings(findings | {name: replace(findings[name], value=2.5, low=2.5, high=2.5)})


def test_the_model_has_no_error_on_its_own_core_and_each_mechanism_matters(findings):
    samples = planted_samples(model, profile="quick")
    samples["sass"] = samples["program"].map(model.batch_of(model.FIRST_SEED // model.BATCH).text)
    errors = findings_of(model, model.derive(samples, DEVICE, findings))
    assert errors.pop("core.model_programs_count").value == model.BATCH
    exact = {name for name, error in errors.items() if error.value == 0}
    assert exact == {f"core.model{part}_mape_percent" for part in ("", "_one_warp", "_several_warps")}

    lacking = findings_of(model, model.derive(samples, DEVICE, {}))["core.model_mape_percent"]
    assert (lacking.value, "is not recorded" in lacking.reason) == (None, True)


@pytest.mark.parametrize("policy", POLICIES)
def test_each_candidate_policy_is_distinguished_from_all_the_others(policy):
    measured = values(scheduler, replace(CORE, policy=policy), break_tie=random.Random(0).choice)
    assert measured["issue_policy_choice"] == policy
    assert measured["greedy_scheduler_choice"] == ("yes" if policy.startswith("greedy") else "no")


def test_ties_are_attributed_to_age_only_if_age_decides_most():
    def to_younger(share):
        uniform = random.Random(1).random
        core = replace(CORE, policy="greedy, then one that has not yielded")
        samples = planted_samples(scheduler, core, break_tie=lambda tied: tied[-1] if uniform() < share else tied[0])
        return findings_of(scheduler, samples)["core.open_choice_to_younger_percent"]

    assert 40 < to_younger(0.5).value < 60 < 80 < to_younger(0.9).low


@pytest.mark.parametrize(("planted", "expected"), [(1, 1), (2, 2), (8, 8), (16, None)])
def test_other_numbers_of_sub_cores_are_found_while_any_two_warps_share_one(planted, expected):
    assert values(sub_cores, replace(CORE, sub_cores=planted))["sub_cores_count"] == expected


@pytest.mark.parametrize(
    ("changes", "expected"), [({"banks": 4}, (4, 1)), ({"banks": 8}, (8, 1)), ({"bank_reads": 2}, (None, None))]
)
def test_other_register_files_are_found_or_inconclusive(changes, expected):
    measured = values(banks, replace(CORE, **changes))
    assert (measured["register_banks_count"], measured["bank_reads_per_cycle_count"]) == expected


def test_a_core_without_a_reuse_cache_saves_nothing():
    assert set(values(reuse, replace(CORE, reuse=False)).values()) == {0}


def test_a_moved_instruction_is_found_and_a_moved_example_invalidates_every_answer():
    moved = values(dispatch, replace(CORE, pipes=PIPES | {"FMNMX": "heavy half of FMA"}, fp64_step=2))
    assert (moved["fmnmx_pipe_choice"], moved["fp64_issue_step_cycles"]) == ("heavy half of FMA", 2)
    invalid = values(dispatch, replace(CORE, pipes=PIPES | {"IMAD": "ALU"}))
    assert {value for name, value in invalid.items() if name.endswith("_choice")} == {None}


@pytest.mark.parametrize("module", [sub_cores, scheduler, banks, dispatch, queues], ids=lambda module: module.__name__)
def test_pure_noise_gives_no_structure(module):
    structure = {name: value for name, value in values(module, noise=True).items() if not name.endswith("_cycles")}
    assert set(structure.values()) == {None}


def test_a_late_load_is_found_only_against_a_steady_control():
    def delay(samples):
        return findings_of(write_port, samples)["core.load_slip_cycles"].value

    samples = planted_samples(write_port, replace(CORE, queues={**CORE.queues, "LDS": QueueTiming(2, 0, 5, 30)}))
    conflict = (samples["distance"] == 17) & (samples["banks"] == "same bank")
    assert (delay(samples), delay(samples.assign(load_cycles=samples["load_cycles"] + 2 * conflict))) == (None, 2)
    often = (samples["distance"] > 14) & (samples["banks"] == "same bank")
    assert delay(samples.assign(load_cycles=samples["load_cycles"] + often)) is None
    assert delay(planted_samples(write_port, noise=True)) is None


def values_with_correctness(module, is_correct):
    """Return a probe's values for samples in which `is_correct(point, stall)` says whether each result is correct."""
    stall_counts = stalls.STALLS if module is stalls else [0]
    rows = []
    for (index, point), sample, stall in itertools.product(
        enumerate(module.PROBE.points(DEVICE)), range(6), stall_counts
    ):
        percent = 100 if is_correct(point, stall) else 0
        metrics = {"step_cycles": stall + 9, "right_percent": percent, "old_percent": 100 - percent}
        rows.append({**point, "point": index, "sample": sample, "stall": stall, **metrics})
    findings = findings_of(module, pd.DataFrame(rows))
    return {name.removeprefix("core."): finding.value for name, finding in findings.items()}


def test_a_planted_latency_is_the_minimum_stall_count():
    measured = values_with_correctness(
        stalls, lambda point, stall: stall >= 3 + 4 * (point.producer == "DMUL") + (point.banks == 1)
    )
    assert [measured[f"{name}_min_correct_stall_cycles"] for name in ("fadd", "dmul", "one_bank")] == [3, 7, 4]
    assert (measured["stall_step_cycles"], measured["early_read_old_percent"]) == (1, 100)
    gap = values_with_correctness(stalls, lambda point, stall: stall >= 3 and stall != 6)
    assert gap["fadd_min_correct_stall_cycles"] is None


def test_scoreboards_that_alias_are_not_counted():
    def is_correct(point, _):
        minimum = {
            counters.WAIT_FOR_ONE: 0,
            counters.WAIT_FOR_OTHERS: 4,
            counters.LOAD_STALL: 3,
            counters.DEPBAR_STALL: 5,
            counters.SOURCE_WAIT: 1,
        }
        return point.setting >= minimum[point.experiment]

    assert list(values_with_correctness(counters, is_correct).values()) == [4, 3, 5, 1]


@pytest.mark.parametrize("module", [stalls, counters], ids=lambda module: module.__name__)
def test_results_that_are_correct_at_random_give_no_threshold(module):
    rng = np.random.default_rng(0)
    measured = values_with_correctness(module, lambda point, stall: rng.random() < 0.5)
    assert {value for name, value in measured.items() if name.endswith(("stall_cycles", "_count", "_choice"))} == {None}
