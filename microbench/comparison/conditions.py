"""What differed between recordings: the cards, their hosts and software, and the clocks that really ran."""

from collections.abc import Iterator, Mapping

from pandas import DataFrame

from microbench.catalog.recording import Recording
from microbench.core.conditions import slow_host_samples, summarize
from microbench.core.result import Result
from microbench.display.tables import device_facts

_CLOCK_GAP = 0.02


def differences(measured: Mapping[str, Recording]) -> DataFrame:
    """A row for each condition that was not the same for all, and a column for each recording."""
    facts = [_facts(recording) for recording in measured.values()]
    rows = [[name, *(own.get(name, "unavailable") for own in facts)] for name in {n: 0 for own in facts for n in own}]
    rows = [row for row in rows if len(set(row[1:])) > 1]
    return DataFrame([*rows, *_while_measuring(list(measured.values()))], columns=["condition", *measured])


def _facts(recording: Recording) -> dict[str, str]:
    """A recording may hold several runs, so a fact may have several values."""
    seen: dict[str, set[str]] = {}
    for reading in recording.analyzed.values():
        for name, value in _facts_of(reading.result):
            seen.setdefault(name, set()).add(value)
    return {name: "; ".join(sorted(values)) for name, values in seen.items()}


def _facts_of(result: Result) -> Iterator[tuple[str, str]]:
    yield "Model", result.device.name
    yield "Card", result.device.card_id
    yield from device_facts(result.device).items()
    yield from {("Compiler", listing.compiler) for point in result.points for listing in point.listings}
    yield from ((f"Version of {name}", version) for name, version in result.software.items())
    yield "Profile", result.run.profile
    yield "Seed", str(result.run.seed)
    yield "Axes replaced", ", ".join(result.run.overrides) or "none"


def _while_measuring(recordings: list[Recording]) -> Iterator[list[str]]:
    alike: dict[tuple[str, ...], list[str]] = {}  # probes that differed in the same way share a row
    for probe in recordings[0].analyzed:
        if not all(probe in own.analyzed and len(own.analyzed[probe].result.samples) for own in recordings):
            continue
        samples = [own.analyzed[probe].result.samples for own in recordings]
        seen = [summarize(rows) for rows in samples]
        clocks = [own["clock_mhz"]["median"] for own in seen if own["clock_mhz"]]
        if len(clocks) == len(seen) and max(clocks) > (1 + _CLOCK_GAP) * min(clocks):
            yield [f"Median SM clock in {probe}", *(f"{clock:.0f} MHz" for clock in clocks)]
        throttles = ["unavailable" if own["throttle"] is None else ", ".join(own["throttle"]) or "none" for own in seen]
        if len(set(throttles) - {"unavailable"}) > 1:
            alike.setdefault(("Throttling in", *throttles), []).append(probe)
        if len(set(hosts := ["busy" if slow_host_samples(rows) else "quiet" for rows in samples])) > 1:
            alike.setdefault(("The host during", *hosts), []).append(probe)
    yield from ([f"{what} {', '.join(probes)}", *states] for (what, *states), probes in alike.items())
