"""The result of `bench`: each candidate's time, its verdict against the first, and its place on the roofline."""

import functools
from dataclasses import dataclass

from pandas import DataFrame

from microbench.catalog.roofline import DRAM, L2, Roofline
from microbench.core import conditions
from microbench.core.device import Device
from microbench.core.errors import MicrobenchError
from microbench.core.units import format_number
from microbench.display.markup import standalone
from microbench.explore.bench_chart import bench_chart
from microbench.plots.theme import Chart
from microbench.stats.intervals import Interval, median_interval
from microbench.stats.verdicts import Verdict, paired_verdict

RESOLUTION_US = 0.1
_NUMERIC_COLUMNS = ("time_us", "low_us", "high_us", "host_us", "ratio", "gbps", "tflops", "share_of_light")


@dataclass(frozen=True)
class Timing:
    """One candidate's result.

    Attributes:
        name: The candidate's name.
        time_us: The median time and its interval, or None if it cannot be distinguished from an empty kernel's.
        host_us: The time that the host takes to make the call.
        ratio: Its time divided by the first candidate's.
        verdict: "faster", "slower", "same" or "inconclusive", against the first candidate.
        gbps: The bandwidth, if `bytes` was given. Rates above a roof are withheld.
        tflops: The compute rate, if `operations` was given.
        bound: The name of the roof that limits it.
        share_of_light: The fraction of that roof (the speed of light) that it reaches.
    """

    name: str
    time_us: Interval | None
    host_us: float
    ratio: Interval | None = None
    verdict: Verdict | None = None
    gbps: float | None = None
    tflops: float | None = None
    bound: str | None = None
    share_of_light: float | None = None


@dataclass(frozen=True, repr=False, eq=False)
class Bench:
    """The result of `bench`. It displays itself in a notebook, and `result["name"]` is one candidate's `Timing`.

    Attributes:
        device: The card that ran the candidates.
        samples: One row per candidate per round.
        cache: "warm" or "cold".
        timer: "device" or "host".
        tolerance: The smallest difference that counts, as a fraction of the first candidate's time.
        moved_bytes: The bytes that one call moves, if given.
        operations: The operations that one call computes, if given.
        roofline: The card's measured roofs, if either amount was given.
        no_roofline: Why there is no roofline, if one was asked for.

    Example:
        result = microbench.bench({"naive": naive, "tiled": tiled})
        print(result.verdict, result["tiled"].time_us.value)
    """

    device: Device
    samples: DataFrame
    cache: str
    timer: str
    tolerance: float
    moved_bytes: float | None = None
    operations: float | None = None
    roofline: Roofline | None = None
    no_roofline: str = ""

    @functools.cached_property
    def timings(self) -> dict[str, Timing]:
        """Each candidate's `Timing`, by its name."""
        return {name: self._timing(name) for name in self.samples["candidate"].unique()}

    def __getitem__(self, name: str) -> Timing:
        if name not in self.timings:
            raise MicrobenchError(f"No candidate is named {name!r}. Choose from: {', '.join(self.timings)}.")
        return self.timings[name]

    @property
    def time_us(self) -> Interval | None:
        """The first candidate's time."""
        return next(iter(self.timings.values())).time_us

    @property
    def verdict(self) -> Verdict | None:
        """The verdict on the second candidate against the first, or None if there is only one."""
        return next((timing.verdict for timing in self.timings.values() if timing.verdict), None)

    @property
    def floor_us(self) -> float:
        """The time of an empty kernel, which has been subtracted from every device time."""
        return float(self.samples["floor_us"].median())

    @property
    def table(self) -> DataFrame:
        """A table with one row per candidate."""
        rows = [
            vars(timing)
            | dict(zip(("time_us", "low_us", "high_us"), timing.time_us or (), strict=False))
            | {"ratio": timing.ratio and timing.ratio.value}
            for timing in self.timings.values()
        ]
        frame = DataFrame(rows, columns=["name", *_NUMERIC_COLUMNS, "bound", "verdict"])
        return frame.astype(dict.fromkeys(_NUMERIC_COLUMNS, "Float64"))

    @property
    def method(self) -> str:
        """A sentence that says how the times were measured."""
        timed = "Host time, including the call and the wait"
        if self.timer == "device":
            timed = f"Device time minus an empty kernel's {self.floor_us:.2f} µs"
        rounds = self.samples["round"].nunique()
        return f"{timed}, on {self.device.name} with {self.cache} L2. Medians of {rounds} rounds, with 95 % intervals."

    @property
    def conclusions(self) -> list[str]:
        """One sentence for each candidate after the first, which compares it with the first."""
        baseline, *others = self.timings.values()
        return [_conclusion(timing, baseline.name, self.tolerance) for timing in others]

    @property
    def notes(self) -> list[str]:
        """Warnings about anything that limits the results, such as throttling or a withheld rate."""
        notes = [f"{timing.name}: {note}" for timing in self.timings.values() for note in self._notes_on(timing)]
        if self.roofline and not self.roofline.same_card:
            notes.append("The roofs were measured on another card of this model.")
        if self.roofline and (compute := self.roofline.compute) and compute.from_cublas:
            notes.append(f"The {compute.name} roof is the rate of a large cuBLAS GEMM, which a kernel can beat.")
        memory = self.roofline.memory.name if self.roofline and self.roofline.memory else None
        size_over_l2 = (self.moved_bytes or 0) / self.device.l2_bytes
        if memory == L2 and size_over_l2 > 0.4:
            notes.append("This much data does not all stay in near L2, so no kernel reaches the L2 roof.")
        if memory == DRAM and size_over_l2 < 8:
            notes.append("L2 can hold part of the data, such as the last writes, so the share may be too high.")
        return [*notes, *filter(None, [self.no_roofline])]

    def figure(self) -> Chart:
        """Plot the time of each round, and the roofline if both `bytes` and `operations` were given."""
        rates = {
            name: (timing.gbps, timing.tflops)
            for name, timing in self.timings.items()
            if timing.gbps and timing.tflops and timing.share_of_light
        }
        return bench_chart(self.samples, rates, self.roofline)

    def _rows(self, name: str) -> DataFrame:
        return self.samples[self.samples["candidate"] == name].set_index("round")

    def _time(self, name: str) -> Interval | None:
        time = median_interval(self._rows(name)["time_us"])
        return time if time.low > RESOLUTION_US else None

    def _timing(self, name: str) -> Timing:
        rows = self._rows(name)
        time = self._time(name)
        host_us = float(rows["host_us"].median())
        baseline = self.samples["candidate"].iloc[0]
        verdict: Verdict | None = None if name == baseline else "inconclusive"
        if time is None:
            return Timing(name, None, host_us, verdict=verdict)
        ratio = None
        if name != baseline and (baseline_time := self._time(baseline)):
            baseline_us = self._rows(baseline)["time_us"]
            margin_us = max(self.tolerance * baseline_time.value, RESOLUTION_US)
            verdict = paired_verdict(rows["time_us"], baseline_us, margin_us)
            difference = median_interval(rows["time_us"] - baseline_us)
            ratio = Interval(*(1 + end / baseline_time.value for end in difference))
        if self.roofline and (exceeded := self.roofline.exceeded(self.moved_bytes, self.operations, time.value)):
            return Timing(name, time, host_us, ratio, verdict, bound=exceeded.name)
        gbps = self.moved_bytes / time.value / 1e3 if self.moved_bytes else None
        tflops = self.operations / time.value / 1e6 if self.operations else None
        floors = self.roofline.floors_us(self.moved_bytes, self.operations) if self.roofline else {}
        bound = max(floors, key=floors.__getitem__, default=None)
        share = floors[bound] / time.value if bound else None
        return Timing(name, time, host_us, ratio, verdict, gbps, tflops, bound, share)

    def _notes_on(self, timing: Timing) -> list[str]:
        if timing.time_us is None:
            return [
                "no time is given, since it cannot be distinguished from an empty kernel. "
                "Give it more work. If it launches on its own stream, pass that as stream=."
            ]
        notes = [f"{flag}." for flag in conditions.flags(self._rows(timing.name), self.device.rated_clock_mhz)]
        if self.timer == "device" and timing.host_us > timing.time_us.value + self.floor_us:
            notes.append(f"the host needs {timing.host_us:.3g} µs per call, so a loop of these calls is launch-bound.")
        if timing.bound and timing.share_of_light is None:
            notes.append(
                f"its rates are withheld, since they are above the {timing.bound} roof. Check bytes=, operations= and "
                "math=, and that the kernel does all of its work; or use arrays that are far larger than L2."
            )
        return notes

    def __repr__(self) -> str:
        lines = []
        for timing in self.timings.values():
            time = timing.time_us and "{} µs ({} to {})".format(*map(format_number, timing.time_us))
            rates = {"GB/s": timing.gbps, "TFLOP/s": timing.tflops}
            rate_texts = [f"{format_number(rate)} {unit}" for unit, rate in rates.items() if rate]
            share = [f"{100 * timing.share_of_light:.1f} % of the {timing.bound} roof"] if timing.share_of_light else []
            lines.append(f"  {timing.name}: {', '.join([time or 'no time', *rate_texts, *share])}")
        return "\n".join([self.method, *lines, *self.conclusions, *self.notes])

    def _repr_html_(self) -> str:
        return standalone("explore.html", "bench", self, self.figure())._repr_html_()


def _conclusion(timing: Timing, baseline: str, tolerance: float) -> str:
    if timing.ratio is None:
        return f"{timing.name} against {baseline} is inconclusive: one of them has no time."
    takes = "takes {:.3f} times as long ({:.3f} to {:.3f})".format(*timing.ratio)
    margin = f"{100 * tolerance:g} % or {RESOLUTION_US:g} µs"
    if timing.verdict == "inconclusive":
        return f"{timing.name} against {baseline} is inconclusive: it {takes}, and the margin is {margin}."
    if timing.verdict == "same":
        return f"{timing.name} is the same as {baseline}, within {margin}: it {takes}."
    return f"{timing.name} is {timing.verdict} than {baseline}: it {takes}."
