"""The methods paragraph. Each fact in it is read from the results that the paper draws or quotes."""

from collections.abc import Callable, Iterator, Sequence

import pandas as pd

from microbench.catalog.analyzed import AnalyzedResult
from microbench.core import conditions
from microbench.core.ceilings import ALLOWANCE
from microbench.core.device import Device
from microbench.core.text import listed
from microbench.core.units import format_bytes
from microbench.core.version import __version__
from microbench.paper.sources import Sources

_CONDITIONS = ["clock_mhz", "nvml_clock_mhz", "power_w", "temperature_c", "throttle"]


def paragraph(sources: Sources) -> str:
    used = [list(sources.used(gpu).values()) for gpu in sources.gpus]
    every = [reading for readings in used for reading in readings]
    sentences = [*(sentence for readings in used for sentence in _cards(readings)), *_tools(every), *_caveats(every)]
    return " ".join(sentences)


def _cards(readings: Sequence[AnalyzedResult]) -> Iterator[str]:
    """Runs on another card of the model, under another driver or over another link are described apart."""
    setups: dict[tuple[Device, str | None], list[AnalyzedResult]] = {}
    for reading in readings:
        setups.setdefault((reading.result.device, reading.result.device.host_link), []).append(reading)
    for index, ((device, host_link), own) in enumerate(setups.items()):
        runs = sorted({reading.result.run.id for reading in own})
        facts = [
            f"sm_{device.arch}",
            f"{device.sm_count} SMs",
            f"{format_bytes(device.l2_bytes)} of L2",
            f"{format_bytes(device.memory_bytes)} of memory",
            device.power_limit_w and f"a power limit of {device.power_limit_w:g} W",
            host_link,
            device.driver and f"driver {device.driver}",
            device.host_cpu and f"host CPU {device.host_cpu}",
        ]
        subject = f"We ran {listed(reading.probe_file.id for reading in own)} apart, on" if index else "We measured"
        yield (
            f"{subject} one {device.name} ({', '.join(map(str, filter(None, facts)))}) "
            f"on {listed(sorted(reading.result.date for reading in own))}, "
            f"in run{'s' * (len(runs) > 1)} {listed(runs)}."
        )
        samples = pd.concat(rows.loc[~rows["warmup"], _CONDITIONS] for rows in (one.result.samples for one in own))
        summary = conditions.summarize(samples)
        if clock := summary["clock_mhz"]:
            yield f"Its measured SM clock lay between {clock['min']:.0f} and {clock['max']:.0f} MHz."
        if summary["throttle"]:
            yield f"NVML reported throttling ({', '.join(summary['throttle'])}) in some samples, which were kept."


def _tools(readings: Sequence[AnalyzedResult]) -> Iterator[str]:
    def versions(package: str) -> str:
        return listed(sorted(reading.result.software.get(package, "(version unknown)") for reading in readings))

    compilers = {own.compiler for reading in readings for point in reading.result.points for own in point.listings}
    yield (
        f"Samples were taken with microbench {versions('microbench')} on CUDA {versions('cuda')}, and analysed with "
        f"microbench {__version__}. The tool changes no clock or other setting of the card."
    )
    if compilers:
        yield f"Kernels were compiled with {listed(sorted(compilers))}."
    points = [point for reading in readings for point in reading.result.points if point.status == "ok"]
    code, output = (sum(own.proofs[name].outcome == "passed" for own in points) for name in ("machine_code", "output"))
    yield (
        f"Of the {len(points)} configurations measured, {code} had their timed machine code "
        f"checked against the intended instructions and {output} their output against a host reference"
        f"{'; for the others the check does not apply' * (min(code, output) < len(points))}."
    )
    yield (
        f"A result that fails a check, or lies over {100 * ALLOWANCE:g} % above a known hardware ceiling, is withheld. "
        "Warm-up samples are left out. Unless its method says otherwise, a value is a median, and its interval a "
        "distribution-free 95 % confidence interval, which covers one run on one card."
    )


def _caveats(readings: Sequence[AnalyzedResult]) -> Iterator[str]:
    caveats: dict[str, Callable[[AnalyzedResult], bool]] = {
        "Stale, since the probe has changed after the run": lambda own: own.stale,
        "Failed or skipped, in whole or in part": lambda own: (
            own.physics.outcome == "failed" or {own.result.status, *(p.status for p in own.result.points)} != {"ok"}
        ),
        "Measured over fewer points, with the quick profile": lambda own: own.result.run.profile == "quick",
        "Measured over other axes than the standard ones": lambda own: bool(own.result.run.overrides),
        "Measured while the host was busy": lambda own: bool(conditions.slow_host_samples(own.result.samples)),
        "Measured beside another load on the card, or built on such a result": lambda own: bool(own.contention_notes),
    }
    for caveat, applies in caveats.items():
        if named := [f"{own.probe_file.id} on the {own.result.run.gpu.upper()}" for own in readings if applies(own)]:
            yield f"{caveat}: {listed(named)}."
    if runs := sorted({own.result.run.id for own in readings if own.result.shipped}):
        yield f"{'Runs' if len(runs) > 1 else 'Run'} {listed(runs)} came with microbench."
