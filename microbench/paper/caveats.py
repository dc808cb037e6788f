"""What a figure must say about the results behind it. It travels without the notes, so these stand on it."""

from collections.abc import Iterator

from microbench.core.conditions import slow_host_samples
from microbench.paper.manifest import FigureEntry
from microbench.paper.sources import Sources

_MOST_NAMED = 2  # findings; more are counted


def sentences(caveats: dict[str, list[str]]) -> str:
    """From each card's caveats."""
    return " ".join(f"{gpu.upper()}: {'; '.join(said)}." for gpu, said in caveats.items() if said)


def of_card(entry: FigureEntry, gpu: str, sources: Sources) -> Iterator[str]:
    reading = sources.reading(gpu, entry.probe)
    result, shown = reading.result, reading.points_matching(entry.where)
    if sources.stale(gpu, entry.probe):
        yield "stale recording"
    if broke := "failed" in (result.status, reading.physics.outcome):
        yield "failed points left out"
    if skipped := sum(point.status == "skipped" for point in shown.values()):
        yield f"{skipped} of {len(shown)} points skipped"
    # A probe may draw what it infers, such as a plateau, even where the finding is withheld.
    for status in ("inconclusive",) if broke else ("failed", "inconclusive"):
        titles = [
            finding.title or finding.name
            for finding in reading.findings
            if finding.status == status and shown.keys() & reading.points_matching(finding.where).keys()
        ]
        if titles:
            yield f"{status} ({', '.join(titles) if len(titles) <= _MOST_NAMED else f'{len(titles)} findings'})"
    if result.run.profile != "full":
        yield f"{result.run.profile} profile"
    if result.run.overrides:
        yield f"other values of {', '.join(result.run.overrides)}"
    if slow_host_samples(result.samples):
        yield "busy host"
    if reading.contention_notes:
        yield "another load on the card"
