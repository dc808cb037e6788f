"""Do copies on different streams overlap?

Thirty-two copies from or to pinned memory are distributed round-robin over the streams. All are queued before the timer
starts, so host time is not counted. Either all go from host to device, or half go each way. With an even number of
streams, no stream then carries both directions.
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
from ._link import DIRECTIONS, Transfer, draw_by_direction, driver_copy, link_ceiling
from ._words import SLOW_SAMPLING, in_order, require_multiple

COPIES = 32
SWEPT_DIRECTIONS = ["h2d", "both"]
SIZES = {"small": 4 * KiB, "middling": 128 * KiB, "large": 2 * MiB}
MAX_STREAMS = 8


def axes(device: Device) -> Axes:
    return {"direction": SWEPT_DIRECTIONS, "copy_bytes": list(SIZES.values()), "streams": [1, 2, 4, MAX_STREAMS]}


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    require_multiple("copy_bytes", point.copy_bytes, 4)
    if point.streams > COPIES:
        raise MicrobenchError(f"streams must be at most {COPIES}, one for each copy.")
    transfer = Transfer(gpu, "pinned", point.direction, COPIES * point.copy_bytes)
    per_direction = COPIES // len(transfer.moves)
    pieces = [(split(target, per_direction), split(source, per_direction)) for target, source in transfer.moves]
    # The directions alternate.
    copies = [gpu.copier(targets[i], sources[i]) for i in range(per_direction) for targets, sources in pieces]
    queue = gpu.at_once(*(in_order(copies[stream :: point.streams]) for stream in range(point.streams)))
    transfer.checked(lambda: gpu.wall_seconds(queue))
    while True:
        seconds = transfer.checked(gpu.timer(queue, warm=False))
        yield {"bandwidth_gbps": COPIES * point.copy_bytes / seconds / 1e9}


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    findings = []
    for direction in SWEPT_DIRECTIONS:
        for size_label, size in SIZES.items():
            name = f"unified.{size_label}_{direction}"
            title = f"Copies of {format_bytes(size)}, {DIRECTIONS[direction]}"
            one_stream, many_streams = (
                typical(
                    f"{name}_on_{streams}_gbps",
                    samples,
                    "bandwidth_gbps",
                    where={"direction": direction, "copy_bytes": size, "streams": streams},
                    title=f"{title}, on {streams} {'stream' if streams == 1 else 'streams'}",
                    method=f"{COPIES} copies queued in advance, each byte counted once",
                )
                for streams in (1, MAX_STREAMS)
            )
            details = {"title": f"{title}: gain from streams", "method": f"{MAX_STREAMS} streams divided by one"}
            gain = ratio(f"{name}_streams_ratio", many_streams, one_stream, **details)
            findings += [one_stream, many_streams, gain]
    return findings


def draw(samples: DataFrame, ax: Plot) -> None:
    draw_by_direction(ax, samples, "streams", "bandwidth_gbps", style="copy_bytes", log=True)


PROBE = Probe(
    version=1,
    axes=axes,
    build=driver_copy,
    measure=measure,
    analyze=analyze,
    draw=draw,
    ceilings={"bandwidth_gbps": link_ceiling},
    sampling=SLOW_SAMPLING,
)
