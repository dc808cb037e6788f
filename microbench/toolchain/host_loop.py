"""A CPU loop that executes a table of steps. Numba compiles it, so that no interpreter runs between the steps."""

from typing import Any

from microbench.toolchain.source import OnDevice

MAX_ARGUMENTS = 11  # as many as cuLaunchKernel takes
WIDTH = 2 + MAX_ARGUMENTS  # a row is an operation, the address of a function or of a word, and the operands
CALL, POLL, AWAIT, STORE, ONLY_IF, PAUSE = range(6)
NOT_READY = 600  # CUDA_ERROR_NOT_READY
TIMED_OUT = -1
_CLOCK_MONOTONIC = 1

invoke: Any = OnDevice("invoke")
peek: Any = OnDevice("peek")
poke: Any = OnDevice("poke")


def run(table: Any, timestamps: Any, clock: int, timespec: Any, limit_ns: int) -> tuple[int, int]:
    """Execute the steps, and record a timestamp before the first and after each.

    Return the index and status of the step that failed, or (0, 0). `clock` is the address of clock_gettime, and
    `timespec` is the buffer for its result. No wait lasts longer than `limit_ns`.
    """

    def now() -> Any:
        invoke(clock, (_CLOCK_MONOTONIC, timespec.ctypes.data))
        return timespec[0] * 1_000_000_000 + timespec[1]

    skip = False
    timestamps[0] = now()
    for step in range(len(table)):
        row = table[step]
        operation, address, status = row[0], row[1], 0
        if skip:
            skip = False
        elif operation == STORE:
            poke(address, row[2])
        elif operation == ONLY_IF:
            skip = peek(address) != row[2]
        elif operation == PAUSE:
            while now() - timestamps[step] < min(row[2], limit_ns):
                pass
        else:
            operands = row[2], row[3], row[4], row[5], row[6], row[7], row[8], row[9], row[10], row[11], row[12]
            while True:
                if operation != AWAIT:
                    status = invoke(address, operands)
                elif peek(address):
                    status = 0
                else:
                    status = NOT_READY
                if status != NOT_READY or operation == CALL:
                    break
                if now() - timestamps[step] > limit_ns:
                    return step, TIMED_OUT
        if status:
            return step, status
        timestamps[step + 1] = now()
    return 0, 0
