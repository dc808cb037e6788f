"""LaTeX tables of findings, with one row per finding and one column per card."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import pandas as pd

from microbench.core.errors import MicrobenchError
from microbench.core.finding import Finding
from microbench.core.units import format_value
from microbench.display import tables
from microbench.paper import latex
from microbench.paper.manifest import TableEntry
from microbench.paper.sources import Sources

_STALE = "Stale: the probe has changed since this run"
_UNITS_NOT_IN_TITLE = ("bytes", "ratio", "count", "choice", "exponent", "bits")
_MAX_CELL_CHARACTERS = 16  # a longer cell wraps
_CHARACTER_EM = 0.52  # the approximate width of a character
_MIN_TITLE_EM = 7  # a table with too many cards then overflows the line, and LaTeX warns


class _Cell(NamedTuple):
    plain: str  # for estimating its width
    latex: str


class Table:
    """One table of the manifest. A row holds None where a card's pinned runs lack its finding."""

    def __init__(self, name: str, entry: TableEntry, sources: Sources) -> None:
        self.name = name
        self.gpus = entry.gpus
        self.rows = [[sources.finding(gpu, finding) for gpu in entry.gpus] for finding in entry.findings]
        for finding, row in zip(entry.findings, self.rows, strict=True):
            if not any(row):
                raise MicrobenchError(f"No card of this table has {finding}. Add one to `gpus`, or drop the row.")

    def frame(self) -> pd.DataFrame:
        cells = [cell for row in self.rows for cell in zip(self.gpus, row, strict=True)]
        frame = tables.as_frame(finding for _, finding in cells if finding)
        frame.insert(0, "gpu", [gpu for gpu, finding in cells if finding])
        return frame

    def notes(self) -> Iterator[str]:
        for row in self.rows:
            for gpu, finding in zip(self.gpus, row, strict=True):
                subject = f"Table {self.name}: {_first_finding(row).name} of {gpu} is"
                if finding is None:
                    yield f"{subject} not recorded"
                elif finding.value is None:
                    yield f"{subject} {finding.status}: {finding.reason}"
                elif finding.stale:
                    yield f"{subject} stale"

    def tabular(self, *, intervals: bool) -> str:
        """Return a `tabular` that needs only booktabs. The titles wrap in the width that the values leave."""
        footnotes = dict.fromkeys(note for row in self.rows for finding in row for note in _footnotes(finding))
        letters = (chr(ord("a") + index % 26) * (1 + index // 26) for index in range(len(footnotes)))
        marks = {note: r"$\dagger$" if note == _STALE else next(letters) for note in footnotes}
        columns_per_card = 2 if intervals else 1
        headings = [heading for gpu in self.gpus for heading in (gpu.upper(), "Interval")[:columns_per_card]]
        body = [[cell for finding in row for cell in _cells(finding, marks)[:columns_per_card]] for row in self.rows]
        titles = [_title(_first_finding(row)) for row in self.rows]
        values_width = _values_width(headings, body)
        title_width = _title_width(titles, values_width)
        lines = [
            rf"\begin{{tabular}}{{@{{}}p{{{title_width}}}{'r' * len(headings)}@{{}}}}",
            r"\toprule",
            _row(["Quantity", *map(latex.text, headings)]),
            r"\midrule",
        ]
        for title, cells in zip(titles, body, strict=True):
            lines.append(_row([rf"\raggedright\hangindent=1em {latex.text(title)}", *(cell.latex for cell in cells)]))
        lines.append(r"\bottomrule")
        if marks:
            # The footnotes are set at zero width, so that they stretch no column. `values_width` is an overestimate.
            notes = " ".join(rf"\textsuperscript{{{mark}}}{latex.text(note)}." for note, mark in marks.items())
            box_width = rf"\dimexpr{title_width}+({values_width})*4/5\relax"
            box = rf"\parbox[t]{{{box_width}}}{{\footnotesize\raggedright {notes}}}"
            lines.append(r"\addlinespace[2pt]")
            lines.append(_row([rf"\multicolumn{{{1 + len(headings)}}}{{@{{}}l@{{}}}}{{\makebox[0pt][l]{{{box}}}}}"]))
        return latex.HEADER + "\n".join([*lines, r"\end{tabular}"]) + "\n"


def _values_width(headings: Sequence[str], body: Sequence[Sequence[_Cell]]) -> str:
    plain_rows = ([cell.plain for cell in cells] for cells in body)
    longest = (max(map(len, column)) for column in zip(headings, *plain_rows, strict=True))
    em = sum(_CHARACTER_EM * min(_MAX_CELL_CHARACTERS, 1 + characters) for characters in longest)
    return rf"{em:.1f}em+{2 * len(headings)}\tabcolsep"


def _title_width(titles: Sequence[str], values_width: str) -> str:
    """Return a TeX expression for the space that the values leave, limited to what the longest title needs."""
    needed = f"{max(_MIN_TITLE_EM, 1.15 * _CHARACTER_EM * max(map(len, titles))):.1f}em"
    space = rf"\dimexpr\linewidth-({values_width})\relax"
    return rf"\ifdim{space}>{needed} {needed}\else\ifdim{space}<{_MIN_TITLE_EM}em {_MIN_TITLE_EM}em\else{space}\fi\fi"


def _first_finding(row: Sequence[Finding | None]) -> Finding:
    return next(filter(None, row))


def _title(finding: Finding) -> str:
    return (finding.title or finding.name) + ("" if finding.unit in _UNITS_NOT_IN_TITLE else f" ({finding.unit})")


def _row(cells: Sequence[str]) -> str:
    return " & ".join(cells) + r" \\"


def _footnotes(finding: Finding | None) -> list[str]:
    if finding is None or finding.value is None:
        return []
    conditions = [text[:1].upper() + text[1:] for text in finding.conditions]
    return [_STALE, *conditions] if finding.stale else conditions


def _cells(finding: Finding | None, marks: Mapping[str, str]) -> list[_Cell]:
    """Return the cell with the finding's value and the cell with its interval."""
    if finding is None or finding.value is None:
        status = finding.status if finding else "not recorded"
        return [_Cell(status, rf"\emph{{{status}}}"), _Cell("", "")]
    value = finding.meaning or format_value(finding.value, finding.unit, with_unit=finding.unit in _UNITS_NOT_IN_TITLE)
    typeset = latex.text(value) if finding.meaning else latex.quantity(value)
    if letters := ",".join(marks[note] for note in _footnotes(finding)):
        typeset = rf"\textsuperscript{{{letters}}}{typeset}"  # in front, so that the digits stay aligned
    if len(value) > _MAX_CELL_CHARACTERS:
        typeset = rf"\parbox[t]{{{_CHARACTER_EM * _MAX_CELL_CHARACTERS:.1f}em}}{{\raggedleft {typeset}\strut}}"
    interval = tables.interval_text(finding)
    return [_Cell(value, typeset), _Cell(interval, latex.quantity(interval))]
