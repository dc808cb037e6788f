"""Decides whether a trace is CPU-bound or GPU-bound, and writes the evidence."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

from microbench.traces.causes import MIN_KERNELS, Cause
from microbench.traces.devices import DeviceActivity, GapGroup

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


@dataclass(frozen=True)
class Extent:
    """The durations of the whole trace, over all GPUs."""

    trace_ns: int
    lead_in_ns: int  # see `causes.lead_in_ns`
    windows_ns: int  # inside any GPU's window
    joint_window_ns: int  # from the first work of any GPU to the last
    any_busy_ns: int


@dataclass(frozen=True)
class _Shares:
    """Shares of a device's window, with some gaps left out. Waiting for another GPU does not count as `idle`."""

    idle: float
    host: float
    other_gpu: float
    unrecorded: float
    unexplained: float
    hidden: float


def _shares(device: DeviceActivity, *left_out: GapGroup | None) -> _Shares:
    gaps = device.gaps.drop([row for group in left_out if group for row in group.rows.index])
    window = device.usage.busy_ns + int(gaps["length"].sum())
    parts = {part: int(gaps[part].sum()) / window for part in ("host", "other_gpu", "unrecorded", "unexplained")}
    idle = int((gaps["length"] - gaps["other_gpu"]).sum()) / window
    return _Shares(idle=idle, hidden=device.hidden_ns / window, **parts)


def judge(device: DeviceActivity, extent: Extent) -> Verdict:
    """Return the verdict on one device, leaving out its one-off stalls."""
    usage = device.usage
    if not usage.kernel_ns:
        return Verdict("inconclusive", "No kernel took any time on this GPU.")
    shares = _shares(device, device.stalls)
    verdict = _classify(device, shares)
    if verdict.bound == "GPU-bound" and 2 * (extent.windows_ns + extent.lead_in_ns) < extent.trace_ns:
        covered = f"{extent.windows_ns / extent.trace_ns:.0%}"
        verdict = Verdict("inconclusive", f"The GPU was kept busy, but its window is only {covered} of the trace.")
    sentences = [*_describe_communication(device.communication_ns, device.exposed_communication_ns, usage.busy_ns)]
    if device.stalls:
        recur = "It does" if len(device.stalls.rows) == 1 else "They do"
        sentences += [
            _describe_gaps(device.stalls, usage.idle_ns),
            f"{recur} not recur, and the rest is {verdict.bound}.",
        ]
    if device.long_gaps and verdict.bound in ("CPU-bound", "mixed"):
        sentences.append(_describe_gaps(device.long_gaps, usage.idle_ns))
        if usage.kernels >= MIN_KERNELS * len(device.long_gaps.rows):
            between = _classify(device, _shares(device, device.stalls, device.long_gaps))
            sentences.append(f"The work in between is {between.bound}.")
    sentences.append(verdict.reason)
    if verdict.bound == "GPU-bound":
        sentences += _gpu_bound_caveats(device, extent)
    return Verdict(verdict.bound, " ".join(sentences))


def _classify(device: DeviceActivity, shares: _Shares) -> Verdict:
    usage, idle = device.usage, shares.idle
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
    if usage.early_kernels > _MAX_EARLY_SHARE * usage.linked_kernels:
        skew = f"the clocks disagree too much to tell why: {usage.early_kernels:,} kernels precede their launch"
        return Verdict("inconclusive", f"The GPU was idle for {idle:.0%} of its window, but {skew}.")
    if 2 * shares.host >= idle:
        if idle - shares.unrecorded >= _MUCH_IDLE:
            return Verdict("CPU-bound", evidence)
        return Verdict("mixed", f"{evidence} It was mostly busy, but a faster host would help too.")
    if idle >= _MUCH_IDLE or shares.host > _LITTLE_HOST or 2 * usage.queued_kernels < usage.kernels:
        causes = "launch latency, gaps between short kernels, or waits for another device"
        return Verdict("inconclusive", f"{evidence} Much of the idle time came after the launch: {causes}.")
    return Verdict("GPU-bound", evidence)


def _evidence(device: DeviceActivity, shares: _Shares) -> str:
    usage = device.usage
    period = "the rest" if device.stalls else "its window"
    idle = f"The GPU was idle for {shares.idle + shares.other_gpu:.0%} of {period}"
    if not usage.linked_kernels:
        return f"{idle}."
    if shares.other_gpu >= _NOTABLE_SHARE:
        idle += f", waited for another GPU for {shares.other_gpu:.0%}"
    at_least = "at least " if shares.unexplained else ""
    kernels = "kernels with a launch" if usage.linked_kernels < usage.kernels else "kernels"
    return (
        f"{idle}, and waited for the host to launch work for {at_least}{shares.host:.0%}. "
        f"{usage.queued_kernels:,} of {usage.linked_kernels:,} {kernels} queued behind earlier work."
    )


def _unrecorded_reason(device: DeviceActivity, shares: _Shares) -> str:
    if device.lost_graphs:
        cause = "the host had launched graphs whose kernels were not recorded. Record with the graphs turned off"
    elif device.lost_launches:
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


def _describe_communication(communication_ns: int, exposed_ns: int, busy_ns: int) -> Iterator[str]:
    if not communication_ns or communication_ns < _NOTABLE_SHARE * busy_ns:
        return
    share, exposed = f"{communication_ns / busy_ns:.0%}", f"{exposed_ns / busy_ns:.0%}"
    overlapped = f"and overlaps no other work for {exposed}" if exposed != share else "and overlaps no other work"
    yield f"Communication is {share} of the busy time, {overlapped}."
    if 2 * exposed_ns >= busy_ns:
        yield "Look at the interconnect, or for a slower rank, before the computation."


def _gpu_bound_caveats(device: DeviceActivity, extent: Extent) -> Iterator[str]:
    usage = device.usage
    if 2 * (device.computation_ns + device.exposed_communication_ns) < usage.busy_ns:
        ran = f"{usage.kernel_ns / usage.window_ns:.0%}"
        yield f"Most of the work was copies and memsets: kernels ran for {ran} of the window."
    if 2 * extent.windows_ns < extent.trace_ns:
        yield f"Before the first work, {_duration(extent.lead_in_ns)} was spent on setup or behind earlier work."


def overall(verdicts: Mapping[int, Verdict], devices: Mapping[int, DeviceActivity], extent: Extent) -> Verdict:
    """Combine the verdicts of all devices that ran more than a few stray kernels."""
    if len(verdicts) == 1:
        return next(iter(verdicts.values()))
    max_kernels = max(device.usage.kernels for device in devices.values())
    votes = {
        verdicts[number].bound
        for number, device in devices.items()
        if device.usage.kernels >= _STRAY_SHARE * max_kernels
    }
    busy = [device.usage.busy_ns for device in devices.values()]
    communication = sum(device.communication_ns for device in devices.values())
    exposed = sum(device.exposed_communication_ns for device in devices.values())
    sentences = [*_describe_communication(communication, exposed, sum(busy))]
    if votes == {"GPU-bound"} and max(busy) < (1 - _LITTLE_IDLE) * extent.any_busy_ns:
        any_busy = extent.any_busy_ns / extent.joint_window_ns
        busiest = max(busy) / extent.joint_window_ns
        sentences.append(
            f"The GPUs alternate: some GPU is busy for {any_busy:.1%} of the time, but none for over {busiest:.0%}."
        )
    reason = " ".join([*sentences, *(f"GPU {number}: {verdict.bound}." for number, verdict in verdicts.items())])
    if len(votes - {"inconclusive"}) > 1:
        return Verdict("mixed", reason)
    return Verdict(votes.pop() if len(votes) == 1 else "inconclusive", reason)
