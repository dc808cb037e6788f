"""What a fleet is held against: a run in the results folder, or the medians of a fleet that was accepted before."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from microbench.catalog.discovery import Catalog
from microbench.catalog.recording import Recording
from microbench.core.device import Device
from microbench.core.errors import MicrobenchError
from microbench.core.paths import user_path
from microbench.fleet.folder import FleetFolder
from microbench.fleet.peers import Spread
from microbench.fleet.privacy import last_name
from microbench.fleet.summary import Figure
from microbench.fleet.survey import SurveyedCard, survey, unusable
from microbench.stats.intervals import Interval
from microbench.store.folder import Store


@dataclass(frozen=True)
class Reference:
    name: str
    model: str
    device: Device
    figure: Callable[[str, str], Interval | str]  # of a finding and its probe; or why there is none


@dataclass(frozen=True)
class References:
    """Finds references for the fleet in `folder`, which was measured with `profile`."""

    folder: FleetFolder
    profile: str
    store: Store
    catalog: Catalog

    def named(self, name: str, start: Path = Path()) -> list[Reference]:
        """`h100`, `h100@RUN`, `h100@latest`, or a fleet's folder, which may hold several models."""
        other = FleetFolder(start / user_path(name))
        if other.has_plan() or "/" in name:
            return self._of_fleet(last_name(other.root), other)
        recording = Recording.stored(self.store, name, self.catalog)
        label = recording.gpu

        def figure(finding: str, probe: str) -> Interval | str:
            if (reading := recording.analyzed.get(probe)) is None:
                return f"it has no result of {probe}"
            if reading.other_card:
                return f"it has no result of {probe} on its own card"
            run = reading.record.run
            if run.overrides or self._differs(probe, run.profile, run.device):
                return f"its {probe} has other points than the {self.profile} profile"
            own = next((Figure.of(own) for own in reading.findings if own.name == finding), None)
            if own is None or (trouble := unusable(own)):
                return "it has no such figure" if own is None or not trouble else f"its figure is {trouble.verdict}"
            return own.interval

        return [Reference(name, label, recording.device, figure)]

    def _of_fleet(self, name: str, other: FleetFolder) -> list[Reference]:
        plan = other.plan()
        if other.root.resolve() == self.folder.root.resolve():
            raise MicrobenchError("A fleet cannot be its own reference. Like cards are compared without one.")
        alike: dict[tuple[str, int], list[SurveyedCard]] = {}
        for node in survey(other, plan, self.catalog):
            for card in node.cards:
                alike.setdefault(card.kind, []).append(card)
        if not alike:
            raise MicrobenchError(f"The reference {name} holds no card. Name a fleet that has been measured.")
        return [self._medians(name, cards, plan.profile) for cards in alike.values()]

    def _medians(self, name: str, cards: Sequence[SurveyedCard], profile: str) -> Reference:
        device = cards[0].card.device

        def figure(finding: str, probe: str) -> Interval | str:
            if self._differs(probe, profile, device):
                return f"its {probe} has other points than the {self.profile} profile"
            found = (card.summary.figures.get(finding) for card in cards if card.summary)
            if not (values := [own.interval.value for own in found if own and not unusable(own)]):
                return "none of its cards has this figure"
            return Interval(*[Spread.of(values).median] * 3)

        return Reference(name, cards[0].model, device, figure)

    def _differs(self, probe: str, profile: str, device: Device) -> bool:
        """The best of a longer sweep is another figure."""
        points = self.catalog.probe_files[probe].probe.points
        return profile != self.profile and points(device, profile) != points(device, self.profile)
