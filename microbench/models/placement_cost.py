"""The time of a workload under each way to place its data, from a card's findings."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from pandas import DataFrame

from microbench.analysis.placement_model import ERROR, CostModel, Workload
from microbench.catalog.recording import Recording
from microbench.core.errors import MicrobenchError
from microbench.core.finding import Finding
from microbench.models.recorded import recorded_gpu, source_of


@dataclass(frozen=True)
class Placement:
    """Times leave out allocating, and the first filling of the array."""

    gpu: str
    source: str
    error_percent: float  # the mean, on measured scenarios that it was not calibrated on
    _model: CostModel = field(repr=False)

    @property
    def terms(self) -> DataFrame:
        """What each term is calibrated from, or that it is not."""
        return self._model.terms()

    def time_us(self, workload: Workload, strategy: str) -> float:
        return self._model.costs(_checked(workload), strategy).time_us

    def rank(self, workload: Workload, strategies: str | Iterable[str] | None = None) -> DataFrame:
        """The strategies, fastest first, each with its time and the terms of that. By default, all that can run it."""
        if strategies is None:
            return self._model.ranking(_checked(workload))
        named = (
            list(strategies) if isinstance(strategies, Iterable) and not isinstance(strategies, str) else [strategies]
        )
        return self._model.ranking(_checked(workload), named or [""])

    def break_even_passes(self, workload: Workload, strategy: str = "managed") -> int | None:
        """The fewest passes a turn at which the strategy beats host-mapped memory. None if a million do not."""
        return self._model.break_even_passes(_checked(workload), strategy)


def placement(gpu: str, *, store: str | Path | None = None) -> Placement:
    return placement_of(recorded_gpu(gpu, store))


def placement_of(recording: Recording) -> Placement:
    findings = recording.findings_of("unified")
    error = Finding.required(findings, ERROR)
    return Placement(
        recording.gpu, source_of(recording, error), error.value or 0, CostModel(findings, recording.device)
    )


def _checked(workload: Workload) -> Workload:
    if not isinstance(workload, Workload):
        raise MicrobenchError(
            f"{workload!r} is no workload. Describe it as microbench.models.Workload(size_bytes=...)."
        )
    return workload
