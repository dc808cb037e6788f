"""How many banks has the register file, and how many reads a cycle does each serve?

One warp issues a run of multiplications whose two sources are a given number of registers apart, with no reuse flag.
Those distances that slow the run must be the multiples of one number, which is the number of banks. A run of FFMAs with
all three sources in one bank gives the reads a cycle. Last, an FFMA of three even registers is followed by one of one,
two or three, which shows for how long an instruction may put off its reads.

Runs are timed at two lengths and subtracted. More than eight banks would not be found.
"""

from collections.abc import Iterator

from pandas import DataFrame

from microbench import (
    Axes,
    Code,
    Device,
    Finding,
    Gpu,
    Module,
    Plot,
    Point,
    Probe,
    Sample,
    difference,
    inferred,
    medians,
    plots,
    select,
    typical,
)

from ._cases import NEEDS, SAMPLING, Cases, between_clocks, line, two_lengths

APART, ONE_BANK, SECOND = "FMUL, sources apart by", "FFMA, sources apart by", "second FFMA, even sources"
SETTINGS = {APART: range(17), ONE_BANK: (8,), SECOND: range(4)}
MARGIN = 0.1  # cycles


def sequence(experiment: str, setting: int) -> str:
    if experiment == SECOND:
        sources = [register + (place >= setting) for place, register in enumerate((24, 26, 28))]
        return between_clocks([line("FFMA", 50, 16, 18, 20), line("FFMA", 51, *sources), line("NOP")])
    if experiment == ONE_BANK:
        return two_lengths([line("FFMA", 51, 16, 16 + setting, 16 + 2 * setting)])
    return two_lengths([line("FMUL", 51, 16, 16 + setting)])


SEQUENCES = Cases(
    lambda: {(name, each): sequence(name, each) for name, settings in SETTINGS.items() for each in settings}
)


def axes(device: Device) -> Axes:
    return [{"experiment": [experiment], "setting": list(settings)} for experiment, settings in SETTINGS.items()]


def build(point: Point) -> Code:
    return SEQUENCES.build((point.experiment, point.setting))


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    case = SEQUENCES.open(gpu, code, (point.experiment, point.setting))
    while True:
        yield {"time_cycles": case.run().cycles if point.experiment == SECOND else case.cycles_a_group(1)}


def bank_count(samples: DataFrame) -> int | None:
    interval = medians(samples, "time_cycles", "setting", experiment=APART).drop(0, errors="ignore")
    if list(interval.index) != list(SETTINGS[APART][1:]):
        return None
    fast, slow = (abs(interval - level) <= MARGIN for level in (interval.min(), interval.max()))
    if not (fast ^ slow).all():
        return None
    period = int(slow.idxmax())
    return period if slow.sum() > 1 and (slow == (interval.index % period == 0)).all() else None


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    def took(experiment: str, setting: int) -> Finding:
        return typical("core.time_cycles", samples, "time_cycles", where={"experiment": experiment, "setting": setting})

    def delay(name: str, title: str, slower: Finding, faster: Finding) -> Finding:
        return difference(f"core.{name}_cycles", slower, faster, title=title)

    banks, three = bank_count(samples), took(ONE_BANK, 8).value
    # Had a bank two ports, two sources would not have conflicted and there would be no count.
    one_port = banks and 8 % banks == 0 and three is not None and abs(three - 3) <= MARGIN
    return [
        inferred(
            "core.register_banks_count",
            banks,
            "the slow distances are not the multiples of one number",
            title="Register banks",
            method="the period of the distances between two sources that slow a run",
            where={"experiment": APART},
            headline=True,
        ),
        inferred(
            "core.bank_reads_per_cycle_count",
            round(3 / three) if one_port and three else None,
            "two and three sources of one bank do not take a cycle each",
            title="Reads a cycle from one bank",
            method="three sources of one bank, over the cycles that they take",
            where={"experiment": [APART, ONE_BANK]},
        ),
        delay("two_sources_conflict", "Bubbles for two sources in one bank", took(APART, 8), took(APART, 1)),
        delay("three_sources_conflict", "Bubbles for three sources in one bank", took(ONE_BANK, 8), took(APART, 1)),
        delay("same_source_twice", "Bubbles for one register named twice", took(APART, 0), took(APART, 1)),
        *(
            delay(
                f"second_ffma_{even}_even",
                f"Delay of a second FFMA with {even} even sources",
                took(SECOND, even),
                took(SECOND, 0),
            )
            for even in (1, 2, 3)
        ),
    ]


def draw(samples: DataFrame, ax: Plot) -> None:
    runs = select(samples, {"experiment": APART})
    if runs.empty:  # a sweep over the user's own axes
        plots.curve(ax, samples, "setting", "time_cycles", style="experiment", linear_x=True)
        return
    plots.curve(ax, runs, "setting", "time_cycles", linear_x=True)
    ax.set(xlabel="Distance between an FMUL's two source registers", ylabel="Cycles an instruction")
    ax.set_xticks(SETTINGS[APART])


PROBE = Probe(
    version=1,
    needs=NEEDS,
    axes=axes,
    build=build,
    measure=measure,
    analyze=analyze,
    draw=draw,
    sampling=SAMPLING,
    timed_on_device=True,
    headline=True,
)
