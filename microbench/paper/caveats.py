"""The caveats that are printed under a figure, since its readers never see the command's notes."""

from collections.abc import Iterator

from microbench.core.conditions import slow_host_samples
from microbench.paper.manifest import FigureEntry
from microbench.paper.sources import Sources

_MAX_NAMED_FINDINGS = 2  # more than this are only counted


def caveats_of(entry: FigureEntry, gpu: str, sources: Sources) -> Iterator[str]:
    analyzed = sources.analyzed(gpu, entry.probe)
    result, shown = analyzed.result, analyzed.points_matching(entry.where)
    if sources.is_stale(gpu, entry.probe):
        yield "stale recording"
    has_failed_points = "failed" in (result.status, analyzed.physics.outcome)
    if has_failed_points:
        yield "failed points left out"
    if skipped := sum(point.status == "skipped" for point in shown.values()):
        yield f"{skipped} of {len(shown)} points skipped"
    # A probe may draw what it infers, such as a plateau, even where the finding is withheld.
    for status in ("inconclusive",) if has_failed_points else ("failed", "inconclusive"):
        titles = [
            finding.title or finding.name
            for finding in analyzed.findings
            if finding.status == status and shown.keys() & analyzed.points_matching(finding.where).keys()
        ]
        if titles:
            yield f"{status} ({', '.join(titles) if len(titles) <= _MAX_NAMED_FINDINGS else f'{len(titles)} findings'})"
    if result.run.profile != "full":
        yield f"{result.run.profile} profile"
    if result.run.overrides:
        yield f"custom values of {', '.join(result.run.overrides)}"
    if slow_host_samples(result.samples):
        yield "busy host"
    if analyzed.contention_notes:
        yield "contention from another process"
