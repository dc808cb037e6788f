"""Which line does L1 evict?

One thread walks patterns over consecutive lines, and every load is timed: a cycle, a sweep up and down, random picks,
and a hot set that alternates with a cycle. Simulated caches of six policies, 1 to 64 sets and about the capacity that
the cycle shows run the same patterns. A candidate is eliminated by the first walk on which its share of misses is more
than 6 points from the card's.

The largest carve-out makes L1 small enough to time every load. Candidates that survive are not told apart by these
walks. If none does, L1 is none of these designs, which all fill an empty way before they evict.
"""

import functools
import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from pandas import DataFrame, Series

from microbench import (
    Axes,
    Cuda,
    Device,
    Finding,
    Gpu,
    KiB,
    Module,
    Plot,
    Point,
    Probe,
    Sample,
    Sampling,
    inferred,
    medians,
    plots,
    switch,
)

from ._cache_simulator import POLICIES, Cache
from ._trace import Access, Trace, tracer

LINE_BYTES = 128
PATTERNS = ("cycle", "up and down", "random", "hot and cycle")
TOLERANCE_POINTS = 6


@functools.cache
def walk(pattern: str, lines: int) -> list[int]:
    steps = np.arange(6 * lines)
    picks = np.random.RandomState(lines).randint(lines, size=5 * lines)  # NumPy keeps this generator's stream fixed
    order: list[int] = {
        "cycle": steps % lines,
        "up and down": np.minimum(steps % (2 * lines), 2 * lines - 1 - steps % (2 * lines)),
        "random": np.concatenate([steps[:lines], picks]),
        "hot and cycle": np.where(steps % 2, steps // 2 % 32, 32 + steps // 2 % lines),
    }[pattern].tolist()
    return order


def counted(missed: NDArray[np.bool_]) -> float:
    """The percentage of misses. The first third of a walk only warms the cache."""
    return 100 * float(missed[len(missed) // 3 :].mean())


def sizes(pattern: str) -> list[int]:
    return [*range(64, 320, 4), *range(320, 513, 32)] if pattern == "cycle" else [*range(64, 513, 32)]


def axes(device: Device) -> Axes:
    return {"pattern": PATTERNS}


def build(point: Point) -> Cuda:
    return tracer(Access.CA)


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    trace, counts = Trace(gpu, code, Access.CA, 128 * KiB), sizes(point.pattern)
    walks = [LINE_BYTES * np.array(walk(point.pattern, lines)) for lines in counts]
    while True:
        yield {"misses_percent": [counted(trace.misses(offsets)) for offsets in walks], "lines_count": counts}


def candidates(observed: Series) -> list[Cache]:
    """Caches that hold the longest cycle that never missed, or a little more."""
    cycle = observed.get("cycle", Series(dtype=float))
    fits = switch(cycle.index, cycle > 0.5) if len(cycle) and cycle.iloc[-1] > 20 else None
    if fits is None:
        return []
    shapes = {
        (sets, math.ceil(share * fits.low / sets)) for sets in (1, 2, 4, 8, 16, 32, 64) for share in (1, 1.03, 1.07)
    }
    return [Cache(policy, *shape) for policy in POLICIES for shape in sorted(shapes)]


def counterexamples(observed: Series) -> dict[Cache, tuple[int, str] | None]:
    """For each candidate, how many walks it got right and the one that eliminated it; None if it survives."""
    # Walks with about half misses tell most, so they come first.
    walks = observed.iloc[np.argsort(np.abs(observed.to_numpy() - 50), kind="stable")]

    def first_wrong(cache: Cache) -> tuple[int, str] | None:
        for passed, ((pattern, lines), seen) in enumerate(walks.items()):
            predicted = counted(cache.misses(walk(pattern, int(lines))))
            if abs(predicted - seen) > TOLERANCE_POINTS:
                return passed, f"{cache} misses {predicted:.0f} % on {pattern} over {lines:.0f} lines, not {seen:.0f} %"
        return None

    return {cache: first_wrong(cache) for cache in candidates(observed)}


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    verdicts = counterexamples(medians(samples, "misses_percent", ["pattern", "lines_count"]))
    survivors = [cache for cache, wrong in verdicts.items() if wrong is None]
    if survivors:
        outcome = f"of {len(verdicts)} candidates, these survive: {'; '.join(map(str, survivors))}"
    else:
        last = ([wrong for cache, wrong in verdicts.items() if wrong and cache.policy == name] for name in POLICIES)
        reasons = "; ".join(max(wrongs)[1] for wrongs in last if wrongs)
        outcome = f"none of {len(verdicts)} candidates survives. Of each policy, the last to go: {reasons}"
    return [
        inferred(
            "latency.l1_policies_count",
            len({cache.policy for cache in survivors}) if verdicts else None,
            "the cycle shows no capacity to simulate",
            title="Replacement policies that fit L1",
            method=outcome if verdicts else "",
        )
    ]


def draw(samples: DataFrame, ax: Plot) -> None:
    first = samples[samples["gpu"] == samples["gpu"].iloc[0]]
    tried = candidates(medians(first, "misses_percent", ["pattern", "lines_count"]))
    examples = {"LRU": (0, (4, 2)), "random": (0, (1, 1.5))}
    with plots.panels(ax, 2, 2, share_y=True) as made:
        for panel, (pattern, rows) in zip(made, samples.groupby("pattern", sort=False), strict=False):
            counts = sorted({*sizes(pattern)[::4], *sizes("random")})
            for policy, dashes in examples.items() if tried else ():
                cache = next(cache for cache in tried if (cache.policy, cache.sets) == (policy, 4))
                simulated = [counted(cache.misses(walk(pattern, lines))) for lines in counts]
                panel.plot(counts, simulated, color="gray", linestyle=dashes, label=f"simulated {policy}")
            plots.curve(panel, rows, "lines_count", "misses_percent", linear_x=True)
            panel.set_title(pattern.capitalize(), fontsize=9.5)


PROBE = Probe(
    version=1,
    axes=axes,
    build=build,
    measure=measure,
    analyze=analyze,
    draw=draw,
    sampling=Sampling(min_samples=3, max_samples=3, warmup_limit_s=0),
    timed_on_device=True,
)
