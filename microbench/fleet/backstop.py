"""What keeps a fleet that is slow throughout from passing, though its cards agree with each other.

The margins are wide, since the shipped card had another host, cooling and driver. A backstop never vouches for a card.
"""

import functools
from collections.abc import Iterator
from dataclasses import dataclass

from microbench.catalog.discovery import Catalog
from microbench.catalog.recording import Recording
from microbench.core.finding import Finding
from microbench.core.paths import bundled
from microbench.core.units import format_value
from microbench.fleet.rows import Row, card_row
from microbench.fleet.summary import Figure
from microbench.fleet.survey import MeasuredCards, Trouble
from microbench.store.folder import DEFAULT_ROOT, Store
from microbench.store.format import SHIPPED

_OF_SHIPPED = 0.75  # the least share of the shipped card's speed
_OF_CEILING = 0.6  # the least share of its ceiling, for a rate that saturates the hardware
_SATURATED = 0.85  # a rate does, if a shipped card reaches this share
_OF_MAX_CLOCK = 0.55
_WHOLE_CARD_UNITS = ("GB/s", "TFLOP/s")  # a rate per cycle is a property of the architecture


@dataclass(frozen=True)
class Backstop:
    """Of one figure, on one kind of card."""

    unit: str
    higher_is_better: bool
    shipped: float | None  # the value of the shipped card of this kind; without one, the ceiling serves

    def bound(self, figure: Figure) -> float | None:
        if self.shipped is None:
            return _OF_CEILING * figure.ceiling if figure.ceiling else None
        return self.shipped * _OF_SHIPPED if self.higher_is_better else self.shipped / _OF_SHIPPED

    def trouble(self, figure: Figure) -> Trouble | None:
        value, bound = figure.interval.value, self.bound(figure)
        if bound is None or (value >= bound if self.higher_is_better else value <= bound):
            return None
        if self.shipped is None:
            cause = f"{100 * value * _OF_CEILING / bound:.1f} % of its ceiling"
        else:
            cause = f"the shipped recording has {format_value(self.shipped, self.unit)}"
        return Trouble("fail", f"{cause}, and the backstop is {format_value(bound, self.unit)}")


class Backstops:
    def __init__(self, catalog: Catalog, profile: str) -> None:
        self._catalog, self._profile = catalog, profile
        self._store = Store(bundled(DEFAULT_ROOT))

    def of(self, kind: tuple[str, int], about: Finding, *, higher_is_better: bool) -> Backstop | None:
        """For a figure that gives the card's own speed, and not its host's."""
        like = self._recordings.get(kind)
        if like and (finding := self._finding(like, about)):
            return Backstop(about.unit, higher_is_better, finding.value)
        if about.headline and about.unit in _WHOLE_CARD_UNITS:
            findings = filter(None, (self._finding(recording, about) for recording in self._recordings.values()))
            if (first := next(findings, None)) and (first.share_of_ceiling or 0) >= _SATURATED:
                return Backstop(about.unit, higher_is_better, None)
        return None

    @functools.cached_property
    def _recordings(self) -> dict[tuple[str, int], Recording]:
        """By kind of card. A probe's samples are analysed only when a figure of it is asked for."""
        recordings = {}
        for gpu in self._store.gpus():
            if any((self._store.root / gpu).glob(f"runs/*/{SHIPPED}")):
                recording = Recording.selected(self._store, self._store.shipped(gpu), self._catalog)
                recordings[gpu, recording.device.sm_count] = recording
        return recordings

    def _finding(self, recording: Recording, about: Finding) -> Finding | None:
        if (reading := recording.analyzed.get(about.probe)) is None:
            return None
        run, points = reading.record.run, reading.probe_file.probe.points
        # The quick profile keeps the points of the headline figures. Any other may be the best of a longer sweep.
        if not about.headline and points(run.device, run.profile) != points(run.device, self._profile):
            return None
        return next((found for found in reading.findings if found.name == about.name and (found.value or 0) > 0), None)


def slow_clocks(cards: MeasuredCards) -> Iterator[Row]:
    """A ceiling follows the measured clock, so it cannot show a clock that is locked low.

    Latencies are timed under a light load, at which no power limit holds the clock down.
    """
    for card, summary in cards:
        clocks = [figure.clock_mhz for name, figure in summary.figures.items() if name.endswith("_cycles")]
        highest, maximum = max(filter(None, clocks), default=None), summary.device.rated_clock_mhz
        if highest and maximum and highest < _OF_MAX_CLOCK * maximum:
            yield card_row(
                card, "SM clock", "fail", f"at most {highest:.0f} MHz under a light load, of {maximum:.0f} MHz"
            )
