"""Times a loop in cycles on twelve SMs, which keeps the GPU far below its power limit. Each SM gives one sample."""

from collections.abc import Iterator

import numpy as np

from microbench import Gpu, Module, Sample, Sampling, check, tensor_forms

from ._loop import Loop, LoopRunner

RATE = "rate_fma_per_cycle_per_sm"
SMS = 12
MAX_ROUNDS = 1000  # up to this, FP16 accumulators count exactly and do not overflow on random data
SAMPLING = Sampling(tolerance=0, min_samples=SMS, max_samples=SMS, warmup_limit_s=0)


def cycle_samples(gpu: Gpu, code: Module, loop: Loop, target_cycles: int) -> Iterator[Sample]:
    native = tensor_forms.is_native(code.listings[0], loop.form)
    runner = LoopRunner(gpu, code, loop, min(SMS, gpu.device.sm_count), reuse_buffers=True)
    iterations = target_cycles // int(gpu.read_spans(runner.spans).cycles.min())
    rounds = loop.unroll * int(np.clip(iterations, 4, MAX_ROUNDS // loop.unroll))
    runner.check_count(rounds)
    while True:
        runner.bind("normal", rounds)()
        spans = gpu.read_spans(runner.spans)
        runner.check_close("normal", rounds)
        block_sms = spans.sm[:: loop.warps]
        check(len(set(block_sms)) == len(block_sms), "two blocks shared an SM")
        block_begins = spans.begin_cycle.reshape(-1, loop.warps).min(1)
        block_ends = spans.end_cycle.reshape(-1, loop.warps).max(1)
        clocks_mhz = (1000 * spans.cycles / spans.ns)[:: loop.warps]
        for cycles, clock_mhz in zip(block_ends - block_begins, clocks_mhz, strict=True):
            gpu.set_sample_clock(round(clock_mhz))  # over so short a span, the nanosecond timer resolves only whole MHz
            yield {
                RATE: rounds * loop.fma_per_round / cycles,
                "step_cycles": cycles / (rounds * loop.tiles),
                "native": native,
            }
