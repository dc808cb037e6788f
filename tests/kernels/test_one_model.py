"""The simulator and `models.sm_core` have the same parameters and rules, so they time the same programs alike."""

from dataclasses import replace

import numpy as np
import pytest

import microbench
from microbench.families.sm_core import assembly, issue_model
from microbench.kernels.emulator import tracing
from microbench.kernels.launch import SassLine
from microbench.kernels.occupancy import Occupancy
from microbench.kernels.prediction import running, setting
from microbench.kernels.prediction.parameters import card_for
from microbench.kernels.prediction.timings import timings_of
from microbench.kernels.program import decode
from microbench.kernels.simulator import state as t
from microbench.kernels.simulator.engine import simulate
from microbench.store.folder import Store
from tests.conftest import ROOT


@pytest.fixture(scope="module")
def card():
    return card_for("h200", None)


@pytest.fixture(scope="module")
def programs():
    """The random programs of `core.model`, as they were disassembled, without their reads of the clock."""
    result = Store(ROOT / "reports").current("h200@shipped")["core.model"].load()
    listings = [assembly.parse("\n".join(point.listings[0].sass)) for point in result.points[::3]]
    return [[statement for statement in listing if statement.opcode != "CS2R"] for listing in listings]


def simulated_cycles(card, statements, warps):
    code = [SassLine(statement.text, f"{statement.control.encode():032x}") for statement in statements]
    records = decode(code, {}, ()).records
    program = timings_of(code, records, np.arange(len(code)), card)
    words = []
    for pc, kind in enumerate(program["kind"]):
        words += [pc | 1 << tracing.FOLLOWING_SHIFT, 1] if kind == t.LOAD else [pc]
    traces, nothing = np.zeros(1, t.TRACE), np.zeros(0, np.int64)
    traces["ends"] = len(words)
    rest = np.zeros(1, np.int64), nothing, nothing, np.zeros(1, np.uint8), np.zeros(1, t.ARRAY)
    work = t.Work(program, np.array(words, np.uint32), traces, *rest)
    record = np.zeros(1, t.CARD)
    for name, value in setting.on_sm(card, Occupancy({"threads": 1}, 32 * warps, warps, 0, 1, 1)).items():
        record[name] = round(value)
    record["sm_count"], record["budget"], record["turnaround"], record["warp_start"] = 1, t.NEVER, 0, 0
    machine = running.empty_machine(work, record[0])
    simulate(work, machine, record)
    return machine.warps["issued"].max() + 1


def core_cycles(card, statements, warps):
    return max(issue.cycle for issue in issue_model.simulate(card.core, statements, dict.fromkeys(range(warps), 0))) + 1


def test_they_are_built_from_the_same_parameters(card):
    assert card.core == microbench.models.sm_core("h200").parameters


@pytest.mark.parametrize("warps", [1, 8, 16])
def test_arithmetic_takes_the_same_cycles_in_both(card, programs, warps):
    for statements in programs:
        arithmetic = [
            replace(one, control=replace(one.control, wait=())) for one in statements if one.opcode in card.core.pipes
        ]
        assert simulated_cycles(card, arithmetic, warps) == core_cycles(card, arithmetic, warps)


def test_programs_with_loads_differ_by_less_than_the_core_models_own_error(card, programs):
    ratios = [
        simulated_cycles(card, one, warps) / core_cycles(card, one, warps) for one in programs for warps in (1, 8)
    ]
    assert 100 * np.abs(np.subtract(ratios, 1)).mean() < microbench.models.sm_core("h200").error_percent
