"""A core of known build in the place of the card, so that the probes' own sequences and analyses can be tested."""

import itertools
from types import SimpleNamespace
from unittest import mock

import numpy as np

from microbench import Sequences, assembly
from microbench.families.sm_core import issue_model
from microbench.families.sm_core.issue_policies import least_advanced
from probes.core import _cases
from probes.core._reference import execute
from tests.planted import DEVICE, table

PIPES = {
    **dict.fromkeys(["FADD", "FMUL", "FFMA"], "either half of FMA"),
    "IMAD": "heavy half of FMA",
    **dict.fromkeys(["HADD2", "HFMA2"], "both halves of FMA"),
    **dict.fromkeys(["IADD3", "LOP3", "SHF", "FMNMX", "MOV", "CS2R"], "ALU"),
    **dict.fromkeys(["DADD", "DMUL", "DFMA"], "FP64"),
}
CORE = issue_model.Parameters(
    sub_cores=4,
    policy="greedy, then youngest",
    yield_cycles=1,
    zero_stall_cycles=20,
    banks=2,
    reuse=True,
    pipes=PIPES,
    pipe_cycles=2,
    queued={
        "LDS": issue_model.Queued(3, 12, 7, 20),
        "LDG": issue_model.Queued(5, 20, 9, 40),
        "POPC": issue_model.Queued(6, 10, 11, 15),
    },
    shared_intervals={"LDS": {2: 3, 3: 4, 4: 6}, "LDG": {2: 5, 3: 5, 4: 5}},
)


def planted_samples(module, core=CORE, *, noise=False, settle=least_advanced, profile="full"):
    """The probe's own `measure`, with its clock reads simulated on `core`, or drawn at random."""
    rng = np.random.default_rng(3)

    class PlantedSequences:
        SHAPE = Sequences.SHAPE

        def __init__(self, gpu, code, registers, memory):
            self.code, self.known = code, {}
            self.before, self.memory = registers, memory

        def run(self, index, warps, rounds):
            warps = tuple(warps)
            statements = assembly.parse(self.code.sequences[index])
            if None not in self.known:
                self.known[None] = execute(statements, self.before, self.memory, rounds)
            if warps not in self.known:
                starts = {warp: 7 * sum(other > warp and (other - warp) % 4 == 0 for other in warps) for warp in warps}
                self.known[warps] = [] if noise else issue_model.simulate(core, statements, starts, settle)
            registers = self.known[None][:, list(warps)]
            reads = [statement.target for statement in statements if statement.opcode == "CS2R"]
            registers[reads] = rng.integers(1, 60, (len(reads), len(warps), 1)).cumsum(0)
            for issue in self.known[warps]:
                if statements[issue.place].opcode == "CS2R":
                    registers[statements[issue.place].target, warps.index(issue.warp)] = (issue.cycle - 9) % 2**32
            return registers, np.array(warps)

    operands = _cases.operands(rng)
    gpu = SimpleNamespace(keep=lambda key, make: operands)
    with mock.patch.object(_cases, "Sequences", PlantedSequences):
        return table(
            (point, itertools.islice(module.measure(gpu, module.build(point), point), 6))
            for point in module.PROBE.points(DEVICE, profile)
        )


def findings_of(module, samples):
    return {finding.name: finding for finding in module.analyze(samples, DEVICE)}
