"""The cycles of a straight-line SASS sequence, from a card's findings."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pandas import DataFrame

from microbench.analysis import core_model
from microbench.catalog.recording import Recording
from microbench.core import assembly
from microbench.core.errors import MicrobenchError
from microbench.core.finding import Finding
from microbench.models.recorded import recorded_gpu, source_of

_BLOCK_WARPS = range(32)
_CAUSES = list(core_model.Waits._fields)


@dataclass(frozen=True, eq=False)
class Timing:
    """`issues` has a row for each warp and instruction: its cycle, and what it had to wait for, by cause.

    `conflict` is what its own reads cost. That holds up the instructions from the second after it, if there are any.
    """

    issues: DataFrame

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
        return " ".join(sentences)

    def explained(self) -> DataFrame:
        """The same rows, with the waits in words."""
        words = list(map(_in_words, self.issues[_CAUSES].to_dict("records")))
        return self.issues[["warp", "instruction", "cycle"]].assign(waited=words, conflict=self.issues["conflict"])

    def _repr_html_(self) -> str:
        return f"<p>{self!r}</p>{self.explained().to_html(index=False, escape=True)}"


def _in_words(waits: Mapping[Any, int]) -> str:
    return ", ".join(f"{cause.replace('_', ' ')} {cycles}" for cause, cycles in waits.items() if cycles)


@dataclass(frozen=True)
class SmCore:
    gpu: str
    source: str
    error_percent: float  # the mean, on random programs that the model was not fitted to
    parameters: core_model.Parameters

    def predict(
        self, sequence: str, warps: int | Sequence[int] | Mapping[int, int] = 1, *, without: Collection[str] = ()
    ) -> Timing:
        """`warps` is a block's number of warps, or the indices of those that run, or each one's first cycle."""
        statements = assembly.parse(sequence)
        if not statements:
            raise MicrobenchError("The sequence is empty. Give a line like FADD R1, R2, R3 ; stall=4.")
        core = core_model.without(self.parameters, [without] if isinstance(without, str) else without)
        issues = sorted(core_model.simulate(core, statements, _starts(warps)), key=lambda issue: issue.cycle)
        rows = [
            (warp, str(statements[place]), cycle, *waits, conflict) for warp, place, cycle, waits, conflict in issues
        ]
        return Timing(DataFrame(rows, columns=["warp", "instruction", "cycle", *_CAUSES, "conflict"]))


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
    parameters = core_model.Parameters.from_findings(findings)
    error = Finding.required(findings, "core.model_mape_percent")
    return SmCore(recording.gpu, source_of(recording, error), error.value or 0, parameters)


def sm_core(gpu: str, *, store: str | Path | None = None) -> SmCore:
    return sm_core_of(recorded_gpu(gpu, store))
