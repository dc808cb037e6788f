"""Defines `ptx`, which measures the latency and throughput of a few lines of PTX."""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from pandas import DataFrame

from microbench.core import ceilings
from microbench.core.device import Device
from microbench.core.errors import MicrobenchError, NoCardError
from microbench.core.units import format_number
from microbench.display.markup import standalone
from microbench.explore.sass import target_arch
from microbench.explore.snippets import inline_asm, parser, timing
from microbench.explore.snippets.loops import TimedLoops, WrongTargetError, build_loops, mix_text
from microbench.explore.snippets.single_pass import SinglePass, compile_once
from microbench.explore.snippets.values import Values, initial_values, operands
from microbench.gpu import in_process
from microbench.stats.intervals import Interval, median_interval

_RATE_UNIT = "thread passes per cycle per SM"
_GUESSED_CONSTANTS = (16, 1, 64)  # one of them suits a shift, a size, an index, a flag or a register count
_OTHER_ARCHES = (90, 100, 120)  # between them, these have every instruction


@dataclass(frozen=True, repr=False, eq=False)
class Ptx:
    """The timing of a PTX snippet, per pass. A pass runs all of its lines once. It displays itself in a notebook."""

    loops: TimedLoops | None
    device: Device | None = None
    samples: DataFrame | None = None
    why_unmeasured: str = ""
    values: Values = field(default_factory=dict)  # the registers' initial values
    single_pass: SinglePass | None = None  # set if the lines cannot be timed
    input_notes: Sequence[str] = ()

    @property
    def reason(self) -> str:
        """Why the latency and the throughput are None. It is empty if they were measured."""
        return (self.loops and self.loops.why_untimeable) or self.why_unmeasured or self._why_withheld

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
        if self.single_pass:
            return mix_text(self.single_pass.mnemonics)
        return mix_text(self.loops.pass_mnemonics if self.loops else {})

    @property
    def target(self) -> str:
        """The architecture that the lines were compiled for."""
        return self.single_pass.target if self.single_pass else self.loops.binary.target if self.loops else ""

    @property
    def notes(self) -> list[str]:
        """The ways in which the timed code differs from the lines as written."""
        if not self.loops:
            return list(self.input_notes)
        warnings = [] if self.loops.why_untimeable else self.loops.warnings
        return [*self.input_notes, *self.loops.snippet.notes, *warnings]

    @property
    def ceiling(self) -> float | None:
        """The highest throughput that the SM's issue rate allows."""
        if not self.loops:
            return None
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
        machine_code = f"One pass on {self.target}: {self.sass}"
        return "\n".join(filter(None, [self.reason, *metrics, machine_code, *self.notes]))

    def _repr_html_(self) -> str:
        return standalone("explore.html", "ptx", self)._repr_html_()


def ptx(lines: str, arch: int | str | None = None, *, values: Values | None = None) -> Ptx:
    """Measure the latency and throughput of a few lines of PTX, and show the SASS that was timed.

    The lines are repeated so that each pass depends on the one before. Without a GPU they are only compiled.
    So are lines that could fault, branch or wait.

    Args:
        lines: PTX instructions, or C++ `asm(...)` statements. Registers need no declaration, and may be numbered.
        arch: The architecture, such as 90 or "sm_90". The default is the visible GPU's, or sm_90.
        values: Initial values by register name. By default a float or a predicate starts as 1, and others as 3.

    Returns:
        An object with `latency_cycles`, `passes_per_cycle_per_sm` and `sass`. The first two are None if there is no
        GPU of that architecture or the lines cannot be timed, and `reason` then says why.

    Raises:
        MicrobenchError: The lines are not valid PTX.

    Example:
        >>> microbench.ptx("fma.rn.f32 x, x, a, b;", 90).sass
        'FFMA'
    """
    if not isinstance(lines, str):
        raise MicrobenchError(f"The lines must be one string, not a {type(lines).__name__}. Join them.")
    if not isinstance(values or {}, Mapping):
        raise MicrobenchError(f'values must be a dict, such as {{"x": 1.5}}, not {values!r}.')
    lines = lines.removeprefix("\ufeff").replace("\r\n", "\n")  # as in text that was written on Windows
    errors = []
    for guess in _GUESSED_CONSTANTS:
        translation = inline_asm.translate(lines, values or {}, guess)
        try:
            return _of_translation(translation, arch, values or {})
        except MicrobenchError as error:
            if translation.constants <= set(values or {}):
                raise
            errors.append(error)
    unknown = ", ".join(sorted(translation.constants - set(values or {})))
    raise MicrobenchError(f"{errors[0]} No value was given for these constants, so they were guessed: {unknown}.")


def _of_translation(translation: inline_asm.Translation, arch: int | str | None, values: Values) -> Ptx:
    snippet = parser.parse(translation.text)
    given = {name: value for name, value in values.items() if name not in translation.constants}
    target = target_arch(arch)
    try:
        result = _measure(snippet, target, given)
    except WrongTargetError:
        if arch is not None or not (elsewhere := _on_another_arch(snippet, target)):
            raise
        result = elsewhere
    return replace(result, input_notes=translation.notes)


def _on_another_arch(snippet: parser.Snippet, target: int) -> Ptx | None:
    for other in _OTHER_ARCHES:
        with contextlib.suppress(MicrobenchError):
            reason = f"sm_{target} lacks one of these instructions, so they were compiled for sm_{other}."
            return Ptx(None, why_unmeasured=reason, single_pass=compile_once(snippet, other))
    return None


def _measure(snippet: parser.Snippet, target: int, values: Values) -> Ptx:
    try:
        chain = parser.chained(snippet)
        initial = initial_values(chain, values)
        words = operands(chain, initial)
        loops = build_loops(chain, target)
    except parser.UntimeableError as error:
        return Ptx(None, why_unmeasured=str(error), single_pass=compile_once(snippet, target))
    if loops.why_untimeable:
        return Ptx(loops, single_pass=compile_once(snippet, target))
    try:
        device = in_process.current_device()
    except NoCardError as error:
        return Ptx(loops, why_unmeasured=f"Timing these lines needs a GPU. {error.cause}")
    if device.arch != target:
        return Ptx(loops, why_unmeasured=f"Timing these lines needs an sm_{target}; this card is an sm_{device.arch}.")
    return Ptx(loops, device, timing.measure(in_process.current_card(), loops, words), values=initial)
