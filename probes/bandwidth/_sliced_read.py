"""Measures warps that read slices of an array for a fixed time, bypassing L1. The kernel is _sliced_read.cu."""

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

from ._summed_read import WRONG_SUM, large_array, width_suffix

LIMIT_CYCLES = 1_500_000
_MAX_ROUND_UP = 1.4  # the factor by which a footprint may grow to give each warp a whole number of steps
SAMPLING = Sampling(tolerance=0.003, min_samples=8, max_samples=12)


def default_l2_footprint(device: Device) -> int:
    """Return the largest power of two within a third of L2, which fits even if each partition keeps a copy."""
    return int(2 ** math.floor(math.log2(device.l2_bytes / 3)))


def l2_footprint(device: Device, *, sms: int, threads: int, loads: int = 4, width_bytes: int = 16) -> int | None:
    """Return a footprint within L2 that gives each warp a slice, or None if the bytes in flight exceed half of L2."""
    in_flight_bytes = sms * threads * loads * width_bytes
    if in_flight_bytes <= _MAX_ROUND_UP * default_l2_footprint(device):
        return default_l2_footprint(device)
    return in_flight_bytes if in_flight_bytes <= device.l2_bytes / 2 else None


def sliced_read_code(width_bytes: int = 16, loads: int = 4, threads: int = 1024) -> Cuda:
    contract = timed({"LDG.STRONG.GPU" + width_suffix(width_bytes): loads}, others=24 + loads * width_bytes // 8)
    blocks = math.ceil(threads / 1024)
    code = Cuda("_sliced_read.cu", LOAD='"ld.global.cg"', WORDS=width_bytes // 4, LOADS=loads, BLOCKS_PER_SM=blocks)
    return code.expect(read=contract)


def measure_sliced_reads(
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
    """Yield the read bandwidth with `threads` threads per SM. The footprint is rounded to whole steps per slice.

    `lines` says how warps share cache lines. With "own", each warp has a private slice. With "in turn", all warps loop
    over the whole footprint from staggered starts. With "at once", all SMs read the same lines at the same time.
    """
    device, words = gpu.device, large_array(gpu)
    blocks_per_sm = math.ceil(threads / 1024)
    if threads % (32 * blocks_per_sm) or threads > (device.threads_per_sm or 1024) or sms > device.sm_count:
        raise MicrobenchError("threads must be whole warps that fit on an SM, and sms at most the GPU's SM count.")
    warps = sms * threads // 32
    step_bytes = loads * 32 * width_bytes
    slices = {"own": warps, "in turn": 1, "at once": threads // blocks_per_sm // 32}[lines]
    steps_per_warp = min(round(footprint / (warps * step_bytes)), words.array.nbytes // (warps * step_bytes))
    steps_per_slice = steps_per_warp * warps // slices
    if not 0 < steps_per_warp * warps * step_bytes <= _MAX_ROUND_UP * footprint:
        raise SkipError(f"a footprint of {format_bytes(footprint)} is too small to give each warp a slice")
    slice_bytes = steps_per_slice * step_bytes
    stagger = steps_per_warp if lines == "in turn" else 0
    records = gpu.empty((warps, 4), np.uint32)
    arguments = (words.array, slices, slice_bytes, stagger * step_bytes, LIMIT_CYCLES, records)
    code.prefer_l1("read")
    timer = gpu.timer(code.bind("read", sms * blocks_per_sm, threads // blocks_per_sm, *arguments))
    starts = np.arange(warps) % slices * slice_bytes // 4
    slice_sums = words.total_before(starts + slice_bytes // 4) - words.total_before(starts)

    def prefix_sums(steps: NDArray[np.int64]) -> NDArray[np.uint32]:
        """Return each warp's running sum after this many steps, up to a constant."""
        passes, extra_steps = np.divmod(np.arange(warps) * stagger + steps, steps_per_slice)
        partial_sums = words.total_before(starts + extra_steps * step_bytes // 4)
        totals: NDArray[np.uint32] = passes.astype(np.uint32) * slice_sums + partial_sums
        return totals

    while True:
        gpu.poison(records)
        if footprint > 4 * device.l2_bytes:  # otherwise a short launch might find the start of its slices still in L2
            gpu.flush_l2()
        seconds = timer()
        sums, steps, sm_ids, _ = records.get().T
        expected = prefix_sums(steps.astype(np.int64)) - prefix_sums(np.zeros(warps, np.int64))
        check(np.array_equal(sums, expected), WRONG_SUM)
        _, warps_per_sm = np.unique(sm_ids, return_counts=True)
        check(set(warps_per_sm) == {threads // 32}, "the SMs had unequal numbers of warps")
        yield {"bandwidth_gbps": int(steps.sum()) * step_bytes / seconds / 1e9, "covered_bytes": slices * slice_bytes}
