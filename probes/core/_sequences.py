"""Build a probe's custom SASS sequences into one cubin, run them, and check their registers."""

import functools
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from microbench import Gpu, MicrobenchError, Module, Sampling, Sequences, arch_exactly, assembly, check, cubin

from ._sass_reference import execute

line = assembly.line
NEEDS = [arch_exactly(90, "cubin editing")]
SAMPLING = Sampling(min_samples=6, max_samples=12, warmup_limit_s=0.02)  # cycle counts seldom vary at all
PIPE_EXAMPLES = {  # one opcode for each of the timing model's pipes
    "FFMA": "either half of FMA",
    "IMAD": "heavy half of FMA",
    "IADD3": "ALU",
    "HFMA2": "both halves of FMA",
    "DFMA": "FP64",
}
ROUNDS = 3
DRAIN = line("NOP", stall=15, wait=tuple(assembly.SCOREBOARDS))  # waits for everything in flight
_SHORT, _LONG = 12, 36  # instructions


def clock(register: int, **control: Any) -> str:
    """Return a line that reads the clock into a register."""
    return line("CS2R", register, **control)


def between_clocks(lines: Iterable[str]) -> str:
    return "\n".join([clock(62), *lines, clock(63)])


def after_arrival(sequence: str) -> str:
    """Make each warp record when it left the barrier, and idle until all have. They leave some cycles apart."""
    idle = line("NOP", stall=15)
    return "\n".join([clock(61, stall=15), idle, idle, sequence])


def two_lengths(group: Sequence[str]) -> str:
    """Return a short and a long run of a repeated group of instructions, each between two clock reads."""
    short, long = (list(group) * (length // len(group)) for length in (_SHORT, _LONG))
    return "\n".join([clock(60), *short, clock(61), DRAIN, DRAIN, between_clocks(long)])


class SequenceResult(NamedTuple):
    clocks: NDArray[np.int64]  # by clock read and warp, counted from the earliest read
    registers: NDArray[np.uint32]

    @property
    def cycles(self) -> int:
        return int(self.clocks.max())


class SequenceRunner:
    """Runs one sequence on the GPU from seeded registers, and checks it against the CPU reference."""

    def __init__(self, gpu: Gpu, code: Module, index: int, text: str) -> None:
        self._index = index
        self.statements = assembly.parse(text)
        self._before, self._memory = gpu.keep("operands", lambda: random_operands(gpu.rng))
        self._sequences = Sequences(gpu, code, self._before, self._memory)
        self._clocks = [statement.registers[0] for statement in self.statements if statement.opcode == "CS2R"]
        self.expected = self.reference_result(self.statements)

    def reference_result(self, statements: Sequence[assembly.Statement]) -> NDArray[np.uint32]:
        return execute(statements, self._before, self._memory, ROUNDS)

    def run(self, warps: Sequence[int] = (0,), *, unchecked: Iterable[int] = ()) -> SequenceResult:
        """Run the sequence. All registers must be correct, except the `unchecked` ones that the probe is studying."""
        registers = self._sequences.run(self._index, warps, rounds=ROUNDS).registers
        differing = (registers != self.expected[:, list(warps)]).any(axis=(1, 2))
        wrong = sorted(set(np.flatnonzero(differing).tolist()) - {*self._clocks, *unchecked})
        check(not wrong, f"registers {wrong} differ from the CPU reference")
        reads = registers[self._clocks, :, 0]
        elapsed = (reads - reads[0, 0]).view(np.int32).astype(np.int64)  # the 32-bit clock may wrap around
        check((np.diff(elapsed, axis=0) > 0).all(), "a warp's clock reads are not in order")
        return SequenceResult(elapsed - elapsed.min(), registers)

    def cycles_per_group(self, group_length: int, warps: Sequence[int] = (0,)) -> float:
        """Run a sequence from `two_lengths`, and return the cycles that each further group adds."""
        short_begin, short_end, long_begin, long_end = self.run(warps).clocks
        extra_cycles = (long_end.max() - long_begin.min()) - (short_end.max() - short_begin.min())
        return float(extra_cycles) / (_LONG // group_length - _SHORT // group_length)


class SequenceSet:
    """A probe's sequences, which share one cubin. `generate` returns their text by key, and is called on first use."""

    def __init__(self, generate: Callable[[], Mapping[Any, str]]) -> None:
        self._texts = functools.cache(generate)

    @functools.cached_property
    def _bench(self) -> cubin.Bench:
        return cubin.Bench(list(self._texts().values()))

    def text(self, key: Hashable) -> str:
        if key not in self._texts():
            raise MicrobenchError(f"There is no sequence for {key}. Choose from: {', '.join(map(str, self._texts()))}.")
        return self._texts()[key]

    def build(self, key: Hashable) -> cubin.Bench:
        return self._bench.only(self._index(key))

    def runner(self, gpu: Gpu, code: Module, key: Hashable) -> SequenceRunner:
        return SequenceRunner(gpu, code, self._index(key), self.text(key))

    def _index(self, key: Hashable) -> int:
        self.text(key)  # refuses an unknown key
        return list(self._texts()).index(key)


def random_operands(rng: np.random.Generator) -> tuple[NDArray[np.uint32], NDArray[np.uint32]]:
    """Return registers and memory. Each word is near 1 or -1 as an FP32, as two FP16s and as an FP64's upper half."""
    words = rng.integers(2**32, size=(Sequences.SHAPE[0] + 1, *Sequences.SHAPE[1:]), dtype=np.uint32)
    moderate = words & np.uint32(0x801F_87FF) | np.uint32(0x3FE0_3800)
    return moderate[:-1], moderate[-1]
