"""A simulated SM with known parameters, which replaces the GPU in tests of the probes."""

import itertools
from types import SimpleNamespace
from unittest import mock

import numpy as np

from microbench import Sequences, assembly
from microbench.families.sm_core import issue_model
from microbench.families.sm_core.issue_policies import least_advanced
from microbench.families.sm_core.parameters import Parameters, QueueTiming
from microbench.families.sm_core.sequences import Outcome
from probes.core import _sequences
from probes.core._sass_reference import execute
from tests.planted import DEVICE, table

PIPES = {
    **dict.fromkeys(["FADD", "FMUL", "FFMA"], "either half of FMA"),
    "IMAD": "heavy half of FMA",
    **dict.fromkeys(["HADD2", "HFMA2"], "both halves of FMA"),
    **dict.fromkeys(["IADD3", "LOP3", "SHF", "FMNMX", "MOV", "CS2R"], "ALU"),
    **dict.fromkeys(["DADD", "DMUL", "DFMA"], "FP64"),
}
CORE = Parameters(
    sub_cores=4,
    policy="greedy, then youngest",
    yield_cycles=1,
    zero_stall_cycles=20,
    banks=2,
    reuse=True,
    pipes=PIPES,
    pipe_cycles=2,
    queues={
        "LDS": QueueTiming(3, 12, 7, 20),
        "LDG": QueueTiming(5, 20, 9, 40),
        "POPC": QueueTiming(6, 10, 11, 15),
    },
    shared_intervals={"LDS": {2: 3, 3: 4, 4: 6}, "LDG": {2: 5, 3: 5, 4: 5}},
)


def planted_samples(module, core=CORE, *, noise=False, break_tie=least_advanced, profile="full"):
    """Run a probe's real `measure`, with its clock reads simulated on `core`, or random if `noise` is true."""
    rng = np.random.default_rng(3)

    class PlantedSequences:
        SHAPE = Sequences.SHAPE

        def __init__(self, gpu, code, registers, memory):
            self.code, self.before, self.memory = code, registers, memory
            self.after = None
            self.issues = {}

        def run(self, index, warps, rounds):
            warps = tuple(warps)
            statements = assembly.parse(self.code.sequences[index])
            if self.after is None:
                self.after = execute(statements, self.before, self.memory, rounds)
            if warps not in self.issues:
                # Within a sub-core, the warps start 7 cycles apart, the youngest first.
                starts = {warp: 7 * sum(other > warp and (other - warp) % 4 == 0 for other in warps) for warp in warps}
                self.issues[warps] = [] if noise else issue_model.simulate(core, statements, starts, break_tie)
            registers = self.after[:, list(warps)]
            reads = [statement.destination for statement in statements if statement.opcode == "CS2R"]
            registers[reads] = rng.integers(1, 60, (len(reads), len(warps), 1)).cumsum(0)
            for issue in self.issues[warps]:
                if statements[issue.instruction].opcode == "CS2R":
                    registers[statements[issue.instruction].destination, warps.index(issue.warp)] = (
                        issue.cycle - 9
                    ) % 2**32
            return Outcome(registers, np.array(warps))

    operands = _sequences.random_operands(rng)
    gpu = SimpleNamespace(keep=lambda key, make: operands)
    with mock.patch.object(_sequences, "Sequences", PlantedSequences):
        return table(
            (point, itertools.islice(module.measure(gpu, module.build(point), point), 6))
            for point in module.PROBE.points(DEVICE, profile)
        )


def findings_of(module, samples):
    return {finding.name: finding for finding in module.analyze(samples, DEVICE)}
