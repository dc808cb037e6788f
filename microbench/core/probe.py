"""The record that a probe file exports, and the plain data that it is made of."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from microbench.core.device import Device
from microbench.core.errors import MicrobenchError
from microbench.core.finding import Ceiling, Finding

AxisValue: TypeAlias = int | float | str
Grid: TypeAlias = Mapping[str, Sequence[AxisValue]]
Axes: TypeAlias = Grid | Sequence[Grid]  # one cross product, or the union of several over the same names
Sample: TypeAlias = Mapping[str, Any]  # numbers; or also arrays of one length, each element of which becomes a row
Need: TypeAlias = Callable[[Device], str | None]  # says what the device lacks, or None

PROFILES = ("full", "quick")


class Point(dict[str, AxisValue]):
    """One value of each axis, read as attributes: `point.footprint_bytes`."""

    def __getattr__(self, name: str) -> Any:
        if name in self:
            return self[name]
        raise AttributeError(f"The probe has no axis {name!r}; its axes are {', '.join(self)}")

    def __str__(self) -> str:
        return ", ".join(f"{name}={value}" for name, value in self.items())


@dataclass(frozen=True)
class Sampling:
    """How the runner warms up and when it stops, for each point. The first metric of a sample decides."""

    tolerance: float = 0.005  # stop once the median's interval is within this share of it, each way
    min_samples: int = 8
    max_samples: int = 200
    time_limit_s: float = 0.5
    warmup_limit_s: float = 0.25
    interleave: bool = False  # take the points in turn, so that drift falls on all alike
    quiet_host: bool = False  # for times of the CPU: before each sample, leave a core that runs slowly


@dataclass(frozen=True, kw_only=True)
class Probe:
    """A question put to the GPU. See docs/writing-a-probe.md."""

    version: int
    axes: Callable[[Device], Axes]
    build: Callable[[Point], Any]
    measure: Callable[[Any, Any, Point], Iterator[Sample]]
    analyze: Callable[[Any, Device], list[Finding]]
    draw: Callable[[Any, Any], None]
    needs: Sequence[Need] = ()
    quick_axes: Callable[[Device], Axes] | None = None
    oversubscribed_axes: Callable[[Device], Axes] | None = None  # in the place of both, where the user allows it
    ceilings: Mapping[str, Callable[[Any, Device], Ceiling]] = field(default_factory=dict)
    sampling: Sampling = Sampling()
    deadline_s: float = 60  # the longest that one sample may take, with any set-up before it
    uses: Mapping[str, Sequence[str]] = field(default_factory=dict)  # probe -> the findings that `derive` is handed
    derive: Callable[[Any, Device, Mapping[str, Finding]], Any] | None = None  # adds columns for analyze and draw
    tabulate: Callable[[Any, Mapping[str, Finding]], Any] | None = None  # samples and findings -> a table
    describe: Callable[[Point, Sequence[Any]], Mapping[str, AxisValue]] | None = None  # stored listings -> columns
    process_axis: str | None = None  # each value of this axis is measured in a new process
    timed_on_device: bool = False  # the host's pace cannot change its figures, so it may run while others compile
    headline: bool = False  # it gives a figure of the datasheet, so the quick profile runs it

    def lacks(self, device: Device) -> str | None:
        """Why this probe cannot run on the device, or None."""
        return "; ".join(reason for need in self.needs if (reason := need(device))) or None

    def points(
        self, device: Device, profile: str = "full", overrides: Grid | None = None, *, oversubscribe: bool = False
    ) -> list[Point]:
        standard = self.quick_axes if profile == "quick" and self.quick_axes else self.axes
        axes = (self.oversubscribed_axes if oversubscribe and self.oversubscribed_axes else standard)(device)
        grids = [{**grid, **(overrides or {})} for grid in ([axes] if isinstance(axes, Mapping) else axes)]
        if any(grid.keys() != grids[0].keys() for grid in grids):
            raise MicrobenchError("A probe's grids name different axes. Give every grid the same names.")
        names = list(grids[0])
        rows = (row for grid in grids for row in itertools.product(*(grid[name] for name in names)))
        return [Point(zip(names, row, strict=True)) for row in dict.fromkeys(rows)]


def geometric(first: int, last: int, *, per_octave: float = 4, multiple_of: int = 1) -> list[int]:
    """Whole numbers from `first` to `last`, both included, evenly spaced on a log scale."""
    steps = max(1, round(math.log2(last / first) * per_octave))
    values = (first * (last / first) ** (step / steps) for step in range(steps + 1))
    return sorted({max(1, round(value / multiple_of)) * multiple_of for value in values})


def arch_at_least(arch: int, feature: str) -> Need:
    return lambda device: None if device.arch >= arch else f"{feature} needs sm_{arch}; this is sm_{device.arch}"


def migration_on_demand(device: Device) -> str | None:
    """A need. Windows, WSL and some embedded boards lack it."""
    limited = device.unified_mode == "limited"
    return "unified memory is limited here: pages do not migrate on demand" if limited else None


def arch_exactly(arch: int, feature: str) -> Need:
    return lambda device: None if device.arch == arch else f"{feature} is only on sm_{arch}; this is sm_{device.arch}"
