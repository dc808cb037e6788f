"""A probe's hand-made sequences: one cubin for all of its points, and runs whose registers are checked."""

import functools
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from microbench import Gpu, MicrobenchError, Module, Sampling, Sequences, arch_exactly, assembly, check, cubin

from ._reference import execute

line = assembly.line
NEEDS = [arch_exactly(90, "cubin editing")]
SAMPLING = Sampling(min_samples=6, max_samples=12, warmup_limit_s=0.02)  # cycle counts seldom vary at all
PIPE_EXAMPLES = ["FFMA", "IMAD", "IADD3", "HFMA2", "DFMA"]
ROUNDS = 3
FIRST_CLOCK, LAST_CLOCK = 62, 63
SETTLE = line("NOP", stall=15, wait=tuple(assembly.SCOREBOARDS))
_SHORT, _LONG = 12, 36  # instructions


def clock(register: int, **control: Any) -> str:
    return line("CS2R", register, **control)


def between_clocks(lines: Iterable[str]) -> str:
    return "\n".join([clock(FIRST_CLOCK), *lines, clock(LAST_CLOCK)])


def after_arrival(sequence: str) -> str:
    """Warps leave the barrier some cycles apart. Each first notes when it did, and idles until all have."""
    return "\n".join([clock(61, stall=15), *[line("NOP", stall=15)] * 2, sequence])


def two_lengths(group: Sequence[str]) -> str:
    """A group of instructions, repeated a few times and then more often, each between its own clock reads."""
    short, long = (list(group) * (length // len(group)) for length in (_SHORT, _LONG))
    return "\n".join([clock(60), *short, clock(61), SETTLE, SETTLE, between_clocks(long)])


class Ran(NamedTuple):
    clocks: NDArray[np.int64]  # by clock read and warp, counted from the earliest
    registers: NDArray[np.uint32]
    warp_slots: NDArray[np.uint32]

    @property
    def cycles(self) -> int:
        return int(self.clocks.max())


class Case:
    """One sequence on the card, with seeded registers."""

    def __init__(self, gpu: Gpu, code: Module, index: int, text: str) -> None:
        self._index, self.statements = index, assembly.parse(text)
        self._before, self._memory = gpu.keep("operands", lambda: operands(gpu.rng))
        self._sequences = Sequences(gpu, code, self._before, self._memory)
        self._clocks = [statement.registers[0] for statement in self.statements if statement.opcode == "CS2R"]
        self.expected = self.result_of(self.statements)

    def result_of(self, statements: Sequence[assembly.Statement]) -> NDArray[np.uint32]:
        return execute(statements, self._before, self._memory, ROUNDS)

    def run(self, warps: Sequence[int] = (0,), *, in_question: Iterable[int] = ()) -> Ran:
        """Every register must be right, except those whose being right is what the probe asks."""
        registers, slots = self._sequences.run(self._index, warps, rounds=ROUNDS)
        differing = (registers != self.expected[:, list(warps)]).any(axis=(1, 2))
        wrong = sorted(set(np.flatnonzero(differing).tolist()) - {*self._clocks, *in_question})
        check(not wrong, f"registers {wrong} differ from the host's result")
        reads = registers[self._clocks, :, 0]
        since = (reads - reads[0, 0]).view(np.int32).astype(np.int64)
        check((np.diff(since, axis=0) > 0).all(), "a warp's clock reads are not in order")
        return Ran(since - since.min(), registers, slots)

    def cycles_a_group(self, group_length: int, warps: Sequence[int] = (0,)) -> float:
        """Runs a sequence from `two_lengths`."""
        clocks = self.run(warps).clocks
        short, long = (clocks[first + 1].max() - clocks[first].min() for first in (0, 2))
        return float(long - short) / (_LONG // group_length - _SHORT // group_length)


class Cases:
    def __init__(self, make: Callable[[], Mapping[Any, str]]) -> None:
        self._make = functools.cache(make)

    @functools.cached_property
    def _bench(self) -> cubin.Bench:
        return cubin.Bench(list(self._make().values()))

    def text(self, key: Hashable) -> str:
        if key not in self._make():
            raise MicrobenchError(f"There is no sequence for {key}. Choose from: {', '.join(map(str, self._make()))}.")
        return self._make()[key]

    def build(self, key: Hashable) -> cubin.Bench:
        return self._bench.only(self._index(key))

    def open(self, gpu: Gpu, code: Module, key: Hashable) -> Case:
        return Case(gpu, code, self._index(key), self.text(key))

    def _index(self, key: Hashable) -> int:
        self.text(key)
        return list(self._make()).index(key)


def operands(rng: np.random.Generator) -> tuple[NDArray[np.uint32], NDArray[np.uint32]]:
    """Registers and memory. Each word is near 1 or -1 as a float, as two halves, and as a double's upper half."""
    words = rng.integers(2**32, size=(Sequences.SHAPE[0] + 1, *Sequences.SHAPE[1:]), dtype=np.uint32)
    moderate = words & np.uint32(0x801F_87FF) | np.uint32(0x3FE0_3800)
    return moderate[:-1], moderate[-1]
