"""Timing on a card inside the user's process. Unlike `Gpu`, it changes no allocator, stream or CPU affinity."""

import contextlib
import functools
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from microbench.core.device import Device
from microbench.core.errors import MicrobenchError
from microbench.gpu import driver
from microbench.gpu.card import SUPPORT, Gpu
from microbench.gpu.guard import AllocationGuard
from microbench.gpu.module import Module
from microbench.gpu.telemetry import Telemetry
from microbench.gpu.timers import SPAN_WORDS, EventClock, Spans

Work = Callable[[], object]


def current_device() -> Device:
    """Describe CuPy's current device. Raise `NoCardError` if there is none."""
    return _describe_once(_current_index())


def current_card() -> "InProcessDevice":
    return _open_once(_current_index())


def _current_index() -> int:
    driver.bindings()
    return int(Gpu.import_libraries().cuda.Device().id)


class InProcessDevice:
    """The timers of a card in the user's process. Its work goes to CuPy's current stream."""

    def __init__(self, index: int) -> None:
        self._cupy = Gpu.import_libraries()
        self.device = _describe_once(index)
        self.conditions = Telemetry(driver.card_uuid(index)).read
        self._support = Module(SUPPORT, self.device.arch)
        self._event_clock = EventClock(self._support, self.device.sm_count)
        self._spin_spans = self.spans(self.device.sm_count)
        self.launch_empty_kernel = self._support.bind("nothing", 1, 1)
        self.launch_empty_kernel()
        self.synchronize()

    @contextlib.contextmanager
    def on_stream(self, stream: Any) -> Iterator[None]:
        """Make `stream` CuPy's current stream within the block. None leaves the current stream as it is."""
        streams = self._cupy.cuda.Stream
        chosen = before = self._cupy.cuda.get_current_stream()
        if stream is not None:
            external = _ExternalStream(stream)
            chosen = streams.from_external(external) if external.handle else streams.null
        try:
            with chosen:
                yield
        finally:
            before.use()  # `with` does not restore a stream that the user chose with use()

    def upload(self, values: NDArray[Any]) -> Any:
        return self._cupy.asarray(values)

    def spans(self, count: int) -> Any:
        return self._cupy.zeros(count * SPAN_WORDS, np.uint64)

    def synchronize(self) -> None:
        """Wait for all work on every stream."""
        self._cupy.cuda.runtime.deviceSynchronize()

    def spin(self, seconds: float) -> float | None:
        """Keep every SM busy for `seconds`, and return the SM clock in MHz."""
        self._support.launch("spin", self.device.sm_count, 128, self._spin_spans, int(seconds * 1e9))
        return Spans.from_words(self._spin_spans.get()).clock_mhz

    def l2_flusher(self) -> Work:
        """Return a function like `Gpu.flush_l2`. Its memory is outside CuPy's pool, and is freed with it."""
        cuda, words = self._cupy.cuda, self.device.l2_bytes
        grid = (8 * self.device.sm_count, 256)
        guard = AllocationGuard(lambda: int(cuda.runtime.memGetInfo()[0]), integrated=self.device.shares_host_memory)
        guard.admit_device(4 * words)
        scratch = self._cupy.ndarray(words, np.uint32, cuda.MemoryPointer(cuda.Memory(4 * words), 0))
        self._support.launch("fill_random", *grid, scratch, words, 0)
        return self._support.bind("checksum", *grid, scratch, words, self._cupy.zeros(1, np.uint32))

    def device_seconds(self, work: Work) -> tuple[float, float | None]:
        """Time `work` with events, and return the seconds and the SM clock in MHz."""
        return self._event_clock.time(work)

    def host_seconds(self, work: Work) -> tuple[float, float | None]:
        """Time `work` on the host, and return the seconds and the SM clock in MHz."""
        self.synchronize()
        began = time.perf_counter()
        work()
        self.synchronize()
        return time.perf_counter() - began, self.spin(100e-6)

    def overhang_seconds(self, work: Work) -> float:
        """Run `work`, and return how long other streams stay busy after the current stream is done."""
        work()
        self.launch_empty_kernel()  # like the timer's last event, this makes the default stream wait for the others
        self._cupy.cuda.get_current_stream().synchronize()
        began = time.perf_counter()
        self.synchronize()
        return time.perf_counter() - began


class _ExternalStream:
    """Adapts a stream of CuPy, Numba, PyTorch or cuda-core, or a raw handle, to the CUDA stream protocol."""

    def __init__(self, stream: Any) -> None:
        self._kept = stream
        if hasattr(stream, "__cuda_stream__"):
            stream = stream.__cuda_stream__()[1]
        self.handle = getattr(stream, "cuda_stream", stream)
        if not isinstance(self.handle, int) or isinstance(self.handle, bool) or self.handle < 0:
            raise MicrobenchError(f"{stream!r} is not a stream. Pass a CuPy, Numba or PyTorch stream, or its handle.")

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.handle


_describe_once = functools.cache(driver.describe)
_open_once = functools.cache(InProcessDevice)
