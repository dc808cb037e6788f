"""Tables of findings: a row for each, and a column for each card."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import pandas as pd

from microbench.core.finding import Finding
from microbench.core.units import format_value
from microbench.report import tables
from microbench.report.paper import latex
from microbench.report.paper.sources import Sources

_MARKS = {
    r"\dagger": ("Stale: the probe has changed since this run.", lambda finding: finding.stale),
    r"\ast": ("Under a flagged condition, such as a lowered clock.", lambda finding: bool(finding.conditions)),
}
_SELF_EVIDENT = ("bytes", "ratio", "count", "choice", "exponent", "bits")
_LONGEST_CELL = 16  # characters; a longer one wraps


@dataclass(frozen=True)
class Table:
    name: str
    gpus: Sequence[str]
    rows: Sequence[Sequence[Finding | None]]  # None where a card's pinned runs lack the finding

    @classmethod
    def of(cls, name: str, findings: Sequence[str], sources: Sources) -> "Table":
        return cls(name, sources.gpus, [[sources.finding(gpu, own) for gpu in sources.gpus] for own in findings])

    def frame(self) -> pd.DataFrame:
        cells = [(gpu, own) for row in self.rows for gpu, own in zip(self.gpus, row, strict=True) if own]
        frame = tables.as_frame(own for _, own in cells)
        frame.insert(0, "gpu", [gpu for gpu, _ in cells])
        return frame

    def notes(self) -> Iterator[str]:
        for row in self.rows:
            for gpu, own in zip(self.gpus, row, strict=True):
                if own is None or own.value is None or own.stale:
                    state = "not recorded" if own is None else f"{own.status}: {own.reason}" if own.reason else "stale"
                    yield f"Table {self.name}: {_about(row).name} of {gpu} is {state}"

    def tabular(self, *, intervals: bool) -> str:
        """It needs only booktabs, and is at most as wide as the line: the titles wrap in what the values leave."""
        headings = [word for gpu in self.gpus for word in (gpu.upper(), "Interval")[: 1 + intervals]]
        cells = [[cell for own in row for cell in _cells(own)[: 1 + intervals]] for row in self.rows]
        columns = zip(zip(headings, headings, strict=True), *cells, strict=True)
        taken_em = sum(0.55 * min(_LONGEST_CELL, 1 + max(len(plain) for plain, _ in column)) for column in columns)
        titles = [_title(_about(row)) for row in self.rows]
        room = rf"\dimexpr\linewidth-{taken_em:.1f}em-{2 * len(headings)}\tabcolsep\relax"
        lines = [
            rf"\begin{{tabular}}{{@{{}}p{{{room}}}{'r' * len(headings)}@{{}}}}",
            r"\toprule",
            _row(["Quantity", *map(latex.text, headings)]),
            r"\midrule",
            *(
                _row([rf"\raggedright\hangindent=1em {latex.text(title)}", *(set_cell for _, set_cell in row)])
                for title, row in zip(titles, cells, strict=True)
            ),
            r"\bottomrule",
            *(
                _row([rf"\multicolumn{{{1 + len(headings)}}}{{@{{}}l@{{}}}}{{\footnotesize $^{{{mark}}}${meaning}}}"])
                for mark, (meaning, _) in _MARKS.items()
                if any(mark in _marks(own) for row in self.rows for own in row if own)
            ),
            r"\end{tabular}",
        ]
        return latex.HEADER + "\n".join(lines) + "\n"


def _about(row: Sequence[Finding | None]) -> Finding:
    return next(own for own in row if own)


def _title(finding: Finding) -> str:
    return (finding.title or finding.name) + ("" if finding.unit in _SELF_EVIDENT else f" ({finding.unit})")


def _row(cells: Sequence[str]) -> str:
    return " & ".join(cells) + r" \\"


def _marks(finding: Finding) -> list[str]:
    return [mark for mark, (_, applies) in _MARKS.items() if finding.value is not None and applies(finding)]


def _cells(finding: Finding | None) -> list[tuple[str, str]]:
    """Its value and its interval, each as plain text and as LaTeX."""
    if finding is None or finding.value is None:
        word = finding.status if finding else "not recorded"
        return [(word, rf"\emph{{{word}}}"), ("", "")]
    value = finding.meaning or format_value(finding.value, finding.unit, with_unit=finding.unit in _SELF_EVIDENT)
    shown = latex.text(value) if finding.meaning else latex.quantity(value)
    if marks := "".join(_marks(finding)):
        shown = rf"$^{{{marks}}}${shown}"  # in front, so that the digits stay aligned
    if len(value) > _LONGEST_CELL:
        shown = rf"\parbox[t]{{{0.55 * _LONGEST_CELL:.1f}em}}{{\raggedleft {shown}\strut}}"
    interval = tables.interval_text(finding)
    return [(value, shown), (interval, latex.quantity(interval))]
