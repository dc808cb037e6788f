"""Loops on the whole card: rested bursts, and what the BF16 tuning sweeps share."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from pandas import DataFrame

from microbench import Finding, Gpu, Module, Sample, Sampling, best, ceilings, check, tensor_forms

from ._repeated import RESTART_ROUNDS, Loop, Repeated

FMA_AN_SM = 6 * 2**30  # about as much work as one 8192-cubed GEMM, on a card of a hundred SMs or more
REST_S = 0.005
BURST = f"single launches, each after {1000 * REST_S:g} ms idle"
SAMPLING = Sampling(tolerance=0.002, min_samples=12, max_samples=24, interleave=True)
CEILINGS = {"rate_fma_per_cycle_per_sm": ceilings.tensor_16bit_rate, "rate_tflops": ceilings.tensor_16bit_tflops}


@dataclass(frozen=True)
class Load:
    """Work for the whole card, whose result has been checked once."""

    queue: Callable[[], None]
    operations: int  # two for each FMA
    poison: Callable[[], None]
    checksum: Callable[[], int]
    verified: int

    def check_again(self) -> None:
        check(self.checksum() == self.verified, "the product differs from the verified one")


def loop_load(gpu: Gpu, code: Module, loop: Loop, fill: str, fma_an_sm: int) -> tuple[Load, Repeated]:
    """One block on each SM."""
    check(tensor_forms.is_native(code.listings[0]), f"{loop.form.title} is emulated, so it has no native rate")
    repeated = Repeated(gpu, code, loop, gpu.device.sm_count)
    rounds = loop.rounds_for(min(fma_an_sm, 2**17 * loop.fma_a_round))
    rounds += loop.unroll * (rounds % RESTART_ROUNDS == 0)  # or the sums would not show the count
    repeated.check_count(rounds, restart=True)
    queue = repeated.bind(fill, rounds, restart=True)
    queue()
    repeated.check_close(fill, rounds, restart=True)
    operations = 2 * gpu.device.sm_count * rounds * loop.fma_a_round
    return Load(queue, operations, repeated.poison, repeated.checksum, repeated.checksum()), repeated


def bursts(gpu: Gpu, load: Load, rest_s: float = REST_S, *, cold: bool = False) -> Iterator[float]:
    """Seconds for each launch, after a rest, and from a `cold` L2 or not."""
    timer = gpu.timer(load.queue)
    while True:
        load.poison()
        if cold:
            gpu.flush_l2()
        time.sleep(rest_s)
        seconds = timer()
        load.check_again()
        yield seconds


def repeated_products(gpu: Gpu, code: Module, loop: Loop, fill: str = "normal") -> Iterator[Sample]:
    load, repeated = loop_load(gpu, code, loop, fill, FMA_AN_SM)
    for seconds in bursts(gpu, load):
        sm_cycles = gpu.read_spans(repeated.spans).sm_cycles()
        yield {
            "rate_fma_per_cycle_per_sm": load.operations / 2 / sm_cycles,
            "rate_tflops": load.operations / seconds / 1e12,
        }


def peak_findings(samples: DataFrame, name: str, instruction: str, opcode: str, **where: str) -> list[Finding]:
    figures = {
        "fma_per_cycle_per_sm": ("an SM", "in-kernel cycles"),
        "tflops": ("whole card", "event time; an FMA is two operations"),
    }
    return [
        best(
            f"tensor.{name}_bf16_{unit}",
            samples,
            f"rate_{unit}",
            where=where,
            title=f"BF16 {instruction}, {scope}",
            method=f"native {opcode}; N(0,1) operands; {BURST}; {method}",
            headline=True,
        )
        for unit, (scope, method) in figures.items()
    ]
