"""What one kernel launch costs, from a recorded card's findings."""

from dataclasses import dataclass
from pathlib import Path

from microbench.catalog.recorded import recorded_gpu, recording_of, source_of, stores
from microbench.catalog.recording import Recording
from microbench.core.errors import MicrobenchError

CALL, GAP = "launch.native_call_us", "launch.native_gap_us"
_REMEDY = "Measure with `microbench run launch`, or name a results folder with --store."


@dataclass(frozen=True)
class LaunchCost:
    """The cost of one launch on the host and on the device."""

    gpu: str
    call_us: float  # the host's time in the driver's launch call
    gap_us: float  # the device's idle time between two queued kernels
    source: str  # which card was measured, when, and why it was chosen


@dataclass(frozen=True)
class MissingLaunchCost:
    """The reason why no launch cost is available."""

    reason: str


def chosen_cost(gpu: str, store: str | Path | None) -> LaunchCost | MissingLaunchCost:
    """Return the launch cost that is recorded for the GPU with this label."""
    cost = launch_cost_of(recorded_gpu(gpu, store), "the card that you chose")
    return MissingLaunchCost(f"{cost.reason} {_REMEDY}") if isinstance(cost, MissingLaunchCost) else cost


def nearest_cost(card: str | None, store: str | Path | None) -> LaunchCost | MissingLaunchCost:
    """Return the launch cost of the GPU with this product name, or else of the first GPU that has one recorded."""
    recorded, reasons = stores(store), []
    # The choice needs only the small records. A recording's samples are loaded when it is tried.
    same_model = [
        gpu
        for gpu, folder in recorded.items()
        if any(result.run.device.name == card for result in folder.results(gpu, skip_damaged=True))
    ]
    fallback_reason = "the trace's card has no recorded cost" if card else "the trace does not name its card"
    for gpu in dict.fromkeys([*same_model, *recorded]):
        why = "the same model as in the trace" if gpu in same_model else f"a fallback, since {fallback_reason}"
        try:
            cost = launch_cost_of(recording_of(recorded[gpu], gpu), why)
        except MicrobenchError as error:  # a damaged recording is no reason to refuse a trace
            cost = MissingLaunchCost(str(error))
        if isinstance(cost, LaunchCost):
            return cost
        reasons.append(cost.reason)
    return MissingLaunchCost(" ".join([*(reasons or ["No GPU is recorded."]), _REMEDY]))


def launch_cost_of(recording: Recording, why: str) -> LaunchCost | MissingLaunchCost:
    """Return the launch cost in a recording. `why` tells the reader why this recording was chosen."""
    findings = recording.findings_of("launch")
    values = []
    for name in (CALL, GAP):
        finding = findings.get(name)
        if finding is None:
            return MissingLaunchCost(f"The {recording.gpu} recording lacks {name}.")
        if finding.value is None:
            return MissingLaunchCost(f"On {recording.gpu}, {name} is {finding.status} ({finding.reason}).")
        values.append(finding.value)
    call, gap = findings[CALL], findings[GAP]
    source = source_of(recording, gap if gap.stale else call, [call.probe, gap.probe])
    # The call's time depends on the host, so it does not carry over to another machine with the same GPU.
    host = recording.analyzed[call.probe].record.device.host_cpu or "a CPU that is not recorded"
    call_us, gap_us = values
    return LaunchCost(recording.gpu, call_us, gap_us, f"{source}, with calls from {host}; {why}")
