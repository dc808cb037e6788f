"""Tests of the control bits that are inferred for lines that have none, on a simulated SM."""

import itertools
import re
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from microbench import MicrobenchError, assembly
from microbench.families.sm_core.control_inference import Latencies, with_control_bits
from microbench.models import ExtrapolationWarning, SmCore
from probes.core._programs import program
from tests.families.sm_core.planted import CORE, PIPES


def planted_latency(producer_pipe, consumer_pipe):
    if producer_pipe == "FP64":
        return 9
    return 3 if producer_pipe == consumer_pipe else 5


LATENCIES = Latencies(
    PIPES,
    {
        (producer, consumer): planted_latency(producer, consumer)
        for producer, consumer in itertools.product(set(PIPES.values()), repeat=2)
    },
    scoreboard=2,
    depbar=4,
)
MODEL = SmCore("planted", "", 0, CORE, LATENCIES)


def inferred_bits(*lines):
    statements, _ = with_control_bits(assembly.parse("\n".join(lines)), LATENCIES)
    return [str(statement.control) for statement in statements]


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (["FADD R0, R2, R3", "FADD R1, R2, R3"], ["stall=1", "stall=1"]),
        (["FADD R0, R2, R3 ;", "FADD R1, R0, R3 ;"], ["stall=3", "stall=1"]),
        (["FADD R0, R2, R3", "NOP", "MOV R1, R0"], ["stall=1", "stall=4", "stall=1"]),
        (["DADD R0, R2, R4", "MOV R6, R1"], ["stall=9", "stall=1"]),
        (["DADD R0, R2, R4", "MOV R1, R6"], ["stall=7", "stall=1"]),
        (["MOV R3, R6", "LDG.E R4, [R2.64]"], ["stall=5", "stall=1"]),
        (["LDS R1, [R2]", "MOV R0, R1", "MOV R3, R1"], ["stall=2 write=0", "stall=1 wait=0", "stall=1"]),
        (["POPC R1, R2", "MOV R2, R3"], ["stall=2 read=0", "stall=1 wait=0"]),
        (["LDS R1, [R2]", "MOV R1, R3"], ["stall=2 write=0", "stall=1 wait=0"]),
        (
            ["LDG R1, [R2]", "LDS R3, [R4]", "MOV R5, R3", "MOV R6, R1"],
            ["stall=1 write=1", "stall=2 write=0", "stall=1 wait=0", "stall=1 wait=1"],
        ),
        # Explicit fields are kept, and the others are inferred around them.
        (["LDS R1, [R2] ; write=4", "MOV R0, R1"], ["stall=2 write=4", "stall=1 wait=4"]),
        (["LDS R1, [R2]", "MOV R0, R1 ; wait=3"], ["stall=2 write=3", "stall=1 wait=3"]),
        (["FADD R0, R2, R3", "NOP ; stall=1", "FADD R1, R0, R3"], ["stall=2", "stall=1", "stall=1"]),
        (
            ["LDS R1, [R2] ; write=0", "LDS R3, [R2] ; write=0", "DEPBAR.LE SB0, 0x1", "MOV R4, R1", "MOV R5, R3"],
            ["stall=1 write=0", "stall=1 write=0", "stall=4", "stall=1", "stall=1 wait=0"],
        ),
    ],
)
def test_each_kind_of_dependence_gets_the_minimum_guard(lines, expected):
    assert inferred_bits(*lines) == expected


@pytest.mark.parametrize(
    "sequence",
    [
        "FADD R0, R2, R3 ; stall=1\nFADD R1, R0, R3 ; stall=1",
        "FADD R0, R2, R3 ; stall=1\nFADD R1, R0, R3",
        "LDS R0, [R2] ; write=0\nFADD R1, R0, R3 ; stall=1",
    ],
)
def test_unsafe_explicit_bits_are_timed_unchanged_and_reported(sequence):
    timing = MODEL.predict(sequence)
    assert (timing.cycles, timing.inferred, timing.unguarded) == (2, 0, ("FADD R1, R0, R3",))
    assert "FADD R1, R0, R3" in repr(timing)


def test_more_loads_than_scoreboards_are_all_waited_for_without_delaying_the_first_uses():
    loads, uses = ([form.format(10 + index) for index in range(12)] for form in ("LDG R{}, [R2]", "MOV R0, R{}"))
    cycles = MODEL.predict("\n".join(loads + uses)).issues["cycle"].tolist()
    arrivals = [CORE.queues["LDG"].result + index * CORE.queues["LDG"].interval for index in range(12)]
    assert cycles[12:17] == arrivals[:5]
    assert all(cycle >= arrival for cycle, arrival in zip(cycles[12:], arrivals, strict=True))


@given(st.integers(0, 10**6))
def test_a_listing_keeps_its_bits_and_without_them_no_result_is_read_before_it_is_ready(seed):
    listed = assembly.parse(program(seed))
    assert with_control_bits(listed, LATENCIES) == (listed, [])
    issues = MODEL.predict(re.sub(";.*", "", program(seed))).issues
    written = {}
    for statement, cycle in zip(assembly.parse("\n".join(issues["instruction"])), issues["cycle"], strict=True):
        for producer, issued in (written[read.register] for read in statement.reads if read.register in written):
            queued = CORE.queues.get(producer)
            assert cycle - issued >= (queued.result if queued else LATENCIES.between(producer, statement.opcode))
        written |= dict.fromkeys(statement.written, (statement.opcode, cycle))


def test_without_recorded_latencies_only_explicit_bits_are_timed():
    model = replace(MODEL, latencies=None)
    assert model.predict("NOP ; stall=3\nNOP ; stall=1").cycles == 4
    with pytest.raises(MicrobenchError, match=r"run core"):
        model.predict("FADD R0, R0, R1\nFADD R0, R0, R1")


def test_code_is_marked_beyond_the_nearest_cache_and_refused_beyond_prefetching():
    model = replace(MODEL, cached_bytes=160, prefetched_bytes=320)
    assert not model.predict("NOP\n" * 10).extrapolated
    with pytest.warns(ExtrapolationWarning, match="instruction cache"):
        assert model.predict("NOP\n" * 20).extrapolated
    with pytest.raises(MicrobenchError, match=r"instruction cache.*at most 20 "):
        model.predict("NOP\n" * 21)
