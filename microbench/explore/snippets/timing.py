"""Runs a snippet's loops on the GPU, in the user's own process."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from pandas import DataFrame

from microbench.core.errors import ProofError
from microbench.explore.snippets.loops import LANES, Loop, TimedLoops
from microbench.gpu.in_process import InProcessDevice
from microbench.gpu.module import Module
from microbench.gpu.timers import Spans
from microbench.runner import stopping
from microbench.stats.intervals import MIN_SAMPLES

_SEGMENTS = 2  # the first warms the instruction cache, and only the second is kept
_ITERATIONS = 32
_MIN_LAUNCHES = 2


def measure(card: InProcessDevice, loops: TimedLoops, operands: NDArray[np.uint64]) -> DataFrame:
    """Return the latency and the throughput, with one row per block per launch. Each block has an SM to itself."""
    module = Module(loops.code, card.device.arch)
    inputs = card.upload(operands)
    blocks = min(MIN_SAMPLES, card.device.sm_count)

    def cycles_per_iteration(loop: Loop) -> NDArray[Any]:
        warps = blocks * loop.threads // LANES
        counts = card.upload(np.zeros(warps, np.float32))
        span_buffer = card.spans(warps)
        results = card.upload(operands)
        module.launch(loop.kernel, blocks, loop.threads, inputs, results, counts, span_buffer, _SEGMENTS, _ITERATIONS)
        spans = Spans.from_words(span_buffer.get())
        if (counts.get() != 1 + _ITERATIONS).any():
            raise ProofError(f"A warp did not run all {_ITERATIONS} iterations, so no value is given. Write a probe.")
        if len(set(spans.sm)) < blocks:
            raise ProofError("Two blocks shared an SM, so no value is given. Stop other work on the card.")
        by_block = spans.end_cycle.reshape(blocks, -1).max(1) - spans.begin_cycle.reshape(blocks, -1).min(1)
        return np.asarray(by_block / _ITERATIONS)

    stopping.wake(card.spin)
    short, long, wide = loops.short, loops.long, loops.wide
    launch_count = max(_MIN_LAUNCHES, 6 // blocks)
    launches = [[cycles_per_iteration(loop) for loop in (short, long, wide)] for _ in range(launch_count)]
    short_cycles, long_cycles, wide_cycles = np.concatenate(launches, axis=1)
    return DataFrame(
        {
            "latency_cycles": (long_cycles - short_cycles) / (long.passes - short.passes),
            "passes_per_cycle_per_sm": wide.threads * wide.chains * wide.passes / wide_cycles,
        }
    )
