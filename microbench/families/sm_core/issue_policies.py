"""Candidate policies by which a warp scheduler selects among the eligible warps. Some of them leave ties."""

from collections.abc import Sequence
from typing import NamedTuple


class EligibleWarp(NamedTuple):
    """A warp that could issue in this cycle. A policy prefers the lower value of a field, so False comes first."""

    warp: int  # the index in the block; a higher index is a younger warp
    progress: int  # the index of its next instruction
    yielded: bool  # its previous instruction had the yield flag
    needs_switch: bool  # false only for the warp that issued in the previous cycle, if it did not yield
    wraps_around: bool  # its index is not above that of the last warp to issue

    @property
    def age(self) -> int:
        return -self.warp


# Each policy ranks the eligible warps by these fields, in order.
_RANK_BY = {
    "round robin": ("wraps_around", "warp"),
    "oldest first": ("warp",),
    "youngest first": ("age",),
    "greedy": ("needs_switch",),
    "greedy, then oldest": ("needs_switch", "warp"),
    "greedy, then youngest": ("needs_switch", "age"),
    "greedy, then least advanced": ("needs_switch", "progress"),
    "greedy, then one that has not yielded": ("needs_switch", "yielded"),
    "greedy, then one that has not yielded, then oldest": ("needs_switch", "yielded", "warp"),
    "greedy, then one that has not yielded, then youngest": ("needs_switch", "yielded", "age"),
    "greedy, then one that has not yielded, then least advanced": ("needs_switch", "yielded", "progress"),
}
POLICIES = tuple(_RANK_BY)
GREEDY_POLICIES = {policy for policy, fields in _RANK_BY.items() if fields[0] == "needs_switch"}


def preferred_warps(policy: str, eligible: Sequence[EligibleWarp]) -> list[EligibleWarp]:
    """Return the warps that tie for first place under a policy."""
    ranks = {warp: [getattr(warp, name) for name in _RANK_BY[policy]] for warp in eligible}
    best = min(ranks.values())
    return [warp for warp, rank in ranks.items() if rank == best]


def least_advanced(tied: Sequence[EligibleWarp]) -> EligibleWarp:
    """Break a tie as the model does: take the warp that has issued the fewest instructions, then the youngest."""
    return min(tied, key=lambda warp: (warp.progress, warp.age))
