"""The emulator against an H200, one instruction form at a time: outputs bit for bit, and executed instructions."""

import json
import re
from collections import Counter

import pytest

from microbench.kernels.emulator import state
from microbench.kernels.machine import BlockStoppedError
from microbench.toolchain import sass
from tests.kernels.conformance import running
from tests.kernels.conformance.cases import cases, modules

COUNTERS = json.loads(running.RECORDING.with_name("conformance_counters_h200.json").read_text())
NOT_EMULATED = "shfl_across_branches"
# Their compare-and-swap loops retry as often as timing makes them.
CONTENDED = re.compile(r"contended_shared_.*|.*cas_loop")
EXACT_PIPES = ("alu", "fma", "fp64", "xu", "tensor")


@pytest.fixture
def emulated(monkeypatch, h200):
    """Emulate a case, with its module disassembled once. nvdisasm would take half a second for each kernel."""
    whole_listing = sass.cached_listing

    def run(case):
        listing = whole_listing(running.cubin_of(case.module), "--print-line-info-inline")
        start = listing.index(f".section\t.text.{case.kernel},")
        monkeypatch.setattr(sass, "cached_listing", lambda *_: listing[start:].partition("//-----")[0])
        return running.emulated(case, h200)

    return run


@pytest.mark.parametrize("module", modules())
def test_outputs_and_instruction_counts_equal_the_cards(module, emulated):
    recorded = running.recorded_digests()
    for case in (case for case in cases() if case.module == module and case.kernel != NOT_EMULATED):
        output, machine, run = emulated(case)
        assert running.digest(output) == recorded[case.kernel], case.kernel
        assert not (run.problems[:, state.KIND] != state.UNWRITTEN).any(), case.kernel
        if case.kernel in COUNTERS and not CONTENDED.fullmatch(case.kernel):
            counted, executed = COUNTERS[case.kernel], run.counts[:, state.EXECUTED]
            assert executed.sum() == pytest.approx(counted["instructions"], rel=0.02), case.kernel
            by_pipe = Counter()
            for pc, count in zip(run.executed, executed, strict=True):
                by_pipe[machine.program.pipes[pc]] += count
            for pipe in EXACT_PIPES:
                assert by_pipe[pipe] == pytest.approx(counted[f"instructions_{pipe}"], rel=0.02), (case.kernel, pipe)


def test_a_shuffle_between_two_branches_is_refused(emulated):
    with pytest.raises(BlockStoppedError) as stopped:
        emulated(next(case for case in cases() if case.kernel == NOT_EMULATED))
    assert stopped.value.status == state.SPLIT_COLLECTIVE
