"""What do the tensor cores sustain once the power limit bites, and at what cost in energy?

After 0.3 s idle, each load runs without a pause. The window begins 0.3 s in. It lasts two seconds on random data, and
one on zeros or in the quick profile, which then reads up to 0.5 % lower. The instructions' loads are those of the
bursts, and cuBLAS multiplies matrices of 8192 cubed in the same run. Stamps on the device cut a load into slices of
about 10 ms, each with its own rate and clock. The last product must equal the verified one.

The limit holds only on average: the clock and the power can swing, about once a second. So a rate is the window's work
over its time, a clock is its mean, and the swing widens their intervals. Power is the whole board's, idle power
included, from the steps of NVML's energy counter. An FMA is two operations.

Zeros go first, so that they inherit no throttling. Their clock can still lie under the card's highest, far below the
power limit. Two seconds do not heat the card through. A hot card leaks more, and may sustain less: to see that,
set `window_ms` to whole seconds, up to a minute.
"""

import itertools
from collections.abc import Iterator, Mapping

import numpy as np
from pandas import DataFrame, concat

from microbench import (
    Device,
    Finding,
    Gpu,
    Grid,
    MicrobenchError,
    Module,
    Plot,
    Point,
    Probe,
    Sample,
    arch_at_least,
    inferred,
    median_interval,
    plots,
    select,
)

from ._loads import OPERANDS, build, instruction_loads, load_ceiling, load_of, name_of, title_of
from ._power import (
    IN_WINDOW,
    NO_ENERGY,
    SETTLE_S,
    TO_THE_END,
    WINDOW,
    counter_moves,
    counter_watts,
    sustained_samples,
    window_clock_mhz,
    window_mean,
    window_watts,
)

REST_S = 0.3
WINDOWS_MS = range(1000, 60_001, 1000)
STEP_MS = 80  # of the figure


def axes(device: Device) -> list[Grid]:
    others = ["mma_bf16", "cublas_bf16", *["cublas_fp8"] * (device.arch >= 89)]
    return [
        {"load": instruction_loads(device), "operands": ["zeros"], "window_ms": [1000]},
        {"load": [*instruction_loads(device), *others], "operands": ["normal"], "window_ms": [2000]},
    ]


def quick_axes(device: Device) -> Grid:
    return {"load": [*instruction_loads(device), "cublas_bf16"], "operands": ["normal"], "window_ms": [1000]}


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    if point.window_ms not in WINDOWS_MS:
        raise MicrobenchError(f"window_ms must be whole seconds, from {WINDOWS_MS[0]} to {WINDOWS_MS[-1]}.")
    return sustained_samples(gpu, load_of(gpu, code, point), rest_s=REST_S, window_s=point.window_ms / 1000)


def longest_windows(samples: DataFrame) -> DataFrame:
    """One point for each load and its operands, since windows are not pooled."""
    if samples.empty:
        return samples
    last_slices = samples.loc[samples.groupby(["gpu", "load", "operands"])["time_ms"].idxmax(), ["gpu", "point"]]
    return samples.merge(last_slices)


def counted(rows: DataFrame) -> dict[str, object]:
    return {**IN_WINDOW, "point": list(rows["point"].unique())}


def load_findings(samples: DataFrame, load: str, operands: str, *, headline: bool) -> list[Finding]:
    where = {"load": load, "operands": operands}
    rows, stem, title = select(samples, where), f"tensor.{name_of(load, operands)}_sustained", title_of(load, operands)
    rate, watts = window_mean(rows), window_watts(rows)
    lasted = f", for {rows['time_ms'].max() / 1000 - SETTLE_S:.0f} s" if len(rows) else ""
    method = f"{OPERANDS[operands]}; {WINDOW}{lasted}"
    about = {"where": where, "only": counted(rows), "clock_mhz": window_clock_mhz(rows), "method": method}
    shown = {"metric": "rate_tflops", "headline": headline and operands == "normal"}
    picojoules = watts.divided_by(rate) if watts and rate else None
    return [
        inferred(f"{stem}_tflops", rate, "the window is too short", title=f"{title}, sustained", **shown, **about),
        inferred(f"{stem}_watts", watts, NO_ENERGY, title=f"{title}, board power", **about),
        inferred(f"{stem}_pj", picojoules, NO_ENERGY, title=f"{title}, energy an operation", **about),
    ]


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    samples = longest_windows(samples)
    cases = dict.fromkeys(case for grid in axes(device) for case in itertools.product(grid["load"], grid["operands"]))
    pair = [instruction_loads(device)[0], "cublas_bf16"]
    both = {"load": pair, "operands": "normal"}
    bare, cublas = (window_mean(select(samples, {"load": load, "operands": "normal"})) for load in pair)
    ratio = inferred(
        "tensor.sustained_over_cublas_ratio",
        bare.divided_by(cublas) if bare and cublas else None,
        "one of the two loads was not measured",
        where=both,
        only=counted(select(samples, both)),
        title=f"Sustained {title_of(pair[0], 'normal')} over cuBLAS",
        method="N(0,1) operands, in one run",
    )
    gaps_ms = [gap for _, rows in samples.groupby("point") for gap in np.diff(counter_moves(rows)[0])]
    period = inferred(
        "tensor.energy_counter_period_ms",
        median_interval(gaps_ms) if len(gaps_ms) >= 6 else None,
        NO_ENERGY,
        title="Period of NVML's energy counter",
        method="the time between its moves, polled every millisecond and seen at most once a slice",
    )
    shown = quick_axes(device)["load"]
    by_load = (load_findings(samples, str(load), str(operands), headline=load in shown) for load, operands in cases)
    return [*itertools.chain(*by_load), ratio, period]


def tabulate(samples: DataFrame, findings: Mapping[str, Finding]) -> DataFrame:
    rows = []
    for case in dict.fromkeys(zip(samples["load"], samples["operands"], strict=True)):
        stem = f"tensor.{name_of(*case)}_sustained"
        rate, watts, energy = (findings.get(f"{stem}_{unit}") for unit in ("tflops", "watts", "pj"))
        if rate and watts and energy:
            rates = {"TFLOP/s": rate.value, "SM clock, MHz": rate.clock_mhz}
            rows.append({"Load": title_of(*case), **rates, "Board, W": watts.value, "pJ an operation": energy.value})
    return DataFrame(rows)


def draw(samples: DataFrame, ax: Plot) -> None:
    samples = longest_windows(samples)
    loads = samples["load"].map(lambda load: title_of(load, "normal"))
    rows = samples.assign(title=loads, step_ms=(samples["time_ms"] // STEP_MS + 0.5) * STEP_MS)
    keys = ["gpu", "title", "operands"]
    watts = concat(
        counter_watts(own).assign(**dict(zip(keys, key, strict=True))) for key, own in rows.groupby(keys, sort=False)
    )
    with plots.panels(ax, 2, 2, share_y=True, row_inches=2.5) as made:
        for operands, clock, power in zip(OPERANDS, made[:2], made[2:], strict=True):
            for panel, table, x, y in ((clock, rows, "step_ms", "clock_mhz"), (power, watts, "time_ms", "power_watts")):
                plots.curve(
                    panel, select(table, {"operands": operands}).dropna(subset=y), x, y, style="title", linear_x=True
                )
                panel.set(xlim=(0, rows["time_ms"].max()), xlabel="Time under load (ms)")
            clock.set_title("On N(0,1) data" if operands == "normal" else "On zeros", fontsize=9.5)
            clock.set(
                xlabel="", ylabel="SM clock (MHz)", ylim=(0.9 * rows["clock_mhz"].min(), 1.05 * rows["clock_mhz"].max())
            )


PROBE = Probe(
    version=1,
    needs=[arch_at_least(80, "BF16")],
    axes=axes,
    quick_axes=quick_axes,
    build=build,
    measure=measure,
    analyze=analyze,
    draw=draw,
    tabulate=tabulate,
    ceilings={"rate_tflops": load_ceiling},
    sampling=TO_THE_END,
    headline=True,
)
