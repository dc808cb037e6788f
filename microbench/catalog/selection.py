"""Which result counts for each probe of a GPU model, and what a reader must be told about those that were passed over.

`store.ranking` orders results by their records. This adds what only an analysis shows: that a result is stale, or
that a newer one is clearly worse.
"""

import functools
from collections.abc import Iterator, Mapping, Sequence

from microbench.catalog import tolerances
from microbench.catalog.analyzed import AnalyzedResult
from microbench.catalog.discovery import Catalog, report_order
from microbench.core.finding import Finding
from microbench.stats.estimates import interval_of
from microbench.store.format import StoredResult
from microbench.store.ranking import Origin, Ranking, is_clean, wrong_output

_MOST_NAMED = 4
_CARDS = {
    Origin.YOUR_EARLIER_CARD: "another card of yours",
    Origin.IMPORTED: "another card, imported",
    Origin.SHIPPED: "another card, the shipped recording",
}


class Choice:
    """`newest` takes the main card's last try of each probe, whatever its quality, as a verdict on that card must."""

    def __init__(self, results: Sequence[StoredResult], catalog: Catalog, *, newest: bool = False) -> None:
        self._catalog, self._newest = catalog, newest
        self._ranking = ranking = Ranking(results, newest=newest)
        self._results = results
        self._on_card: dict[tuple[str, str], tuple[StoredResult, AnalyzedResult]] = {}
        self._degraded: dict[StoredResult, str] = {}  # newer results that stand because they are worse, and why
        self.chosen: dict[str, StoredResult] = {}
        self.analyzed: dict[str, AnalyzedResult] = {}
        for probe in sorted(ranking.probes, key=report_order):
            if probe not in catalog.probe_files:
                self.chosen[probe] = ranking.best(probe)
            elif card := self._cards_for(probe):
                self.chosen[probe], self.analyzed[probe] = self.on_card(probe, card[0])

    @property
    def main_card(self) -> str:
        return self._ranking.main_card

    def _cards_for(self, probe: str) -> list[str]:
        """The best first. A result of another probe version gives no figures, so another card may fill that gap."""
        cards = self._ranking.cards(probe)
        if self._newest:
            return [card for card in cards if card == self.main_card]
        for card in cards if len(cards) > 1 else ():
            stored, reading = self.on_card(probe, card)
            if reading.state.staleness != "new version" or wrong_output(stored):
                return [card]
        return cards

    def on_card(self, probe: str, card: str) -> tuple[StoredResult, AnalyzedResult]:
        if (probe, card) not in self._on_card:
            self._on_card[probe, card] = self._choose(probe, card)
        return self._on_card[probe, card]

    def has(self, probe: str, card: str) -> bool:
        return probe in self._catalog.probe_files and bool(self._ranking.tries(probe, card))

    def _choose(self, probe: str, card: str) -> tuple[StoredResult, AnalyzedResult]:
        eligible = self._ranking.eligible(probe, card)
        if self._newest:
            newest = ([stored for stored in eligible if not stored.shipped] or eligible)[-1]
            return newest, self._read(newest)
        best, *rest = self._ranking.best_first(eligible)
        reading = self._read(best)
        good = [stored for stored in rest if stored.status == "ok"]
        if good and reading.stale:
            # Today's machine code counts for more than the full profile. Any figure counts for more than none.
            no_figures = reading.state.staleness == "new version"
            for stored in good:
                alike = not stored.shipped and is_clean(stored) >= is_clean(best)
                if (no_figures or alike) and not (current := self._read(stored)).stale:
                    best, reading = stored, current
                    break
        newer = [stored for stored in good if stored.started > best.started and is_clean(stored) and not stored.shipped]
        latest = max(newer, key=lambda stored: stored.started, default=None)
        # Other machine code may be slower on a sound card.
        if latest is None or self._read(latest).stale > reading.stale:
            return best, reading
        if worse := self._clearly_worse(self._read(best, alone=True), self._read(latest, alone=True)):
            self._degraded[latest] = (
                f"{probe}: the newer run {latest.run.id} stands, since it is clearly worse than run {best.run.id} "
                f"in {worse.name}. The card may have degraded; measure it in full."
            )
            return latest, self._read(latest)
        return best, reading

    def _read(self, stored: StoredResult, *, alone: bool = False) -> AnalyzedResult:
        """It builds on the results that count for its own card, or if `alone`, on those of its own run."""
        entry = self._catalog.probe_files[stored.probe]
        if alone:
            run = {each.probe: each for each in self._results if each.folder.parent == stored.folder.parent}
            used = (run[probe] for probe in entry.probe.uses if probe in run and probe in self._catalog.probe_files)
            return AnalyzedResult(entry, stored, {each.probe: self._read(each, alone=True) for each in used})
        other_card = "" if stored.card == self.main_card else _CARDS[self._ranking.origin(stored)]
        return AnalyzedResult(
            entry, stored, _CardResults(self, stored.card, self._ranking.probes), other_card=other_card
        )

    @functools.cached_property
    def _tolerances(self) -> list[tolerances.Tolerance]:
        return tolerances.tolerances_of(self._catalog)

    def _clearly_worse(self, before: AnalyzedResult, after: AnalyzedResult) -> Finding | None:
        """Judged as `compare` judges two runs. Only headline findings are the same quantity in every profile."""
        rows, earlier = self._tolerances, {finding.name: finding for finding in before.findings}
        for finding in [finding for finding in after.findings if finding.headline] or after.findings:
            old, new = interval_of(earlier.get(finding.name)), interval_of(finding)
            if (
                old
                and new
                and tolerances.judge(finding, old, new, tolerances.tolerance_for(finding, rows))[0] == "worse"
            ):
                return finding
        return None

    def notes(self) -> Iterator[str]:
        passed_over: dict[str, dict[str, StoredResult]] = {}  # by reason and probe, the newest
        older: dict[str, dict[str, StoredResult]] = {}
        for probe, chosen in self.chosen.items():
            if chosen in self._degraded:
                yield self._degraded[chosen]
            tries = self._ranking.tries(probe)
            unsuccessful = [each for each in tries if each.status != "ok" and self._hidden_by(chosen, each)]
            for stored in filter(wrong_output, (each for each in tries if each.card == chosen.card)):
                if stored is not chosen and stored not in unsuccessful[-1:]:
                    yield f"{probe}: a try on {stored.record.date} gave a wrong output ({stored.reason})."
            for stored in unsuccessful[-1:]:
                which = "a later try" if stored.started > chosen.started else "your try"
                yield f"{probe}: {which} on {stored.record.date} ended as {stored.status} ({stored.reason})."
            for stored in tries:
                if stored.status == "ok" and self._hidden_by(chosen, stored) and not self._is_outdated(stored, chosen):
                    passed_over.setdefault(self._why_passed_over(stored, chosen), {})[probe] = stored
            if displaced := self._displaced_by(probe, chosen):
                older.setdefault(displaced[1], {})[probe] = displaced[0]
        for reason, by_probe in older.items():
            newest = max(by_probe.values(), key=lambda stored: stored.started)
            yield f"Your result of {some_of(list(by_probe))} in {newest.run.gpu}@{newest.run.id} {reason}."
        for reason, by_probe in passed_over.items():
            newest = max(by_probe.values(), key=lambda stored: stored.started)
            run = f"{newest.run.gpu}@{newest.run.id}"
            yield f"A newer result of {some_of(list(by_probe))} is passed over, since {reason}. {run} reads its run."

    def _is_outdated(self, other: StoredResult, chosen: StoredResult) -> bool:
        return other.card == self.main_card and other.record.probe_version != chosen.record.probe_version

    def _displaced_by(self, probe: str, chosen: StoredResult) -> tuple[StoredResult, str] | None:
        """A good result of the user's that they would expect to count, and why it does not."""
        for other in self._ranking.best_first(self._ranking.tries(probe)):
            if other.status != "ok" or other.run.overrides or self._newest:
                continue
            if self._is_outdated(other, chosen) and (other.card != chosen.card or other.started > chosen.started):
                return other, "is of another version of the probe, and gives no figures. Measure it again"
            fuller = (
                is_clean(other)
                and other.run.profile == "full"
                and not (is_clean(chosen) and chosen.run.profile == "full")
            )
            if fuller and self._ranking.origin(other) == Origin.YOUR_EARLIER_CARD and other.card != chosen.card:
                return other, "is full and clean, but of another card than the one that you measured last"
        return None

    def _hidden_by(self, chosen: StoredResult, other: StoredResult) -> bool:
        """Whether `other` is newer, or is the user's own failure where another card fills the gap."""
        if other.status != "ok" and other.card == self.main_card != chosen.card:
            return True
        return other.started > chosen.started

    def _why_passed_over(self, other: StoredResult, chosen: StoredResult) -> str:
        if other.run.overrides:
            return "it is a sweep over other axes"
        if other.shipped and not chosen.shipped:
            return "it is a shipped recording"
        if self._ranking.origin(other) > self._ranking.origin(chosen):
            return "it is of another card"
        if not is_clean(other):
            return "another load was on the card"
        if other.run.profile != "full":
            return f"it is from the {other.run.profile} profile"
        return "it is of another card" if other.card != chosen.card else "it is stale"


class _CardResults(Mapping[str, AnalyzedResult]):
    """The readings that count for one card, chosen when they are first asked for."""

    def __init__(self, choice: Choice, card: str, probes: Sequence[str]) -> None:
        self._choice, self._card, self._probes = choice, card, probes

    def __getitem__(self, probe: str) -> AnalyzedResult:
        if not self._choice.has(probe, self._card):
            raise KeyError(probe)
        return self._choice.on_card(probe, self._card)[1]

    def __iter__(self) -> Iterator[str]:
        return (probe for probe in self._probes if self._choice.has(probe, self._card))

    def __len__(self) -> int:
        return len(list(iter(self)))


def some_of(probes: Sequence[str]) -> str:
    """A list that stays short enough for a note."""
    if len(probes) <= _MOST_NAMED + 1:
        return ", ".join(probes)
    return f"{', '.join(probes[:_MOST_NAMED])} and {len(probes) - _MOST_NAMED} more probes"
