"""Fills a cache with ever more addresses, and counts how many stay."""

import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray
from pandas import DataFrame

from microbench import Interval, KiB, Sample, median_interval, medians, switch

from ._trace import Access, Step, Trace, is_hit, loads, places, sweep

PROBED = 192
FULL_PERCENT = 80  # when no more than this hit, the cache is full even if its sets fill unevenly
ENOUGH_PERCENT = 45  # the sweep ends once fewer hit


def fill(trace: Trace, access: Access, stride_bytes: int, counts: Sequence[int], shared_bytes: int = 0) -> Sample:
    """For each count: two untimed turns over that many addresses, then timed loads of an even sample of them."""
    rows = []
    for count in counts:
        turn = sweep(access, 0, count, stride_bytes)
        # Newest first, so that a miss cannot evict a line that is still to be probed.
        probed = places(turn, np.linspace(count - 1, 0, min(count, PROBED)).round())
        # The constant cache is so small that one probe's miss would fetch the next one's word, so they take turns.
        rounds = min(len(probed), math.ceil(256 / stride_bytes)) if access == Access.CONSTANT else 1
        scripts = ([turn, turn, *_probes(access, probed[start::rounds])] for start in range(rounds))
        runs = [trace.run(steps, shared_bytes=shared_bytes) for steps in scripts]
        first, repeat = np.concatenate([(run.first, run.repeat) for run in runs], axis=1)
        rows.append((100 * is_hit(first, repeat).mean(), count, first.mean(), repeat.mean()))
        if rows[-1][0] < ENOUGH_PERCENT:
            break
    names = ("hits_percent", "addresses_count", "latency_cycles", "repeat_cycles")
    return dict(zip(names, np.transpose(rows), strict=True))


def _probes(access: Access, offsets: NDArray[np.int64]) -> Iterator[Step]:
    for offset, load in zip(offsets.tolist(), loads(offsets), strict=True):
        if access in (Access.CG, Access.ATOMIC):  # a load from the same page, so that no TLB miss passes for a miss
            yield sweep(Access.CG, offset ^ 64 * KiB ^ 32)
        yield load


def held(samples: DataFrame, **where: object) -> NDArray[np.float64]:
    """How many addresses stayed, at each count that overfilled the cache. Empty unless these agree on a capacity."""
    hits = medians(samples, "hits_percent", "addresses_count", **where)
    overfilled = hits[hits <= FULL_PERCENT]
    stayed: NDArray[np.float64] = (overfilled * overfilled.index / 100).to_numpy(float)
    if len(stayed) < 3 or hits.iloc[0] < 95 or np.ptp(stayed) >= 0.3 * np.median(stayed):
        return stayed[:0]
    # A second reading of the same curve: what still fitted whole cannot be more than the capacity, nor far less.
    fitted = hits.index[hits >= 95].max()
    return stayed if 0.5 * np.median(stayed) <= fitted <= 1.2 * np.median(stayed) else stayed[:0]


def size_of(stayed: Mapping[int, NDArray[np.float64]]) -> Interval | None:
    """Bytes, from what `held` gives at strides that are no longer than a line."""
    sizes = [count * stride for stride, counts in stayed.items() for count in counts]
    return median_interval(sizes) if sizes else None


def line_of(stayed: Mapping[int, NDArray[np.float64]]) -> int | None:
    """The stride up to which each doubling halves what stays, and after which none changes it."""
    strides = sorted(stride for stride, counts in stayed.items() if len(counts))
    slopes = np.diff([np.log(np.median(stayed[stride])) for stride in strides]) / np.diff(np.log(strides))
    level = np.abs(slopes) < 0.2
    found = switch(strides[:-1], level) if len(slopes) > 1 and (level | (np.abs(slopes + 1) < 0.2)).all() else None
    return int(found.value) if found else None
