"""The time of a workload under each way to place its data, from a card's findings."""

import warnings
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pandas import DataFrame

from microbench.catalog.recorded import inputs_from_other_cards, recorded_gpu, source_of
from microbench.catalog.recording import Recording
from microbench.core.errors import MicrobenchError
from microbench.core.extrapolation import ExtrapolationWarning
from microbench.core.finding import Finding
from microbench.families.unified.placement_model import ERROR, CostModel, Workload, extrapolations


@dataclass(frozen=True)
class Placement:
    """Times leave out allocating, and the first filling of the array."""

    gpu: str
    source: str
    error_percent: float  # the mean, on measured scenarios that it was not calibrated on
    _model: CostModel = field(repr=False)
    _gaps: tuple[str, ...] = field(default=(), repr=False)  # inputs from another card

    @property
    def terms(self) -> DataFrame:
        """What each term is calibrated from, or that it is not."""
        return self._model.terms()

    def time_us(self, workload: Workload, strategy: str) -> float:
        costs = self._model.costs(_checked(workload), strategy)
        _warn_if_extrapolated(workload, strategy)
        return costs.time_us

    def rank(self, workload: Workload, strategies: str | Iterable[str] | None = None) -> DataFrame:
        """The strategies, fastest first, each with its time, the terms of that, and whether it is extrapolated.

        By default these are all that the model can predict. A warning names those for which the data is too large.
        """
        if strategies is None:
            table = self._model.ranking(_checked(workload))
            if left_out := self._model.too_large_for(workload):
                reasons = " ".join(dict.fromkeys(left_out.values()))
                warnings.warn(f"The ranking leaves out {', '.join(left_out)}. {reasons}", stacklevel=2)
        else:
            several = isinstance(strategies, Iterable) and not isinstance(strategies, str)
            named: list[Any] = list(strategies) if several else [strategies]
            table = self._model.ranking(_checked(workload), named or [""])
        notes = [_note(workload, strategy) for strategy in table["strategy"]]
        marked = ["; ".join(filter(None, [note, *self._gaps])) for note in notes]
        return table.assign(extrapolated=list(map(bool, notes)), note=marked)

    def break_even_passes(self, workload: Workload, strategy: str = "managed") -> int | None:
        """The fewest passes a turn at which the strategy beats host-mapped memory. None if a million do not."""
        passes = self._model.break_even_passes(_checked(workload), strategy)
        _warn_if_extrapolated(workload, strategy)
        return passes


def _note(workload: Workload, strategy: str) -> str:
    sources = extrapolations(workload, strategy)
    return f"extrapolated {'; '.join(sources)}" if sources else ""


def _warn_if_extrapolated(workload: Workload, strategy: str) -> None:
    if note := _note(workload, strategy):
        warnings.warn(f"The predicted time is {note}.", ExtrapolationWarning, stacklevel=3)


def placement(gpu: str, *, store: str | Path | None = None) -> Placement:
    return placement_of(recorded_gpu(gpu, store))


def placement_of(recording: Recording) -> Placement:
    findings = recording.findings_of("unified")
    error = Finding.required(findings, ERROR)
    model, gaps = CostModel(findings, recording.device), tuple(inputs_from_other_cards(recording, error))
    return Placement(recording.gpu, source_of(recording, error), error.value or 0, model, gaps)


def _checked(workload: Workload) -> Workload:
    if not isinstance(workload, Workload):
        raise MicrobenchError(
            f"{workload!r} is no workload. Describe it as microbench.models.Workload(size_bytes=...)."
        )
    return workload
