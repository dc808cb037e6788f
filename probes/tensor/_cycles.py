"""Times a loop in cycles on a dozen SMs, which stay far under the power limit. Each SM gives one sample."""

from collections.abc import Iterator

import numpy as np

from microbench import Gpu, Module, Sample, Sampling, check, tensor_forms

from ._repeated import Loop, Repeated

RATE = "rate_fma_per_cycle_per_sm"
SMS = 12
MOST_ROUNDS = 1000  # FP16 sums then still count exactly, and do not overflow on random data
SAMPLING = Sampling(tolerance=0, min_samples=SMS, max_samples=SMS, warmup_limit_s=0)


def cycle_samples(gpu: Gpu, code: Module, loop: Loop, wanted_cycles: int) -> Iterator[Sample]:
    repeated = Repeated(gpu, code, loop, min(SMS, gpu.device.sm_count), shared_room=True)
    trips = wanted_cycles // int(gpu.read_spans(repeated.spans).cycles.min())
    rounds = loop.unroll * int(np.clip(trips, 4, MOST_ROUNDS // loop.unroll))
    repeated.check_count(rounds)
    while True:
        repeated.bind("normal", rounds)()
        spans = gpu.read_spans(repeated.spans)
        repeated.check_close("normal", rounds)
        sms, begins, ends = (each.reshape(-1, loop.warps) for each in (spans.sm, spans.begin_cycle, spans.end_cycle))
        check(len(set(sms[:, 0])) == len(sms), "two blocks shared an SM")
        for cycles, clock_mhz in zip(
            ends.max(1) - begins.min(1), (1000 * spans.cycles / spans.ns)[:: loop.warps], strict=True
        ):
            gpu.note_clock(round(clock_mhz))  # the nanosecond timer is no finer over so short a span
            yield {
                RATE: rounds * loop.fma_a_round / cycles,
                "step_cycles": cycles / (rounds * loop.tiles),
                "native": tensor_forms.is_native(code.listings[0]),
            }
