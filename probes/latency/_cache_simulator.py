"""Simulates set-associative caches with several replacement policies, for comparison with the real one."""

import random
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


class LRU:
    """The replacement state of one set, which evicts the least recently used way. The other policies build on it."""

    def __init__(self, ways: int) -> None:
        self.ways = ways
        self.oldest_first: dict[int, None] = dict.fromkeys(range(ways))
        self.bits: set[object] = set()
        self.rng = random.Random(ways)

    def touch(self, way: int, filled: bool) -> None:
        """Record an access to a way. `filled` is true if the access missed and so filled the way."""
        self.oldest_first[way] = self.oldest_first.pop(way)

    def victim(self) -> int:
        """Return the way to evict."""
        return next(iter(self.oldest_first))


class FIFO(LRU):
    def touch(self, way: int, filled: bool) -> None:
        if filled:
            super().touch(way, filled)


class MRU(LRU):
    def victim(self) -> int:
        return next(reversed(self.oldest_first))


class Random(LRU):
    def victim(self) -> int:
        return int(self.rng.random() * self.ways)


class NRU(LRU):
    """Not recently used. One bit per way marks it as used, and setting the last bit clears the others."""

    def touch(self, way: int, filled: bool) -> None:
        self.bits.add(way)
        if len(self.bits) == self.ways:
            self.bits = {way}

    def victim(self) -> int:
        return next((way for way in range(self.ways) if way not in self.bits), 0)


class TreePLRU(LRU):
    """Pseudo-LRU over a binary tree of the ways. The bit at each node points away from the half used last."""

    def touch(self, way: int, filled: bool) -> None:
        low, high = 0, self.ways
        while high - low > 1:
            middle = (low + high) // 2
            if way < middle:
                self.bits.add((low, high))
                high = middle
            else:
                self.bits.discard((low, high))
                low = middle

    def victim(self) -> int:
        low, high = 0, self.ways
        while high - low > 1:
            middle = (low + high) // 2
            if (low, high) in self.bits:
                low = middle
            else:
                high = middle
        return low


POLICIES = {"LRU": LRU, "FIFO": FIFO, "MRU": MRU, "random": Random, "NRU": NRU, "tree-PLRU": TreePLRU}


@dataclass(frozen=True)
class Cache:
    """A cache that spreads consecutive lines evenly over its sets, as modulo indexing and the usual XOR hashes do."""

    policy: str
    sets: int
    ways: int

    def __str__(self) -> str:
        sets = "1 set" if self.sets == 1 else f"{self.sets} sets"
        return f"{self.policy} with {sets} of {self.ways} ways"

    def misses(self, lines: Sequence[int]) -> NDArray[np.bool_]:
        """Return which accesses miss, starting from an empty cache. Empty ways are filled before any is evicted."""
        states: list[tuple[LRU, dict[int, int], dict[int, int]]]
        states = [(POLICIES[self.policy](self.ways), {}, {}) for _ in range(self.sets)]
        misses = []
        for line in lines:
            policy, way_of_line, line_in_way = states[line % self.sets]
            missed = line not in way_of_line
            if missed:
                is_full = len(way_of_line) == self.ways
                way = way_of_line.pop(line_in_way[policy.victim()]) if is_full else len(way_of_line)
                way_of_line[line] = way
                line_in_way[way] = line
            policy.touch(way_of_line[line], missed)
            misses.append(missed)
        return np.array(misses)
