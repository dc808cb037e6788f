"""A loop for the CPU that works through a table of steps. Numba compiles it, so no interpreter lies between them."""

from typing import Any

from microbench.toolchain.source import OnDevice

MOST_ARGUMENTS = 11  # those of cuLaunchKernel
WIDTH = 2 + MOST_ARGUMENTS  # a row is an operation, the address of a function or of a word, and the operands
CALL, POLL, AWAIT, STORE, ONLY_IF, PAUSE = range(6)
NOT_READY = 600  # CUDA_ERROR_NOT_READY
TIMED_OUT = -1
_CLOCK_MONOTONIC = 1

invoke: Any = OnDevice("invoke")
peek: Any = OnDevice("peek")
poke: Any = OnDevice("poke")


def run(table: Any, stamps: Any, clock: int, reading: Any, limit_ns: int) -> tuple[int, int]:
    """Stamps the time before the first step and after each. Returns a step that failed and its status, or (0, 0).

    `clock` is the address of clock_gettime, and `reading` room for its answer. No wait outlasts `limit_ns`.
    """

    def now() -> Any:
        invoke(clock, (_CLOCK_MONOTONIC, reading.ctypes.data))
        return reading[0] * 1_000_000_000 + reading[1]

    skip = False
    stamps[0] = now()
    for at in range(len(table)):
        row = table[at]
        operation, address, status = row[0], row[1], 0
        if skip:
            skip = False
        elif operation == STORE:
            poke(address, row[2])
        elif operation == ONLY_IF:
            skip = peek(address) != row[2]
        elif operation == PAUSE:
            while now() - stamps[at] < min(row[2], limit_ns):
                pass
        else:
            operands = row[2], row[3], row[4], row[5], row[6], row[7], row[8], row[9], row[10], row[11], row[12]
            while True:
                status = (0 if peek(address) else NOT_READY) if operation == AWAIT else invoke(address, operands)
                if status != NOT_READY or operation == CALL:
                    break
                if now() - stamps[at] > limit_ns:
                    return at, TIMED_OUT
        if status:
            return at, status
        stamps[at + 1] = now()
    return 0, 0
