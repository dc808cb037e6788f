"""Decides whether a trace is CPU-bound or GPU-bound, and writes the evidence."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

from microbench.traces.analysis import Analysis
from microbench.traces.causes import MIN_KERNELS, Cause
from microbench.traces.devices import DeviceActivity, GapGroup
from microbench.traces.events import name_matches

# These thresholds are shares of a device's window. They are conventions, so every verdict comes with its evidence.
_LITTLE_IDLE = 0.2
_MUCH_IDLE = 0.5
_LITTLE_HOST = 0.1
_NOTABLE_SHARE = 0.05
_MAX_EARLY_SHARE = 0.05  # of the kernels may appear to start before their launch
_STRAY_SHARE = 0.01  # a device with a smaller share of the busiest one's kernels has no vote


@dataclass(frozen=True)
class Verdict:
    bound: Literal["CPU-bound", "GPU-bound", "mixed", "inconclusive"]
    reason: str


class _Shares:
    """Shares of a device's window, with some gaps left out. Waiting for another GPU does not count as `idle`."""

    def __init__(self, device: DeviceActivity, *left_out: GapGroup | None) -> None:
        gaps = device.gaps.drop([row for group in left_out if group for row in group.rows.index])
        window = device.busy_ns + int(gaps["length"].sum())
        self.idle = int((gaps["length"] - gaps["other_gpu"]).sum()) / window
        self.host = int(gaps["host"].sum()) / window
        self.other_gpu = int(gaps["other_gpu"].sum()) / window
        self.unrecorded = int(gaps["unrecorded"].sum()) / window
        self.unexplained = int(gaps["unexplained"].sum()) / window
        self.hidden = device.hidden_ns / window


def judge(device: DeviceActivity, analysis: Analysis) -> Verdict:
    """Return the verdict on one device, leaving out its one-off stalls."""
    if not device.kernel_ns:
        return Verdict("inconclusive", "No kernel took any time on this GPU.")
    shares = _Shares(device, device.stalls)
    verdict = _classify(device, shares)
    if verdict.bound == "GPU-bound" and 2 * (analysis.windows_ns + analysis.lead_in_ns) < analysis.trace_ns:
        covered = f"{analysis.windows_ns / analysis.trace_ns:.0%}"
        verdict = Verdict("inconclusive", f"The GPU was kept busy, but its window is only {covered} of the trace.")
    sentences = [*_describe_communication([device])]
    if device.stalls:
        recur = "It does" if len(device.stalls.rows) == 1 else "They do"
        sentences.append(_describe_gaps(device.stalls, device.idle_ns))
        sentences.append(f"{recur} not recur, and the rest is {verdict.bound}.")
    if device.long_gaps and verdict.bound in ("CPU-bound", "mixed"):
        sentences.append(_describe_gaps(device.long_gaps, device.idle_ns))
        if device.kernels >= MIN_KERNELS * len(device.long_gaps.rows):
            between = _classify(device, _Shares(device, device.stalls, device.long_gaps))
            sentences.append(f"The work in between is {between.bound}.")
    sentences.append(verdict.reason)
    if verdict.bound == "GPU-bound":
        sentences += _gpu_bound_caveats(device, analysis)
    return Verdict(verdict.bound, " ".join(sentences))


def _classify(device: DeviceActivity, shares: _Shares) -> Verdict:
    idle = shares.idle
    evidence = _evidence(device, shares)
    if shares.hidden >= _NOTABLE_SHARE and idle < _MUCH_IDLE and idle + shares.hidden > _LITTLE_IDLE:
        return Verdict(
            "inconclusive",
            f"A kernel's recorded time covers {device.covered:,} later ones on its own stream, so it cannot be right. "
            f"The GPU was idle for anything from {idle:.0%} to {idle + shares.hidden:.0%} of its window. Record again.",
        )
    if idle <= _LITTLE_IDLE:
        return Verdict("GPU-bound", evidence)
    if 2 * (shares.unexplained + shares.unrecorded) >= idle:
        if shares.unexplained >= shares.unrecorded:
            return Verdict("inconclusive", f"{evidence} The launch calls that would explain the idle time are missing.")
        return Verdict("inconclusive", _unrecorded_reason(device, shares))
    if device.early_kernels > _MAX_EARLY_SHARE * device.linked_kernels:
        skew = f"the clocks disagree too much to tell why: {device.early_kernels:,} kernels precede their launch"
        return Verdict("inconclusive", f"The GPU was idle for {idle:.0%} of its window, but {skew}.")
    if 2 * shares.host >= idle:
        if idle - shares.unrecorded >= _MUCH_IDLE:
            return Verdict("CPU-bound", evidence)
        return Verdict("mixed", f"{evidence} It was mostly busy, but a faster host would help too.")
    if idle >= _MUCH_IDLE or shares.host > _LITTLE_HOST or 2 * device.queued_kernels < device.kernels:
        causes = "launch latency, gaps between short kernels, or waits for another device"
        return Verdict("inconclusive", f"{evidence} Much of the idle time came after the launch: {causes}.")
    return Verdict("GPU-bound", evidence)


def _evidence(device: DeviceActivity, shares: _Shares) -> str:
    period = "the rest" if device.stalls else "its window"
    idle = f"The GPU was idle for {shares.idle + shares.other_gpu:.0%} of {period}"
    if not device.linked_kernels:
        return f"{idle}."
    if shares.other_gpu >= _NOTABLE_SHARE:
        idle += f", waited for another GPU for {shares.other_gpu:.0%}"
    at_least = "at least " if shares.unexplained else ""
    kernels = "kernels with a launch" if device.linked_kernels < device.kernels else "kernels"
    return (
        f"{idle}, and waited for the host to launch work for {at_least}{shares.host:.0%}. "
        f"{device.queued_kernels:,} of {device.linked_kernels:,} {kernels} queued behind earlier work."
    )


def _unrecorded_reason(device: DeviceActivity, shares: _Shares) -> str:
    if name_matches(device.lost_launches, "GraphLaunch").any():
        cause = "the host had launched graphs whose kernels were not recorded. Record with the graphs turned off"
    elif len(device.lost_launches):
        cause = "the host had launched kernels that were not recorded. Record fewer steps"
    else:
        cause = "the host waited for work that was not recorded, launched before the trace or by another process"
    return f"The GPU looks idle for {shares.idle:.0%} of its window, but for {shares.unrecorded:.0%} {cause}."


def _describe_gaps(group: GapGroup, idle_ns: int) -> str:
    count, length = len(group.rows), _duration(group.length_ns)
    subject = f"One gap of {length} is" if count == 1 else f"{count:,} gaps, {length} in total, are"
    share = f"{subject} {group.length_ns / idle_ns:.0%} of the idle time"
    if group.cause is Cause.STREAM_WAIT:
        return f"{share}: the next work was launched, behind a stream wait for work that is not in the trace."
    if group.cause in (Cause.UNRECORDED, Cause.LAUNCHED):
        return f"{share}: the GPU was blocked by work that is not in the trace."
    if group.activity is None:
        return f"{share}, and the host was outside any operator, annotation or CUDA call for most of that."
    return f"{share}, and the host was in {group.activity.name} for {_duration(group.activity.time_ns)} of that."


def _duration(nanoseconds: int) -> str:
    return f"{nanoseconds / 1e6:,.0f} ms" if nanoseconds >= 10**7 else f"{nanoseconds / 1000:,.0f} µs"


def _describe_communication(devices: Collection[DeviceActivity]) -> Iterator[str]:
    communication_ns = sum(device.communication_ns for device in devices)
    exposed_ns = sum(device.exposed_communication_ns for device in devices)
    busy_ns = sum(device.busy_ns for device in devices)
    if not communication_ns or communication_ns < _NOTABLE_SHARE * busy_ns:
        return
    share, exposed = f"{communication_ns / busy_ns:.0%}", f"{exposed_ns / busy_ns:.0%}"
    overlapped = f"and overlaps no other work for {exposed}" if exposed != share else "and overlaps no other work"
    yield f"Communication is {share} of the busy time, {overlapped}."
    if 2 * exposed_ns >= busy_ns:
        yield "Look at the interconnect, or for a slower rank, before the computation."


def _gpu_bound_caveats(device: DeviceActivity, analysis: Analysis) -> Iterator[str]:
    if 2 * (device.computation_ns + device.exposed_communication_ns) < device.busy_ns:
        ran = f"{device.kernel_ns / device.window_ns:.0%}"
        yield f"Most of the work was copies and memsets: kernels ran for {ran} of the window."
    if 2 * analysis.windows_ns < analysis.trace_ns:
        yield f"Before the first work, {_duration(analysis.lead_in_ns)} was spent on setup or behind earlier work."


def overall(verdicts: Mapping[int, Verdict], analysis: Analysis) -> Verdict:
    """Combine the verdicts of all devices that ran more than a few stray kernels."""
    if len(verdicts) == 1:
        return next(iter(verdicts.values()))
    devices = analysis.devices
    max_kernels = max(device.kernels for device in devices.values())
    votes = {verdicts[number].bound for number in devices if devices[number].kernels >= _STRAY_SHARE * max_kernels}
    max_busy_ns = max(device.busy_ns for device in devices.values())
    sentences = [*_describe_communication(devices.values())]
    if votes == {"GPU-bound"} and max_busy_ns < (1 - _LITTLE_IDLE) * analysis.any_busy_ns:
        any_busy = analysis.any_busy_ns / analysis.joint_window_ns
        busiest = max_busy_ns / analysis.joint_window_ns
        sentences.append(
            f"The GPUs alternate: some GPU is busy for {any_busy:.1%} of the time, but none for over {busiest:.0%}."
        )
    reason = " ".join([*sentences, *(f"GPU {number}: {verdict.bound}." for number, verdict in verdicts.items())])
    if len(votes - {"inconclusive"}) > 1:
        return Verdict("mixed", reason)
    return Verdict(votes.pop() if len(votes) == 1 else "inconclusive", reason)
