"""A macro for each quoted number. One that cannot be vouched for says so on the page, and in LaTeX's log."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from microbench.core.errors import MicrobenchError
from microbench.core.finding import Finding
from microbench.display import tables
from microbench.paper import latex
from microbench.paper.manifest import NumberEntry
from microbench.paper.sources import Sources
from microbench.stats.estimates import interval_of

_FLAG = r"\DeclareRobustCommand*{\microbenchflag}[2]{\PackageWarning{microbench}{#1 is #2}\mbox{\textbf{[#2]}}}" "\n"
_UNORDERED = ("choice", "exponent")


@dataclass(frozen=True)
class Quote:
    macro: str
    text: str  # empty where there is no number
    flag: str  # "stale", or the status that stands in the number's place
    reason: str
    source: str
    conditions: str

    def notes(self) -> Iterator[str]:
        if self.flag:
            yield f"\\{self.macro} is {self.flag}: {self.reason}"
        if self.text and self.conditions:
            yield f"\\{self.macro} has a condition that your text should state: {self.conditions}"

    def definition(self) -> str:
        flag = self.flag and rf"\microbenchflag{{{self.macro}}}{{{self.flag}}}"
        body = "~".join(filter(None, [latex.quantity(self.text), flag]))
        remark = latex.one_line("; ".join(filter(None, [self.source, self.reason, self.conditions])))
        return f"% {remark}\n\\newcommand*{{\\{self.macro}}}{{{body}}}\n"


def macros(quotes: list[Quote]) -> str:
    return latex.HEADER + _FLAG + "".join(quote.definition() for quote in quotes)


def quote(macro: str, entry: NumberEntry, sources: Sources) -> Quote:
    wanted = [(entry.gpu, entry.finding)]
    if entry.over is not None:
        wanted.append((entry.gpu, entry.over) if "." in entry.over else (entry.over, entry.finding))
    found = [_required(sources, gpu, name) for gpu, name in wanted]
    results = [sources.reading(gpu, one.probe).result for (gpu, _), one in zip(wanted, found, strict=True)]
    source = " over ".join(
        f"{one.name} of {result.run.gpu}, run {result.run.id}" for one, result in zip(found, results, strict=True)
    )
    conditions = "; ".join(dict.fromkeys(condition for one in found for condition in one.conditions))
    if entry.over is not None:
        if found[0].unit != found[1].unit or found[0].unit in _UNORDERED:
            raise MicrobenchError(f"{found[0].unit} over {found[1].unit} is no ratio. Divide amounts of one unit.")
        if results[0].run.gpu == results[1].run.gpu and results[0].device.card_id != results[1].device.card_id:
            raise MicrobenchError(f"{entry.finding} and {entry.over} are from two cards. Pin runs of one card.")
        if found[0].probe == found[1].probe and results[0].run.overrides != results[1].run.overrides:
            raise MicrobenchError(f"{entry.finding} was measured over different axes on the two cards. Pin like runs.")
    shown = next((one for one in found if one.value is None), None) or (_ratio(*found) if entry.over else found[0])
    if shown.value is None:
        return Quote(macro, "", shown.status, shown.reason, source, conditions)
    stale = ("stale", "its probe has changed since the pinned run") if any(one.stale for one in found) else ("", "")
    return Quote(macro, _text(shown, entry.form), *stale, source, conditions)


def _required(sources: Sources, gpu: str, name: str) -> Finding:
    if found := sources.finding(gpu, name):
        return found
    raise MicrobenchError(f"The pinned runs of {gpu} do not give {name}. Pin one that does, or quote another card.")


def _ratio(above: Finding, below: Finding) -> Finding:
    ours, theirs = interval_of(above), interval_of(below)
    if ours is None or theirs is None or min(ours.low, theirs.low) <= 0:
        return above.withheld("inconclusive", "an interval reaches zero, so the ratio has no bounds")
    value, low, high = ours.divided_by(theirs)
    return replace(above, name=f"{above.name}_ratio", value=value, low=low, high=high)


def _text(finding: Finding, form: str) -> str:
    if form == "value":
        return tables.value_text(finding)
    if form == "interval" and not finding.meaning:
        # The upper bound as a value, for its unit.
        high = tables.value_text(replace(finding, value=finding.high))
        return f"{tables.interval_text(finding).partition(' to ')[0]} to {high}"
    if form == "share" and finding.share_of_ceiling is not None:
        return f"{100 * finding.share_of_ceiling:.1f} %"
    lacking = "ceiling" if form == "share" else "interval"
    raise MicrobenchError(f"{finding.name} has no {lacking}. Leave out `form`.")
