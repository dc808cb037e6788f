"""Backstops: loose limits that reject a uniformly slow fleet, which the comparison with peers cannot detect.

The margins are wide, since the shipped card had another host, cooling and driver. A backstop can fail a card, but
meeting it is never enough to pass.
"""

import functools
from collections.abc import Iterator
from dataclasses import dataclass

from microbench.catalog.discovery import Catalog
from microbench.catalog.recording import Recording
from microbench.core.finding import Finding
from microbench.core.paths import bundled
from microbench.core.units import format_value
from microbench.fleet.summary import CachedFinding
from microbench.fleet.survey import MeasuredCards, PeerGroup
from microbench.fleet.verdicts import Problem, Row
from microbench.store.folder import DEFAULT_ROOT, Store
from microbench.store.format import SHIPPED

_MIN_SHARE_OF_SHIPPED = 0.75
_MIN_SHARE_OF_CEILING = 0.6  # for a rate that saturates the hardware
_SATURATED_SHARE = 0.85  # a rate saturates the hardware if a shipped card reaches this share of the ceiling
_MIN_SHARE_OF_CLOCK = 0.55
_WHOLE_CARD_UNITS = ("GB/s", "TFLOP/s")  # a rate per cycle is a property of the architecture


@dataclass(frozen=True)
class Backstop:
    """The backstop for one finding in one peer group."""

    unit: str
    higher_is_better: bool
    shipped: float | None  # the value in the group's shipped recording; without one, the ceiling is used

    def bound(self, finding: CachedFinding) -> float | None:
        if self.shipped is None:
            return _MIN_SHARE_OF_CEILING * finding.ceiling if finding.ceiling else None
        return self.shipped * _MIN_SHARE_OF_SHIPPED if self.higher_is_better else self.shipped / _MIN_SHARE_OF_SHIPPED

    def problem(self, finding: CachedFinding) -> Problem | None:
        value, bound = finding.interval.value, self.bound(finding)
        if bound is None or (value >= bound if self.higher_is_better else value <= bound):
            return None
        if self.shipped is None:
            cause = f"{100 * value * _MIN_SHARE_OF_CEILING / bound:.1f} % of its ceiling"
        else:
            cause = f"the shipped recording has {format_value(self.shipped, self.unit)}"
        return Problem("fail", f"{cause}, and the backstop is {format_value(bound, self.unit)}")


@dataclass(frozen=True)
class Backstops:
    """Derives backstops from the shipped recordings, for a fleet that was measured with `profile`."""

    catalog: Catalog
    profile: str

    def find(self, group: PeerGroup, finding: Finding, *, higher_is_better: bool) -> Backstop | None:
        """Return the backstop for a finding that measures the speed of the card and not of its host."""
        if group in self._recordings and (shipped := self._shipped_finding(self._recordings[group], finding)):
            return Backstop(finding.unit, higher_is_better, shipped.value)
        if finding.headline and finding.unit in _WHOLE_CARD_UNITS:
            on_any_card = (self._shipped_finding(recording, finding) for recording in self._recordings.values())
            shipped = next(filter(None, on_any_card), None)
            if shipped and (shipped.share_of_ceiling or 0) >= _SATURATED_SHARE:
                return Backstop(finding.unit, higher_is_better, None)
        return None

    @functools.cached_property
    def _recordings(self) -> dict[PeerGroup, Recording]:
        store = Store(bundled(DEFAULT_ROOT))
        recordings = {}
        for gpu in store.gpus():
            if any((store.root / gpu).glob(f"runs/*/{SHIPPED}")):
                recording = Recording.selected(store, store.shipped(gpu), self.catalog)
                recordings[PeerGroup(gpu, recording.device.sm_count)] = recording
        return recordings

    def _shipped_finding(self, recording: Recording, wanted: Finding) -> Finding | None:
        if (analyzed := recording.analyzed.get(wanted.probe)) is None:
            return None
        run, points = analyzed.record.run, analyzed.probe_file.probe.points
        # The quick profile keeps the points of the headline findings. Any other may be the best of a longer sweep.
        if not wanted.headline and points(run.device, run.profile) != points(run.device, self.profile):
            return None
        positive = (finding for finding in analyzed.findings if (finding.value or 0) > 0)
        return next((finding for finding in positive if finding.name == wanted.name), None)


def check_clocks(cards: MeasuredCards) -> Iterator[Row]:
    """Fail each card whose SM clock is locked low. Ceilings follow the measured clock, so they cannot show that.

    Findings in cycles are measured under a light load, at which no power limit lowers the clock.
    """
    for card, summary in cards:
        clocks = [finding.clock_mhz for name, finding in summary.findings.items() if name.endswith("_cycles")]
        highest = max(filter(None, clocks), default=None)
        rated = summary.device.rated_clock_mhz
        if highest and rated and highest < _MIN_SHARE_OF_CLOCK * rated:
            yield card.row("SM clock", "fail", f"at most {highest:.0f} MHz under a light load, of {rated:.0f} MHz")
