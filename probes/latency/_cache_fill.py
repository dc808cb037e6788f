"""Fills a cache with more and more addresses, and counts how many stay resident."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray
from pandas import DataFrame

from microbench import Interval, KiB, Sample, median_interval, medians, switch

from ._trace import Access, Step, TraceRunner, is_hit, sweep, sweep_offsets, timed_loads

MAX_TIMED_ADDRESSES = 192
FULL_HIT_PERCENT = 80  # at or below this hit rate the cache is full, even if its sets fill unevenly
STOP_HIT_PERCENT = 45  # the sweep ends below this hit rate

# By stride, what `resident_counts` returns.
ResidentCounts: TypeAlias = Mapping[int, NDArray[np.float64]]


def measure_fill(
    trace: TraceRunner, access: Access, stride_bytes: int, counts: Sequence[int], shared_bytes: int = 0
) -> Sample:
    """For each count, make two untimed passes over that many addresses, then time an evenly spaced subset of them."""
    rows = []
    for count in counts:
        fill_pass = sweep(access, 0, count, stride_bytes)
        # The newest address is timed first, so that a miss cannot evict a line that is still to be timed.
        offsets = sweep_offsets(fill_pass, np.linspace(count - 1, 0, min(count, MAX_TIMED_ADDRESSES)).round())
        # In the small constant cache, one miss would fetch the next timed word, so neighbours go in separate launches.
        launches = min(len(offsets), math.ceil(256 / stride_bytes)) if access == Access.CONSTANT else 1
        scripts = ([fill_pass, fill_pass, *_hit_tests(access, offsets[start::launches])] for start in range(launches))
        runs = [trace.run(steps, shared_bytes=shared_bytes) for steps in scripts]
        first, repeat = np.concatenate([(run.first, run.repeat) for run in runs], axis=1)
        hits_percent = 100 * is_hit(first, repeat).mean()
        rows.append((hits_percent, count, first.mean(), repeat.mean()))
        if hits_percent < STOP_HIT_PERCENT:
            break
    columns = ("hits_percent", "addresses_count", "latency_cycles", "repeat_cycles")
    return dict(zip(columns, np.transpose(rows), strict=True))


def _hit_tests(access: Access, offsets: NDArray[np.int64]) -> Iterator[Step]:
    for offset, load in zip(offsets.tolist(), timed_loads(offsets), strict=True):
        if access in (Access.CG, Access.ATOMIC):
            # Touch another line of the same page first, so that a TLB miss is not mistaken for a cache miss.
            yield sweep(Access.CG, offset ^ (64 * KiB) ^ 32)
        yield load


def resident_counts(samples: DataFrame, **where: object) -> NDArray[np.float64]:
    """Return how many addresses stayed resident at each count that overfilled the cache.

    The array is empty unless these numbers agree on one capacity.
    """
    hits = medians(samples, "hits_percent", "addresses_count", **where)
    overfilled = hits[hits <= FULL_HIT_PERCENT]
    resident: NDArray[np.float64] = (overfilled * overfilled.index / 100).to_numpy(float)
    if len(resident) < 3 or hits.iloc[0] < 95 or np.ptp(resident) >= 0.3 * np.median(resident):
        return np.empty(0)
    # As a cross-check, the largest count that still fitted must be neither above the capacity nor far below it.
    capacity = np.median(resident)
    largest_fit = hits.index[hits >= 95].max()
    return resident if 0.5 * capacity <= largest_fit <= 1.2 * capacity else np.empty(0)


def capacity_bytes(resident: ResidentCounts, line_bytes: int) -> Interval | None:
    """Return the cache's capacity, from the strides that are no larger than a line."""
    sizes = [count * stride for stride, counts in resident.items() if stride <= line_bytes for count in counts]
    return median_interval(sizes) if sizes else None


def line_size(resident: ResidentCounts) -> int | None:
    """Return the stride up to which each doubling halves the resident count, and beyond which the count is constant."""
    strides = sorted(stride for stride, counts in resident.items() if len(counts))
    slopes = np.diff([np.log(np.median(resident[stride])) for stride in strides]) / np.diff(np.log(strides))
    is_constant = np.abs(slopes) < 0.2
    is_halving = np.abs(slopes + 1) < 0.2
    if len(slopes) < 2 or not (is_constant | is_halving).all():
        return None
    line = switch(strides[:-1], is_constant)
    return int(line.value) if line else None
