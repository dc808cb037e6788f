"""Checked transfers between a host array and a device array, for the probes of the host link."""

from collections.abc import Callable
from typing import Any

from pandas import DataFrame

from microbench import Ceiling, Device, Gpu, Library, Plot, Point, ceilings, check, plots, select

from ._states import placed
from ._words import fetched, pinned, room_for, source, touched_pages

MEMORIES = {"pinned": "Pinned", "registered": "Registered", "pageable": "Pageable"}
DIRECTIONS = {"h2d": "host to device", "d2h": "device to host", "both": "both ways at once"}


class Transfer:
    """Both arrays hold the source's words, before and after. Both ways at once, half of the bytes go each way."""

    def __init__(self, gpu: Gpu, memory: str, direction: str, size: int) -> None:
        room = room_for(size)
        self._gpu, self._direction = gpu, direction
        self.host, mapped = gpu.keep(("host side", memory, room), lambda: _host_side(gpu, memory, room))
        self._words = source(gpu, size)
        self._here = (self.host if mapped is None else mapped)[: size // 4]
        self._there = gpu.keep(("device side", room), lambda: placed(gpu, "device", room))[: size // 4]
        middle = {"h2d": size // 4, "d2h": 0, "both": size // 8}[direction]
        up, down = (self._there[:middle], self._here[:middle]), (self._here[middle:], self._there[middle:])
        self.moves: list[tuple[Any, Any]] = [move for move in (up, down) if move[0].size]  # targets and sources

    def checked(self, timed: Callable[[], float]) -> float:
        """Runs what makes the moves, on overwritten targets."""
        gpu = self._gpu
        for target, _ in self.moves:
            gpu.poison(target)
        outcome = timed()
        gpu.synchronize()
        for side in {"h2d": [self._there], "d2h": [self._here], "both": [self._there, self._here]}[self._direction]:
            check(gpu.checksum(side) == self._words.checksum, "the words that arrived differ from those sent")
        return outcome


def _host_side(gpu: Gpu, memory: str, size: int) -> tuple[Any, Any]:
    """As the CPU sees it, and as a kernel does."""
    if memory == "pinned":
        host, mapped = pinned(gpu, size).host, pinned(gpu, size).device
    else:
        host = touched_pages(gpu, size)
        mapped = gpu.registered(host).device if memory == "registered" else None
    return fetched(gpu, host), mapped


def link_ceiling(samples: DataFrame, device: Device) -> Ceiling:
    both = samples["direction"].iloc[0] == "both"
    return (ceilings.host_link_rate if both else ceilings.host_link_one_way)(samples, device)


def driver_copy(point: Point) -> Library:
    return Library("the driver's copy has no machine code of ours")


def by_direction(ax: Plot, samples: DataFrame, x: str, y: str, **look: Any) -> None:
    """A panel of curves for each direction."""
    directions = samples["direction"].unique()
    with plots.panels(ax, len(directions), share_y=True, row_inches=3.1) as panels:
        for panel, direction in zip(panels, directions, strict=True):
            plots.curve(panel, select(samples, {"direction": direction}), x, y, **look)
            panel.set_title(DIRECTIONS[direction].capitalize(), fontsize=9.5)
