"""Driver calls with no interpreter between them, each timed on the host's clock.

A `Step` is a prepared call. `script` turns a list of steps into one function, which runs them in a compiled loop.
"""

import contextlib
import ctypes
import functools
import gc
import time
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
_STREAM_NON_BLOCKING = 1
_EVENT_BLOCKING_SYNC, _EVENT_DISABLE_TIMING = 1, 2


class StepError(MicrobenchError):
    """A step of a script failed, or a poll timed out after 2 s.

    Args:
        step: A description of the step.
        status: The CUDA error code, or -1 for a timeout. It is also an attribute.
    """

    def __init__(self, step: str, status: int) -> None:
        super().__init__(step, status)
        self.status = status

    def __str__(self) -> str:
        if self.status == host_loop.TIMED_OUT:
            return f"{self.args[0]} took over {WAIT_LIMIT_NS / 1e9:g} s. Check that the card is idle."
        return f"{self.args[0]} gave CUDA error {self.status}. Check its arguments, and run `microbench doctor`."


@dataclass(frozen=True, eq=False)
class Step:
    """A prepared call for `script`. Calling a step runs it alone.

    Attributes:
        name: What error messages call the step.
        row: The operation and its operands, as the compiled loop reads them.
        kept: The objects that the row's addresses point into, which must stay alive.
    """

    name: str
    row: tuple[int, ...]
    kept: object = None

    def __call__(self) -> None:
        script([self])()


def script(calls: Sequence[Call]) -> Script:
    """Return a function that makes the calls, and returns `time.monotonic_ns()` before the first and after each.

    Args:
        calls: Either steps, which run in a compiled loop, or Python functions, which run in a Python loop with the
            garbage collector disabled. A mixture raises `MicrobenchError`.

    Example:
        >>> timestamps = native.script([native.pause(1000), native.pause(2000)])()
        >>> len(timestamps)
        3
    """
    steps = [call for call in calls if isinstance(call, Step)]
    if not steps:
        return functools.partial(_run_in_python, list(calls))
    if len(steps) < len(calls):
        raise MicrobenchError("A script mixes native steps with Python functions. Make a separate script for each.")
    table = np.array([step.row + (0,) * (host_loop.WIDTH - len(step.row)) for step in steps], np.int64)
    loop = numba_backend.compile_host(host_loop.run)
    clock, timespec = _entry_point("clock_gettime", None), np.zeros(2, np.int64)
    loop(table[:0], np.empty(1, np.int64), clock, timespec, WAIT_LIMIT_NS)  # compiles the loop before any timing

    def run() -> NDArray[np.int64]:
        timestamps = np.empty(len(steps) + 1, np.int64)
        failed_index, status = loop(table, timestamps, clock, timespec, WAIT_LIMIT_NS)
        if status:
            raise StepError(f"Step {failed_index + 1} of {len(steps)}, {steps[failed_index].name},", status)
        return timestamps

    return run


@contextlib.contextmanager
def gc_disabled() -> Iterator[None]:
    """Disable Python's garbage collector within a block, so that no collection interrupts a timing.

    Example:
        with native.gc_disabled():
            seconds = gpu.wall_seconds(work)
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _run_in_python(calls: Sequence[Call]) -> NDArray[np.int64]:
    now, timestamps = time.monotonic_ns, []
    with gc_disabled():
        timestamps.append(now())
        for call in calls:
            call()
            timestamps.append(now())
    return np.array(timestamps)


def driver_step(function: str, *arguments: Any, kept: object = None, operation: int = host_loop.CALL) -> Step:
    """Return a step that calls a function of libcuda. A driver that lacks the function skips the point.

    Args:
        function: The function's exported name.
        *arguments: Its arguments, which must all be integers, handles or addresses.
        kept: The objects that the arguments refer to, which must stay alive.
        operation: `host_loop.CALL` calls it once. `host_loop.POLL` repeats it while it returns "not ready".

    Example:
        query = native.driver_step("cuStreamQuery", stream.handle, kept=stream)
    """
    return Step(function, (operation, _entry_point(function), *map(int, arguments)), kept)


@functools.cache
def _entry_point(function: str, library: str | None = "libcuda.so.1") -> int:
    """Return the address of a C function. The library `None` is this process, which includes the C library."""
    try:
        return ctypes.cast(getattr(ctypes.CDLL(library), function), ctypes.c_void_p).value or 0
    except AttributeError:
        raise SkipError(f"this driver lacks {function}") from None


def store(word: NDArray[np.uint32], value: int) -> Step:
    """Return a step that writes one word of host memory.

    Args:
        word: A host array, whose first element is written.
        value: The value to write.

    Example:
        ring = native.script([native.store(doorbell.host, 1), native.until_set(answer.host)])
    """
    return Step("a store", (host_loop.STORE, word.ctypes.data, value), word)


def until_set(word: NDArray[np.uint32]) -> Step:
    """Return a step that polls one word of host memory until it is nonzero, for at most 2 s.

    Args:
        word: A host array, whose first element is polled.

    Example:
        run = native.script([launcher.call(1, 1, answer.device), native.until_set(answer.host)])
    """
    return Step("the wait for a word", (host_loop.AWAIT, word.ctypes.data), word)


def only_if(word: NDArray[np.uint32], value: int, step: Step) -> list[Step]:
    """Return steps that run `step` only if a word of host memory holds `value` at that moment.

    Args:
        word: A host array, whose first element is compared.
        value: The value to compare it with.
        step: The step to run or to skip.

    Example:
        run = native.script([native.until_set(vote.host), *native.only_if(vote.host, 1, launch)])
    """
    return [Step("a comparison", (host_loop.ONLY_IF, word.ctypes.data, value), word), step]


def pause(nanoseconds: int) -> Step:
    """Return a step that spins on the CPU.

    Args:
        nanoseconds: How long it spins.

    Example:
        run = native.script([launch, native.pause(5000), launch])
    """
    return Step("a pause", (host_loop.PAUSE, 0, nanoseconds))


def synchronize_context() -> Step:
    """Return a step that calls cuCtxSynchronize.

    Example:
        run = native.script([launch, native.synchronize_context()])
    """
    return driver_step("cuCtxSynchronize")


class Event:
    """A CUDA event, whose methods return steps.

    Args:
        timing: Whether the event records a time.
        blocking: Whether a wait for the event sleeps instead of spinning.

    Example:
        event = native.Event()
        run = native.script([launch, native.Stream.main().record(event), event.synchronize()])
    """

    def __init__(self, *, timing: bool = False, blocking: bool = False) -> None:
        flags = (_EVENT_BLOCKING_SYNC if blocking else 0) | (0 if timing else _EVENT_DISABLE_TIMING)
        self.handle = int(driver.call("cuEventCreate", flags))
        driver.release_with(self, "cuEventDestroy", self.handle)

    def synchronize(self) -> Step:
        """Return a step that calls cuEventSynchronize."""
        return driver_step("cuEventSynchronize", self.handle, kept=self)

    def poll(self) -> Step:
        """Return a step that calls cuEventQuery until the event is complete."""
        return driver_step("cuEventQuery", self.handle, kept=self, operation=host_loop.POLL)

    def since(self, earlier: Self, milliseconds: NDArray[np.float32]) -> Step:
        """Return a step that writes the time since an earlier event into `milliseconds[0]`. Both must be complete."""
        arguments = milliseconds.ctypes.data, earlier.handle, self.handle
        return driver_step("cuEventElapsedTime", *arguments, kept=(self, earlier, milliseconds))


class Stream:
    """A CUDA stream, whose methods return steps.

    Args:
        handle: The handle of an existing stream. By default, a new non-blocking stream is created.

    Example:
        side = native.Stream()
        run = native.script([launcher.call(1, 32, array, stream=side), side.synchronize()])
    """

    def __init__(self, handle: int | None = None) -> None:
        self.handle = int(driver.call("cuStreamCreate", _STREAM_NON_BLOCKING)) if handle is None else handle
        if handle is None:
            driver.release_with(self, "cuStreamDestroy", self.handle)

    @classmethod
    def main(cls) -> Self:
        """Return the main stream, which all other work on the open card goes to."""
        import cupy

        return cls(cupy.cuda.get_current_stream().ptr)

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.handle

    def synchronize(self) -> Step:
        """Return a step that calls cuStreamSynchronize."""
        return driver_step("cuStreamSynchronize", self.handle, kept=self)

    def poll(self) -> Step:
        """Return a step that calls cuStreamQuery until the stream is idle."""
        return driver_step("cuStreamQuery", self.handle, kept=self, operation=host_loop.POLL)

    def record(self, event: Event) -> Step:
        """Return a step that records an event in this stream."""
        return driver_step("cuEventRecord", event.handle, self.handle, kept=(self, event))

    def wait(self, event: Event) -> Step:
        """Return a step that makes this stream's later work wait for an event.

        Args:
            event: The event to wait for.
        """
        return driver_step("cuStreamWaitEvent", self.handle, event.handle, 0, kept=(self, event))

    def after(self, other: Self) -> list[Step]:
        """Return steps that make this stream's later work wait for another stream's earlier work.

        Args:
            other: The stream to wait for.
        """
        if other.handle == self.handle:
            return []
        event = Event()
        return [other.record(event), self.wait(event)]

    def fetch(self, target: NDArray[Any], source: Any) -> Step:
        """Return a step that queues a copy from a device array to a NumPy array of the same size."""
        if target.nbytes != source.nbytes:
            raise ValueError(f"cannot copy {source.nbytes} bytes into {target.nbytes}")
        arguments = target.ctypes.data, source.data.ptr, source.nbytes, self.handle
        return driver_step("cuMemcpyDtoHAsync_v2", *arguments, kept=(self, target, source))
