"""Runs the loops of a few lines of PTX, in the user's process."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from pandas import DataFrame

from microbench.core.errors import ProofError
from microbench.explore.snippets.loops import LANES, Built, Loop
from microbench.gpu.in_process import InProcessDevice
from microbench.gpu.module import Module
from microbench.gpu.timers import Spans
from microbench.runner import stopping
from microbench.stats.intervals import MIN_SAMPLES

_LAPS, _TRIPS, _LAUNCHES = 2, 32, 2


def measure(card: InProcessDevice, built: Built, operands: NDArray[np.uint64]) -> DataFrame:
    """A row for each of a few SMs in each launch."""
    module, given = Module(built.code, card.device.arch), card.upload(operands)
    blocks = min(MIN_SAMPLES, card.device.sm_count)

    def cycles(loop: Loop) -> NDArray[Any]:
        warps = blocks * loop.threads // LANES
        tallies, room = card.upload(np.zeros(warps, np.float32)), card.spans(warps)
        module.launch(loop.kernel, blocks, loop.threads, given, card.upload(operands), tallies, room, _LAPS, _TRIPS)
        spans = Spans.from_words(room.get())
        if (tallies.get() != 1 + _TRIPS).any():
            raise ProofError(f"A warp did not make its {_TRIPS} trips, so no figure is given. Write a probe instead.")
        if len(set(spans.sm)) < blocks:
            raise ProofError("Two blocks shared an SM, so no figure is given. Stop other work on the card.")
        by_block = spans.end_cycle.reshape(blocks, -1).max(1) - spans.begin_cycle.reshape(blocks, -1).min(1)
        return np.asarray(by_block / _TRIPS)

    stopping.wake(card.spin)
    short, long, wide = built.short, built.long, built.wide
    launches = [[cycles(loop) for loop in (short, long, wide)] for _ in range(max(_LAUNCHES, 6 // blocks))]
    few, many, busy = np.concatenate(launches, axis=1)
    return DataFrame(
        {
            "latency_cycles": (many - few) / (long.passes - short.passes),
            "passes_per_cycle_per_sm": wide.threads * wide.chains * wide.passes / busy,
        }
    )
