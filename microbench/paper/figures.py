"""Renders the manifest's figures in worker processes, each with its probe's `draw`, as PDF and SVG in both widths."""

import io
import multiprocessing
import sys
import warnings
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future, ProcessPoolExecutor
from dataclasses import dataclass
from typing import Any

import matplotlib.style
import pandas as pd
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.backends.backend_pdf import FigureCanvasPdf
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.figure import Figure

from microbench.core.choices import normalized_word
from microbench.core.conditions import slow_host_samples
from microbench.core.environment import exit_with_parent, usable_cores
from microbench.core.errors import MicrobenchError, unknown_name_error
from microbench.core.probe import AxisValue
from microbench.core.units import parse_count
from microbench.display import tables
from microbench.paper import fonts, layout
from microbench.paper.manifest import FigureEntry
from microbench.paper.print_style import CARD_STYLES, FONT_SIZE, restyle
from microbench.paper.sources import Sources
from microbench.plots import theme
from microbench.stats.estimates import allowed_values, select

_STYLE = {
    **theme.STYLE,
    "font.family": [fonts.FAMILY, fonts.FALLBACK],
    "font.size": FONT_SIZE,
    "text.hinting": "none",
    "pdf.fonttype": 42,  # TrueType, since publishers refuse Type 3 fonts
    "axes.linewidth": 0.5,
    "axes.labelpad": 2,
    "axes.titlepad": 3,
    "axes.titley": 1,
    "grid.linewidth": 0.4,
    "legend.fontsize": FONT_SIZE - 0.5,
    "legend.borderpad": 0.1,
    "legend.borderaxespad": 0.1,
    "legend.columnspacing": 0.9,
    "legend.handletextpad": 0.4,
    "legend.labelspacing": 0.2,
    **{f"{axis}tick.labelsize": FONT_SIZE - 0.5 for axis in "xy"},
    **dict.fromkeys(("xtick.major.size", "ytick.major.size", "xtick.major.pad", "ytick.major.pad"), 2),
    **dict.fromkeys(("xtick.major.width", "ytick.major.width"), 0.5),
    **dict.fromkeys(("text.color", "axes.labelcolor", "xtick.labelcolor", "ytick.labelcolor"), "black"),
}
_MAX_NAMED_FINDINGS = 2  # more than this are only counted
_MAX_WORKERS = 8
_sources: list[Sources] = []  # set once in each worker


@dataclass(frozen=True)
class RenderedFigure:
    files: dict[str, bytes]
    notes: list[str]


def _with_stored_spelling(entry: FigureEntry, sources: Sources) -> FigureEntry:
    """Return the entry with `where` spelt as in the samples: 4096 for "4KiB", and "random" for "Random"."""
    points = [point.axes for gpu in entry.gpus for point in sources.analyzed(gpu, entry.probe).result.points]
    if not points:  # `_select_samples` reports this
        return entry
    where: dict[str, AxisValue | list[AxisValue]] = {}
    for written, wanted in entry.where.items():
        axis = str(_stored_value(written, list(points[0])))
        if axis not in points[0]:
            raise unknown_name_error(f"axis of {entry.probe}:", written, points[0])
        if axis in where:
            raise MicrobenchError(f"`where` names {axis} twice. Give its values as one list.")
        stored = list(dict.fromkeys(point[axis] for point in points if axis in point))
        where[axis] = [_stored_value(value, stored) for value in allowed_values(wanted)]
    return FigureEntry(entry.probe, entry.gpus, where)


def _stored_value(written: AxisValue, stored: Sequence[AxisValue]) -> AxisValue:
    if written in stored:
        return written
    matches = [value for value in stored if str(value).lower() == normalized_word(written)]
    if len(matches) == 1:
        return matches[0]
    try:
        return parse_count(str(written))
    except MicrobenchError:
        return written


def _select_samples(entry: FigureEntry, sources: Sources) -> pd.DataFrame:
    """Return the samples to draw, with the cards in the manifest's order."""
    if len(entry.gpus) > len(CARD_STYLES):
        raise MicrobenchError(f"At most {len(CARD_STYLES)} cards can be told apart in grey. Choose some with `gpus`.")
    frames = {}
    for gpu in entry.gpus:
        analyzed = sources.analyzed(gpu, entry.probe)
        if analyzed.samples.empty:
            reason = analyzed.result.reason if analyzed.same_version else "they are from another version of the probe"
            raise MicrobenchError(
                f"{entry.probe} has no samples to draw for {gpu} ({reason or analyzed.physics.reason}). "
                "Pin another run, or leave that card out with `gpus`."
            )
        frames[gpu] = analyzed.samples.assign(run=analyzed.result.run.id)
    samples = pd.concat(frames.values(), ignore_index=True)
    for axis, wanted in entry.where.items():
        present = list(samples[axis].unique())
        for value in allowed_values(wanted):
            if value not in present:
                raise _no_such_value(axis, value, present)
    samples = select(samples, entry.where).reset_index(drop=True)
    if unmatched := [gpu for gpu in entry.gpus if gpu not in samples["gpu"].unique()]:
        raise MicrobenchError(f"No sample of {unmatched[0]} matches `where`. Widen it, or choose cards with `gpus`.")
    return samples


def _no_such_value(axis: str, value: AxisValue, present: Sequence[Any]) -> MicrobenchError:
    if isinstance(value, str) or any(isinstance(other, str) for other in present):
        return unknown_name_error(f"value of {axis}:", str(value), map(str, present))
    nearest = sorted(sorted(present, key=lambda other: abs(other - value))[:4])
    return MicrobenchError(f"No sample has {axis} = {value}. The nearest values are {', '.join(map(str, nearest))}.")


def _draw(name: str, entry: FigureEntry) -> RenderedFigure:
    (sources,) = _sources
    entry = _with_stored_spelling(entry, sources)
    samples = _select_samples(entry, sources)
    caveats = {gpu: "; ".join(_caveats(entry, gpu, sources)) for gpu in entry.gpus}
    footnote = " ".join(f"{gpu.upper()}: {text}." for gpu, text in caveats.items() if text)
    files = {f"data/{name}.csv": _csv(samples, caveats)}
    notes = [f"Figure {name} has a caveat. {footnote}"] if footnote else []
    # A card has the same style in every figure, if there are enough styles for all the paper's cards.
    style_order = sources.gpus if len(sources.gpus) <= len(CARD_STYLES) else list(entry.gpus)
    fonts.install()
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings(record=True) as warned:
        warnings.filterwarnings("always", "Glyph")
        figure = _draw_with_probe(samples, entry, sources)
        agg_canvas = figure.canvas
        handles = restyle(figure, {gpu: CARD_STYLES[style_order.index(gpu)] for gpu in entry.gpus})
        figure_layout = layout.Layout(figure, handles, footnote)
        for width in layout.WIDTHS:
            figure.set_canvas(agg_canvas)
            if collisions := figure_layout.fit(width):
                notes.append(f"Figure {width}/{name} is crowded: {collisions[0]}. Narrow it with `gpus` or `where`.")
            files |= {f"{width}/{name}.pdf": _pdf(figure), f"{width}/{name}.svg": _svg(figure)}
    if any(str(warning.message).startswith("Glyph") for warning in warned):
        notes.append(f"Figure {name} has a character that its fonts lack, drawn as a box. Change the probe's label.")
    return RenderedFigure(files, notes)


def _draw_with_probe(samples: pd.DataFrame, entry: FigureEntry, sources: Sources) -> Figure:
    probe_file = sources.analyzed(entry.gpus[0], entry.probe).probe_file
    figure = FigureCanvasAgg(Figure(figsize=theme.SIZE_INCHES, dpi=72, layout="constrained")).figure
    try:
        probe_file.probe.draw(samples, figure.add_subplot())
    except Exception as error:
        if not entry.where:
            raise probe_file.error_in("draw", error) from error
        cause = f"{type(error).__name__}: {error}"
        raise MicrobenchError(f"{entry.probe} cannot draw this part of its sweep ({cause}). Widen `where`.") from error
    figure.set_layout_engine("none")
    return figure


def _csv(samples: pd.DataFrame, caveats: dict[str, str]) -> bytes:
    marked = samples.assign(caveats=samples["gpu"].map(caveats))
    first = ["gpu", "run", "caveats"]
    return tables.frame_csv(marked[[*first, *marked.columns.drop([*first, "warmup"], errors="ignore")]]).encode()


def _pdf(figure: Figure) -> bytes:
    content = io.BytesIO()
    canvas: Any = FigureCanvasPdf(figure)  # savefig would draw everything twice
    canvas.print_pdf(content, metadata={"CreationDate": None, "Creator": None, "Producer": None})
    return content.getvalue()


def _svg(figure: Figure) -> bytes:
    content = io.StringIO()
    canvas: Any = FigureCanvasSVG(figure)
    canvas.print_svg(content, metadata={"Date": None, "Creator": None})
    return fonts.embed(content.getvalue()).encode()


def _caveats(entry: FigureEntry, gpu: str, sources: Sources) -> Iterator[str]:
    """Yield the caveats to print under a figure, since its readers never see the command's notes."""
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


def start_drawing(entries: Mapping[str, FigureEntry], sources: Sources) -> dict[str, Future[RenderedFigure]]:
    """Start drawing and return at once. The workers exit after the last figure."""
    if not entries:
        return {}
    fonts.install()
    # A forked worker need not import and load everything again, but only Linux forks safely.
    context = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
    pool = ProcessPoolExecutor(min(len(entries), usable_cores(), _MAX_WORKERS), context, _start_worker, (sources,))
    jobs = {name: pool.submit(_draw, name, entry) for name, entry in entries.items()}
    pool.shutdown(wait=False)
    return jobs


def _start_worker(sources: Sources) -> None:
    _sources.append(sources)
    exit_with_parent()
