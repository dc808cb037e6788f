"""What does each PTX instruction become, how long does it take, and how many can an SM finish in a cycle?

Every form is a row of one table, compiled through one template. Latency is what a step adds to one warp's dependent
chain: a short loop and a long one make the same trips, and the difference leaves out the loop and the clock. The rate
is that of 32 warps with four independent chains each, and counts both halves of a packed result. It includes the loop,
which costs up to about 3 percent. fma.rn.f32 and fma.rn.f64 have a longer loop, which alone puts them up to 1.5 percent
above forms of the same speed. Six SMs run at a time, and each gives one sample. They run again, up to ten times, where
the rate varies: that of fma.rn.f16x2 does, by about 1.5 percent.

A contract holds each loop to the form's SASS in the full count, and to a dependent chain of the full length. Results
are checked against NumPy after one step and at the end. Many chains settle, as that of a minimum does, so each warp
also counts its trips. The table's SASS is read from the cubin that ran.

Figures are of the form as it is compiled. Its instructions may overlap from step to step, and a listed call to a slow
path is not taken. Where the compiler takes turns between two pipes, shown as halves, each step pays for the crossing.
Some forms cannot feed themselves, or would be folded if they did. Each step then also runs a *partner*, and the table
gives only joint figures. Architectures other than sm_90 get a few forms that compile alike on them all.
"""

import functools
from collections.abc import Iterator, Mapping, Sequence

from pandas import DataFrame

from microbench import (
    Axes,
    Ceiling,
    Cuda,
    Device,
    Finding,
    Gpu,
    Listing,
    MicrobenchError,
    Module,
    Plot,
    Point,
    Probe,
    Sample,
    Sampling,
    ceilings,
    inferred,
    plots,
    typical,
)

from ._form import LANES
from ._forms import FORMS
from ._loops import FULL_BLOCK, RATE, SMS, Loop, by_sm, code_for, run
from ._lowering import EVERYTHING_ON, lowerings, step_in

LATENCY = "latency_cycles"
LATENCY_TRIPS = 8
FP32, FP64 = ("FFMA", "FADD", "FMUL"), ("DFMA", "DADD", "DMUL")
NAMED = {
    "ffma": "fma.rn.f32",
    "dfma": "fma.rn.f64",
    "hfma2": "fma.rn.f16x2",
    "imad": "mad.lo.s32",
    "lop3": "lop3.b32",
    "mufu": "rsqrt.approx.ftz.f32",
    "shfl": "shfl.sync.idx.b32",
    "dpx": "__viaddmax_s32",
    "dpx_16x2": "__viaddmax_s16x2",
}
HEADLINES = ("ffma", "dfma")


def axes(device: Device) -> Axes:
    return {"form": [name for name in FORMS if device.arch == EVERYTHING_ON or lowerings()[name].portable]}


def quick_axes(device: Device) -> Axes:
    return {"form": [name for name in FORMS if lowerings()[name].portable]}


def rate_loop_size(name: str) -> tuple[int, int]:
    """Instructions in the loop, and its trips. The faster a form can issue, the more it needs to outweigh the loop."""
    lowering = lowerings()[name]
    if name in (NAMED[stem] for stem in HEADLINES):
        return (1024, 64) if lowering.opcode in FP32 else (256, 64)
    if lowering.opcode in FP32 or (lowering.least == 1 and any("|" in choices for choices in lowering.counts)):
        return 256, 32
    return (
        (64, 32) if FORMS[name].group in ("Special functions", "Warp") else (128, 32 if FORMS[name].chains > 1 else 16)
    )


@functools.cache
def loops(name: str) -> tuple[Loop, Loop, Loop]:
    """The short and the long chain, and the loop for the rate. Steps are even, so that `x` and `y` need no move."""
    form, size = FORMS[name], lowerings()[name].least + lowerings()[name].spare

    def steps(instructions: int, fewest: int) -> int:
        return max(fewest, instructions // size // 2 * 2)

    lengths = steps(16, 2), steps(48 if size == 1 else 80, 10)
    short, long = (Loop((form,), 1, length, LATENCY_TRIPS, LANES) for length in lengths)
    body, trips = rate_loop_size(name)
    return short, long, Loop((form,), form.chains, steps(body // form.chains, 4), trips, FULL_BLOCK)


def _cubin(name: str) -> str:
    return "portable" if lowerings()[name].portable else FORMS[name].group


@functools.cache
def _loops_in(cubin: str) -> tuple[Loop, ...]:
    return tuple(loop for name in FORMS if _cubin(name) == cubin for loop in loops(name))


def build(point: Point) -> Cuda:
    if point.form not in FORMS:
        raise MicrobenchError(f"The instruction table has no form {point.form!r}. Name one of its rows, as fma.rn.f32.")
    return code_for(loops(point.form), _loops_in(_cubin(point.form)))


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    short, long, wide = loops(point.form)
    while True:
        few, many, busy = (run(gpu, code, loop) for loop in (short, long, wide))
        latency = (many - few) / (long.timed_steps - short.timed_steps)
        results = wide.threads * wide.timed_steps * FORMS[point.form].results
        yield from by_sm(gpu, {RATE: results / busy, LATENCY: latency})


def describe(point: Point, listings: Sequence[Listing]) -> dict[str, str]:
    """From the long chain, whose kernel's name ends in its steps."""
    long = listings[1]
    return {"sass": step_in(long, int(long.kernel.rpartition("x")[2]))}


def rate_ceiling(samples: DataFrame, device: Device) -> Ceiling:
    name = samples["form"].iloc[0]
    lowering = lowerings()[name]
    if lowering.opcode in FP32:
        return ceilings.fp32_rate(samples, device)
    if lowering.opcode in FP64:
        return ceilings.fp64_rate(samples, device)
    return ceilings.issue_rate(device, instructions=lowering.issued, results=FORMS[name].results)


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    passed = list(samples["form"].unique())
    count = inferred(
        "core.instructions_measured_count",
        len(passed) or None,
        "no form was measured",
        where={"form": passed} if passed else {},
        title="Instruction forms measured",
        method="distinct PTX forms and DPX intrinsics that kept their contracts and matched the host",
        headline=True,
    )
    findings = [count]
    for stem, name in NAMED.items():
        sass = "".join(f"; {step}" for step in samples["sass"][samples["form"] == name][:1]) if passed else ""
        for ending, metric, what, method in (
            (LATENCY, LATENCY, "dependent latency", "one warp; the difference of two loop lengths"),
            (RATE.removeprefix("rate_"), RATE, "rate", "32 warps of four chains each"),
        ):
            about = {"title": f"{name}, {what}", "method": method + sass, "headline": stem in HEADLINES}
            findings.append(typical(f"core.{stem}_{ending}", samples, metric, where={"form": name}, **about))
    return findings


def derive(samples: DataFrame, device: Device, used: Mapping[str, Finding]) -> DataFrame:
    """A form that was not paired takes the pipe of those of its opcode that were, if they all agree."""
    named = {name: used.get(f"core.pipe_of_{form.key.lower()}_choice") for name, form in FORMS.items()}
    paired = {name: finding.meaning for name, finding in named.items() if finding}

    def pipe(name: str) -> str:
        opcode = lowerings()[name].opcode
        alike = {meaning for other, meaning in paired.items() if opcode and lowerings()[other].opcode == opcode}
        return paired.get(name) or (alike.pop() if len(alike) == 1 else "")

    return samples.assign(pipe=samples["form"].map({name: pipe(name) for name in FORMS}))


def figures(samples: DataFrame) -> DataFrame:
    """A row for each form, with its medians."""
    by_form = samples.groupby("form", sort=False)
    rows = by_form[[LATENCY, RATE]].median().join(by_form[["sass", "pipe"]].first())
    return rows.assign(
        group=[FORMS[name].group for name in rows.index], partner=[FORMS[name].partner for name in rows.index]
    )


def tabulate(samples: DataFrame, findings: Mapping[str, Finding]) -> DataFrame:
    rows = figures(samples)
    own = rows["partner"] == ""
    columns = {
        "Form": rows.index,
        "Group": rows["group"],
        "SASS of a step": rows["sass"],
        "Latency, cycles": rows[LATENCY].where(own).round(3),
        "Results a cycle an SM": rows[RATE].where(own).round(3),
        "Pipe": rows["pipe"].where(own, ""),
        "Partner": rows["partner"],
        "Joint latency": rows[LATENCY].mask(own).round(3),
        "Joint rate": rows[RATE].mask(own).round(3),
    }
    return DataFrame(columns).reset_index(drop=True)


def draw(samples: DataFrame, ax: Plot) -> None:
    palette = plots.gpu_colours(samples)
    groups = list(dict.fromkeys(FORMS[name].group for name in samples["form"].unique()))
    labels = {LATENCY: "Dependent latency (cycles)", RATE: "Results a cycle an SM"}
    with plots.panels(ax, 2, share_y=True, row_inches=0.6 + 0.3 * len(groups)) as made:
        for panel, (metric, label) in zip(made, labels.items(), strict=True):
            for lane, (gpu, colour) in enumerate(palette.items()):
                rows = figures(samples[samples["gpu"] == gpu]).query("partner == ''")
                places = rows["group"].map(groups.index).astype(float) + 0.3 * (lane - (len(palette) - 1) / 2)
                panel.plot(
                    rows[metric],
                    places,
                    "o",
                    color=colour,
                    alpha=0.4,
                    markeredgewidth=0,
                    label=f"{gpu.upper()}: a form that needs no partner",
                )
            panel.update_datalim([(samples[metric].median(), 0)])  # for when every form has a partner
            panel.set_xscale("log", base=2)
            panel.xaxis.set_major_formatter(lambda value, _: f"{value:g}")
            panel.set(xlabel=label, ylim=(len(groups) - 0.5, -0.5))
            panel.set_yticks(range(len(groups)), groups)
            panel.legend()


PROBE = Probe(
    version=1,
    axes=axes,
    quick_axes=quick_axes,
    build=build,
    measure=measure,
    describe=describe,
    analyze=analyze,
    draw=draw,
    tabulate=tabulate,
    uses={"core.pipes": ["core.pipe_of_*"]},
    derive=derive,
    ceilings={RATE: rate_ceiling},
    sampling=Sampling(tolerance=0.003, min_samples=SMS, max_samples=10 * SMS, warmup_limit_s=0),
    timed_on_device=True,
    headline=True,
)
