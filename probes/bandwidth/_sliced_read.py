"""Warps that read slices of an array for a fixed time. See _sliced_read.cu."""

import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from microbench import (
    Cuda,
    Device,
    Gpu,
    MicrobenchError,
    Module,
    Sample,
    Sampling,
    SkipError,
    check,
    format_bytes,
    timed,
)

from ._summed_read import large_array, width_suffix

LIMIT_CYCLES = 1_500_000
_MOST_ROUNDED_UP = 1.4  # times the footprint, to give each warp whole steps
SAMPLING = Sampling(tolerance=0.003, min_samples=8, max_samples=12)


def inside_l2(device: Device) -> int:
    """The largest power of two within a third of L2, so that it fits even if each partition keeps a copy."""
    return int(2 ** math.floor(math.log2(device.l2_bytes / 3)))


def l2_footprint(device: Device, *, sms: int, threads: int, loads: int = 4, width_bytes: int = 16) -> int | None:
    """A footprint inside L2 that gives each warp a slice. None if the loads in flight alone fill over half of L2."""
    in_flight_bytes = sms * threads * loads * width_bytes
    if in_flight_bytes <= _MOST_ROUNDED_UP * inside_l2(device):
        return inside_l2(device)
    return in_flight_bytes if in_flight_bytes <= device.l2_bytes / 2 else None


def slice_reader(width_bytes: int = 16, loads: int = 4, threads: int = 1024) -> Cuda:
    contract = timed({"LDG.STRONG.GPU" + width_suffix(width_bytes): loads}, others=24 + loads * width_bytes // 8)
    blocks = math.ceil(threads / 1024)
    return Cuda(
        "_sliced_read.cu", LOAD='"ld.global.cg"', WORDS=width_bytes // 4, LOADS=loads, BLOCKS_PER_SM=blocks
    ).expect(read=contract)


def slice_reads(
    gpu: Gpu,
    code: Module,
    footprint: int,
    *,
    sms: int,
    width_bytes: int = 16,
    loads: int = 4,
    threads: int = 1024,
    lines: str = "own",
) -> Iterator[Sample]:
    """The footprint is rounded to whole steps for each slice.

    Lines are each warp's "own"; or all warps go round them all, "in turn"; or all SMs read the same ones "at once".
    """
    device, words = gpu.device, large_array(gpu)
    blocks_an_sm = math.ceil(threads / 1024)
    if threads % (32 * blocks_an_sm) or threads > (device.threads_per_sm or 1024) or sms > device.sm_count:
        raise MicrobenchError("threads must be whole warps that fit on an SM, and sms at most the card's.")
    warps, step_bytes = sms * threads // 32, loads * 32 * width_bytes
    slices = {"own": warps, "in turn": 1, "at once": threads // blocks_an_sm // 32}[lines]
    steps_a_warp = min(round(footprint / (warps * step_bytes)), words.array.nbytes // (warps * step_bytes))
    slice_steps = steps_a_warp * warps // slices
    if not 0 < steps_a_warp * warps * step_bytes <= _MOST_ROUNDED_UP * footprint:
        raise SkipError(f"{format_bytes(footprint)} is too little to give each warp a slice")
    slice_bytes = slice_steps * step_bytes
    stagger = steps_a_warp if lines == "in turn" else 0
    records = gpu.empty((warps, 4), np.uint32)
    arguments = (words.array, slices, slice_bytes, stagger * step_bytes, LIMIT_CYCLES, records)
    code.prefer_l1("read")
    timer = gpu.timer(code.bind("read", sms * blocks_an_sm, threads // blocks_an_sm, *arguments))
    starts = np.arange(warps) % slices * slice_bytes // 4
    lap_sums = words.total_before(starts + slice_bytes // 4) - words.total_before(starts)

    def total_after(steps: NDArray[np.int64]) -> NDArray[np.uint32]:
        laps, rest = np.divmod(np.arange(warps) * stagger + steps, slice_steps)
        totals: NDArray[np.uint32] = laps.astype(np.uint32) * lap_sums + words.total_before(
            starts + rest * step_bytes // 4
        )
        return totals

    while True:
        gpu.poison(records)
        if footprint > 4 * device.l2_bytes:  # a short run might otherwise find its start still in L2
            gpu.flush_l2()
        seconds = timer()
        sums, steps, ran_on, _ = records.get().T
        expected = total_after(steps.astype(np.int64)) - total_after(np.zeros(warps, np.int64))
        check(np.array_equal(sums, expected), "the words read do not add up to the host's sum")
        check(set(np.unique(ran_on, return_counts=True)[1]) == {threads // 32}, "the SMs had unequal numbers of warps")
        yield {"bandwidth_gbps": int(steps.sum()) * step_bytes / seconds / 1e9, "covered_bytes": slices * slice_bytes}
