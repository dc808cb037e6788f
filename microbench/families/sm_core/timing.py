"""Predict the cycles of a straight-line SASS sequence from a card's findings."""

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
from microbench.families.sm_core import assembly
from microbench.families.sm_core.control_inference import Latencies, with_control_bits
from microbench.families.sm_core.issue_model import Waits, simulate
from microbench.families.sm_core.parameters import FIXED_LATENCY, Parameters

_MAX_WARPS = 32
_INSTRUCTION_BYTES = 16
_CAUSES = list(Waits._fields)
_CAUSE_LABELS = {cause: cause.replace("_", " ") for cause in _CAUSES} | {"dependence_counter": "scoreboard"}
_EXTRAPOLATED = (
    "Extrapolated: the code exceeds the first-level instruction cache, so prefetching is assumed to keep up."
)


@dataclass(frozen=True, eq=False)
class Timing:
    """The predicted timing of a SASS sequence, as `SmCore.predict` returns it.

    Attributes:
        issues: One row per warp and instruction, with its issue `cycle` and a column for each cause in `waits`.
            `conflict` is the cost of the instruction's own register bank conflicts, which delay the instructions from
            the second one after it, if there are any.
        inferred: The number of instructions whose control bits were inferred.
        unguarded: The instructions whose explicit control bits let them read a register before it is written.
        extrapolated: Whether the code is larger than the first-level instruction cache.
        global_loads: Whether the code has global loads, which are assumed to hit in L1.

    Example:
        >>> timing = microbench.models.sm_core("h100").predict("NOP ; stall=4\\nNOP")
        >>> timing.cycles, timing.waits
        (5, {'stall_count': 3})
    """

    issues: DataFrame
    inferred: int = 0
    unguarded: tuple[str, ...] = ()
    extrapolated: bool = False
    global_loads: bool = False

    @property
    def cycles(self) -> int:
        """The number of cycles up to and including the last issue. The last results may not be ready by then."""
        return int(self.issues["cycle"].max()) + 1

    @property
    def waits(self) -> dict[str, int]:
        """The cycles that all warps waited, by cause. A cause that cost nothing is left out.

        The causes are `stall_count`, `yielding`, `bank_conflict`, `dependence_counter` (a scoreboard), `other_warps`,
        `pipe` and `queue`.
        """
        return {cause: int(total) for cause, total in self.issues[_CAUSES].sum().items() if total}

    def __repr__(self) -> str:
        sentences = [f"{self.cycles} cycles.", f"Wait cycles of all warps: {_format_waits(self.waits) or 'none'}."]
        if conflicts := int(self.issues["conflict"].sum()):
            sentences.append(f"Register bank conflicts cost {conflicts}, and the last may fall after the sequence.")
        if self.inferred:
            sentences.append(f"Control bits are inferred for {self.inferred} of the instructions.")
        if self.unguarded:
            sentences.append(
                f"The given control bits let {len(self.unguarded)} of the instructions read a register before it is "
                f"written. The first is {self.unguarded[0]}. On the card, the results may be wrong."
            )
        if self.global_loads:
            sentences.append("Global loads are assumed to hit in L1.")
        if self.extrapolated:
            sentences.append(_EXTRAPOLATED)
        return " ".join(sentences)

    def explained(self) -> DataFrame:
        """Return one row per issue, with the columns `warp`, `instruction`, `cycle`, `waited` and `conflict`."""
        waited = list(map(_format_waits, self.issues[_CAUSES].to_dict("records")))
        return self.issues.assign(waited=waited)[["warp", "instruction", "cycle", "waited", "conflict"]]

    def _repr_html_(self) -> str:
        return f"<p>{html.escape(repr(self))}</p>{self.explained().to_html(index=False, escape=True)}"


def _format_waits(waits: Mapping[Any, int]) -> str:
    return ", ".join(f"{_CAUSE_LABELS[cause]} {cycles}" for cause, cycles in waits.items() if cycles)


@dataclass(frozen=True)
class SmCore:
    """The timing model of one card's SM, as `sm_core` returns it.

    Attributes:
        gpu: The card's label.
        source: Where and when the model's findings were measured.
        error_percent: The mean absolute error on random programs that the model was not fitted to.
        parameters: The measured parameters of the SM.
        latencies: The minimum stall counts from which control bits are inferred, or None if they are not recorded.
        cached_bytes: The size of the code that the first-level instruction cache holds.
        prefetched_bytes: The size up to which prefetching keeps straight-line code at full speed.

    Example:
        >>> model = microbench.models.sm_core("h100")
        >>> timing = model.predict("FFMA R4, R6, R8, R10", warps=8, without=["banks"])
    """

    gpu: str
    source: str
    error_percent: float
    parameters: Parameters
    latencies: Latencies | None = field(default_factory=Latencies, repr=False)
    cached_bytes: float = math.inf
    prefetched_bytes: float = math.inf

    def predict(
        self, sequence: str, warps: int | Sequence[int] | Mapping[int, int] = 1, *, without: Collection[str] = ()
    ) -> Timing:
        """Predict when each instruction of a straight-line sequence issues.

        Args:
            sequence: SASS with one instruction per line. Control bits are inferred for lines that have none.
            warps: The number of warps in the block, a list of warp indices, or a dict of each warp's first cycle.
            without: Mechanisms to switch off: "banks", "reuse", "pipes", "counters" (scoreboards), "queues", "yield",
                "policy" or "sharing".

        Raises:
            MicrobenchError: The sequence has an unsupported instruction, or is too large to be fetched at full speed.
        """
        parsed = assembly.parse(sequence)
        if not parsed:
            raise MicrobenchError("The sequence is empty. Give a line like FADD R1, R2, R3 ; stall=4.")
        size = len(parsed) * _INSTRUCTION_BYTES
        if size > self.prefetched_bytes:
            raise MicrobenchError(
                f"{len(parsed)} instructions are {format_bytes(size)} of code. Beyond "
                f"{format_bytes(self.prefetched_bytes)}, a warp may wait for the instruction cache, which the model "
                f"leaves out. Give at most {self.prefetched_bytes // _INSTRUCTION_BYTES:.0f} instructions, such as one "
                "iteration of a loop."
            )
        if size > self.cached_bytes:
            warnings.warn(_EXTRAPOLATED, ExtrapolationWarning, stacklevel=2)
        if self.latencies is None and not all(statement.explicit for statement in parsed):
            raise MicrobenchError(
                f"Inferring control bits needs the latencies of {self.gpu}, which are not recorded. Measure them with "
                "`microbench run core`, or give every line control bits, as in FADD R1, R2, R3 ; stall=4."
            )
        statements, unguarded = with_control_bits(parsed, self.latencies or Latencies())
        core = self.parameters.without([without] if isinstance(without, str) else without)
        issues = sorted(simulate(core, statements, _start_cycles(warps)), key=lambda issue: issue.cycle)
        rows = [
            (warp, str(statements[index]), cycle, *waits, conflict) for warp, index, cycle, waits, conflict in issues
        ]
        return Timing(
            DataFrame(rows, columns=["warp", "instruction", "cycle", *_CAUSES, "conflict"]),
            inferred=sum(before != after for before, after in zip(parsed, statements, strict=True)),
            unguarded=tuple(statements[index].text for index in unguarded),
            extrapolated=size > self.cached_bytes,
            global_loads=any(statement.opcode == "LDG" for statement in statements),
        )


def _start_cycles(warps: int | Sequence[int] | Mapping[int, int]) -> dict[int, int]:
    try:
        indices = list(warps if isinstance(warps, Collection) else range(min(warps, _MAX_WARPS + 1)))
        starts = dict(warps) if isinstance(warps, Mapping) else dict.fromkeys(indices, 0)
        valid = all(warp in range(_MAX_WARPS) and start == int(start) >= 0 for warp, start in starts.items())
    except (TypeError, ValueError, OverflowError):
        valid = False
    if not valid or not 0 < len(starts) == len(indices):
        raise MicrobenchError(
            f"warps={warps!r} is not understood. Give 1 to 32, distinct indices under 32, or a first cycle for each."
        )
    return {int(warp): int(start) for warp, start in starts.items()}


def sm_core_of(recording: Recording) -> SmCore:
    """Build the timing model from a recording's findings."""
    findings = recording.findings_of("core")
    parameters = Parameters.from_findings(findings)
    error = Finding.required(findings, "core.model_mape_percent")
    values = {name.removeprefix("core."): finding.value for name, finding in findings.items() if finding.value}
    cached = values.get("instruction_first_level_bytes") or _longest_validation_program_bytes(recording, error)
    prefetched = values.get("instruction_second_level_bytes", cached)
    latencies = None
    if all(f"{opcode.lower()}_min_correct_stall_cycles" in values for opcode in FIXED_LATENCY):
        sweep = recording.analyzed[findings["core.fadd_min_correct_stall_cycles"].probe].samples
        scoreboard = round(values.get("counter_min_correct_stall_cycles", 1))
        depbar = round(values.get("depbar_min_correct_stall_cycles", 1))
        latencies = Latencies.from_samples(sweep, parameters.pipes, scoreboard, depbar)
    optional = "core.instruction_first_level_bytes", "core.fadd_min_correct_stall_cycles"
    source = source_of(recording, error, [findings[name].probe for name in optional if name in findings])
    return SmCore(recording.gpu, source, error.value or 0, parameters, latencies, cached, prefetched)


def _longest_validation_program_bytes(recording: Recording, error: Finding) -> int:
    points = recording.analyzed[error.probe].result.points
    return _INSTRUCTION_BYTES * max(len(listing.sass) for point in points for listing in point.listings)


def sm_core(gpu: str, *, store: str | Path | None = None) -> SmCore:
    """Return the timing model of a recorded card's SM.

    Args:
        gpu: The card's label, such as "h100".
        store: The results folder. The default is the working directory's results, and then the shipped ones.

    Raises:
        MicrobenchError: A finding that the model needs is missing, inconclusive or not a whole number.

    Example:
        >>> cycles = microbench.models.sm_core("h100").predict("FADD R0, R2, R3", warps=4).cycles
    """
    return sm_core_of(recorded_gpu(gpu, store))
