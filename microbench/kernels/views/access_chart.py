"""Draws one memory request: its lanes in the sectors of each cache line, or in the banks of each wavefront."""

import itertools
from collections.abc import Iterable, Sequence

from microbench.core.errors import MicrobenchError
from microbench.kernels.emulator.state import LINE_BYTES, SECTOR_BYTES
from microbench.kernels.views import requests
from microbench.kernels.views.reported import Reported
from microbench.kernels.views.requests import BANK_BYTES, BANKS, Lanes, Request
from microbench.kernels.views.words import counted, percent_text
from microbench.plots.frame import Plot
from microbench.plots.theme import PALETTE, Chart

_USED, _WASTED, _UNTOUCHED = PALETTE[0], "#f5d9a0", "#eef1f4"
_FRAME_INCHES, _ROW_INCHES, _TIGHT_ROW_INCHES = 1.35, 0.24, 0.125
_ROOMY_ROWS = 16
_ROW_HEIGHT = 0.88
_MAX_RUNS = 4
_LEAST_LABELLED_BYTES = 2


def chosen_access(reports: Sequence[Reported], line: int | None, address: int | None) -> Chart:
    if len(reports) > 1:
        raise MicrobenchError(
            f"The call launched {len(reports)} kernels. Choose one first, as in report.kernels[0].access()."
        )
    return access_chart(requests.choose(reports[0], line, address))


def access_chart(request: Request) -> Chart:
    heading, outcome = _heading(request), _outcome(request)
    with Chart.drawing(f"{heading}. {outcome}") as (chart, ax):
        count = len(request.rows)
        chart.figure.set_figheight(
            _FRAME_INCHES + max(min(count, _ROOMY_ROWS) * _ROW_INCHES, count * _TIGHT_ROW_INCHES)
        )
        chart.figure.suptitle(f"{heading}\n{outcome}", x=0.01, horizontalalignment="left", fontsize=9.5)
        _draw_bytes(ax, request)
        for position, row in enumerate(request.rows):
            _label_lanes(ax, position, row, request.width)
        _label_axes(ax, request)
        chart.figure.legend(loc="outside lower center", ncols=3)
    return chart


def _heading(request: Request) -> str:
    place = f"{request.place[0].upper()}{request.place[1:]}"
    address = "" if f"{request.address:#06x}" in place else f" at {request.address:#06x}"
    space = "shared" if request.is_shared else "global"
    return f"{place}: {request.opcode}{address}, {counted(request.width, 'byte')} per lane in {space} memory"


def _outcome(request: Request) -> str:
    cost = counted(request.cost, "wavefront" if request.is_shared else "sector")
    if not request.is_shared:
        cost += f" in {counted(len(request.rows), 'cache line')}"
    verdict = f"where {request.ideal} would do" if request.cost > request.ideal else "which is ideal"
    share = percent_text(100 * request.used_bytes / request.moved_bytes)
    return f"{cost}, {verdict}. It uses {request.used_bytes:,} of {request.moved_bytes:,} bytes ({share})."


def _draw_bytes(ax: Plot, request: Request) -> None:
    """Draw three layers: every sector or wavefront, those that are moved, and the bytes that the lanes use."""
    from matplotlib.collections import PolyCollection

    def boxes(starts: Iterable[tuple[int, int]], size: int, colour: str, label: str) -> None:
        top, bottom = -_ROW_HEIGHT / 2, _ROW_HEIGHT / 2
        corners = [[(x, y + top), (x + size, y + top), (x + size, y + bottom), (x, y + bottom)] for x, y in starts]
        ax.add_collection(PolyCollection(corners, facecolors=colour, edgecolors="white", linewidths=0.6, label=label))

    positions = range(len(request.rows))
    used = sorted({(at % LINE_BYTES, position) for position in positions for at in request.rows[position].values()})
    if request.is_shared:
        boxes(((0, position) for position in positions), LINE_BYTES, _WASTED, "idle bank")
        ax.vlines(range(0, LINE_BYTES, BANK_BYTES), -0.5, len(positions), color="white", linewidth=0.6, zorder=1)
    else:
        boxes(itertools.product(range(0, LINE_BYTES, SECTOR_BYTES), positions), SECTOR_BYTES, _UNTOUCHED, "not moved")
        sectors = sorted({(x // SECTOR_BYTES * SECTOR_BYTES, position) for x, position in used})
        boxes(sectors, SECTOR_BYTES, _WASTED, "moved, and not used")
    is_labelled = request.width >= _LEAST_LABELLED_BYTES
    boxes(used, request.width, _USED, "used, with the first lane that asks for it" if is_labelled else "used")


def _label_lanes(ax: Plot, position: int, row: Lanes, width: int) -> None:
    if width < _LEAST_LABELLED_BYTES:  # the lanes are still listed beside the row
        return
    style = {"color": "white", "fontsize": 7, "ha": "center", "va": "center_baseline"}
    if width < BANK_BYTES:
        style |= {"fontsize": 5.5, "rotation": 90, "va": "center"}
    first_lanes = {address % LINE_BYTES: lane for lane, address in sorted(row.items(), reverse=True)}
    for start, lane in first_lanes.items():
        ax.text(start + width / 2, position, str(lane), style, in_layout=False)


def _label_axes(ax: Plot, request: Request) -> None:
    positions = range(len(request.rows))
    if request.is_shared:
        banks = [*range(0, BANKS, 4), BANKS - 1]
        ax.set_xticks([(bank + 0.5) * BANK_BYTES for bank in banks], map(str, banks))
        ax.set_xlabel("Bank")
        labels = [f"wavefront {position + 1}" for position in positions]
    else:
        ax.set_xticks(range(0, LINE_BYTES + 1, SECTOR_BYTES))
        ax.set_xlabel("Byte of the cache line, in four sectors")
        starts = [min(row.values()) // LINE_BYTES * LINE_BYTES for row in request.rows]
        labels = [f"line at +{start - starts[0]:,} B" for start in starts]
    ax.set(xlim=(0, LINE_BYTES), ylim=(len(positions) - 0.5, -0.5))
    ax.set_yticks(positions, labels)
    lanes = ax.secondary_yaxis("right")
    lanes.set_yticks(positions, [_lanes_text(sorted(row)) for row in request.rows])
    for side in (ax, lanes):
        side.tick_params(axis="y", length=0, labelsize=7.5)
        side.spines[:].set_visible(False)
    ax.grid(visible=False)


def _lanes_text(lanes: Sequence[int]) -> str:
    """List lanes in runs, as in "lanes 0-7, 16"."""
    runs = []
    for _, pairs in itertools.groupby(enumerate(lanes), key=lambda pair: pair[1] - pair[0]):
        first, *others = (lane for _, lane in pairs)
        runs.append(f"{first}-{others[-1]}" if others else str(first))
    if len(runs) > _MAX_RUNS:
        return f"{len(lanes)} lanes"
    return f"{'lane' if len(lanes) == 1 else 'lanes'} {', '.join(runs)}"
