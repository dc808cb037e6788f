"""What do reading, writing, a triad and a pointer chase cost in each placement?

The same four kernels run over one array, which the triad takes as three. Each sample sets its state up afresh, in a new
allocation wherever pages can move, and times the first pass. A read or a chase is then made again. Advice is given
after the CPU has filled the array. The two explicit strategies send the inputs from pinned memory and fetch the
outputs, inside the timed work: one after the other, or in eight chunks on three streams. A chase cannot be cut into
chunks.

Rates count each byte of the array once. L2 is filled with other lines before each pass: written ones, if the kernel
writes. At 36 MiB a launch's fixed cost holds device memory well under its best rate, so the triad also
runs over 1 GB. The chase makes 256 scattered hops. System allocations need HMM or ATS; that code has not run on
hardware.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from pandas import DataFrame

from microbench import (
    Axes,
    Ceiling,
    Cuda,
    Device,
    Finding,
    Gpu,
    MiB,
    Module,
    Plot,
    Point,
    Probe,
    Sample,
    SkipError,
    ceilings,
    format_bytes,
    medians,
    plots,
    typical,
)

from ._chase import CHASE_LOADS
from ._kernels import KERNELS, Pass, code_of
from ._states import STATES, first_pass_ceiling, placed
from ._words import AFRESH, in_order, on_device, require_multiple

COPIES = {"copy_serial": "Copied, serial", "copy_overlapped": "Copied, overlapped"}
_PLACED = [(state, title) for state, title in STATES.items() if state != "managed_taken_back"]
TITLES = dict([*_PLACED[:2], *COPIES.items(), *_PLACED[2:]])
REPEATED = ("read", "chase")  # they leave the array as it was
CHUNKS, STREAMS = 8, 3
SIZE_STEP = 6 * MiB  # three arrays of whole blocks
USUAL_BYTES, LARGE_BYTES = 36 * MiB, 954 * MiB  # the second is the paper's 1 GB
LARGE_STATES = ["device", "host_mapped"]


def kernels_of(state: str) -> list[str]:
    return [kernel for kernel in KERNELS if (state, kernel) != ("copy_overlapped", "chase")]


def metrics_of(kernel: str) -> tuple[str, str]:
    """Of the first pass, and of the second."""
    return ("latency_ns", "second_ns") if kernel == "chase" else ("bandwidth_gbps", "second_gbps")


def grids(states: list[str]) -> list[Mapping[str, Any]]:
    return [{"state": [state], "kernel": kernels_of(state), "array_bytes": [USUAL_BYTES]} for state in states]


def axes(device: Device) -> Axes:
    return [*grids(list(TITLES)), {"state": LARGE_STATES, "kernel": ["triad"], "array_bytes": [LARGE_BYTES]}]


def quick_axes(device: Device) -> Axes:
    return grids(["device", "host_mapped", "managed_cold"])


def build(point: Point) -> Cuda:
    return code_of(point.kernel)


def with_copies(gpu: Gpu, work: Pass, point: Point, host: Any) -> Callable[[], None]:
    chunks = CHUNKS if point.state == "copy_overlapped" else 1
    gpu.poison(device := on_device(gpu, point.array_bytes))

    def steps(chunk: int) -> list[Callable[[], None]]:
        sides = (work.operands(side, chunk, chunks) for side in (host, device))
        operands = list(zip(KERNELS[point.kernel], *sides, strict=True))
        inputs = [gpu.copier(there, here) for role, here, there in operands if role == "i"]
        outputs = [gpu.copier(here, there) for role, here, there in operands if role == "o"]
        return [*inputs, work.bound(device, chunk, chunks), *outputs]

    streams = range(min(STREAMS, chunks))
    queues = [[step for chunk in range(stream, chunks, STREAMS) for step in steps(chunk)] for stream in streams]
    return gpu.at_once(*map(in_order, queues))


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    size, copied = point.array_bytes, point.state in COPIES
    require_multiple("array_bytes", size, SIZE_STEP)
    if point.kernel not in kernels_of(point.state):
        raise SkipError("a chase needs the whole array, so its copy cannot overlap it")
    gpu.timer(Pass(gpu, code, point.kernel, size).bound(on_device(gpu, size)))

    def seconds(work: Pass, array: Any) -> float:
        queue = with_copies(gpu, work, point, array) if copied else work.bound(array)
        (gpu.flush_l2 if point.kernel in REPEATED else gpu.evict_l2)()
        took = gpu.timer(queue, warm=False)()
        work.check(array)
        return took

    def sample() -> Sample:
        work = Pass(gpu, code, point.kernel, size, zeros=point.state == "managed_untouched")
        array = placed(gpu, "host_mapped" if copied else point.state, size)
        times = [seconds(work, array) for _ in range(2 if point.kernel in REPEATED else 1)]
        figures = (each / CHASE_LOADS * 1e9 if point.kernel == "chase" else size / each / 1e9 for each in times)
        return dict(zip(metrics_of(point.kernel), figures, strict=False))

    while True:
        yield sample()


def ceiling(samples: DataFrame, device: Device) -> Ceiling:
    state, kernel = samples[["state", "kernel"]].iloc[0]
    return first_pass_ceiling(state, samples, device, both_ways=kernel == "triad")


def second_ceiling(samples: DataFrame, device: Device) -> Ceiling:
    """Managed and system pages may have moved to the card by then."""
    movable = samples["state"].iloc[0].startswith(("managed", "system"))
    return (ceilings.dram_pin_rate if movable else ceiling)(samples, device)


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    def figure(state: str, kernel: str, size: int, *, second: bool = False) -> Finding:
        unit, counted = ("ns", f"a hop, of {CHASE_LOADS}") if kernel == "chase" else ("gbps", "each byte counted once")
        large = size == LARGE_BYTES
        return typical(
            f"unified.{state}_{kernel}{'_1gb' * large}{'_again' * second}_{unit}",
            samples,
            metrics_of(kernel)[second],
            where={"state": state, "kernel": kernel, "array_bytes": size},
            title=f"{TITLES[state]}: {kernel}{' over 1 GB' * large}{', again' * second}",
            method=f"{'second' if second else 'first'} pass over {format_bytes(size)}; {counted}",
        )

    size = USUAL_BYTES
    return [
        *(figure(state, kernel, size) for state in TITLES for kernel in kernels_of(state)),
        *(figure(state, "read", size, second=True) for state in TITLES),
        *(figure(state, "triad", LARGE_BYTES) for state in LARGE_STATES),
    ]


def of_one_size(samples: DataFrame) -> DataFrame:
    return samples[samples["array_bytes"] == samples.groupby("gpu")["array_bytes"].transform("min")]


def tabulate(samples: DataFrame, findings: Mapping[str, Finding]) -> DataFrame:
    rows = of_one_size(samples)
    columns = {}
    for kernel in KERNELS:
        first, second = metrics_of(kernel)
        columns[kernel.capitalize()] = medians(rows, first, "state", kernel=kernel)
        if kernel in REPEATED:
            columns[f"{kernel.capitalize()} again"] = medians(rows, second, "state", kernel=kernel)
    table = DataFrame(columns).reindex(rows["state"].unique()).rename(index=TITLES).reset_index(names="Placement")
    size = format_bytes(rows["array_bytes"].iloc[0])
    return table.rename_axis(columns=f"Passes over {size}: GB/s, and for the chase ns a hop")


def draw(samples: DataFrame, ax: Plot) -> None:
    rows = of_one_size(samples).reindex(columns=["gpu", "state", "kernel", "bandwidth_gbps", "latency_ns"])
    with plots.panels(ax, 2, share_y=True) as panels:
        for panel, metric in zip(panels, ("bandwidth_gbps", "latency_ns"), strict=True):
            plots.dots(panel, rows, rows["state"].map(TITLES), metric, style="kernel")
        panels[0].set_xlabel("First pass (GB/s)")
        panels[1].set_xlabel("First chase (ns a hop)")


PROBE = Probe(
    version=1,
    axes=axes,
    quick_axes=quick_axes,
    build=build,
    measure=measure,
    analyze=analyze,
    tabulate=tabulate,
    draw=draw,
    ceilings={"bandwidth_gbps": ceiling, "second_gbps": second_ceiling},
    sampling=AFRESH,
)
