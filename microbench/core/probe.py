"""The `Probe` record that a probe file exports, and the plain data that it is made of."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeAlias

from microbench.core.device import Device
from microbench.core.errors import MicrobenchError
from microbench.core.finding import Ceiling, Finding

AxisValue: TypeAlias = int | float | str
Grid: TypeAlias = Mapping[str, Sequence[AxisValue]]
Axes: TypeAlias = Grid | Sequence[Grid]  # one Cartesian product, or the union of several with the same axis names
Sample: TypeAlias = Mapping[str, Any]  # holds numbers, or arrays of equal length whose elements become rows
Need: TypeAlias = Callable[[Device], str | None]  # returns what the device lacks, or None

PROFILES = ("full", "quick")


class Point(dict[str, AxisValue]):
    """One point of a sweep: a dictionary with one value for each axis, which can also be read as attributes.

    Example:
        >>> Point(footprint_bytes=4096, order="random").footprint_bytes
        4096
    """

    def __getattr__(self, name: str) -> Any:
        if name in self:
            return self[name]
        raise AttributeError(f"The probe has no axis {name!r}; its axes are {', '.join(self)}")

    def __str__(self) -> str:
        return ", ".join(f"{name}={value}" for name, value in self.items())


@dataclass(frozen=True)
class Sampling:
    """How the runner warms up at each point, and when it stops. It watches the first metric of each sample.

    Attributes:
        tolerance: Sampling stops once both bounds of the median's interval are within this fraction of the median.
        min_samples: The fewest samples to take at a point.
        max_samples: The most samples to take at a point.
        time_limit_s: Sampling of a point stops after this time, once it has `min_samples`.
        warmup_limit_s: The longest warm-up at a point.
        interleave: Whether to interleave the samples of the points, so that drift affects them all equally.
        quiet_host: Whether to move off a slow CPU core before each sample. Set it when the probe times the CPU.

    Example:
        >>> sampling = Sampling(tolerance=0.01, max_samples=50, interleave=True)
    """

    tolerance: float = 0.005
    min_samples: int = 8
    max_samples: int = 200
    time_limit_s: float = 0.5
    warmup_limit_s: float = 0.25
    interleave: bool = False
    quiet_host: bool = False


@dataclass(frozen=True, kw_only=True)
class Probe:
    """A question about the GPU, with the functions that measure and answer it. See docs/writing-a-probe.md.

    A probe file exports one as `PROBE`.

    Attributes:
        version: Raise it when the meaning of the samples changes. Older recordings then give no findings.
        axes: `axes(device)` returns a dictionary with the values of each axis, or a list of such dictionaries.
        build: `build(point)` returns the code to run, such as `Cuda(...)`.
        measure: `measure(gpu, code, point)` sets up, then yields samples until the runner stops it.
        analyze: `analyze(samples, device)` returns the findings. It must be pure, since they are cached.
        draw: `draw(samples, ax)` plots the samples of one or more GPUs.
        needs: Requirements such as `arch_at_least(80, "BF16")`. The probe is skipped on a card that fails one.
        quick_axes: Replaces `axes` in the quick profile.
        oversubscribed_axes: Replaces both `axes` and `quick_axes` if the user allows oversubscription.
        ceilings: For each rate metric, a function `(samples, device)` that returns its `Ceiling`.
        sampling: How to warm up and when to stop.
        deadline_s: The longest that one sample may take, including any set-up before it.
        uses: For each probe that this one builds on, patterns for the names of the findings that `derive` receives.
        derive: `derive(samples, device, used)` returns the samples with more columns, for `analyze` and `draw`.
        tabulate: `tabulate(samples, findings)` returns a DataFrame to show under the figure.
        describe: `describe(point, listings)` returns sample columns that are read from the stored machine code.
        set_up: `set_up()` fills caches on the CPU. It runs in the background, while the run's kernels are compiled.
        precompute: `precompute(device, store, processes)` does long CPU work on the results in the folder `store`,
            without the GPU. The probe runs after the others, and `measure` finds the result in `gpu.precomputed`.
        sustained: Whether it loads the GPU for many seconds and needs little CPU, so that a `precompute` may overlap.
        disturbs_card: Whether it can change the card's voltage or clock for a while. It runs after others of its kind.
        needs_cool_card: Whether it must run before the other probes' sustained loads, which heat the card.
        process_axis: An axis whose values are each measured in a new process.
        timed_on_device: Whether the host's speed cannot affect any value, so the probe may run while others compile.
        headline: Whether it has a headline finding, so that the quick profile runs it.

    Example:
        PROBE = Probe(version=1, axes=axes, build=build, measure=measure, analyze=analyze, draw=draw)
    """

    version: int
    axes: Callable[[Device], Axes]
    build: Callable[[Point], Any]
    measure: Callable[[Any, Any, Point], Iterator[Sample]]
    analyze: Callable[[Any, Device], list[Finding]]
    draw: Callable[[Any, Any], None]
    needs: Sequence[Need] = ()
    quick_axes: Callable[[Device], Axes] | None = None
    oversubscribed_axes: Callable[[Device], Axes] | None = None
    ceilings: Mapping[str, Callable[[Any, Device], Ceiling]] = field(default_factory=dict)
    sampling: Sampling = Sampling()
    deadline_s: float = 60
    uses: Mapping[str, Sequence[str]] = field(default_factory=dict)
    derive: Callable[[Any, Device, Mapping[str, Finding]], Any] | None = None
    tabulate: Callable[[Any, Mapping[str, Finding]], Any] | None = None
    describe: Callable[[Point, Sequence[Any]], Mapping[str, AxisValue]] | None = None
    process_axis: str | None = None
    timed_on_device: bool = False
    headline: bool = False
    set_up: Callable[[], object] | None = None
    precompute: Callable[[Device, Path, int], object] | None = None
    sustained: bool = False
    disturbs_card: bool = False
    needs_cool_card: bool = False

    def missing_feature(self, device: Device) -> str | None:
        """Return which of the probe's `needs` a card does not meet, or `None` if it can run the probe."""
        return "; ".join(filter(None, (need(device) for need in self.needs))) or None

    def points(
        self, device: Device, profile: str = "full", overrides: Grid | None = None, *, oversubscribe: bool = False
    ) -> list[Point]:
        """Return the sweep's points in order, without duplicates. `overrides` replaces the values of some axes."""
        if oversubscribe and self.oversubscribed_axes:
            axes = self.oversubscribed_axes(device)
        elif profile == "quick" and self.quick_axes:
            axes = self.quick_axes(device)
        else:
            axes = self.axes(device)
        grids = [{**grid, **(overrides or {})} for grid in ([axes] if isinstance(axes, Mapping) else axes)]
        if any(grid.keys() != grids[0].keys() for grid in grids):
            raise MicrobenchError("A probe's grids name different axes. Give every grid the same names.")
        names = list(grids[0])
        rows = (row for grid in grids for row in itertools.product(*(grid[name] for name in names)))
        return [Point(zip(names, row, strict=True)) for row in dict.fromkeys(rows)]


def geometric(first: int, last: int, *, per_octave: float = 4, multiple_of: int = 1) -> list[int]:
    """Return integers that are evenly spaced on a log scale, for the values of an axis.

    Args:
        first: The first value.
        last: The last value, which is included.
        per_octave: The number of values per doubling.
        multiple_of: Each value is rounded to a multiple of this, and duplicates are dropped.

    Example:
        >>> geometric(64, 256, per_octave=2, multiple_of=32)
        [64, 96, 128, 192, 256]
    """
    steps = max(1, round(math.log2(last / first) * per_octave))
    values = (first * (last / first) ** (step / steps) for step in range(steps + 1))
    return sorted({max(1, round(value / multiple_of)) * multiple_of for value in values})


def arch_at_least(arch: int, feature: str) -> Need:
    """Return a requirement for `Probe.needs` that skips the probe on older architectures.

    Args:
        arch: The lowest compute capability that has the feature, such as 80.
        feature: The feature's name, for the reason that is shown.

    Example:
        Probe(..., needs=[arch_at_least(80, "BF16")])
    """
    return lambda device: None if device.arch >= arch else f"{feature} needs sm_{arch}; this is sm_{device.arch}"


def migration_on_demand(device: Device) -> str | None:
    """Require that managed pages migrate on demand, which they do not on Windows, WSL and some embedded boards.

    Args:
        device: The card to check.

    Returns:
        The reason to skip the probe, or `None` if pages do migrate.

    Example:
        Probe(..., needs=[migration_on_demand])
    """
    limited = device.unified_mode == "limited"
    return "unified memory is limited here: pages do not migrate on demand" if limited else None


def arch_exactly(arch: int, feature: str) -> Need:
    """Return a requirement for `Probe.needs` that skips the probe on every architecture but one.

    Args:
        arch: The only compute capability that has the feature, such as 90.
        feature: The feature's name, for the reason that is shown.

    Example:
        Probe(..., needs=[arch_exactly(90, "wgmma")])
    """
    return lambda device: None if device.arch == arch else f"{feature} is only on sm_{arch}; this is sm_{device.arch}"
