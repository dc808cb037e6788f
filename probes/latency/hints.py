"""What do load and eviction hints change?

Each hint meets three tests in L1 and in L2. *Kept*: lines loaded with the hint are timed at once. *Survives*: they are
timed after a plain stream of twice the cache. *Spares*: plainly loaded lines are timed after such a stream with the
hint. The figure is the share of lines that hit, each judged against its own repeat.

One warp on one SM makes all accesses, and the driver's share of L2 for persisting lines is left as it is. On sm_90,
`cs` and `L1::evict_first` compile to one instruction.
"""

from collections.abc import Iterator

from pandas import DataFrame

from microbench import (
    Axes,
    Cuda,
    Device,
    Finding,
    Gpu,
    KiB,
    MiB,
    Module,
    Plot,
    Point,
    Probe,
    Sample,
    Sampling,
    inferred,
    plots,
)

from ._trace import FROM_SM_80, Access, Trace, hit_flags, hit_share, loads, places, sweep, tracer

HINTS = {
    "plain": Access.PLAIN,
    "ca": Access.CA,
    "cg": Access.CG,
    "cs": Access.CS,
    "cv": Access.CV,
    "nc": Access.NC,
    "L1::no_allocate": Access.L1_NO_ALLOCATE,
    "L1::evict_first": Access.L1_EVICT_FIRST,
    "L1::evict_last": Access.L1_EVICT_LAST,
    "L2::evict_first": Access.L2_EVICT_FIRST,
    "L2::evict_last": Access.L2_EVICT_LAST,
}
CACHES = {"l1": Access.CA, "l2": Access.ATOMIC}
TESTS = ("kept", "survives", "spares")
LINES, LINE_BYTES = 32, 128


def axes(device: Device) -> Axes:
    hints = [hint for hint, access in HINTS.items() if device.arch >= 80 or access not in FROM_SM_80]
    return {"cache": list(CACHES), "hint": hints, "test": TESTS}


def build(point: Point) -> Cuda:
    return tracer(CACHES[point.cache])


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    hint, device = HINTS[point.hint], gpu.device
    held_by, streamed_by = (Access.PLAIN, hint) if point.test == "spares" else (hint, Access.PLAIN)
    stream_bytes = 2 * (device.shared_bytes_per_sm + 32 * KiB if point.cache == "l1" else device.l2_bytes)
    stream = [] if point.test == "kept" else [sweep(streamed_by, 2 * MiB, stream_bytes // LINE_BYTES, LINE_BYTES)]
    trace = Trace(gpu, code, CACHES[point.cache], 4 * MiB + 2 * device.l2_bytes)
    held = sweep(held_by, 128 * KiB, LINES, 4 * KiB)
    near_them = sweep(Access.CG, 96 * KiB)  # brings their page back into the TLB
    lasting = [step for step in (held, *stream) if step.access == Access.L2_EVICT_LAST.value]
    tidying = [step._replace(access=Access.DEMOTE.value) for step in lasting]  # or later tests would find them in L2
    while True:
        yield trace.run([held, *stream, near_them, *loads(places(held)), *tidying], cold_l2=True).sample()


QUOTED = (
    ("l1", "L1::no_allocate", "kept"),
    ("l1", "L1::evict_last", "survives"),
    ("l1", "L1::evict_first", "spares"),
    ("l2", "L2::evict_last", "survives"),
    ("l2", "L2::evict_first", "spares"),
)


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    def effect(cache: str, hint: str, test: str) -> Finding:
        plain = hit_share(samples, cache=cache, hint="plain", test=test)
        as_expected = plain is not None and (plain.value > 75 if test == "kept" else plain.value < 25)
        return inferred(
            f"latency.{hint.lower().replace('::', '_')}_{test}_percent",
            hit_share(samples, cache=cache, hint=hint, test=test) if as_expected else None,
            "the control failed: plain loads must be kept, and be evicted by a plain stream",
            title=f"{hint}: {test}",
            method=f"lines that hit in {cache.upper()}; plain loads give the opposite",
            where={"cache": cache, "hint": [hint, "plain"], "test": test},
        )

    return [effect(*quoted) for quoted in QUOTED]


def draw(samples: DataFrame, ax: Plot) -> None:
    tests = (samples["cache"].str.upper() + "\n" + samples["test"]).rename("")
    plots.shares(ax, samples, samples["hint"].rename(""), tests, hit_flags(samples), "% of lines that hit")


PROBE = Probe(
    version=1,
    axes=axes,
    build=build,
    measure=measure,
    analyze=analyze,
    draw=draw,
    sampling=Sampling(min_samples=3, max_samples=3, warmup_limit_s=0),
    timed_on_device=True,
)
