"""Whether the host or the GPU set the pace."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from microbench.traces.idle import Usage

# Shares of a device's window. They are conventions, so every verdict comes with its figures.
_LITTLE_IDLE = 0.2
_MUCH_IDLE = 0.5
_LITTLE_HOST = 0.1
_FEW_EARLY = 0.05  # of the kernels
_STRAY = 0.01  # of the busiest device's kernels


@dataclass(frozen=True)
class Verdict:
    bound: Literal["CPU-bound", "GPU-bound", "mixed", "inconclusive"]
    reason: str


def judge(usage: Usage, trace_ns: int) -> Verdict:
    """Of one device, in a trace of that length."""
    if not usage.kernel_ns:
        return Verdict("inconclusive", "No kernel took any time on this GPU.")
    idle, host = usage.idle_ns / usage.window_ns, usage.host_ns / usage.window_ns
    evidence = _evidence(usage)
    if idle > _LITTLE_IDLE:
        if 2 * usage.unexplained_ns >= usage.idle_ns:
            return Verdict("inconclusive", f"{evidence} The launch calls that would explain the idle time are missing.")
        if usage.early_kernels > _FEW_EARLY * usage.linked_kernels:
            skew = f"the clocks disagree too much to tell why: {usage.early_kernels:,} kernels precede their launch"
            return Verdict("inconclusive", f"The GPU was idle for {idle:.0%} of its window, but {skew}.")
        if 2 * usage.host_ns >= usage.idle_ns:
            if idle >= _MUCH_IDLE:
                return Verdict("CPU-bound", evidence)
            return Verdict("mixed", f"{evidence} It mostly worked, but a faster host would help too.")
        if idle >= _MUCH_IDLE or host > _LITTLE_HOST or 2 * usage.queued_kernels < usage.kernels:
            causes = "launch latency, gaps between short kernels, or waits for another device"
            return Verdict("inconclusive", f"{evidence} Much of the idle time came after the launch: {causes}.")
    if 2 * usage.window_ns < trace_ns:
        covered = f"{usage.window_ns / trace_ns:.0%}"
        return Verdict("inconclusive", f"The GPU was kept busy, but its window is only {covered} of the trace.")
    if 2 * usage.kernel_ns < usage.window_ns - usage.idle_ns:
        ran = f"{usage.kernel_ns / usage.window_ns:.0%}"
        return Verdict(
            "GPU-bound", f"{evidence} Most of the work was copies and memsets: kernels ran for {ran} of the window."
        )
    return Verdict("GPU-bound", evidence)


def _evidence(usage: Usage) -> str:
    idle = f"The GPU was idle for {usage.idle_ns / usage.window_ns:.0%} of its window"
    if not usage.linked_kernels:
        return f"{idle}."
    host = f"{'at least ' * bool(usage.unexplained_ns)}{usage.host_ns / usage.window_ns:.0%}"
    kernels = f"{usage.linked_kernels:,} kernels{' with a launch' * (usage.linked_kernels < usage.kernels)}"
    return (
        f"{idle}, and waited for a launch not yet made for {host}. "
        f"{usage.queued_kernels:,} of {kernels} queued behind earlier work."
    )


def overall(verdicts: Mapping[int, Verdict], usages: Sequence[Usage]) -> Verdict:
    """Of all devices that ran more than a few stray kernels."""
    if len(verdicts) == 1:
        return next(iter(verdicts.values()))
    most = max(usage.kernels for usage in usages)
    votes = {verdicts[usage.device].bound for usage in usages if usage.kernels >= _STRAY * most}
    reason = " ".join(f"GPU {device}: {verdict.bound}." for device, verdict in verdicts.items())
    if len(votes - {"inconclusive"}) > 1:
        return Verdict("mixed", reason)
    return Verdict(votes.pop() if len(votes) == 1 else "inconclusive", reason)
