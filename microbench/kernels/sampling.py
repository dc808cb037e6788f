"""Chooses the blocks to emulate, and scales their counts up to the whole grid.

The grid is cut into boxes (strata): first its corners, edges and interior, and then halves of whichever box adds most
to the uncertainty. Each box is sampled at its corners, which bracket a step or a slope, and at seeded places. If the
blocks within a box differ, those samples only choose the boxes, and fresh ones give the estimate. Cutting a box because
of a sample lowers that sample's weight, which would hide rare long blocks.
"""

import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import SupportsInt

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from microbench.core.units import MiB
from microbench.kernels.emulator import state as s
from microbench.kernels.launch import Shape
from microbench.kernels.machine import BlockRun, Machine

# Budgets in the emulator's units of work, of which a core does about 12 million a second.
DEFAULT_LIMIT = 100_000_000  # for one block
_WHOLE_GRID, _WHOLE_GRID_WITH_ATOMICS = 4_000_000, 20_000_000
_ENOUGH, _SETTLING, _EDGES = 5_000_000, 25_000_000, 60_000_000
_ENOUGH_BLOCKS, _MOST_BLOCKS = 64, 2000
# A capture holds what the blocks read, so these keep it small.
_ENOUGH_BYTES, _MOST_BYTES = 2 * MiB, 32 * MiB
_SETTLED = 0.004  # the standard error, as a share of each total
_WATCHED = [s.EXECUTED, s.SECTORS, s.WAVEFRONTS]
_FEWEST_UNEVEN_BLOCKS, _UNEVEN = 16, 0.1
_RUN_OF_BLOCKS = 4  # how many neighbours along x show what blocks share
_PILOT_SHARE, _OVERRUN = 0.35, 1.5  # of each budget: for choosing boxes, and at most
_ROUNDS = 4
_BORROWED_VARIANCE = 0.3  # a few equal samples do not prove a box uniform, if other boxes are not


class Stratum(Struct, array_like=True):
    low: Shape
    high: Shape  # inclusive
    sampled: list[Shape]
    pilot: list[Shape] = []  # these count towards its variance only

    @property
    def size(self) -> int:
        return math.prod(high - low + 1 for low, high in zip(self.low, self.high, strict=True))

    @property
    def corners(self) -> list[Shape]:
        return list(dict.fromkeys(map(_shape, itertools.product(*zip(self.low, self.high, strict=True)))))

    def mirrored(self, position: Shape) -> Shape:
        return _shape(low + high - at for low, at, high in zip(self.low, position, self.high, strict=True))

    def holds(self, position: Shape) -> bool:
        return all(low <= at <= high for low, at, high in zip(self.low, position, self.high, strict=True))


class Plan(Struct):
    """Which blocks were emulated. A capture stores it, since it holds the data of those blocks only."""

    order: list[Shape]
    strata: list[Stratum]
    brick: tuple[Shape, Shape] | None = None  # the first block and the shape of a box of neighbours, all emulated
    in_order: bool = False  # whether only the first blocks were emulated, since each waits for earlier ones


@dataclass(frozen=True)
class Sample:
    plan: Plan
    runs: dict[Shape, BlockRun]

    @property
    def is_whole(self) -> bool:
        return len(self.runs) == sum(stratum.size for stratum in self.plan.strata)

    def weights(self) -> dict[Shape, float]:
        """Return how many of the grid's blocks each sampled one stands for."""
        weights: dict[Shape, float] = {}
        for stratum in self.plan.strata:
            members = self.members(stratum)
            for position in members:
                weights[position] = weights.get(position, 0) + stratum.size / len(members)
        return weights

    def standard_error(self, values: dict[Shape, float]) -> float:
        """Return the standard error of the grid's total of a value that is known for each sampled block."""
        by_block = {position: np.array([value]) for position, value in values.items()}
        return math.sqrt(self.variances(by_block).sum())

    def variances(self, values: dict[Shape, NDArray[np.float64]]) -> NDArray[np.float64]:
        """Return what each stratum adds to the variance of each total."""
        strata = self.plan.strata
        sizes = np.array([[stratum.size] for stratum in strata], float)
        counts = np.array([[len(stratum.sampled)] for stratum in strata], float)
        overall = np.var(list(values.values()), axis=0)
        within = np.array([_variance(stratum, values, overall) for stratum in strata])
        spread = within + _BORROWED_VARIANCE * (sizes * within).sum(axis=0) / sizes.sum()
        variances: NDArray[np.float64] = spread * sizes * (sizes - counts) / np.maximum(counts, 1)
        return variances

    def members(self, stratum: Stratum) -> list[Shape]:
        """An edge that there was no time for is taken to be like the largest box."""
        return stratum.sampled or max(self.plan.strata, key=lambda box: box.size * bool(box.sampled)).sampled


def _variance(
    stratum: Stratum, values: dict[Shape, NDArray[np.float64]], overall: NDArray[np.float64]
) -> NDArray[np.float64]:
    positions = dict.fromkeys([*stratum.sampled, *stratum.pilot])
    if len(positions) < 2:
        return overall if stratum.size > len(positions) else 0 * overall
    found = np.array([values[position] for position in positions])
    deviations = found - found.sum(axis=0) / len(found)
    variance: NDArray[np.float64] = (deviations * deviations).sum(axis=0) / (len(found) - 1)
    return variance


def positions_in(low: Shape, shape: Shape) -> Iterator[Shape]:
    """Yield the blocks of a box in the order in which the hardware starts them."""
    for z, y, x in itertools.product(*(range(low[axis], low[axis] + shape[axis]) for axis in (2, 1, 0))):
        yield x, y, z


class Sampler:
    """Samples a launch's grid. If a block stops, `sample.plan.order` ends with that block."""

    def __init__(self, machine: Machine, limit: int) -> None:
        self.sample = Sample(Plan([], []), {})
        self._machine, self._limit, self._grid = machine, limit, machine.launch.grid
        self._random = np.random.default_rng(0)
        self._watched: dict[Shape, NDArray[np.float64]] = {}
        self._work = self._bytes_read = 0
        self._widest_spread = 0.0  # of the blocks within any one box, relative to the largest of them

    def follow(self, plan: Plan) -> None:
        """Emulate the blocks that an earlier run chose."""
        for position in plan.order:
            self._emulate(position)
        self.sample = Sample(plan, self.sample.runs)

    def run_in_order(self) -> None:
        """Emulate the first blocks of a one-dimensional grid, and let them stand for the rest."""
        plan, blocks = self.sample.plan, self._grid[0]
        plan.in_order = True
        while len(plan.order) < min(blocks, _ENOUGH_BLOCKS) and (self._work < _ENOUGH or len(plan.order) < 4):
            self._emulate((len(plan.order), 0, 0))
        first, *others = plan.order
        plan.strata = [Stratum(first, first, [first]), Stratum(others[0], (blocks - 1, 0, 0), others)]
        plan.brick = (others[0], (2, 1, 1)) if len(others) > 1 else None

    def run(self, all_blocks: bool) -> None:
        plan = self.sample.plan
        whole = Stratum((0, 0, 0), _shape(size - 1 for size in self._grid), [])
        first = self._emulate(whole.low)
        # The result of atomics can be compared with the card's only if every block has had its turn.
        budget = _WHOLE_GRID_WITH_ATOMICS if first.footprint.updated.any() else _WHOLE_GRID
        if all_blocks or (whole.size * first.work <= budget and whole.size * self._bytes_read <= _MOST_BYTES // 4):
            for position in positions_in(whole.low, self._grid):
                if self._work > 2 * budget and not all_blocks:
                    break
                self._emulate(position)
            else:
                plan.strata = [Stratum(whole.low, whole.high, list(plan.order))]
                return
        edges = itertools.product(*map(_ends_and_middle, self._grid))
        plan.strata = [Stratum(_shape(low for low, _ in box), _shape(high for _, high in box), []) for box in edges]
        plan.strata.sort(
            key=lambda stratum: (not stratum.holds(whole.low), not stratum.holds(whole.high), -stratum.size)
        )
        for stratum in plan.strata:
            if self._work < _EDGES or stratum is max(plan.strata, key=lambda box: box.size):
                self._add(stratum, self._anywhere_in(stratum))
        for _ in range(_ROUNDS):  # fresh blocks may show a spread that the first ones missed
            self._choose_strata()
            self._sample_afresh()
            if self._spent() >= _PILOT_SHARE or self._relative_variances().sum(axis=0).max() <= (2 * _SETTLED) ** 2:
                break
        self._emulate_neighbours()

    def _emulate(self, position: Shape) -> BlockRun:
        if position not in self.sample.runs:
            self.sample.plan.order.append(position)
            run = self.sample.runs[position] = self._machine.run(position, self._limit)
            self._watched[position] = run.counts[:, _WATCHED].sum(axis=0).astype(float)
            self._work += run.work
            self._bytes_read += s.SECTOR_BYTES * int(np.bitwise_count(run.footprint.loaded).sum())
        return self.sample.runs[position]

    def _add(self, stratum: Stratum, position: Shape) -> None:
        self._emulate(position)
        if position not in stratum.sampled:
            stratum.sampled.append(position)

    def _anywhere_in(self, stratum: Stratum) -> Shape:
        return _shape(self._random.integers(stratum.low, stratum.high, endpoint=True))

    def _spent(self) -> float:
        """Return the largest share of a budget that has been used."""
        runs = self.sample.runs
        spent = max(self._work / _SETTLING, len(runs) / _MOST_BLOCKS, self._bytes_read / _MOST_BYTES)
        if len(runs) < _FEWEST_UNEVEN_BLOCKS and self._work < _EDGES and _are_uneven(self._watched.values()):
            return min(spent, _PILOT_SHARE / 2)  # a persistent kernel's few long blocks, some with one tile more
        return spent

    def _relative_variances(self) -> NDArray[np.float64]:
        totals = sum(weight * self._watched[position] for position, weight in self.sample.weights().items())
        return np.asarray(self.sample.variances(self._watched) / np.maximum(totals, 1) ** 2)

    def _choose_strata(self) -> None:
        strata, runs = self.sample.plan.strata, self.sample.runs
        for stratum in strata:
            stratum.sampled, stratum.pilot = list(dict.fromkeys([*stratum.pilot, *stratum.sampled])), []
        while self._spent() < _PILOT_SHARE:
            variances = self._relative_variances()
            enough = len(runs) >= _ENOUGH_BLOCKS or self._work >= _ENOUGH or self._bytes_read >= _ENOUGH_BYTES
            unfinished = [index for index, stratum in enumerate(strata) if len(stratum.sampled) < stratum.size]
            if not unfinished or (enough and variances.sum(axis=0).max() <= _SETTLED**2):
                return
            unfinished.sort(key=lambda index: (variances[index].max(), strata[index].size), reverse=True)
            # Several at once, since the variances take longer to work out than a short block takes to emulate.
            for index in unfinished[: 1 + len(strata) // 8]:
                if self._spent() < _PILOT_SHARE:
                    self._refine(strata[index])

    def _sample_afresh(self) -> None:
        """Draw new blocks, from each box in proportion to its size times its spread (Neyman's allocation)."""
        strata = self.sample.plan.strata
        counts = np.array([max(len(stratum.sampled), 1) for stratum in strata])
        if self._widest_spread < _SETTLED:  # too little for the choice of boxes to bias anything
            return
        # A box that looks uniform gets its share too, since the blocks that differ may only have been cut out of it.
        unseen = np.array([stratum.size - len(stratum.sampled) for stratum in strata]) / math.prod(self._grid)
        spreads = np.sqrt(self._relative_variances().max(axis=1) * counts) + unseen * self._widest_spread / 4
        affordable = len(self.sample.runs) * (1 / self._spent() - 1)
        total = min(affordable, (spreads.sum() / _SETTLED) ** 2)
        for index in np.argsort(-spreads, kind="stable"):
            stratum = strata[index]
            if spreads[index] and self._spent() < _OVERRUN:
                count = min(max(1, round(total * spreads[index] / spreads.sum())), stratum.size)
                stratum.pilot, stratum.sampled = stratum.sampled, []
                while len(stratum.sampled) < count and not (stratum.sampled and self._spent() >= _OVERRUN):
                    # The mean of a mirrored pair is exact where the work has a slope, as in a triangular matrix.
                    position = self._anywhere_in(stratum)
                    self._add(stratum, position)
                    self._add(stratum, stratum.mirrored(position))

    def _refine(self, stratum: Stratum) -> None:
        boxes = [stratum]
        if set(stratum.corners) <= set(stratum.sampled):
            axis = max(range(3), key=lambda axis: stratum.high[axis] - stratum.low[axis])
            low, length = stratum.low[axis], stratum.high[axis] - stratum.low[axis]
            # Not in the very middle, where a power of two would put every corner at the same phase of a pattern.
            last = low + int(self._random.integers(length // 3, length - length // 3))
            upper = Stratum(_with(stratum.low, axis, last + 1), stratum.high, [])
            stratum.high = _with(stratum.high, axis, last)
            upper.sampled = list(filter(upper.holds, stratum.sampled))
            stratum.sampled = list(filter(stratum.holds, stratum.sampled))
            self.sample.plan.strata.append(upper)
            boxes.append(upper)
        for box in boxes:
            for corner in box.corners:
                self._add(box, corner)
            if len(box.sampled) == len(box.corners):
                self._add(box, self._anywhere_in(box))
            found = np.array([self._watched[position] for position in box.sampled])
            spread = (np.ptp(found, axis=0) / np.maximum(found.max(axis=0), 1)).max()
            self._widest_spread = max(self._widest_spread, float(spread))

    def _emulate_neighbours(self) -> None:
        """Emulate a box of neighbours around a busy block, which shows the data that blocks share."""
        largest = max(self.sample.plan.strata, key=lambda box: box.size * self._lines_touched(box.sampled)[0])
        _, anchor = self._lines_touched(largest.sampled or self.sample.plan.order)
        work = self.sample.runs[anchor].work
        shape = [min(size, 2) for size in self._grid]
        if self._grid[0] >= 2 * _RUN_OF_BLOCKS and work * _RUN_OF_BLOCKS * shape[1] * shape[2] <= _ENOUGH:
            shape[0] = _RUN_OF_BLOCKS
        if work * (math.prod(shape) - 1) > _EDGES:
            return
        # It starts at a multiple of its size, as blocks that share a sector do, and avoids the last block if it can.
        low = _shape(
            max(0, min(at, size - 1 - length)) // length * length
            for at, size, length in zip(anchor, self._grid, shape, strict=True)
        )
        for position in positions_in(low, _shape(shape)):
            self._emulate(position)
        self.sample.plan.brick = low, _shape(shape)

    def _lines_touched(self, positions: list[Shape]) -> tuple[int, Shape]:
        """Return the most lines that one of these blocks touched, and which block that is."""
        touched = ((len(self.sample.runs[position].footprint.address), position) for position in positions)
        return max(touched, default=(0, (0, 0, 0)))


def _are_uneven(counts: Iterable[NDArray[np.float64]]) -> bool:
    instructions = [count[0] for count in counts]
    return bool(min(instructions) < (1 - _UNEVEN) * max(instructions))


def _ends_and_middle(size: int) -> list[tuple[int, int]]:
    return [(low, high) for low, high in dict.fromkeys([(0, 0), (1, size - 2), (size - 1, size - 1)]) if low <= high]


def _shape(values: Iterable[SupportsInt]) -> Shape:
    x, y, z = map(int, values)
    return x, y, z


def _with(position: Shape, axis: int, value: int) -> Shape:
    return _shape(value if index == axis else at for index, at in enumerate(position))
