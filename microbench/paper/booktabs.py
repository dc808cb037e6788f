"""Tables of findings: a row for each, and a column for each card."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import pandas as pd

from microbench.core.errors import MicrobenchError
from microbench.core.finding import Finding
from microbench.core.units import format_value
from microbench.display import tables
from microbench.paper import latex
from microbench.paper.manifest import TableEntry
from microbench.paper.sources import Sources

_STALE = "Stale: the probe has changed since this run"
_SELF_EVIDENT = ("bytes", "ratio", "count", "choice", "exponent", "bits")
_LONGEST_CELL = 16  # characters; a longer one wraps
_EM = 0.52  # the width of a character, about
_NARROWEST_EM = 7  # of the titles; a table with too many cards then juts out, and LaTeX warns


@dataclass(frozen=True)
class Table:
    name: str
    gpus: Sequence[str]
    rows: Sequence[Sequence[Finding | None]]  # None where a card's pinned runs lack the finding

    @classmethod
    def of(cls, name: str, entry: TableEntry, sources: Sources) -> "Table":
        rows = [[sources.finding(gpu, finding) for gpu in entry.gpus] for finding in entry.findings]
        for finding, row in zip(entry.findings, rows, strict=True):
            if not any(row):
                raise MicrobenchError(f"No card of this table has {finding}. Add one to `gpus`, or drop the row.")
        return cls(name, entry.gpus, rows)

    def frame(self) -> pd.DataFrame:
        cells = [(gpu, found) for row in self.rows for gpu, found in zip(self.gpus, row, strict=True) if found]
        frame = tables.as_frame(found for _, found in cells)
        frame.insert(0, "gpu", [gpu for gpu, _ in cells])
        return frame

    def notes(self) -> Iterator[str]:
        for row in self.rows:
            for gpu, found in zip(self.gpus, row, strict=True):
                subject = f"Table {self.name}: {_about(row).name} of {gpu} is"
                if found is None:
                    yield f"{subject} not recorded"
                elif found.value is None:
                    yield f"{subject} {found.status}: {found.reason}"
                elif found.stale:
                    yield f"{subject} stale"

    def tabular(self, *, intervals: bool) -> str:
        """It needs only booktabs. The titles wrap in what the values leave of the line."""
        remarks = dict.fromkeys(remark for row in self.rows for found in row for remark in _remarks(found))
        letters = (chr(ord("a") + at % 26) * (1 + at // 26) for at in range(len(remarks)))
        marks = {remark: r"$\dagger$" if remark == _STALE else next(letters) for remark in remarks}
        headings = [word for gpu in self.gpus for word in (gpu.upper(), "Interval")[: 1 + intervals]]
        cells = [[cell for found in row for cell in _cells(found, marks)[: 1 + intervals]] for row in self.rows]
        columns = zip(zip(headings, headings, strict=True), *cells, strict=True)
        values_em = sum(_EM * min(_LONGEST_CELL, 1 + max(len(plain) for plain, _ in column)) for column in columns)
        values = rf"{values_em:.1f}em+{2 * len(headings)}\tabcolsep"
        titles = [_title(_about(row)) for row in self.rows]
        wanted = f"{max(_NARROWEST_EM, 1.15 * _EM * max(map(len, titles))):.1f}em"
        room = rf"\dimexpr\linewidth-({values})\relax"
        width = rf"\ifdim{room}>{wanted} {wanted}\else\ifdim{room}<{_NARROWEST_EM}em {_NARROWEST_EM}em\else{room}\fi\fi"
        lines = [
            rf"\begin{{tabular}}{{@{{}}p{{{width}}}{'r' * len(headings)}@{{}}}}",
            r"\toprule",
            _row(["Quantity", *map(latex.text, headings)]),
            r"\midrule",
            *(
                _row([rf"\raggedright\hangindent=1em {latex.text(title)}", *(set_cell for _, set_cell in row)])
                for title, row in zip(titles, cells, strict=True)
            ),
            r"\bottomrule",
        ]
        if marks:
            # The notes are set at no width, so that they stretch no column. `values` errs on the wide side.
            notes = " ".join(rf"\textsuperscript{{{mark}}}{latex.text(remark)}." for remark, mark in marks.items())
            box = rf"\parbox[t]{{\dimexpr{width}+({values})*4/5\relax}}{{\footnotesize\raggedright {notes}}}"
            lines.append(r"\addlinespace[2pt]")
            lines.append(_row([rf"\multicolumn{{{1 + len(headings)}}}{{@{{}}l@{{}}}}{{\makebox[0pt][l]{{{box}}}}}"]))
        return latex.HEADER + "\n".join([*lines, r"\end{tabular}"]) + "\n"


def _about(row: Sequence[Finding | None]) -> Finding:
    return next(found for found in row if found)


def _title(finding: Finding) -> str:
    return (finding.title or finding.name) + ("" if finding.unit in _SELF_EVIDENT else f" ({finding.unit})")


def _row(cells: Sequence[str]) -> str:
    return " & ".join(cells) + r" \\"


def _remarks(finding: Finding | None) -> list[str]:
    if finding is None or finding.value is None:
        return []
    return [_STALE] * finding.stale + [text[:1].upper() + text[1:] for text in finding.conditions]


def _cells(finding: Finding | None, marks: Mapping[str, str]) -> list[tuple[str, str]]:
    """Its value and its interval, each as plain text and as LaTeX."""
    if finding is None or finding.value is None:
        word = finding.status if finding else "not recorded"
        return [(word, rf"\emph{{{word}}}"), ("", "")]
    value = finding.meaning or format_value(finding.value, finding.unit, with_unit=finding.unit in _SELF_EVIDENT)
    shown = latex.text(value) if finding.meaning else latex.quantity(value)
    if letters := ",".join(marks[remark] for remark in _remarks(finding)):
        shown = rf"\textsuperscript{{{letters}}}{shown}"  # in front, so that the digits stay aligned
    if len(value) > _LONGEST_CELL:
        shown = rf"\parbox[t]{{{_EM * _LONGEST_CELL:.1f}em}}{{\raggedleft {shown}\strut}}"
    interval = tables.interval_text(finding)
    return [(value, shown), (interval, latex.quantity(interval))]
