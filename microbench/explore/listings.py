"""What `sass` and `ptx` return."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from pandas import DataFrame

from microbench.core import ceilings
from microbench.core.device import Device
from microbench.core.units import format_number
from microbench.explore import display
from microbench.explore.snippets.loops import Built, mix
from microbench.stats.intervals import Interval, median_interval
from microbench.toolchain.annotated import Compiled


@dataclass(frozen=True, repr=False)
class Sass:
    """The same source for one or more architectures."""

    compiled: Sequence[Compiled]

    def __repr__(self) -> str:
        lines: list[str] = []
        for each in self.compiled:
            lines += filter(None, [each.warnings])
            for kernel in each.kernels:
                used = ", ".join(f"{count} {what}" for what, count in kernel.resources.items() if count)
                lines.append(f"{kernel.name} on {each.target}: {used}")
                for passage in kernel.passages:
                    lines += [f"// {passage.heading}"] if passage.heading else []
                    lines += map(str, passage.code)
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        return display.html("sass", self.compiled)


@dataclass(frozen=True, repr=False, eq=False)
class Ptx:
    """Figures are for one pass over the lines. Where they are None, `reason` says why."""

    built: Built
    device: Device | None = None
    samples: DataFrame | None = None
    unmeasured: str = ""
    values: Mapping[str, float | str] = field(default_factory=dict)  # that the registers started with

    @property
    def reason(self) -> str:
        return self.built.removed or self.unmeasured or self._above_ceiling

    @property
    def latency_cycles(self) -> Interval | None:
        return None if self.reason else self._median("latency_cycles")

    @property
    def passes_per_cycle_per_sm(self) -> Interval | None:
        """Counting each thread's."""
        return None if self.reason else self._median("passes_per_cycle_per_sm")

    @property
    def sass(self) -> str:
        """Of one pass."""
        return mix(self.built.a_pass)

    @property
    def notes(self) -> list[str]:
        return [*self.built.snippet.notes, *([] if self.built.removed else self.built.remarks)]

    @property
    def ceiling(self) -> float | None:
        """What the SM can issue. Of code that branches, only one instruction a pass is sure to run."""
        wide = self.built.wide
        issued = 1 if self.built.branches else len(wide.body) / (wide.chains * wide.passes)
        return ceilings.issue_rate(self.device, instructions=issued).value if self.device else None

    @property
    def figures(self) -> dict[str, str]:
        found = {"Latency": (self.latency_cycles, "cycles"), "Throughput": (self.passes_per_cycle_per_sm, _RATE)}
        return {
            name: "{} {unit} ({} to {})".format(*map(format_number, interval), unit=unit)
            for name, (interval, unit) in found.items()
            if interval
        }

    @property
    def _above_ceiling(self) -> str:
        rate = self._median("passes_per_cycle_per_sm")
        if rate and self.ceiling and rate.value > self.ceiling * (1 + ceilings.ALLOWANCE):
            return f"The figures are withheld: the rate is above the {self.ceiling:.4g} {_RATE} that an SM can issue."
        return ""

    def _median(self, metric: str) -> Interval | None:
        return None if self.samples is None else median_interval(self.samples[metric])

    def __repr__(self) -> str:
        figures = (f"{name}: {text}" for name, text in self.figures.items())
        becomes = f"A pass on {self.built.binary.target}: {self.sass}"
        return "\n".join(filter(None, [self.reason, *figures, becomes, *self.notes]))

    def _repr_html_(self) -> str:
        return display.html("ptx", self)


_RATE = "thread passes a cycle an SM"
