"""The page that a notebook shows."""

from collections.abc import Sequence
from dataclasses import dataclass

from microbench.display.markup import standalone
from microbench.kernels.views import facts, requests, words
from microbench.kernels.views.access_chart import access_chart
from microbench.kernels.views.facts import TextTable
from microbench.kernels.views.listing import Listing, listing
from microbench.kernels.views.overview import overview, ranked_advice, weight_us
from microbench.kernels.views.reported import Reported
from microbench.kernels.views.roofline_chart import roofline_chart
from microbench.plots.theme import Chart

_MAX_INSTRUCTIONS = 400
# The page of a call has a section on each of its longest launches, and these are briefer.
_MAX_SECTIONS, _MAX_SECTION_INSTRUCTIONS = 5, 60


@dataclass(frozen=True)
class Section:
    """All that a page shows about one launch."""

    title: str
    name: str
    problems: list[str]
    reason: str
    facts: list[tuple[str, str]]
    roofline_percent: float | None
    advice: list[tuple[str, str]]  # what the kernel does, and the remedy
    all_clear: str
    costliest: TextTable | None
    listing: Listing | None
    notes: list[str]


def page(reports: Sequence[Reported]) -> str:
    if len(reports) == 1:
        (report,) = reports
        charts = _advised_access(report), roofline_chart(report)
        return standalone("explain.html", "one_kernel", _section(report, _MAX_INSTRUCTIONS), *charts)._repr_html_()
    longest = sorted(range(len(reports)), key=lambda index: -weight_us(reports[index]))[:_MAX_SECTIONS]
    sections = {index: _section(reports[index], _MAX_SECTION_INSTRUCTIONS) for index in sorted(longest)}
    advised = next((index for index, _ in ranked_advice(reports)), None)
    access = None if advised is None else _advised_access(reports[advised])
    return standalone("explain.html", "several_kernels", overview(reports), sections, advised, access)._repr_html_()


def _advised_access(report: Reported) -> Chart | None:
    request = requests.behind_advice(report)
    return access_chart(request) if request else None


def _section(report: Reported, most_instructions: int) -> Section:
    summary: words.Row = report.summary
    emulation = report.emulation
    return Section(
        title=facts.title(summary),
        name=words.sentence(report.record.name),
        problems=[words.sentence(problem) for problem in emulation.problems],
        reason=words.sentence(emulation.reason),
        facts=facts.facts(summary),
        roofline_percent=summary.get("roofline_percent"),
        advice=[
            (words.sentence(advice.text), words.sentence(f"{advice.remedy} {advice.gain}".rstrip()))
            for advice in report.advice
        ],
        all_clear="" if report.advice or emulation.reason or emulation.problems else words.NO_ADVICE,
        costliest=facts.costliest(report),
        listing=listing(report, most_instructions),
        notes=[words.sentence(note) for note in report.notes],
    )
