"""Decides whether a probe had the card to itself. A process list cannot prove that, since containers hide processes."""

from typing import Literal, NamedTuple

from microbench.core.result import Record
from microbench.core.units import MiB, format_bytes

CONTENTION_NOTE = "another process was using the card"
MAX_QUIET_GAP_US = 50  # the timer ticks at least every microsecond, and another process's time slice is far longer
_MIN_CONTEXT_BYTES = 256 * MiB  # about the least memory that a process with a CUDA context holds


class CardSharing(NamedTuple):
    state: Literal["exclusive", "shared", "unknown"]
    reason: str


def card_sharing(result: Record) -> CardSharing:
    """Return whether the card was shared with another process while a result was measured, and the evidence."""
    signs = result.contention
    if signs is None or not signs.longest_gaps_us:
        return CardSharing("unknown", "the card was not checked for contention")
    gaps_us, busy_percent = signs.longest_gaps_us, signs.busy_before_percent
    if preempted := sum(gap > MAX_QUIET_GAP_US for gap in gaps_us):
        extent = f"in {preempted} of {len(gaps_us)} checks, for up to {max(gaps_us):.0f} µs at a time"
        return CardSharing("shared", f"{CONTENTION_NOTE} {extent}")
    if result.device.mps and busy_percent:
        return CardSharing("shared", f"{CONTENTION_NOTE}: under MPS it was {busy_percent} % busy before the run")
    if result.device.mps:
        return CardSharing("unknown", "under MPS, another client's kernels can run at the same time undetected")
    if result.device.mig:
        return CardSharing("unknown", "other MIG slices can use the card's power and host link undetected")
    if signs.other_processes:
        return CardSharing("unknown", "another process had the card open, but no contention was seen")
    used_bytes = signs.used_before_bytes or 0
    if used_bytes > _MIN_CONTEXT_BYTES:
        return CardSharing("unknown", f"{format_bytes(used_bytes)} was in use, but no contention was seen")
    if busy_percent:
        return CardSharing("unknown", f"it was {busy_percent} % busy before the run, but no contention was seen")
    return CardSharing("exclusive", "no contention was seen")
