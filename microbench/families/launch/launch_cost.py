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
    gpu: str
    call_us: float  # the host's time in the driver's launch call
    gap_us: float  # the device's idle time between two queued kernels
    source: str  # which card, when, and why that one


@dataclass(frozen=True)
class NoCost:
    reason: str


def chosen_cost(gpu: str, store: str | Path | None) -> LaunchCost | NoCost:
    cost = cost_of(recorded_gpu(gpu, store), "the card that you chose")
    return NoCost(f"{cost.reason} {_REMEDY}") if isinstance(cost, NoCost) else cost


def nearest_cost(card: str | None, store: str | Path | None) -> LaunchCost | NoCost:
    """That of the card with this driver's name if it is recorded, or else of the first that is."""
    recorded, reasons = stores(store), []
    # Only the small records are read to choose: a recording's samples load when its turn comes.
    same = [
        gpu
        for gpu, folder in recorded.items()
        if any(result.run.device.name == card for result in folder.results(gpu, skip_damaged=True))
    ]
    stand_in = "the trace's card has no recorded cost" if card else "the trace does not name its card"
    for gpu in dict.fromkeys([*same, *recorded]):
        why = "the same model as in the trace" if gpu in same else f"a stand-in, since {stand_in}"
        try:
            cost = cost_of(recording_of(recorded[gpu], gpu), why)
        except MicrobenchError as error:  # a damaged recording is no reason to refuse a trace
            cost = NoCost(str(error))
        if isinstance(cost, LaunchCost):
            return cost
        reasons.append(cost.reason)
    return NoCost(" ".join([*(reasons or ["No GPU is recorded."]), _REMEDY]))


def cost_of(recording: Recording, why: str) -> LaunchCost | NoCost:
    findings, values = recording.findings_of("launch"), []
    for name in (CALL, GAP):
        if (found := findings.get(name)) is None:
            return NoCost(f"The {recording.gpu} recording lacks {name}.")
        if found.value is None:
            return NoCost(f"On {recording.gpu}, {name} is {found.status} ({found.reason}).")
        values.append(found.value)
    dated = findings[GAP if findings[GAP].stale else CALL]
    # A call's time is the host's, so it does not carry over to another machine with the same card.
    host = recording.analyzed[findings[CALL].probe].record.device.host_cpu or "a CPU that is not recorded"
    source = (
        f"{source_of(recording, dated, [findings[name].probe for name in (CALL, GAP)])}, with calls from {host}; {why}"
    )
    return LaunchCost(recording.gpu, values[0], values[1], source)
