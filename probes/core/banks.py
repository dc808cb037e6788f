"""How many banks does the register file have, and how many reads per cycle does each serve?

One warp issues a run of FMULs whose two source registers are a given distance apart, with no reuse flags. The distances
that slow the run must be the multiples of one number, which is the number of banks. A run of FFMAs with all three
sources in one bank gives the reads per cycle. Finally, an FFMA with three even sources is followed by an FFMA with one,
two or three even sources. That shows how long an instruction can defer its reads.

Each run is timed at two lengths, and the times are subtracted. The method cannot find more than eight banks.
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

from ._sequences import NEEDS, SAMPLING, SequenceSet, between_clocks, line, two_lengths

DISTANCE = "FMUL, sources apart by"
ONE_BANK = "FFMA, sources apart by"
SECOND_FFMA = "second FFMA, even sources"
SETTINGS = {DISTANCE: range(17), ONE_BANK: (8,), SECOND_FFMA: range(4)}
MARGIN = 0.1  # cycles


def sequence(experiment: str, setting: int) -> str:
    if experiment == SECOND_FFMA:
        sources = (24, 26, 28)[:setting] + (25, 27, 29)[setting:]
        return between_clocks([line("FFMA", 50, 16, 18, 20), line("FFMA", 51, *sources), line("NOP")])
    if experiment == ONE_BANK:
        return two_lengths([line("FFMA", 51, 16, 16 + setting, 16 + 2 * setting)])
    return two_lengths([line("FMUL", 51, 16, 16 + setting)])


SEQUENCES = SequenceSet(
    lambda: {(name, setting): sequence(name, setting) for name, settings in SETTINGS.items() for setting in settings}
)


def axes(device: Device) -> Axes:
    return [{"experiment": [experiment], "setting": list(settings)} for experiment, settings in SETTINGS.items()]


def build(point: Point) -> Code:
    return SEQUENCES.build((point.experiment, point.setting))


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    runner = SEQUENCES.runner(gpu, code, (point.experiment, point.setting))
    while True:
        yield {"time_cycles": runner.run().cycles if point.experiment == SECOND_FFMA else runner.cycles_per_group(1)}


def bank_count(samples: DataFrame) -> int | None:
    """Return the period of the distances that are slow, or None if they have no period."""
    cycles = medians(samples, "time_cycles", "setting", experiment=DISTANCE).drop(0, errors="ignore")
    if list(cycles.index) != list(SETTINGS[DISTANCE][1:]):
        return None
    fast = cycles - cycles.min() <= MARGIN
    slow = cycles.max() - cycles <= MARGIN
    if not (fast ^ slow).all():
        return None
    period = int(slow.idxmax())
    return period if slow.sum() > 1 and (slow == (cycles.index % period == 0)).all() else None


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    def time_of(experiment: str, setting: int) -> Finding:
        return typical("core.time_cycles", samples, "time_cycles", where={"experiment": experiment, "setting": setting})

    def delay(name: str, title: str, slower: Finding, faster: Finding) -> Finding:
        return difference(f"core.{name}_cycles", slower, faster, title=title)

    banks = bank_count(samples)
    no_conflict, three_sources = time_of(DISTANCE, 1), time_of(ONE_BANK, 8)
    # If a bank had two read ports, two sources would not conflict, and the banks could not have been counted.
    one_port = banks and 8 % banks == 0 and abs((three_sources.value or 0) - 3) <= MARGIN
    return [
        inferred(
            "core.register_banks_count",
            banks,
            "the slow distances are not the multiples of one number",
            title="Register banks",
            method="the period of the source register distances that slow a run of FMULs",
            where={"experiment": DISTANCE},
            headline=True,
        ),
        inferred(
            "core.bank_reads_per_cycle_count",
            1 if one_port else None,
            "two and three sources in one bank do not take one cycle each",
            title="Reads per cycle from one register bank",
            method="three sources in one bank, divided by the cycles that they take",
            where={"experiment": [DISTANCE, ONE_BANK]},
        ),
        delay("two_sources_conflict", "Bubbles for two sources in one bank", time_of(DISTANCE, 8), no_conflict),
        delay("three_sources_conflict", "Bubbles for three sources in one bank", three_sources, no_conflict),
        delay("same_source_twice", "Bubbles for one register used as both sources", time_of(DISTANCE, 0), no_conflict),
        *(
            delay(
                f"second_ffma_{even}_even",
                f"Delay of a second FFMA with {even} even sources",
                time_of(SECOND_FFMA, even),
                time_of(SECOND_FFMA, 0),
            )
            for even in (1, 2, 3)
        ),
    ]


def draw(samples: DataFrame, ax: Plot) -> None:
    runs = select(samples, {"experiment": DISTANCE})
    if runs.empty:  # a sweep over the user's own axes
        plots.curve(ax, samples, "setting", "time_cycles", style="experiment", linear_x=True)
        return
    plots.curve(ax, runs, "setting", "time_cycles", linear_x=True)
    ax.set(xlabel="Distance between an FMUL's two source registers", ylabel="Cycles per instruction")
    ax.set_xticks(SETTINGS[DISTANCE])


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
