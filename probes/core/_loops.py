"""A loop of one form, or of two in turn: its kernel, its contract and a checked run."""

import functools
import math
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from microbench import MIN_SAMPLES, Cuda, Gpu, Module, Sample, Sampling, check, looped

from ._form import LANES, MOST_CHAINS, Array, Form
from ._lowering import lowerings

RATE = "rate_results_per_cycle_per_sm"
SMS = MIN_SAMPLES  # each runs one block and gives one sample: cycles hardly vary
SAMPLING = Sampling(tolerance=0, min_samples=SMS, max_samples=SMS, warmup_limit_s=0)
FULL_BLOCK = 1024
PASSES = 2
LOOP_ALLOWANCE = 12  # the counter, the branch, and moves that bring each chain back to its first register
_PARAMETERS = "const u64* operands, u64 uniform, u64* out, float* counts, Span* spans, int passes, int iterations"


@dataclass(frozen=True)
class Loop:
    forms: tuple[Form, ...]
    chains: int  # of each form
    steps: int  # of each chain in one trip
    trips: int
    threads: int

    @property
    def kernel(self) -> str:
        return f"{'_with_'.join(form.key for form in self.forms)}_{self.chains}x{self.steps}"

    @property
    def definition(self) -> str:
        first, second = [*(form.key for form in self.forms), "NoForm"][:2]
        run = f"run<{first}, {second}, {self.chains}, {self.steps}, {int(len(self.forms) > 1)}>"
        head = f'extern "C" __global__ void __launch_bounds__({FULL_BLOCK}) {self.kernel}({_PARAMETERS})'
        return f"{head} {{\n  {run}(operands, uniform, out, counts, spans, passes, iterations);\n}}"

    @property
    def contract(self) -> Any:
        lowered, count = [lowerings()[form.name] for form in self.forms], self.chains * self.steps
        step = sum((Counter(each.counts) for each in lowered), Counter[str]())
        others = LOOP_ALLOWANCE + count * sum(each.spare for each in lowered)
        return looped({name: times * count for name, times in step.items()}, others=others, depth=self.steps)

    @property
    def timed_steps(self) -> int:
        """Of each form, in one thread."""
        return self.chains * self.steps * self.trips

    @property
    def depth(self) -> int:
        """The steps of each chain over both passes."""
        return self.steps * (1 + self.trips)


@functools.cache
def _header(loops: tuple[Loop, ...]) -> str:
    forms = dict.fromkeys(form for loop in loops for form in loop.forms)
    return "\n".join([*(form.definition for form in forms), *dict.fromkeys(loop.definition for loop in loops)])


def code_for(loops: Iterable[Loop], beside: tuple[Loop, ...]) -> Cuda:
    """One cubin holds all of `beside`, since the compiler and the disassembler are slow to start."""
    source = Cuda("_chains.cu").with_header("forms.cuh", _header(beside))
    return source.expect(**{loop.kernel: loop.contract for loop in loops})


def block_cycles(gpu: Gpu, spans: Any, threads: int) -> Array:
    """For each block, from its first warp's begin to its last warp's end."""
    read = gpu.read_spans(spans)
    sms, begins, ends = (each.reshape(-1, threads // LANES) for each in (read.sm, read.begin_cycle, read.end_cycle))
    check(len(set(sms[:, 0])) == len(sms), "two blocks shared an SM")
    return np.asarray(ends.max(1) - begins.min(1))


def run(gpu: Gpu, code: Module, loop: Loop) -> Array:
    """Each SM's cycles, once every thread's results have been checked."""
    blocks, planes = min(SMS, gpu.device.sm_count), len(loop.forms) * loop.chains + (len(loop.forms) == 1)
    shape = (planes, blocks * loop.threads // LANES, LANES)
    rows = np.concatenate([form.inputs().astype(np.uint64) for form in (loop.forms[0], loop.forms[-1])]).ravel()
    operands = gpu.keep("operands", lambda: gpu.empty(rows.size, np.uint64))
    out = gpu.keep("results", lambda: gpu.empty(2 * MOST_CHAINS * SMS * FULL_BLOCK, np.uint64))[: math.prod(shape)]
    spans = gpu.keep(("spans", loop.threads), lambda: gpu.spans(shape[1]))
    tallies = gpu.keep(("tallies", loop.threads), lambda: gpu.empty(shape[1], np.float32))
    operands.set(rows)
    gpu.poison(out)
    gpu.poison(tallies)
    uniform = int(loop.forms[0].uniform[0])
    code.launch(loop.kernel, blocks, loop.threads, operands, uniform, out, tallies, spans, PASSES, loop.trips)
    cycles = block_cycles(gpu, spans, loop.threads)
    check((tallies.get() == 1 + loop.trips).all(), f"a warp of {loop.kernel} did not make its {loop.trips} trips")
    found = out.get().reshape(shape)
    if len(loop.forms) == 1:
        check_results(loop.forms[0], found[-1:], 1)
    for index, form in enumerate(loop.forms):
        check_results(form, found[index * loop.chains :][: loop.chains], loop.depth)
    return cycles


def by_sm(gpu: Gpu, metrics: dict[str, Array]) -> Iterator[Sample]:
    """A sample for each SM of the last launch, all at its clock."""
    clock_mhz = round(gpu.conditions()["clock_mhz"])
    for values in zip(*metrics.values(), strict=True):
        gpu.note_clock(clock_mhz)
        yield {name: round(value, 3) for name, value in zip(metrics, values, strict=True)}


def check_results(form: Form, found: Array, steps: int) -> None:
    """`found` is by chain, warp and lane."""
    words, expected = found.astype(form.word), form.after(steps)[: len(found), None]
    wrong = np.argwhere(~form.agrees(words, expected))
    chain, warp, lane = wrong[0] if len(wrong) else (0, 0, 0)
    check(
        not len(wrong),
        f"{form.name} is wrong in {len(wrong)} of {words.size} results after {steps} steps: lane {lane} of chain "
        f"{chain} holds {words[chain, warp, lane]:#x} where the host has {expected[chain, 0, lane]:#x}",
    )
