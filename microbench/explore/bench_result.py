"""What `bench` returns."""

import functools
from dataclasses import dataclass

from pandas import DataFrame

from microbench.catalog.roofline import DRAM, L2, Roofline
from microbench.core import conditions
from microbench.core.device import Device
from microbench.core.errors import MicrobenchError
from microbench.core.units import format_number
from microbench.explore import display
from microbench.explore.bench_chart import bench_chart
from microbench.plots.theme import Chart
from microbench.stats.intervals import Interval, median_interval
from microbench.stats.verdicts import Verdict, paired_verdict

RESOLUTION_US = 0.1
_COLUMNS = ("time_us", "low_us", "high_us", "host_us", "ratio", "gbps", "tflops", "share_of_light")


@dataclass(frozen=True)
class Timing:
    """One candidate. Its time is None if it cannot be told from an empty kernel's."""

    name: str
    time_us: Interval | None
    host_us: float  # to make the call
    ratio: Interval | None = None  # of its time to the first candidate's
    verdict: Verdict | None = None
    gbps: float | None = None
    tflops: float | None = None
    bound: str | None = None  # the roof that allows least
    share_of_light: float | None = None


@dataclass(frozen=True, repr=False, eq=False)
class Bench:
    """`bench["name"]` is a candidate's `Timing`; `samples` has every round."""

    device: Device
    samples: DataFrame
    cache: str
    timer: str
    tolerance: float
    moved_bytes: float | None = None
    operations: float | None = None
    roofline: Roofline | None = None
    no_roofline: str = ""  # why there is none, if one was asked for

    @functools.cached_property
    def timings(self) -> dict[str, Timing]:
        return {name: self._timing(name) for name in self.samples["candidate"].unique()}

    def __getitem__(self, name: str) -> Timing:
        if name not in self.timings:
            raise MicrobenchError(f"No candidate is named {name!r}. Choose from: {', '.join(self.timings)}.")
        return self.timings[name]

    @property
    def time_us(self) -> Interval | None:
        """Of the first candidate."""
        return next(iter(self.timings.values())).time_us

    @property
    def verdict(self) -> Verdict | None:
        """Of the second candidate against the first."""
        return next((timing.verdict for timing in self.timings.values() if timing.verdict), None)

    @property
    def floor_us(self) -> float:
        return float(self.samples["floor_us"].median())

    @property
    def table(self) -> DataFrame:
        rows = [
            {**vars(own), **dict(zip(_COLUMNS, own.time_us or (None,) * 3, strict=False))}
            | {"ratio": own.ratio and own.ratio.value}
            for own in self.timings.values()
        ]
        frame = DataFrame(rows, columns=["name", *_COLUMNS, "bound", "verdict"])
        return frame.astype(dict.fromkeys(_COLUMNS, "Float64"))

    @property
    def method(self) -> str:
        how = f"Device time beyond an empty kernel's {self.floor_us:.2f} µs"
        how = how if self.timer == "device" else "Time by the host's clock, with the call and the wait"
        rounds = self.samples["round"].nunique()
        return f"{how}, on {self.device.name} with {self.cache} L2. Medians of {rounds} rounds, with 95 % intervals."

    @property
    def conclusions(self) -> list[str]:
        first, *others = self.timings.values()
        return [_conclusion(own, first.name, self.tolerance) for own in others]

    @property
    def notes(self) -> list[str]:
        found = [f"{own.name}: {note}" for own in self.timings.values() for note in self._notes_on(own)]
        if self.roofline and not self.roofline.same_card:
            found.append("The roofs were measured on another card of this model.")
        if self.roofline and (compute := self.roofline.compute) and compute.of_library:
            found.append(f"The {compute.name} roof is the rate of a large cuBLAS GEMM, which a kernel can beat.")
        memory = self.roofline.memory.name if self.roofline and self.roofline.memory else None
        times_l2 = (self.moved_bytes or 0) / self.device.l2_bytes
        if memory == L2 and times_l2 > 0.4:
            found.append("So many bytes do not all stay near in L2. No kernel reaches its roof, and the share is low.")
        if memory == DRAM and times_l2 < 8:
            found.append("L2 can hold a part of so few bytes, such as the last writes, so the share may be too high.")
        return [*found, *filter(None, [self.no_roofline])]

    def figure(self) -> Chart:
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
        rows, time, first = self._rows(name), self._time(name), self.samples["candidate"].iloc[0]
        host_us, reference = float(rows["host_us"].median()), self._time(first)
        verdict: Verdict | None = None if name == first else "inconclusive"
        if time is None:
            return Timing(name, None, host_us, verdict=verdict)
        ratio = None
        if verdict and reference:
            theirs = self._rows(first)["time_us"]
            verdict = paired_verdict(rows["time_us"], theirs, max(self.tolerance * reference.value, RESOLUTION_US))
            ratio = Interval(*(1 + end / reference.value for end in median_interval(rows["time_us"] - theirs)))
        gbps = self.moved_bytes / time.value / 1e3 if self.moved_bytes else None
        tflops = self.operations / time.value / 1e6 if self.operations else None
        floors = self.roofline.floors_us(self.moved_bytes, self.operations) if self.roofline else {}
        bound = max(floors, key=floors.__getitem__, default=None)
        share = floors[bound] / time.value if bound else None
        if self.roofline and (exceeded := self.roofline.exceeded(self.moved_bytes, self.operations, time.value)):
            bound, gbps, tflops, share = exceeded.name, None, None, None
        return Timing(name, time, host_us, ratio, verdict, gbps, tflops, bound, share)

    def _notes_on(self, own: Timing) -> list[str]:
        if own.time_us is None:
            return [
                "no time is given, since it cannot be told from an empty kernel. "
                "Give it more work, or if it launches on a stream of its own, name that with stream=."
            ]
        found = [f"{flag}." for flag in conditions.flags(self._rows(own.name), self.device.rated_clock_mhz)]
        if self.timer == "device" and own.host_us > own.time_us.value + self.floor_us:
            found.append(f"the host needs {own.host_us:.3g} µs a call, so a loop of these calls is launch-bound.")
        if own.bound and own.share_of_light is None:
            found.append(
                f"its rates are withheld, since they lie above the {own.bound} roof. Check bytes=, operations= and "
                "math=, and that the kernel does all of its work; or use arrays that are far larger than L2."
            )
        return found

    def __repr__(self) -> str:
        lines = []
        for own in self.timings.values():
            time = own.time_us and "{} µs ({} to {})".format(*map(format_number, own.time_us))
            rates = [f"{format_number(rate)} {unit}" for rate, unit in _rates(own) if rate]
            share = [f"{100 * own.share_of_light:.1f} % of the {own.bound} roof"] if own.share_of_light else []
            lines.append(f"  {own.name}: {', '.join([time or 'no time', *rates, *share])}")
        return "\n".join([self.method, *lines, *self.conclusions, *self.notes])

    def _repr_html_(self) -> str:
        return display.html("bench", self, self.figure())


def _rates(own: Timing) -> list[tuple[float | None, str]]:
    return [(own.gbps, "GB/s"), (own.tflops, "TFLOP/s")]


def _conclusion(own: Timing, first: str, tolerance: float) -> str:
    if own.ratio is None:
        return f"{own.name} against {first} is inconclusive: one of them has no time."
    takes = "takes {:.3f} times as long ({:.3f} to {:.3f})".format(*own.ratio)
    margin = f"{100 * tolerance:g} % or {RESOLUTION_US:g} µs"
    if own.verdict == "inconclusive":
        return f"{own.name} against {first} is inconclusive: it {takes}, and the margin is {margin}."
    if own.verdict == "same":
        return f"{own.name} is the same as {first}, within {margin}: it {takes}."
    return f"{own.name} is {own.verdict} than {first}: it {takes}."
