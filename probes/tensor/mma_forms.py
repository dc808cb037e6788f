"""How fast is each form of `wmma`, `mma.sync` and the sparse `mma.sp`?

Each form that compiles for this card runs in one block an SM, from registers, over warps and independent accumulators,
or chains. The product of random operands is checked against FP64, and that of small integers must be exact. Twelve SMs
run at a time, and each gives one sample.

Latency is the cycles a step of one warp's dependent chain. Where a form becomes several instructions, as `wmma` does,
they overlap from step to step. A form saturates at the fewest operations in flight, warps times chains, that give 95 %
of its best rate. A sparse rate counts the zeros. The loop's branch costs a warp that is alone on its scheduler a few
percent of its rate.

The machine code that ran decides whether a form is *native* or *emulated*. An emulated form is converted to another
type, or leaves the tensor cores altogether. Its figures have names of their own. They include a few instructions that
stop the compiler from converting each operand only once, and its latency hides whatever need not wait for the chain. No
ceiling is known for INT4 and binary forms.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from pandas import DataFrame

from microbench import (
    Axes,
    Ceiling,
    Cuda,
    Device,
    Finding,
    Gpu,
    Module,
    Plot,
    Point,
    Probe,
    Sample,
    arch_at_least,
    best,
    ceilings,
    inferred,
    medians,
    plots,
    select,
    tensor_forms,
    typical,
)
from microbench.families.tensor import gemm_model

from ._cycles import RATE, SAMPLING, cycle_samples
from ._repeated import Loop, mma_code

CHAINS, WARPS = (1, 2, 3, 4, 8), (1, 4, 8, 16)
USUAL = "mma_fp16_m16n8k16"
TILES, CYCLES = 2, 200_000
SATURATED = 0.95


def warp_forms(device: Device) -> dict[tensor_forms.Form, str]:
    known = ((tensor_forms.named(name), support) for name, support in tensor_forms.supported(device.arch).items())
    return {form: support for form, support in known if form.threads == 32}


def axes(device: Device) -> Axes:
    by_support = {
        wanted: [form.name for form, support in warp_forms(device).items() if support == wanted]
        for wanted in ("native", "emulated")
    }
    return [
        {"form": by_support["native"], "chains": CHAINS[:-1], "warps": WARPS},
        {"form": by_support["native"], "chains": CHAINS[-1:], "warps": WARPS[:-1]},
        {"form": [name for name in by_support["native"] if name == USUAL], "chains": CHAINS, "warps": [2, 6]},
        {"form": by_support["emulated"], "chains": CHAINS[:2], "warps": WARPS},  # some would spill with more
    ]


def quick_axes(device: Device) -> Axes:
    """The deepest native form of each type that the GEMM model builds on."""
    native = (form for form, support in warp_forms(device).items() if (form.family, support) == ("mma", "native"))
    deepest = {form.kind: form.name for form in native if form.kind in gemm_model.TYPES}
    return {"form": list(deepest.values()), "chains": CHAINS, "warps": WARPS[:-1]}


def loop(name: str, chains: int, warps: int) -> Loop:
    form = tensor_forms.named(name)
    a_trip = 4 if tensor_forms.emulated_on(form) else 96  # an emulated operation takes dozens of instructions
    return Loop(form, warps, TILES, chains, unroll=max(1, a_trip // (TILES * chains)))


def build(point: Point) -> Cuda:
    beside = tuple(loop(point.form, chains, 1) for chains in CHAINS)
    return mma_code(loop(point.form, point.chains, point.warps), beside)


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    return cycle_samples(gpu, code, loop(point.form, point.chains, point.warps), CYCLES)


def rate_ceiling(samples: DataFrame, device: Device) -> Ceiling:
    form = tensor_forms.named(samples["form"].iloc[0])
    return ceilings.tensor_rate(form.kind, device, sparse=form.sparse)


def saturation(samples: DataFrame) -> tuple[int, int] | None:
    """The warps and chains."""
    rates = medians(samples, RATE, ["warps", "chains"])
    enough = sorted((point for point, rate in rates.items() if rate >= SATURATED * rates.max()), key=math.prod)
    # A rate that only the most warps reach may still be rising.
    levelled = any(warps < max(rates.index)[0] for warps, _ in enough)
    return enough[0] if levelled and len(enough) < len(rates) else None


def stem_of(form: tensor_forms.Form, *, native: bool) -> str:
    return f"tensor.{form.name}{'' if native else '_emulated'}"


def form_findings(samples: DataFrame, form: tensor_forms.Form, *, native: bool) -> list[Finding]:
    stem, title, own = stem_of(form, native=native), form.title + " (emulated)" * (not native), {"form": form.name}
    chain: dict[str, Any] = {"where": {**own, "chains": 1, "warps": 1}, "method": "one warp's dependent chain"}
    latency = typical(f"{stem}_latency_cycles", samples, "step_cycles", title=f"{title}, latency", **chain)
    method = f"{'native' if native else 'not what the tensor cores can do in this type'}; random operands"
    rate = best(f"{stem}_fma_per_cycle_per_sm", samples, RATE, where=own, title=f"{title}, best rate", method=method)
    point = saturation(samples)
    in_flight = inferred(
        f"{stem}_saturation_count",
        math.prod(point) if point else None,
        "the rate does not level off within the sweep",
        where=own,
        title=f"{title}, operations in flight at saturation",
        method=f"{point[0]} warps, {point[1]} chain{'s' * (point[1] > 1)} each" if point else "",
    )
    if native and form.name == USUAL:
        return [replace(latency, name="tensor.mma_fp16_latency_cycles", headline=True), latency, rate, in_flight]
    return [latency, rate, in_flight]


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    by_form, findings = dict(iter(samples.groupby("form"))), []
    for form, support in warp_forms(device).items():
        rows = by_form.get(form.name, samples.iloc[:0])
        findings += form_findings(rows, form, native=support == "native" if rows.empty else rows["native"].all())
    return findings


def tabulate(samples: DataFrame, findings: Mapping[str, Finding]) -> DataFrame:
    rows = []
    for name, native in samples.groupby("form", sort=False)["native"].all().items():
        form = tensor_forms.named(name)
        ends = ("latency_cycles", "fma_per_cycle_per_sm", "saturation_count")
        latency, rate, in_flight = (findings.get(f"{stem_of(form, native=native)}_{end}") for end in ends)
        rows.append(
            {
                "Instruction": form.instruction,
                "Type": form.kind_title,
                "Shape": form.shape,
                "Runs as": "native" if native else "emulated",
                "Latency, cycles": latency and latency.value,
                "FMA/cycle/SM": rate and rate.value,
                "Saturates at": in_flight and in_flight.method,
            }
        )
    return DataFrame(rows)


def draw(samples: DataFrame, ax: Plot) -> None:
    name = USUAL if USUAL in set(samples["form"]) else samples["form"].iloc[0]
    rows = select(samples, {"form": name})
    with plots.panels(ax, 2, row_inches=3.1) as (rates, steps):
        for panel, metric in ((rates, RATE), (steps, "step_cycles")):
            plots.curve(panel, rows, "warps", metric, style="chains", linear_x=True)
            panel.set_title(tensor_forms.named(name).title + " (emulated)" * (not rows["native"].all()), fontsize=9.5)
            panel.set(xlabel="Warps an SM", xticks=sorted(rows["warps"].unique()))
        steps.set_ylabel("Cycles a step of each chain")


PROBE = Probe(
    version=1,
    needs=[arch_at_least(75, "mma.sync m16n8k8")],
    axes=axes,
    quick_axes=quick_axes,
    build=build,
    measure=measure,
    analyze=analyze,
    draw=draw,
    tabulate=tabulate,
    ceilings={RATE: rate_ceiling},
    sampling=SAMPLING,
    timed_on_device=True,
    headline=True,
)
