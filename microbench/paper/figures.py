"""One figure of the manifest, drawn by its probe, as files in both widths."""

import io
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import matplotlib.style
import pandas as pd
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.backends.backend_pdf import FigureCanvasPdf
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.figure import Figure

from microbench.core.errors import MicrobenchError, unknown
from microbench.core.probe import AxisValue
from microbench.core.units import parse_count
from microbench.display import tables
from microbench.paper import caveats, fonts, layout, print_style
from microbench.paper.manifest import FigureEntry
from microbench.paper.sources import Sources
from microbench.plots import theme
from microbench.stats.estimates import allowed_values, select

_STYLE = {
    **theme.STYLE,
    "font.family": [fonts.FAMILY, fonts.FALLBACK],
    "font.size": print_style.POINTS,
    "text.hinting": "none",
    "pdf.fonttype": 42,  # publishers refuse Type 3
    "axes.linewidth": 0.5,
    "axes.labelpad": 2,
    "axes.titlepad": 3,
    "axes.titley": 1,
    "grid.linewidth": 0.4,
    "legend.fontsize": print_style.POINTS - 0.5,
    "legend.borderpad": 0.1,
    "legend.borderaxespad": 0.1,
    "legend.columnspacing": 0.9,
    "legend.handletextpad": 0.4,
    "legend.labelspacing": 0.2,
    **{f"{axis}tick.labelsize": print_style.POINTS - 0.5 for axis in "xy"},
    **{f"{axis}tick.major.{key}": size for axis in "xy" for key, size in (("size", 2), ("width", 0.5), ("pad", 2))},
    **dict.fromkeys(("text.color", "axes.labelcolor", "xtick.labelcolor", "ytick.labelcolor"), "black"),
}


@dataclass(frozen=True)
class Drawn:
    files: dict[str, bytes]
    notes: list[str]


def as_stored(entry: FigureEntry, sources: Sources) -> FigureEntry:
    """With the axes and values of `where` as the probe spells them: 4096 for "4KiB", and "random" for "Random"."""
    points = [point.axes for gpu in entry.gpus for point in sources.reading(gpu, entry.probe).result.points]
    if not points:  # `samples_of` says why
        return entry
    where: dict[str, AxisValue | list[AxisValue]] = {}
    for typed, wanted in entry.where.items():
        axis = str(_stored_value(typed, list(points[0])))
        if axis not in points[0]:
            raise unknown(f"axis of {entry.probe}:", typed, points[0])
        if axis in where:
            raise MicrobenchError(f"`where` names {axis} twice. Give its values as one list.")
        stored = list(dict.fromkeys(point[axis] for point in points if axis in point))
        where[axis] = [_stored_value(value, stored) for value in allowed_values(wanted)]
    return FigureEntry(entry.probe, entry.gpus, where)


def _stored_value(typed: AxisValue, stored: Sequence[AxisValue]) -> AxisValue:
    if typed in stored:
        return typed
    if len(alike := [value for value in stored if str(value).lower() == str(typed).strip().lower()]) == 1:
        return alike[0]
    try:
        return parse_count(str(typed))
    except MicrobenchError:
        return typed


def samples_of(entry: FigureEntry, sources: Sources) -> pd.DataFrame:
    """What the probe is handed to draw, with the cards in the manifest's order."""
    if len(entry.gpus) > len(print_style.INKS):
        raise MicrobenchError(
            f"At most {len(print_style.INKS)} cards can be told apart in grey. Choose some with `gpus`."
        )
    frames = {}
    for gpu in entry.gpus:
        reading = sources.reading(gpu, entry.probe)
        if reading.samples.empty:
            why = reading.result.reason if reading.same_version else "it was recorded with another version of the probe"
            raise MicrobenchError(
                f"{entry.probe} has no samples to draw for {gpu} ({why or reading.physics.reason}). "
                "Pin another run, or leave that card out with `gpus`."
            )
        frames[gpu] = reading.samples.assign(run=reading.result.run.id)
    samples = pd.concat(frames.values(), ignore_index=True)
    for axis, wanted in entry.where.items():
        present = list(samples[axis].unique())
        for value in allowed_values(wanted):
            if value not in present:
                raise _no_such_value(axis, value, present)
    samples = select(samples, entry.where).reset_index(drop=True)
    if lacking := [gpu for gpu in entry.gpus if gpu not in samples["gpu"].unique()]:
        raise MicrobenchError(f"No sample of {lacking[0]} matches `where`. Widen it, or choose cards with `gpus`.")
    return samples


def _no_such_value(axis: str, value: AxisValue, present: Sequence[Any]) -> MicrobenchError:
    if isinstance(value, str) or any(isinstance(other, str) for other in present):
        return unknown(f"value of {axis}:", str(value), map(str, present))
    nearest = sorted(sorted(present, key=lambda other: abs(other - value))[:4])
    return MicrobenchError(f"No sample has {axis} = {value}. The nearest values are {', '.join(map(str, nearest))}.")


def draw(name: str, entry: FigureEntry, sources: Sources) -> Drawn:
    entry = as_stored(entry, sources)
    samples = samples_of(entry, sources)
    doubts = {gpu: list(caveats.of_card(entry, gpu, sources)) for gpu in entry.gpus}
    caveat = caveats.sentences(doubts)
    files = {f"data/{name}.csv": _csv(samples, doubts)}
    notes = [f"Figure {name} is marked. {caveat}"] if caveat else []
    # A card keeps its ink through the paper, where there are inks enough.
    order = sources.gpus if len(sources.gpus) <= len(print_style.INKS) else list(entry.gpus)
    fonts.install()
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings(record=True) as warned:
        warnings.filterwarnings("always", "Glyph")
        figure = _by_probe(samples, entry, sources)
        measuring = figure.canvas
        keys = print_style.restyle(figure, {gpu: print_style.INKS[order.index(gpu)] for gpu in entry.gpus})
        fitted = layout.Layout(figure, keys, caveat)
        for width in layout.WIDTHS:
            figure.set_canvas(measuring)
            if collisions := fitted.fit(width):
                notes.append(f"Figure {width}/{name} is crowded: {collisions[0]}. Narrow it with `gpus` or `where`.")
            files |= {f"{width}/{name}.pdf": _pdf(figure), f"{width}/{name}.svg": _svg(figure)}
    if any(str(warning.message).startswith("Glyph") for warning in warned):
        notes.append(f"Figure {name} has a character that its fonts lack, drawn as a box. Change the probe's label.")
    return Drawn(files, notes)


def _by_probe(samples: pd.DataFrame, entry: FigureEntry, sources: Sources) -> Figure:
    probe = sources.reading(entry.gpus[0], entry.probe).probe_file
    figure = FigureCanvasAgg(Figure(figsize=theme.SIZE_INCHES, dpi=72, layout="constrained")).figure
    try:
        probe.probe.draw(samples, figure.add_subplot())
    except Exception as error:
        if not entry.where:
            raise probe.fault("draw", error) from error
        cause = f"{type(error).__name__}: {error}"
        raise MicrobenchError(f"{probe.id} cannot draw this part of its sweep ({cause}). Widen `where`.") from error
    figure.set_layout_engine("none")
    return figure


def _csv(samples: pd.DataFrame, doubts: dict[str, list[str]]) -> bytes:
    marked = samples.assign(caveats=samples["gpu"].map({gpu: "; ".join(said) for gpu, said in doubts.items()}))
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
