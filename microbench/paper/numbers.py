"""A LaTeX macro for each quoted number. An unreliable number is flagged on the page and in LaTeX's log."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from microbench.core.errors import MicrobenchError
from microbench.core.finding import Finding
from microbench.core.result import Result
from microbench.core.units import format_value
from microbench.display import tables
from microbench.paper import latex
from microbench.paper.manifest import NumberEntry
from microbench.paper.sources import Sources
from microbench.stats.estimates import interval_of

_FLAG = r"\DeclareRobustCommand*{\microbenchflag}[2]{\PackageWarning{microbench}{#1 is #2}\mbox{\textbf{[#2]}}}" "\n"
_UNITS_WITHOUT_RATIOS = ("choice", "exponent")


class Quote:
    """One number that the paper quotes. Its `flag` is "stale", the status that replaces its value, or empty."""

    def __init__(self, macro: str, entry: NumberEntry, sources: Sources) -> None:
        self.macro = macro
        operands = [_look_up(sources, entry.gpu, entry.finding)]
        if entry.over is not None:
            gpu, name = (entry.gpu, entry.over) if "." in entry.over else (entry.over, entry.finding)
            operands.append(_look_up(sources, gpu, name))
            _require_comparable(*operands[0], *operands[1])
        findings = [finding for finding, _ in operands]
        origins = (f"{finding.name} of {result.run.gpu}, run {result.run.id}" for finding, result in operands)
        self.source = " over ".join(origins)
        self.conditions = "; ".join(dict.fromkeys(text for finding in findings for text in finding.conditions))
        withheld = next((finding for finding in findings if finding.value is None), None)
        quoted = withheld or (_ratio(*findings) if entry.over else findings[0])
        self.text = "" if quoted.value is None else _format(quoted, entry.form)
        self.flag = self.reason = ""
        if quoted.value is None:
            self.flag, self.reason = quoted.status, quoted.reason
        elif any(finding.stale for finding in findings):
            self.flag, self.reason = "stale", "its probe has changed since the pinned run"

    def notes(self) -> Iterator[str]:
        if self.flag:
            yield f"\\{self.macro} is {self.flag}: {self.reason}"
        if self.text and self.conditions:
            yield f"\\{self.macro} has a condition that your text should state: {self.conditions}"

    def definition(self) -> str:
        flag = self.flag and rf"\microbenchflag{{{self.macro}}}{{{self.flag}}}"
        body = "~".join(filter(None, [latex.quantity(self.text), flag]))
        comment = latex.one_line("; ".join(filter(None, [self.source, self.reason, self.conditions])))
        return f"% {comment}\n\\newcommand*{{\\{self.macro}}}{{{body}}}\n"


def macros(quotes: Iterable[Quote]) -> str:
    return latex.HEADER + _FLAG + "".join(quote.definition() for quote in quotes)


def _look_up(sources: Sources, gpu: str, name: str) -> tuple[Finding, Result]:
    if finding := sources.finding(gpu, name):
        return finding, sources.analyzed(gpu, finding.probe).result
    raise MicrobenchError(f"The pinned runs of {gpu} do not give {name}. Pin one that does, or quote another card.")


def _require_comparable(top: Finding, top_result: Result, bottom: Finding, bottom_result: Result) -> None:
    if top.unit != bottom.unit or top.unit in _UNITS_WITHOUT_RATIOS:
        raise MicrobenchError(f"{top.unit} over {bottom.unit} is not a ratio. Divide quantities that have one unit.")
    if top_result.run.gpu == bottom_result.run.gpu and top_result.device.card_id != bottom_result.device.card_id:
        raise MicrobenchError(f"{top.name} and {bottom.name} are from two cards. Pin runs of one card.")
    if top.probe == bottom.probe and top_result.run.overrides != bottom_result.run.overrides:
        raise MicrobenchError(f"{top.name} was measured over different axes on the two cards. Pin matching runs.")


def _ratio(top: Finding, bottom: Finding) -> Finding:
    numerator, denominator = interval_of(top), interval_of(bottom)
    if numerator is None or denominator is None or min(numerator.low, denominator.low) <= 0:
        return top.withheld("inconclusive", "an interval reaches zero, so the ratio has no bounds")
    value, low, high = numerator.divided_by(denominator)
    return replace(top, name=f"{top.name}_ratio", value=value, low=low, high=high)


def _format(finding: Finding, form: str) -> str:
    if form == "value":
        return tables.value_text(finding)
    if form == "interval" and finding.high is not None and not finding.meaning:
        without_unit = format_value(finding.high, finding.unit, with_unit=False)
        return tables.interval_text(finding).removesuffix(without_unit) + format_value(finding.high, finding.unit)
    if form == "share" and finding.share_of_ceiling is not None:
        return f"{100 * finding.share_of_ceiling:.1f} %"
    raise MicrobenchError(f"{finding.name} has no {'ceiling' if form == 'share' else 'interval'}. Leave out `form`.")
