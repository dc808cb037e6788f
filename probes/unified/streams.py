"""Do copies on different streams run at the same time?

Thirty-two copies from or to pinned memory are dealt out over the streams, and all are queued before the timer starts,
so the host's time does not count. They go from host to device, or half of them each way; with an even number of
streams, none then carries both ways.
"""

from collections.abc import Iterator

from pandas import DataFrame

from microbench import (
    Axes,
    Device,
    Finding,
    Gpu,
    KiB,
    MiB,
    MicrobenchError,
    Module,
    Plot,
    Point,
    Probe,
    Sample,
    format_bytes,
    ratio,
    typical,
)

from ._kernels import split
from ._link import DIRECTIONS, Transfer, by_direction, driver_copy, link_ceiling
from ._words import AFRESH, in_order, require_multiple

COPIES = 32
WAYS = ["h2d", "both"]
SIZES = {"small": 4 * KiB, "middling": 128 * KiB, "large": 2 * MiB}
MOST = 8


def axes(device: Device) -> Axes:
    return {"direction": WAYS, "copy_bytes": list(SIZES.values()), "streams": [1, 2, 4, MOST]}


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    require_multiple("copy_bytes", point.copy_bytes, 4)
    if point.streams > COPIES:
        raise MicrobenchError(f"streams must be at most {COPIES}, one for each copy.")
    transfer = Transfer(gpu, "pinned", point.direction, COPIES * point.copy_bytes)
    each_way = [
        zip(*(split(side, COPIES // len(transfer.moves)) for side in move), strict=True) for move in transfer.moves
    ]
    copies = [gpu.copier(*piece) for pieces in zip(*each_way, strict=True) for piece in pieces]
    queue = gpu.at_once(*(in_order(copies[stream :: point.streams]) for stream in range(point.streams)))
    transfer.checked(lambda: gpu.wall_seconds(queue))
    while True:
        seconds = transfer.checked(gpu.timer(queue, warm=False))
        yield {"bandwidth_gbps": COPIES * point.copy_bytes / seconds / 1e9}


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    findings = []
    for direction in WAYS:
        for word, size in SIZES.items():
            name, title = f"unified.{word}_{direction}", f"Copies of {format_bytes(size)}, {DIRECTIONS[direction]}"
            one, many = (
                typical(
                    f"{name}_on_{streams}_gbps",
                    samples,
                    "bandwidth_gbps",
                    where={"direction": direction, "copy_bytes": size, "streams": streams},
                    title=f"{title}, on {streams} stream{'s' * (streams > 1)}",
                    method=f"{COPIES} copies queued ahead, each byte counted once",
                )
                for streams in (1, MOST)
            )
            gain = ratio(f"{name}_streams_ratio", many, one, title=f"{title}: gain", method=f"{MOST} streams over one")
            findings += [one, many, gain]
    return findings


def draw(samples: DataFrame, ax: Plot) -> None:
    by_direction(ax, samples, "streams", "bandwidth_gbps", style="copy_bytes", log=True)


PROBE = Probe(
    version=1,
    axes=axes,
    build=driver_copy,
    measure=measure,
    analyze=analyze,
    draw=draw,
    ceilings={"bandwidth_gbps": link_ceiling},
    sampling=AFRESH,
)
