"""What does it cost to launch a kernel from each software layer, and from a graph?

The host launches a batch of empty kernels on one stream and waits for the last. The cost per launch is the wall time
divided by the batch size. A batch of one gives the round trip. In a long batch the wait is amortised, which leaves the
slower of the host's launch rate and the device's. The native loop is compiled, and calls the driver with no interpreter
in between. The graph holds the same batch as a chain of nodes.

These values depend on the host: on its CPU, on virtualisation and on library versions. The kernel has no arguments.
"""

from collections.abc import Iterator

from pandas import DataFrame

from microbench import (
    Axes,
    Code,
    Cuda,
    Device,
    Finding,
    Gpu,
    Module,
    Numba,
    Plot,
    Point,
    Probe,
    Sample,
    Sampling,
    check,
    native,
    no_output,
    plots,
    ratio,
    typical,
    whole,
)

from ._layers import LAYERS, elapsed_us

PATHS = {**{layer: f"{title} launch" for layer, title in LAYERS.items()}, "graph": "Graph node"}
LONG_BATCH = 1024


def empty() -> None:
    pass


def axes(device: Device) -> Axes:
    return {"path": list(PATHS), "batch": [1, 4, 16, 64, 256, LONG_BATCH]}


def build(point: Point) -> Code:
    return (Numba(empty) if point.path == "numba" else Cuda()).expect(empty=whole(EXIT=1, others=2))


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    no_output("an empty kernel has no result")
    launcher = code.through("cupy" if point.path == "graph" else point.path, "empty")
    calls = [launcher.call(1, 1)] * point.batch
    status = calls[0]()  # cuda-bindings returns its error, where the others raise it
    check(not (isinstance(status, tuple) and any(status)), f"the launch was refused: {status}")
    if point.path == "graph":
        calls = [gpu.graph(native.script(calls))]
    launch_and_wait = native.script([*calls, launcher.wait()])
    while True:
        # The runner's work between samples leaves the launch path cold, which would slow a short batch.
        for _ in range(16 // point.batch):
            launch_and_wait()
        yield {"time_us": elapsed_us(launch_and_wait()) / point.batch}


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    findings = []
    for path, title in PATHS.items():
        findings += [
            typical(
                "launch.graph_node_us" if path == "graph" else f"launch.{path}_us",
                samples,
                "time_us",
                where={"path": path, "batch": LONG_BATCH},
                title=f"{title}, queued",
                method=f"wall time of {LONG_BATCH} empty kernels and one wait, divided by {LONG_BATCH}",
                headline=path not in ("bindings", "core"),
            ),
            typical(
                f"launch.{path}_round_trip_us",
                samples,
                "time_us",
                where={"path": path, "batch": 1},
                title=f"{title}, round trip",
                method="wall time of one empty kernel and the wait for it",
            ),
        ]
    by_name = {finding.name: finding for finding in findings}
    share = ratio(
        "launch.native_over_cupy_ratio",
        by_name["launch.native_us"],
        by_name["launch.cupy_us"],
        title="Cost of a native launch relative to CuPy",
        method="ratio of the costs of queued launches",
    )
    return [*findings, share]


def draw(samples: DataFrame, ax: Plot) -> None:
    plots.curve(
        ax,
        samples.assign(path=samples["path"].map({**LAYERS, "graph": "Graph"})),
        "batch",
        "time_us",
        style="path",
        log=True,
    )
    ax.set(xlabel="Kernels launched before the wait", ylabel="Wall time per kernel (µs)")


PROBE = Probe(
    version=1,
    axes=axes,
    quick_axes=lambda device: {"path": list(PATHS), "batch": [LONG_BATCH]},
    build=build,
    measure=measure,
    analyze=analyze,
    draw=draw,
    sampling=Sampling(
        tolerance=0.01, min_samples=15, max_samples=30, time_limit_s=0.05, interleave=True, quiet_host=True
    ),
    headline=True,
)
