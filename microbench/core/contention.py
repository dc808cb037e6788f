"""Whether a probe had the card to itself. A list of processes cannot prove that, since a container hides them."""

from typing import Literal, NamedTuple

from microbench.core.conditions import CONTENTION_NOTE
from microbench.core.result import Record
from microbench.core.units import MiB, format_bytes

LOST_TURN_US = 50  # the timer ticks every microsecond at the least, and a turn of another process takes longer
_HELD_BYTES = 256 * MiB  # about the least that a process with a context holds


class Tenancy(NamedTuple):
    state: Literal["exclusive", "shared", "unknown"]
    reason: str


def tenancy(result: Record) -> Tenancy:
    seen = result.contention
    if seen is None or not seen.longest_gaps_us:
        return Tenancy("unknown", "the card was not watched")
    if lost := sum(gap > LOST_TURN_US for gap in seen.longest_gaps_us):
        looks = f"{lost} of {len(seen.longest_gaps_us)} looks"
        return Tenancy(
            "shared", f"{CONTENTION_NOTE} in {looks}, for up to {max(seen.longest_gaps_us):.0f} µs at a time"
        )
    if result.device.mps:
        if seen.busy_before_percent:
            return Tenancy(
                "shared", f"{CONTENTION_NOTE}: under MPS it was {seen.busy_before_percent} % busy before the run"
            )
        return Tenancy("unknown", "under MPS another client's kernels run beside ours, unseen")
    if result.device.mig:
        return Tenancy("unknown", "other MIG slices share the card's power and host link, unseen")
    if seen.other_processes:
        return Tenancy("unknown", "another process held the card, but no load was seen")
    if (seen.used_before_bytes or 0) > _HELD_BYTES:
        return Tenancy("unknown", f"{format_bytes(seen.used_before_bytes or 0)} was in use, but no load was seen")
    if seen.busy_before_percent:
        return Tenancy("unknown", f"it was {seen.busy_before_percent} % busy before the run, but no load was seen")
    return Tenancy("exclusive", "no other load was seen")
