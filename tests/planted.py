"""A simulated cache of known geometry, which replaces the card to test a probe's access scripts and analysis."""

import itertools
from collections import OrderedDict, defaultdict
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pandas as pd

from microbench.core.device import planning_device
from microbench.runner.outcome import sample_table
from probes.latency._trace import Access, Step, Timings, sweep_offsets

HIT, MISS = 40, 250
DEVICE = planning_device()


@dataclass
class PlantedCache:
    """An LRU cache with a hashed set index. A miss brings in `fetch` bytes of its line."""

    size: int = 32768
    line: int = 128
    fetch: int = 32
    ways: int = 8
    min_store_bytes: int | None = None  # the smallest store that allocates a line, in bytes
    noise: float = 0.02
    miss: int = MISS

    def __post_init__(self):
        self.rng = np.random.default_rng(1)

    def run(self, steps, **_):
        sets, set_count = defaultdict(OrderedDict), self.size // self.line // self.ways

        def touch(offset):
            line, sector = offset // self.line, offset % self.line // self.fetch
            lines = sets[(line + line // set_count * 7 + line // set_count**2) % set_count]
            sectors = lines[line] = lines.pop(line, set())  # this makes it the most recently used
            if len(lines) > self.ways:
                lines.popitem(last=False)
            hit = sector in sectors
            sectors.add(sector)
            return HIT if hit else self.miss

        timed = []
        for step in itertools.starmap(Step, steps):
            if step.access == 0:
                timed.append([touch(4 * step.first) for _ in range(2)])
            elif step.access == Access.STORE.value:
                if self.min_store_bytes and 4 * step.repeats >= self.min_store_bytes:
                    touch(4 * step.first)
            elif step.access != Access.PAUSE.value:
                for offset in sweep_offsets(step).tolist():
                    touch(offset)
        return Timings(*(timed * self.rng.normal(1, self.noise, np.shape(timed))).T)


class PureNoise:
    def __init__(self):
        self.rng = np.random.default_rng(2)

    def run(self, steps, **_):
        return Timings(*self.rng.uniform(HIT, MISS, (2, sum(step[0] == 0 for step in steps))))


def table(samples_by_point):
    """Return the samples as one long-form table, as the runner would store them."""
    points, measured = [], {}
    for index, (point, samples) in enumerate(samples_by_point):
        conditions = dict.fromkeys(("elapsed_s", "clock_mhz", "nvml_clock_mhz", "power_w", "temperature_c", "throttle"))
        rows = [
            {"point": index, "sample": number, "warmup": False, **conditions}
            | {name: np.asarray(value, float).tolist() for name, value in sample.items()}
            for number, sample in enumerate(samples)
        ]
        points.append(point)
        measured[index] = SimpleNamespace(rows=rows)
    return sample_table(points, measured).assign(gpu="planted")


def findings(probe, samples: pd.DataFrame, device=DEVICE):
    return {finding.name.partition(".")[2]: finding for finding in probe.analyze(samples, device)}


def findings_on_planted_cache(cache, probe, monkeypatch, /, **only):
    """Run a probe's own `measure`, with `cache` or `cache(point)` executing its scripts, and return the findings."""
    gpu = SimpleNamespace(device=DEVICE, rng=np.random.default_rng(3))
    samples_by_point = []
    for point in probe.PROBE.points(DEVICE):
        if all(point[axis] in values for axis, values in only.items()):
            monkeypatch.setattr(
                probe, "TraceRunner", lambda *_, point=point, **__: cache(point) if callable(cache) else cache
            )
            samples_by_point.append((point, [next(probe.measure(gpu, None, point))]))
    return findings(probe, table(samples_by_point))
