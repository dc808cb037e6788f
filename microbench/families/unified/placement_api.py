"""`microbench.models.placement`, which builds the placement model from a recording and ranks the strategies."""

import bisect
import warnings
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

from pandas import DataFrame

from microbench.catalog.recorded import inputs_from_other_cards, recorded_gpu, source_of
from microbench.catalog.recording import Recording
from microbench.core.choices import choice
from microbench.core.errors import MicrobenchError
from microbench.core.extrapolation import ExtrapolationWarning
from microbench.core.finding import Finding
from microbench.families.unified.placement_model import ERROR, CapacityError, CostModel, Costs, extrapolations
from microbench.families.unified.workload import STRATEGIES, Workload

_MAX_PASSES = 2**20


@dataclass(frozen=True)
class Placement:
    """A model of a workload's time under each strategy for placing its data, as returned by `placement`.

    The strategies are "pinned_copy", "pageable_copy", "host_mapped" (zero-copy), "managed" (migration on demand) and
    "managed_prefetch". Predicted times exclude allocating the array and first filling it.

    Attributes:
        gpu: The GPU's label.
        source: The recording that the model was built from.
        error_percent: The mean absolute error on measured scenarios that the model was not calibrated on.

    Example:
        >>> time = microbench.models.placement("h100").time_us(microbench.models.Workload(16 * MiB), "managed")
    """

    gpu: str
    source: str
    error_percent: float
    _model: CostModel = field(repr=False)
    _other_card_notes: tuple[str, ...] = field(default=(), repr=False)  # inputs that were measured on another card

    @property
    def terms(self) -> DataFrame:
        """A table that says whether each term of the model is calibrated, and from which measurements."""
        oversubscribed = "passes over 90 to 125 % of the card's memory"
        eviction = ("calibrated", oversubscribed)
        if not self._model.eviction_calibrated:
            eviction = ("uncalibrated", f"needs {oversubscribed}, which have not been run")
        rows = [
            ("compute", "calibrated", "the FP32 rate of a compute-bound kernel"),
            ("access", "calibrated", "passes over device and zero-copy memory, by size"),
            ("migration", "calibrated", "GPU phases by size, and for page faults also by pattern and share"),
            ("synchronisation", "calibrated", "the times to launch a kernel and to wait for it"),
            ("handoff", "calibrated", "CPU phases by size, and the thrashing stalls in a long series"),
            ("eviction", *eviction),
        ]
        return DataFrame(rows, columns=["term", "state", "source"])

    def time_us(self, workload: Workload, strategy: str) -> float:
        """Predict the total time in microseconds. Beyond the measured curves, this gives an `ExtrapolationWarning`.

        Args:
            workload: The array and how it is used.
            strategy: One of the five strategies.
        """
        costs = self._model.costs(_checked(workload), strategy)
        _warn_if_extrapolated(workload, strategy)
        return costs.time_us

    def rank(self, workload: Workload, strategies: str | Iterable[str] | None = None) -> DataFrame:
        """Return the strategies, fastest first, with each one's time, its terms, and whether it is extrapolated.

        Args:
            workload: The array and how it is used.
            strategies: One name or several. The default is all that the platform has, except that those for which
                the data is too large are left out with a warning.
        """
        _checked(workload)
        rows, left_out = [], {}
        for strategy in self._strategy_names(strategies):
            try:
                costs = self._model.costs(workload, strategy)
            except CapacityError as error:
                if strategies is not None:
                    raise
                left_out[strategy] = str(error)
                continue
            extrapolation = _extrapolation_note(workload, strategy)
            note = "; ".join(filter(None, [extrapolation, *self._other_card_notes]))
            rows.append((strategy, costs.time_us, *costs, bool(extrapolation), note))
        if left_out:
            reasons = " ".join(dict.fromkeys(left_out.values()))
            warnings.warn(f"The ranking leaves out {', '.join(left_out)}. {reasons}", stacklevel=2)
        table = DataFrame(rows, columns=["strategy", "time_us", *Costs._fields, "extrapolated", "note"])
        return table.sort_values("time_us", ignore_index=True)

    def break_even_passes(self, workload: Workload, strategy: str = "managed") -> int | None:
        """Return the fewest passes per GPU phase at which a strategy beats zero-copy, or None if a million do not.

        Args:
            workload: The array and how it is used. Its `passes` is ignored.
            strategy: The strategy to compare with "host_mapped".
        """

        def is_faster(passes: int) -> bool:
            work = replace(_checked(workload), passes=passes)
            return self._model.costs(work, "host_mapped").time_us > self._model.costs(work, strategy).time_us

        counts = range(1, _MAX_PASSES + 1)
        passes = counts[bisect.bisect_left(counts, True, key=is_faster)] if is_faster(_MAX_PASSES) else None
        _warn_if_extrapolated(workload, strategy)
        return passes

    def _strategy_names(self, given: str | Iterable[str] | None) -> Iterable[str]:
        if given is None:
            migrates = self._model.device.unified_mode != "limited"
            return [name for name, strategy in STRATEGIES.items() if migrates or strategy.memory != "managed"]
        names = [given] if isinstance(given, str) or not isinstance(given, Iterable) else list(given)
        return dict.fromkeys(choice("strategy", name, STRATEGIES) for name in names or [""])  # "" lists the choices


def _extrapolation_note(workload: Workload, strategy: str) -> str:
    phrases = extrapolations(workload, strategy)
    return f"extrapolated {'; '.join(phrases)}" if phrases else ""


def _warn_if_extrapolated(workload: Workload, strategy: str) -> None:
    if note := _extrapolation_note(workload, strategy):
        warnings.warn(f"The predicted time is {note}.", ExtrapolationWarning, stacklevel=3)


def placement(gpu: str, *, store: str | Path | None = None) -> Placement:
    """Return the model that predicts whether to copy, map or migrate a workload's data on a recorded GPU and host.

    Args:
        gpu: A recorded GPU, such as "h100".
        store: The results folder. The default is `reports` in the working directory, or else the shipped one.

    Raises:
        MicrobenchError: If the recording lacks a finding that the model needs.

    Example:
        >>> ranking = microbench.models.placement("h100").rank(microbench.models.Workload(64 * MiB, passes=20))
    """
    return placement_of(recorded_gpu(gpu, store))


def placement_of(recording: Recording) -> Placement:
    findings = recording.findings_of("unified")
    error = Finding.required(findings, ERROR)
    model = CostModel(findings, recording.device)
    other_card_notes = tuple(inputs_from_other_cards(recording, error))
    return Placement(recording.gpu, source_of(recording, error), error.value or 0, model, other_card_notes)


def _checked(workload: Workload) -> Workload:
    if not isinstance(workload, Workload):
        raise MicrobenchError(f"{workload!r} is not a workload. Pass a microbench.models.Workload(size_bytes=...).")
    return workload
