"""Tensor loads that fill the whole GPU, timed in bursts with an idle rest before each."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from pandas import DataFrame

from microbench import Finding, Gpu, Module, Sample, Sampling, best, ceilings, check, tensor_forms

from ._loop import RESTART_ROUNDS, Loop, LoopRunner

FMA_PER_SM = 6 * 2**30  # about the work of one 8192-cubed GEMM, on a GPU with a hundred SMs or more
REST_S = 0.005
BURST_METHOD = f"single launches, each after {1000 * REST_S:g} ms idle"
SAMPLING = Sampling(tolerance=0.002, min_samples=12, max_samples=24, interleave=True)
CEILINGS = {"rate_fma_per_cycle_per_sm": ceilings.tensor_16bit_rate, "rate_tflops": ceilings.tensor_16bit_tflops}


@dataclass(frozen=True)
class TensorLoad:
    """Work for the whole GPU. Its output was checked once against FP64, and later runs must give the same checksum."""

    queue: Callable[[], None]
    operations: int  # two per FMA
    poison: Callable[[], None]
    checksum: Callable[[], int]
    verified_checksum: int

    def verify(self) -> None:
        check(self.checksum() == self.verified_checksum, "the product differs from the verified one")


def loop_load(gpu: Gpu, code: Module, loop: Loop, fill: str, fma_per_sm: int) -> tuple[TensorLoad, LoopRunner]:
    """Return a verified load that runs the loop in one block per SM."""
    native = tensor_forms.is_native(code.listings[0], loop.form)
    check(native, f"{loop.form.title} is emulated, so it has no native rate")
    runner = LoopRunner(gpu, code, loop, gpu.device.sm_count)
    rounds = loop.rounds_for(min(fma_per_sm, 2**17 * loop.fma_per_round))
    if rounds % RESTART_ROUNDS == 0:  # the accumulators would then not reveal the round count
        rounds += loop.unroll
    runner.check_count(rounds, restart=True)
    queue = runner.bind(fill, rounds, restart=True)
    queue()
    runner.check_close(fill, rounds, restart=True)
    operations = 2 * gpu.device.sm_count * rounds * loop.fma_per_round
    return TensorLoad(queue, operations, runner.poison, runner.checksum, runner.checksum()), runner


def bursts(gpu: Gpu, load: TensorLoad, rest_s: float = REST_S, *, cold_l2: bool = False) -> Iterator[float]:
    """Yield the time of one launch after another in seconds, with an idle rest before each."""
    timer = gpu.timer(load.queue)
    while True:
        load.poison()
        if cold_l2:
            gpu.flush_l2()
        time.sleep(rest_s)
        seconds = timer()
        load.verify()
        yield seconds


def burst_samples(gpu: Gpu, code: Module, loop: Loop, fill: str = "normal") -> Iterator[Sample]:
    load, runner = loop_load(gpu, code, loop, fill, FMA_PER_SM)
    for seconds in bursts(gpu, load):
        sm_cycles = gpu.read_spans(runner.spans).sm_cycles()
        yield {
            "rate_fma_per_cycle_per_sm": load.operations / 2 / sm_cycles,
            "rate_tflops": load.operations / seconds / 1e12,
        }


def peak_findings(samples: DataFrame, name: str, instruction: str, opcode: str, **where: str) -> list[Finding]:
    """Return the best BF16 rate of a tuning sweep, per SM and for the whole GPU."""
    return [
        best(
            f"tensor.{name}_bf16_{unit}",
            samples,
            f"rate_{unit}",
            where=where,
            title=f"BF16 {instruction}, {scope}",
            method=f"native {opcode}; N(0,1) operands; {BURST_METHOD}; {timing}",
            headline=True,
        )
        for unit, scope, timing in (
            ("fma_per_cycle_per_sm", "per SM", "in-kernel cycles"),
            ("tflops", "whole card", "event time; an FMA is two operations"),
        )
    ]
