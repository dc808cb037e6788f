"""Defines `compare_benchmarks`, which judges how times changed between two runs."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from pathlib import Path
from typing import NamedTuple

import numpy as np
from pandas import DataFrame

from microbench.core.errors import MicrobenchError
from microbench.display.markup import standalone
from microbench.display.tables import cell_text, counts_text
from microbench.explore.benchmarks.result import RESOLUTION_US, TRACED_TOLERANCE, Bench
from microbench.explore.benchmarks.saved import Case, Saved, cases_of, point_text
from microbench.explore.benchmarks.sweep_result import Sweep
from microbench.stats.intervals import Interval
from microbench.stats.verdicts import verdict_on

# Unchanged code differs between processes by more than its intervals, since its arrays and code lie elsewhere.
# A change counts if its whole interval is beyond both margins. tests/on_card/between_processes.py checks the first two.
BETWEEN_PROCESSES_SHARE = 0.015
BETWEEN_PROCESSES_US = 0.15
BETWEEN_CARDS_SHARE = 0.03  # for two cards of one model
HOST_TIMER_SHARE, HOST_TIMER_US = 0.10, 3.0
SAME_CLOCK_SHARE = 0.005

REGRESSIONS = ("slower", "broken")
_UNCHECKED = ("not compared", "lost")
_JUDGED = ("slower", "faster", "same", "inconclusive")
_ORDER = ("slower", "broken", "not compared", "lost", "inconclusive", "faster", "same", "new", "untimed")
_NUMBERS = ("old_us", "new_us", "ratio", "low", "high", "margin")
_DEVICE_FACTS = {
    "name": "GPU",
    "card_id": "Card",
    "driver": "Driver",
    "power_limit_w": "Power limit (W)",
    "memory_clock_mhz": "Memory clock (MHz)",
    "host_cpu": "Host CPU",
}


class Change(NamedTuple):
    """What became of one case. `ratio` is its new cost divided by its old one, and `margin` is a fraction."""

    old: Case | None
    new: Case | None
    verdict: str
    reason: str = ""
    ratio: Interval | None = None
    margin: float | None = None

    @property
    def case(self) -> Case:
        case = self.new or self.old
        assert case is not None
        return case

    @property
    def times_us(self) -> list[float | None]:
        return [case.time_us.value if case and case.time_us else None for case in (self.old, self.new)]

    @property
    def change_text(self) -> str:
        if self.ratio is None:
            return ""
        return "{:+z.1f} % ({:+z.1f} to {:+z.1f})".format(*(100 * (end - 1) for end in self.ratio))

    @property
    def margin_text(self) -> str:
        return "" if self.margin is None else f"{100 * self.margin:.1f} %"

    def __str__(self) -> str:
        before, after = (f"{cell_text(us)} µs" if us else "no time" for us in self.times_us)
        amounts = f", from {before} to {after}, {self.change_text}, margin {self.margin_text}" if self.ratio else ""
        return f"{self.case.title}: {self.verdict}{amounts}. {self.reason}".rstrip()


@dataclass(frozen=True, repr=False, eq=False)
class BenchChanges:
    """The result of `compare_benchmarks`. It displays itself in a notebook, and is true if it is `ok`.

    A verdict is "faster", "slower", "same" or "inconclusive" for a case that was timed alike in both runs, and "not
    compared" if the GPU model, cache or timer differs or the GPU was shared. A case is "broken" if it now fails or
    is wrong, "lost" or "new" if only one run timed it, and "untimed" if neither did.

    Attributes:
        changes: Each case's verdict, with its reason and its two records.
        differences: The old and the new value of everything that differed, such as the clock or a version.

    Example:
        changes = microbench.compare_benchmarks("before.json", "after.json")
        assert changes.ok, changes
    """

    changes: Sequence[Change]
    differences: dict[str, tuple[str, str]]

    @property
    def ok(self) -> bool:
        """Whether something was compared, and no case is slower, broken, lost or not compared."""
        verdicts = {change.verdict for change in self.changes}
        return not verdicts.isdisjoint(_JUDGED) and verdicts.isdisjoint((*REGRESSIONS, *_UNCHECKED))

    @property
    def regressions(self) -> list[Change]:
        """The cases that are slower or broken."""
        return [change for change in self.changes if change.verdict in REGRESSIONS]

    @property
    def table(self) -> DataFrame:
        """A table with one row per case. `ratio`, `low` and `high` are the new cost divided by the old one."""
        rows = [
            {"test": change.case.test, "point": point_text(change.case.point), "candidate": change.case.candidate}
            | dict(zip(_NUMBERS, [*change.times_us, *(change.ratio or [None] * 3), change.margin], strict=True))
            | {"verdict": change.verdict, "reason": change.reason}
            for change in self.changes
        ]
        frame = DataFrame(rows, columns=["test", "point", "candidate", "verdict", *_NUMBERS, "reason"])
        unused = [name for name in ("test", "point") if (frame[name] == "").all()]
        return frame.drop(columns=unused).astype(dict.fromkeys(_NUMBERS, "Float64"))

    @property
    def summary(self) -> str:
        """A sentence that counts the verdicts."""
        verdicts = [change.verdict for change in self.changes]
        tally = counts_text(verdicts, _ORDER)
        if any(verdict in _JUDGED for verdict in verdicts):
            return f"{tally}."
        return f"No time was compared: {tally or 'there are no cases'}."

    def _worst_first(self) -> list[Change]:
        return sorted(self.changes, key=lambda change: _ORDER.index(change.verdict))

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        differences = [f"{name} differs: {old} before, {new} now." for name, (old, new) in self.differences.items()]
        return "\n".join([self.summary, *(f"  {change}" for change in self._worst_first()), *differences])

    def _repr_html_(self) -> str:
        return standalone("sweep.html", "changes", self, self._worst_first())._repr_html_()


def compare_benchmarks(
    old: Bench | Sweep | str | Path, new: Bench | Sweep | str | Path, *, tolerance: float | None = None
) -> BenchChanges:
    """Judge how each candidate's time changed between two runs, at each point. This needs no GPU.

    A change counts only if its whole interval is beyond a margin for what differs between processes. The margin is
    wider between two cards of one model, and for the host timer. A change that the SM clock could explain is
    inconclusive.

    Args:
        old: The baseline: a result of `bench` or `sweep`, or the path of a file that `save` or `gpu_bench` wrote.
        new: The run to judge, in any of the same forms.
        tolerance: The smallest change that counts, as a fraction. It replaces the default relative margin.

    Raises:
        MicrobenchError: A file is missing or is not a saved benchmark.

    Example:
        microbench.bench({"softmax": softmax}, args=(x,)).save("before.json")
        # After a change, in another process:
        print(microbench.compare_benchmarks("before.json", microbench.bench({"softmax": softmax}, args=(x,))))
    """
    check_tolerance(tolerance)
    return changes_between(_as_saved(old), _as_saved(new), tolerance)


def check_tolerance(tolerance: object) -> None:
    if tolerance is not None and not (isinstance(tolerance, Real) and 0 <= float(tolerance) < 1):
        raise MicrobenchError(f"The tolerance must be a fraction, such as 0.05 for 5 %, not {tolerance!r}.")


def _as_saved(result: Bench | Sweep | str | Path) -> Saved:
    if isinstance(result, Bench):
        return Saved.of(result.device, cases_of(result))
    return Saved.of(result.device, result.cases) if isinstance(result, Sweep) else Saved.read(result)


def changes_between(old: Saved, new: Saved, tolerance: float | None) -> BenchChanges:
    before, after = ({case.key: case for case in run.cases} for run in (old, new))
    changes = [judge(before.get(key), after.get(key), tolerance) for key in after | before]
    return BenchChanges(changes, _differences(old, new, changes))


def judge(old: Case | None, new: Case | None, tolerance: float | None) -> Change:
    """Return the verdict on a case, which either run may lack."""
    if old is None or not old.is_timed:
        if new and new.is_timed:
            return Change(old, new, "new", f"Its status was {old.status!r}." if old else "")
        is_newly_wrong = new and new.status == "wrong" and not (old and old.status == "wrong")
        return Change(old, new, "broken" if is_newly_wrong else "untimed", new.reason if new else "")
    if new is None or new.status in ("skipped", "not run"):
        return Change(old, new, "lost", new.reason if new else "")
    if not new.is_timed:
        return Change(old, new, "broken", f"Its status is {new.status!r}. {new.reason}")
    for name, field in {"GPU": "gpu", "cache": "cache", "timer": "timer"}.items():
        if (before := getattr(old, field)) != (after := getattr(new, field)):
            return Change(old, new, "not compared", f"The {name} was {before}, and is now {after}.")
    if old.contended or new.contended:
        run = "old" if old.contended else "new"
        return Change(old, new, "not compared", f"Another process was using the GPU during the {run} run.")
    return _judge_times(old, new, tolerance)


def _judge_times(old: Case, new: Case, tolerance: float | None) -> Change:
    difference, cost_us = new.minus(old), max(old.cost_us, RESOLUTION_US)
    share = _default_share(old, new) if tolerance is None else tolerance
    margin_us = max(share * cost_us, HOST_TIMER_US if old.timer == "host" else BETWEEN_PROCESSES_US)
    # The gap between two launches differs between processes, by up to a tenth, and a call has one after each kernel.
    margin_us += min(old.gaps, new.gaps) * abs(new.launch_us - old.launch_us)
    verdict = verdict_on(difference, margin_us)
    reasons = []
    if old.clock_mhz and new.clock_mhz and _clocks_differ(old.clock_mhz, new.clock_mhz):
        reasons.append(f"The SM clock was {old.clock_mhz:.0f} MHz, and is now {new.clock_mhz:.0f} MHz.")
        # A kernel's time follows the clock fully, partly or not at all. The verdict must hold in each case.
        by_clock_us = cost_us * (old.clock_mhz / new.clock_mhz - 1)
        if verdict_on(Interval(*(end - by_clock_us for end in difference)), margin_us) != verdict:
            verdict = "inconclusive"
    if (old.moved_bytes, old.operations) != (new.moved_bytes, new.operations):
        reasons.append("Its stated bytes or operations changed.")
    ratio = Interval(*(max(0, 1 + end / cost_us) for end in difference))
    return Change(old, new, verdict, " ".join(reasons), ratio, margin_us / cost_us)


def _default_share(old: Case, new: Case) -> float:
    return max(
        BETWEEN_PROCESSES_SHARE,
        BETWEEN_CARDS_SHARE if old.card_id != new.card_id else 0,
        HOST_TIMER_SHARE if old.timer == "host" else 0,
        TRACED_TOLERANCE if old.traced or new.traced else 0,
    )


def _clocks_differ(old_mhz: float, new_mhz: float) -> bool:
    return abs(new_mhz / old_mhz - 1) > SAME_CLOCK_SHARE


def _differences(old: Saved, new: Saved, changes: Sequence[Change]) -> dict[str, tuple[str, str]]:
    facts = {name: (getattr(old.device, field), getattr(new.device, field)) for field, name in _DEVICE_FACTS.items()}
    facts |= {name: (old.versions.get(name), new.versions.get(name)) for name in old.versions | new.versions}
    pairs = [(old, new) for old, new, *_ in changes if old and new and old.is_timed and new.is_timed]
    for before, after in pairs:
        settings = {"Cache": (before.cache, after.cache), "Timer": (before.timer, after.timer)}
        facts |= {name: values for name, values in settings.items() if values[0] != values[1]}
    if clocks := [
        (before.clock_mhz, after.clock_mhz) for before, after in pairs if before.clock_mhz and after.clock_mhz
    ]:
        old_mhz, new_mhz = np.median(clocks, axis=0)
        if _clocks_differ(old_mhz, new_mhz):
            facts["SM clock (MHz)"] = round(old_mhz), round(new_mhz)
    return {
        name: (str(before or "none"), str(after or "none"))
        for name, (before, after) in facts.items()
        if before != after
    }
