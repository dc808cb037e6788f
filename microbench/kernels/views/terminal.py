"""The summary that a terminal shows."""

import shutil
import sys
import textwrap
from collections.abc import Iterator, Sequence

from microbench.kernels.views import facts, words
from microbench.kernels.views.facts import TextTable
from microbench.kernels.views.overview import overview
from microbench.kernels.views.reported import Reported

_LABEL_WIDTH = 16
_MIN_WIDTH = 60


def summary_text(reports: Sequence[Reported]) -> str:
    return "\n".join(_one(reports[0]) if len(reports) == 1 else _several(reports))


def _one(report: Reported) -> Iterator[str]:
    summary, emulation = report.summary, report.emulation
    yield facts.title(summary)
    yield from _labelled("Problem", emulation.problems)
    yield from _labelled("Not explained", [emulation.reason] if emulation.reason else [])
    for label, text in facts.facts(summary):
        yield from _labelled(label, [text])
    all_clear = [] if emulation.reason or emulation.problems else [words.NO_ADVICE]
    yield from _labelled("Advice", report.advice or all_clear)
    if costliest := facts.costliest(report):
        yield ""
        yield from _table(costliest)
    yield from _labelled("Note", report.notes)


def _several(reports: Sequence[Reported]) -> Iterator[str]:
    call = overview(reports)
    yield call.title
    yield from _table(call.table)
    yield call.remark
    yield ""
    yield from _labelled("Not explained", call.reasons)
    yield from _labelled("Problem", call.problems)
    yield from _labelled("Advice", [call.all_clear] if call.all_clear else call.advice)
    yield from _labelled("Note", call.notes)


def _labelled(label: str, messages: Sequence[object]) -> Iterator[str]:
    """Yield each message after the label. Output to a pipe is never wrapped, so that grep finds whole messages."""
    width = max(shutil.get_terminal_size().columns, _MIN_WIDTH)
    for message in messages:
        line = label.ljust(_LABEL_WIDTH) + words.sentence(message)
        yield textwrap.fill(line, width, subsequent_indent=" " * _LABEL_WIDTH) if sys.stdout.isatty() else line


def _table(table: TextTable) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(table.headings, *table.rows, strict=True)]
    for row in (table.headings, *table.rows):
        cells = zip(row, widths, table.numeric, strict=True)
        yield "  ".join(cell.rjust(width) if numeric else cell.ljust(width) for cell, width, numeric in cells).rstrip()
