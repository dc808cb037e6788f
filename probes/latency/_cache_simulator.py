"""Simulated caches, to hold against a real one."""

import random
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


class Policy:
    """The replacement state of one set."""

    def __init__(self, ways: int) -> None:
        self.ways = ways
        self.order: dict[int, None] = dict.fromkeys(range(ways))
        self.bits: set[object] = set()
        self.dice = random.Random(ways)

    def touch(self, way: int, filled: bool) -> None:
        self.order[way] = self.order.pop(way)

    def victim(self) -> int:
        return next(iter(self.order))


class FirstIn(Policy):
    def touch(self, way: int, filled: bool) -> None:
        if filled:
            super().touch(way, filled)


class MostRecent(Policy):
    def victim(self) -> int:
        return next(reversed(self.order))


class AtRandom(Policy):
    def victim(self) -> int:
        return int(self.dice.random() * self.ways)


class NotRecent(Policy):
    """A bit a way marks it as used. When the last is set, the others are cleared."""

    def touch(self, way: int, filled: bool) -> None:
        self.bits.add(way)
        if len(self.bits) == self.ways:
            self.bits = {way}

    def victim(self) -> int:
        return next((way for way in range(self.ways) if way not in self.bits), 0)


class Tree(Policy):
    """The ways are halved again and again. A bit at each fork points away from the half that was used last."""

    def touch(self, way: int, filled: bool) -> None:
        low, high = 0, self.ways
        while high - low > 1:
            middle = (low + high) // 2
            (self.bits.add if way < middle else self.bits.discard)((low, high))
            low, high = (low, middle) if way < middle else (middle, high)

    def victim(self) -> int:
        low, high = 0, self.ways
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (middle, high) if (low, high) in self.bits else (low, middle)
        return low


POLICIES = {"LRU": Policy, "FIFO": FirstIn, "MRU": MostRecent, "random": AtRandom, "NRU": NotRecent, "tree PLRU": Tree}


@dataclass(frozen=True)
class Cache:
    """Consecutive lines go to the sets in turn, as they do under a modulo and under the usual XOR hashes."""

    policy: str
    sets: int
    ways: int

    def __str__(self) -> str:
        return f"{self.policy} with {self.sets} set{'s' * (self.sets > 1)} of {self.ways}"

    def misses(self, lines: Sequence[int]) -> NDArray[np.bool_]:
        """From an empty cache. An empty way is filled before any line is evicted."""
        states: list[tuple[Policy, dict[int, int], dict[int, int]]]
        states = [(POLICIES[self.policy](self.ways), {}, {}) for _ in range(self.sets)]
        missed = []
        for line in lines:
            policy, way_of, line_in = states[line % self.sets]
            missed.append(line not in way_of)
            if missed[-1]:
                way = len(way_of) if len(way_of) < self.ways else way_of.pop(line_in[policy.victim()])
                way_of[line], line_in[way] = way, line
            policy.touch(way_of[line], missed[-1])
        return np.array(missed)
