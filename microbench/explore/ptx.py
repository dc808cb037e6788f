"""Defines `ptx`, which measures the latency and throughput of a few lines of PTX."""

from dataclasses import dataclass, field

from pandas import DataFrame

from microbench.core import ceilings
from microbench.core.device import Device
from microbench.core.errors import NoCardError
from microbench.core.units import format_number
from microbench.display.markup import standalone
from microbench.explore.sass import target_arch
from microbench.explore.snippets import parser, timing
from microbench.explore.snippets.loops import TimedLoops, build_loops, mix_text
from microbench.explore.snippets.values import Values, initial_values, operands
from microbench.gpu import in_process
from microbench.stats.intervals import Interval, median_interval

_RATE_UNIT = "thread passes per cycle per SM"


@dataclass(frozen=True, repr=False, eq=False)
class Ptx:
    """The timing of a PTX snippet, per pass. A pass runs all of its lines once. It displays itself in a notebook."""

    loops: TimedLoops
    device: Device | None = None
    samples: DataFrame | None = None
    why_unmeasured: str = ""
    values: Values = field(default_factory=dict)  # the registers' initial values

    @property
    def reason(self) -> str:
        """Why the latency and the throughput are None. It is empty if they were measured."""
        return self.loops.why_untimeable or self.why_unmeasured or self._why_withheld

    @property
    def latency_cycles(self) -> Interval | None:
        """The cycles that one pass adds to a warp's dependent chain."""
        return None if self.reason else self._median("latency_cycles")

    @property
    def passes_per_cycle_per_sm(self) -> Interval | None:
        """The throughput, counting the passes of every thread."""
        return None if self.reason else self._median("passes_per_cycle_per_sm")

    @property
    def sass(self) -> str:
        """The SASS mnemonics that one pass compiles to."""
        return mix_text(self.loops.pass_mnemonics)

    @property
    def notes(self) -> list[str]:
        """The ways in which the timed code differs from the lines as written."""
        return [*self.loops.snippet.notes, *([] if self.loops.why_untimeable else self.loops.warnings)]

    @property
    def ceiling(self) -> float | None:
        """The highest throughput that the SM's issue rate allows."""
        wide = self.loops.wide
        # In code that branches, only one instruction per pass is certain to run.
        issued = 1 if self.loops.branches else len(wide.body) / (wide.chains * wide.passes)
        return ceilings.issue_rate(self.device, instructions=issued).value if self.device else None

    @property
    def figures(self) -> dict[str, str]:
        """The latency and the throughput as text, with their intervals."""
        metrics = [("Latency", self.latency_cycles, "cycles"), ("Throughput", self.passes_per_cycle_per_sm, _RATE_UNIT)]
        return {
            name: "{} {unit} ({} to {})".format(*map(format_number, interval), unit=unit)
            for name, interval, unit in metrics
            if interval
        }

    @property
    def _why_withheld(self) -> str:
        rate = self._median("passes_per_cycle_per_sm")
        if rate and self.ceiling and rate.value > self.ceiling * (1 + ceilings.ALLOWANCE):
            return f"The values are withheld: the rate is above the issue limit of {self.ceiling:.4g} {_RATE_UNIT}."
        return ""

    def _median(self, metric: str) -> Interval | None:
        return None if self.samples is None else median_interval(self.samples[metric])

    def __repr__(self) -> str:
        metrics = (f"{name}: {text}" for name, text in self.figures.items())
        machine_code = f"One pass on {self.loops.binary.target}: {self.sass}"
        return "\n".join(filter(None, [self.reason, *metrics, machine_code, *self.notes]))

    def _repr_html_(self) -> str:
        return standalone("explore.html", "ptx", self)._repr_html_()


def ptx(lines: str, arch: int | str | None = None, *, values: Values | None = None) -> Ptx:
    """Measure the latency and throughput of a few lines of PTX, and show the SASS that was timed.

    The lines are repeated so that each pass depends on the one before. Without a GPU they are only compiled.

    Args:
        lines: Up to 64 register-to-register instructions. Registers need no declaration.
        arch: The architecture, such as 90 or "sm_90". The default is the visible GPU's, or sm_90.
        values: Initial values by register name. By default a float or a predicate starts as 1, and others as 3.

    Returns:
        An object with `latency_cycles`, `passes_per_cycle_per_sm` and `sass`. The first two are None if there is no
        GPU of that architecture or the compiler optimised the lines away, and `reason` then says why.

    Raises:
        MicrobenchError: The lines are not valid PTX, or could fault, branch or wait.

    Example:
        >>> microbench.ptx("fma.rn.f32 x, x, a, b;", 90).sass
        'FFMA'
    """
    snippet = parser.read(lines)
    target = target_arch(arch)
    initial = initial_values(snippet, values or {})
    words = operands(snippet, initial)
    loops = build_loops(snippet, target)
    if loops.why_untimeable:
        return Ptx(loops)
    try:
        device = in_process.current_device()
    except NoCardError as error:
        return Ptx(loops, why_unmeasured=f"Timing these lines needs a GPU. {error.cause}")
    if device.arch != target:
        return Ptx(loops, why_unmeasured=f"Timing these lines needs an sm_{target}; this card is an sm_{device.arch}.")
    return Ptx(loops, device, timing.measure(in_process.current_card(), loops, words), values=initial)
