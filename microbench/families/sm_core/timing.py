"""The cycles of a straight-line SASS sequence, from a card's findings."""

import html
import math
import warnings
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pandas import DataFrame

from microbench.catalog.recorded import recorded_gpu, source_of
from microbench.catalog.recording import Recording
from microbench.core.errors import MicrobenchError
from microbench.core.extrapolation import ExtrapolationWarning
from microbench.core.finding import Finding
from microbench.core.units import format_bytes
from microbench.families.sm_core import assembly, issue_model
from microbench.families.sm_core.control_inference import Latencies, with_control_bits

_BLOCK_WARPS = range(32)
_INSTRUCTION_BYTES = 16
_CAUSES = list(issue_model.Waits._fields)
_BEYOND_NEAREST_CACHE = (
    "Extrapolated: the code is larger than the nearest instruction cache, and prefetching is taken to keep up."
)


@dataclass(frozen=True, eq=False)
class Timing:
    """`issues` has a row for each warp and instruction: its cycle, and what it had to wait for, by cause.

    `conflict` is what its own reads cost. That holds up the instructions from the second after it, if there are any.
    """

    issues: DataFrame
    inferred: int = 0  # the number of instructions that were given control bits
    unguarded: tuple[str, ...] = ()  # the instructions that their given bits let read a register too early
    extrapolated: bool = False  # the code is larger than the nearest instruction cache
    global_loads: bool = False

    @property
    def cycles(self) -> int:
        """From cycle 0 to the one after the last issue, whether or not the results are ready by then."""
        return int(self.issues["cycle"].max()) + 1

    @property
    def waits(self) -> dict[str, int]:
        """Summed over the warps."""
        return {cause: int(total) for cause, total in self.issues[_CAUSES].sum().items() if total}

    def __repr__(self) -> str:
        sentences = [f"{self.cycles} cycles.", f"Waits of all warps: {_in_words(self.waits) or 'none'}."]
        if conflicts := int(self.issues["conflict"].sum()):
            sentences.append(f"Conflicting reads cost {conflicts}, of which the last may fall after the sequence.")
        if self.inferred:
            sentences.append(f"Control bits are inferred for {self.inferred} of the instructions.")
        if self.unguarded:
            sentences.append(
                f"The given control bits let {len(self.unguarded)} of the instructions read a register before it is "
                f"written, first {self.unguarded[0]}. On the card, the results may be wrong."
            )
        if self.global_loads:
            sentences.append("Global loads are taken to hit in L1.")
        if self.extrapolated:
            sentences.append(_BEYOND_NEAREST_CACHE)
        return " ".join(sentences)

    def explained(self) -> DataFrame:
        """The same rows, with the waits in words."""
        words = list(map(_in_words, self.issues[_CAUSES].to_dict("records")))
        return self.issues[["warp", "instruction", "cycle"]].assign(waited=words, conflict=self.issues["conflict"])

    def _repr_html_(self) -> str:
        return f"<p>{html.escape(repr(self))}</p>{self.explained().to_html(index=False, escape=True)}"


def _in_words(waits: Mapping[Any, int]) -> str:
    return ", ".join(f"{cause.replace('_', ' ')} {cycles}" for cause, cycles in waits.items() if cycles)


@dataclass(frozen=True)
class SmCore:
    gpu: str
    source: str
    error_percent: float  # the mean, on random programs that the model was not fitted to
    parameters: issue_model.Parameters
    latencies: Latencies | None = field(default_factory=Latencies, repr=False)  # None if they are not recorded
    cached_bytes: float = math.inf  # of code that the nearest instruction cache holds
    prefetched_bytes: float = math.inf  # of straight code that runs as fast as that

    def predict(
        self, sequence: str, warps: int | Sequence[int] | Mapping[int, int] = 1, *, without: Collection[str] = ()
    ) -> Timing:
        """`warps` is a block's number of warps, or the indices of those that run, or each one's first cycle."""
        statements = assembly.parse(sequence)
        if not statements:
            raise MicrobenchError("The sequence is empty. Give a line like FADD R1, R2, R3 ; stall=4.")
        extrapolated = self._check_size(len(statements))
        if self.latencies is None and not all(statement.given for statement in statements):
            raise MicrobenchError(
                f"Inferring control bits needs the latencies of {self.gpu}, which are not recorded. Measure them with "
                "`microbench run core`, or give every line its own, as in FADD R1, R2, R3 ; stall=4."
            )
        written = statements
        statements, unguarded = with_control_bits(written, self.latencies or Latencies())
        core = issue_model.without(self.parameters, [without] if isinstance(without, str) else without)
        issues = sorted(issue_model.simulate(core, statements, _starts(warps)), key=lambda issue: issue.cycle)
        rows = [
            (warp, str(statements[place]), cycle, *waits, conflict) for warp, place, cycle, waits, conflict in issues
        ]
        return Timing(
            DataFrame(rows, columns=["warp", "instruction", "cycle", *_CAUSES, "conflict"]),
            inferred=sum(before != after for before, after in zip(written, statements, strict=True)),
            unguarded=tuple(statements[place].text for place in unguarded),
            extrapolated=extrapolated,
            global_loads=any(statement.opcode == "LDG" for statement in statements),
        )

    def _check_size(self, instructions: int) -> bool:
        """Whether so much code is extrapolated. It is refused where fetching it may set the pace."""
        size = instructions * _INSTRUCTION_BYTES
        if size > self.prefetched_bytes:
            raise MicrobenchError(
                f"{instructions} instructions are {format_bytes(size)} of code. Beyond "
                f"{format_bytes(self.prefetched_bytes)}, a warp may wait for the instruction cache, which the model "
                f"leaves out. Give at most "
                f"{self.prefetched_bytes // _INSTRUCTION_BYTES:.0f} instructions, such as one iteration of a loop."
            )
        if size > self.cached_bytes:
            warnings.warn(_BEYOND_NEAREST_CACHE, ExtrapolationWarning, stacklevel=3)
        return size > self.cached_bytes


def _starts(warps: int | Sequence[int] | Mapping[int, int]) -> dict[int, int]:
    try:
        given = list(warps) if isinstance(warps, Collection) else list(range(min(warps, len(_BLOCK_WARPS) + 1)))
        starts = {warp: warps[warp] if isinstance(warps, Mapping) else 0 for warp in given}
        whole = all(warp in _BLOCK_WARPS and start == int(start) >= 0 for warp, start in starts.items())
    except (TypeError, ValueError, OverflowError):
        whole = False
    if not whole or not 0 < len(starts) == len(given):
        raise MicrobenchError(
            f"warps={warps!r} is not understood. Give 1 to 32, distinct indices under 32, or a first cycle for each."
        )
    return {int(warp): int(start) for warp, start in starts.items()}


def sm_core_of(recording: Recording) -> SmCore:
    findings = recording.findings_of("core")
    parameters = issue_model.Parameters.from_findings(findings)
    error = Finding.required(findings, "core.model_mape_percent")
    values = {name.removeprefix("core."): found.value for name, found in findings.items() if found.value}
    cached = values.get("instruction_first_level_bytes") or _longest_program_bytes(recording, error)
    prefetched = values.get("instruction_second_level_bytes", cached)
    latencies = None
    if all(f"{opcode.lower()}_min_correct_stall_cycles" in values for opcode in issue_model.FIXED_LATENCY):
        sweep = recording.analyzed[findings["core.fadd_min_correct_stall_cycles"].probe].samples
        counter, depbar = (round(values.get(f"{name}_min_correct_stall_cycles", 1)) for name in ("counter", "depbar"))
        latencies = Latencies.from_samples(sweep, parameters.pipes, counter, depbar)
    extras = "core.instruction_first_level_bytes", "core.fadd_min_correct_stall_cycles"
    source = source_of(recording, error, [findings[name].probe for name in extras if name in findings])
    return SmCore(recording.gpu, source, error.value or 0, parameters, latencies, cached, prefetched)


def _longest_program_bytes(recording: Recording, error: Finding) -> int:
    """Of those that the model was validated on."""
    points = recording.analyzed[error.probe].result.points
    return _INSTRUCTION_BYTES * max(len(listing.sass) for point in points for listing in point.listings)


def sm_core(gpu: str, *, store: str | Path | None = None) -> SmCore:
    return sm_core_of(recorded_gpu(gpu, store))
