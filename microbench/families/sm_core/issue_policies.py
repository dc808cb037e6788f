"""Candidates for how a scheduler chooses among the warps that could issue. Some leave a choice open."""

from collections.abc import Callable, Sequence
from typing import NamedTuple


class Contender(NamedTuple):
    warp: int  # its index in the block; a higher one is younger
    place: int  # of its next instruction
    yielded: bool  # whether its last one did
    running: bool  # it issued in the cycle before, and did not yield
    after_last: bool  # its index is above that of the last warp to issue


_RULES: dict[str, Callable[[Contender], object]] = {  # the lowest is preferred
    "round robin": lambda one: (not one.after_last, one.warp),
    "greedy": lambda one: not one.running,
    "oldest": lambda one: one.warp,
    "youngest": lambda one: -one.warp,
    "one that has not yielded": lambda one: one.yielded,
    "least advanced": lambda one: one.place,
}
POLICIES = (
    "round robin",
    "oldest first",
    "youngest first",
    "greedy",
    "greedy, then oldest",
    "greedy, then youngest",
    "greedy, then least advanced",
    "greedy, then one that has not yielded",
    "greedy, then one that has not yielded, then oldest",
    "greedy, then one that has not yielded, then youngest",
    "greedy, then one that has not yielded, then least advanced",
)
_STEPS = {policy: [_RULES[rule] for rule in policy.removesuffix(" first").split(", then ")] for policy in POLICIES}


def is_greedy(policy: str) -> bool:
    return _STEPS[policy][0] is _RULES["greedy"]


def permitted(policy: str, contenders: Sequence[Contender]) -> list[Contender]:
    ranks = [[rule(one) for rule in _STEPS[policy]] for one in contenders]
    first = min(ranks)
    return [one for one, rank in zip(contenders, ranks, strict=True) if rank == first]


def least_advanced(contenders: Sequence[Contender]) -> Contender:
    """The model's choice where the policy leaves it open."""
    return min(contenders, key=lambda one: (one.place, -one.warp))
