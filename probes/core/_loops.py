"""A timed loop of one instruction form, or of two that alternate, with its kernel, its contract and a checked run."""

import functools
import math
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from microbench import MIN_SAMPLES, Cuda, Gpu, Module, Sample, Sampling, check, looped

from ._form import LANES, MAX_CHAINS, Array, Form
from ._lowering import lowerings

RATE = "rate_results_per_cycle_per_sm"
SMS = MIN_SAMPLES  # each SM runs one block and gives one sample, which is enough since cycle counts hardly vary
SAMPLING = Sampling(tolerance=0, min_samples=SMS, max_samples=SMS, warmup_limit_s=0)
FULL_BLOCK = 1024
PASSES = 2
LOOP_ALLOWANCE = 12  # instructions for the loop counter, the branch, and moves that return each chain to its register
_PARAMETERS = "const u64* operands, u64 uniform, u64* out, float* counts, Span* spans, int passes, int iterations"


@dataclass(frozen=True)
class Loop:
    forms: tuple[Form, ...]
    chains: int  # of each form
    steps: int  # of each chain per iteration
    iterations: int
    threads: int

    @property
    def kernel(self) -> str:
        return f"{'_with_'.join(form.key for form in self.forms)}_{self.chains}x{self.steps}"

    @property
    def definition(self) -> str:
        paired = len(self.forms) > 1
        second = self.forms[1].key if paired else "NoForm"
        run = f"run<{self.forms[0].key}, {second}, {self.chains}, {self.steps}, {int(paired)}>"
        head = f'extern "C" __global__ void __launch_bounds__({FULL_BLOCK}) {self.kernel}({_PARAMETERS})'
        return f"{head} {{\n  {run}(operands, uniform, out, counts, spans, passes, iterations);\n}}"

    @property
    def contract(self) -> Any:
        steps = self.chains * self.steps
        counts = Counter[str]()
        others = LOOP_ALLOWANCE
        for form in self.forms:
            lowering = lowerings()[form.name]
            counts.update({mnemonic: count * steps for mnemonic, count in lowering.counts.items()})
            others += lowering.spare * steps
        return looped(dict(counts), others=others, depth=self.steps)

    @property
    def timed_steps(self) -> int:
        """The number of timed steps of each form in one thread."""
        return self.chains * self.steps * self.iterations

    @property
    def depth(self) -> int:
        """The number of steps in each chain, including the warm-up pass."""
        return self.steps * (1 + self.iterations)


@functools.cache
def _header(loops: tuple[Loop, ...]) -> str:
    forms = dict.fromkeys(form for loop in loops for form in loop.forms)
    return "\n".join([*(form.definition for form in forms), *dict.fromkeys(loop.definition for loop in loops)])


def code_for(loops: Iterable[Loop], cubin_loops: tuple[Loop, ...]) -> Cuda:
    """Put `loops` under contract in a cubin that holds all `cubin_loops`, since the compiler is slow to start."""
    source = Cuda("_chains.cu").with_header("forms.cuh", _header(cubin_loops))
    return source.expect(**{loop.kernel: loop.contract for loop in loops})


def block_cycles(gpu: Gpu, spans: Any, threads: int) -> Array:
    """Return each block's cycles, from its earliest warp's begin to its latest warp's end."""
    warps = gpu.read_spans(spans)
    shape = -1, threads // LANES
    sms, begins, ends = (column.reshape(shape) for column in (warps.sm, warps.begin_cycle, warps.end_cycle))
    check(len(set(sms[:, 0])) == len(sms), "two blocks shared an SM")
    return np.asarray(ends.max(1) - begins.min(1))


def run(gpu: Gpu, code: Module, loop: Loop) -> Array:
    """Run a loop, check every thread's results, and return each SM's cycles."""
    blocks = min(SMS, gpu.device.sm_count)
    planes = len(loop.forms) * loop.chains
    if len(loop.forms) == 1:
        planes += 1  # for the result of a single step
    shape = (planes, blocks * loop.threads // LANES, LANES)
    rows = np.concatenate([form.inputs().astype(np.uint64) for form in (loop.forms[0], loop.forms[-1])]).ravel()
    operands = gpu.keep("operands", lambda: gpu.empty(rows.size, np.uint64))
    out = gpu.keep("results", lambda: gpu.empty(2 * MAX_CHAINS * SMS * FULL_BLOCK, np.uint64))[: math.prod(shape)]
    spans = gpu.keep(("spans", loop.threads), lambda: gpu.spans(shape[1]))
    counts = gpu.keep(("counts", loop.threads), lambda: gpu.empty(shape[1], np.float32))
    operands.set(rows)
    gpu.poison(out)
    gpu.poison(counts)
    uniform = int(loop.forms[0].uniform[0])
    code.launch(loop.kernel, blocks, loop.threads, operands, uniform, out, counts, spans, PASSES, loop.iterations)
    cycles = block_cycles(gpu, spans, loop.threads)
    check(
        (counts.get() == 1 + loop.iterations).all(),
        f"a warp of {loop.kernel} did not run its {loop.iterations} iterations",
    )
    actual = out.get().reshape(shape)
    if len(loop.forms) == 1:
        check_results(loop.forms[0], actual[-1:], 1)
    for index, form in enumerate(loop.forms):
        check_results(form, actual[index * loop.chains :][: loop.chains], loop.depth)
    return cycles


def samples_per_sm(gpu: Gpu, metrics: dict[str, Array]) -> Iterator[Sample]:
    """Yield one sample for each SM of the last launch, all with that launch's clock rate."""
    clock_mhz = round(gpu.conditions()["clock_mhz"])
    for values in zip(*metrics.values(), strict=True):
        gpu.set_sample_clock(clock_mhz)
        yield {name: round(value, 3) for name, value in zip(metrics, values, strict=True)}


def check_results(form: Form, actual: Array, steps: int) -> None:
    """Check results, which are indexed by chain, warp and lane, against the CPU reference."""
    words = actual.astype(form.word_dtype)
    expected = form.words_after(steps)[: len(actual), None]
    wrong = np.argwhere(~form.matches(words, expected))
    chain, warp, lane = wrong[0] if len(wrong) else (0, 0, 0)
    check(
        not len(wrong),
        f"{form.name} is wrong in {len(wrong)} of {words.size} results after {steps} steps: lane {lane} of chain "
        f"{chain} holds {words[chain, warp, lane]:#x} where the CPU reference has {expected[chain, 0, lane]:#x}",
    )
