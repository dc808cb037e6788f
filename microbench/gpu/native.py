"""Driver calls with no interpreter between them, each timed by the host's clock.

A `Step` is a prepared call. `script` turns a list of steps into one function, which a compiled loop works through.
"""

import contextlib
import ctypes
import functools
import gc
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from microbench.core.errors import MicrobenchError, SkipError
from microbench.gpu import driver
from microbench.toolchain import host_loop, numba_backend

Call: TypeAlias = Callable[[], object]
Script: TypeAlias = Callable[[], NDArray[np.int64]]

WAIT_LIMIT_NS = 2_000_000_000
_NON_BLOCKING = 1
_BLOCKING_WAIT, _NO_TIMING = 1, 2


class StepError(MicrobenchError):
    def __init__(self, step: str, status: int) -> None:
        super().__init__(step, status)
        self.status = status

    def __str__(self) -> str:
        if self.status == host_loop.TIMED_OUT:
            return f"{self.args[0]} took over {WAIT_LIMIT_NS / 1e9:g} s. Check that the card is idle."
        return f"{self.args[0]} gave CUDA error {self.status}. Check its arguments, and run `microbench doctor`."


@dataclass(frozen=True, eq=False)
class Step:
    name: str
    row: tuple[int, ...]
    kept: object = None  # whatever the row's addresses point into

    def __call__(self) -> None:
        script([self])()


def script(calls: Sequence[Call]) -> Script:
    """A function that makes the calls, and returns `time.monotonic_ns()` before the first and after each.

    Steps run in the compiled loop. Other functions run in a Python loop, with the garbage collector off.
    """
    steps = [call for call in calls if isinstance(call, Step)]
    if not steps:
        return functools.partial(_interpreted, list(calls))
    if len(steps) < len(calls):
        raise MicrobenchError("A script mixes native steps with Python functions. Make a script of each.")
    table = np.array([step.row + (0,) * (host_loop.WIDTH - len(step.row)) for step in steps], np.int64)
    loop, reading, clock = numba_backend.compile_host(host_loop.run), np.zeros(2, np.int64), _clock()
    loop(table[:0], np.empty(1, np.int64), clock, reading, WAIT_LIMIT_NS)  # compiles it before any timing

    def run() -> NDArray[np.int64]:
        stamps = np.empty(len(steps) + 1, np.int64)
        at, status = loop(table, stamps, clock, reading, WAIT_LIMIT_NS)
        if status:
            raise StepError(f"Step {at + 1} of {len(steps)}, {steps[at].name},", status)
        return stamps

    return run


@contextlib.contextmanager
def collector_off() -> Iterator[None]:
    collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if collecting:
            gc.enable()


def _interpreted(calls: Sequence[Call]) -> NDArray[np.int64]:
    now, stamps = time.monotonic_ns, []
    with collector_off():
        stamps.append(now())
        for call in calls:
            call()
            stamps.append(now())
    return np.array(stamps)


def address_of(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0


@functools.cache
def _clock() -> int:
    return address_of(ctypes.CDLL(None).clock_gettime)


def driver_step(function: str, *arguments: Any, kept: object = None, operation: int = host_loop.CALL) -> Step:
    """A call of libcuda, whose arguments are all whole numbers, handles or addresses."""
    return Step(function, (operation, _entry_point(function), *map(int, arguments)), kept)


@functools.cache
def _entry_point(function: str) -> int:
    try:
        return address_of(getattr(ctypes.CDLL("libcuda.so.1"), function))
    except AttributeError:
        raise SkipError(f"this driver lacks {function}") from None


def store(word: NDArray[np.uint32], value: int) -> Step:
    """Writes the first word of a host array."""
    return Step("a store", (host_loop.STORE, word.ctypes.data, value), word)


def until_set(word: NDArray[np.uint32]) -> Step:
    """Polls the first word of a host array until it is not zero."""
    return Step("the wait for a word", (host_loop.AWAIT, word.ctypes.data), word)


def only_if(word: NDArray[np.uint32], value: int, step: Step) -> list[Step]:
    """Takes the step if the first word of a host array then holds the value."""
    return [Step("a comparison", (host_loop.ONLY_IF, word.ctypes.data, value), word), step]


def pause(nanoseconds: int) -> Step:
    """Spins for so long."""
    return Step("a pause", (host_loop.PAUSE, 0, nanoseconds))


def synchronize_context() -> Step:
    return driver_step("cuCtxSynchronize")


def release_with(owner: object, function: str, handle: Any) -> None:
    weakref.finalize(owner, getattr(driver.bindings(), function), handle).atexit = False


class Event:
    def __init__(self, *, timing: bool = False, blocking: bool = False) -> None:
        """A wait for a `blocking` event sleeps, where others spin."""
        self.handle = int(driver.call("cuEventCreate", _BLOCKING_WAIT * blocking + _NO_TIMING * (not timing)))
        release_with(self, "cuEventDestroy", self.handle)

    def synchronize(self) -> Step:
        return driver_step("cuEventSynchronize", self.handle, kept=self)

    def poll(self) -> Step:
        return driver_step("cuEventQuery", self.handle, kept=self, operation=host_loop.POLL)

    def since(self, earlier: Self, milliseconds: NDArray[np.float32]) -> Step:
        arguments = milliseconds.ctypes.data, earlier.handle, self.handle
        return driver_step("cuEventElapsedTime", *arguments, kept=(self, earlier, milliseconds))


class Stream:
    def __init__(self, handle: int | None = None) -> None:
        """A new stream, or the one with this handle."""
        self.handle = int(driver.call("cuStreamCreate", _NON_BLOCKING)) if handle is None else handle
        if handle is None:
            release_with(self, "cuStreamDestroy", self.handle)

    @classmethod
    def main(cls) -> Self:
        """The stream that all other work of the open card goes to."""
        import cupy

        return cls(cupy.cuda.get_current_stream().ptr)

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.handle

    def synchronize(self) -> Step:
        return driver_step("cuStreamSynchronize", self.handle, kept=self)

    def poll(self) -> Step:
        return driver_step("cuStreamQuery", self.handle, kept=self, operation=host_loop.POLL)

    def record(self, event: Event) -> Step:
        return driver_step("cuEventRecord", event.handle, self.handle, kept=(self, event))

    def wait(self, event: Event) -> Step:
        return driver_step("cuStreamWaitEvent", self.handle, event.handle, 0, kept=(self, event))

    def after(self, other: Self) -> list[Step]:
        """Makes this stream's later work wait for the other's earlier work."""
        return [] if other.handle == self.handle else [other.record(event := Event()), self.wait(event)]

    def fetch(self, target: NDArray[Any], source: Any) -> Step:
        """Copies a device array to the host."""
        if target.nbytes != source.nbytes:
            raise ValueError(f"cannot copy {source.nbytes} bytes into {target.nbytes}")
        arguments = target.ctypes.data, source.data.ptr, source.nbytes, self.handle
        return driver_step("cuMemcpyDtoHAsync_v2", *arguments, kept=(self, target, source))
