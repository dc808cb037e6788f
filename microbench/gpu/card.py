"""An open card: everything that a probe's `measure` may ask of the GPU."""

import contextlib
import gc
import math
import platform
import time
import zlib
from collections.abc import Callable, Hashable, Iterator, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import DTypeLike, NDArray

from microbench.core.errors import MicrobenchError, SkipError
from microbench.core.version import __version__
from microbench.gpu import cublas, data, driver, graphs, host, memory, native, sustained, transfers
from microbench.gpu.clocks import BothClocks, ClockBridge
from microbench.gpu.guard import AllocationGuard
from microbench.gpu.module import Module
from microbench.gpu.telemetry import Telemetry
from microbench.gpu.timers import SPAN_WORDS, EventClock, Spans
from microbench.toolchain.nvrtc import INSTALL_HINT
from microbench.toolchain.source import Code, Cuda

SUPPORT = Cuda(Path(__file__).with_name("support.cu"))
_PACKAGES = ("numpy", "numba", "numba-cuda", "cuda-bindings", "cuda-core", "nvidia-cublas", "nvidia-cublas-cu12")
_OUT_OF_MEMORY = 2  # cudaErrorMemoryAllocation
_LINK_LOAD_NS = 20_000_000
T = TypeVar("T")


class Gpu:
    """Device arrays are CuPy arrays, and all work goes to one stream unless `at_once` spreads it."""

    visible_devices = staticmethod(driver.visible_devices)
    card_uuid = staticmethod(driver.card_uuid)
    use_of = staticmethod(driver.use_of)

    @staticmethod
    def import_libraries() -> Any:
        """Returns CuPy. The card is not touched."""
        try:
            import cupy
            from cuda.bindings import driver as _  # noqa: F401
        except ImportError as error:
            raise MicrobenchError(f"CuPy or cuda-bindings cannot be imported ({error}). {INSTALL_HINT}") from None
        return cupy

    def __init__(self, index: int = 0) -> None:
        self.opening_s: dict[str, float] = {}  # of the driver, the context and the first kernel; for a new process
        with self._opening("driver"):
            driver.bindings()
        self.device = driver.describe(index)
        driver.topology(index).bind()  # before any host memory is allocated
        self._cupy = cupy = self.import_libraries()
        self._index = index
        with self._opening("context"):
            cupy.cuda.Device(index).use()
            self.stream = cupy.cuda.Stream()
        cupy.cuda.set_allocator(None)  # no pool: what a probe frees goes straight back to the card
        self.stream.__enter__()  # after use(), leaving any `with` block of a stream would end on the default one
        self.rng = np.random.default_rng(0)
        self._telemetry = Telemetry(driver.card_uuid(index))
        self._guard = AllocationGuard(self.free_bytes, integrated=self.device.shares_host_memory)
        self._support = self.load(SUPPORT)
        self._spin_spans = self.empty(self.device.sm_count * SPAN_WORDS, np.uint64)
        with self._opening("first_kernel"):
            self.hold(0)
            self.synchronize()
        self._event_clock = EventClock(self._support, self.device.sm_count)
        self._full_grid = (8 * self.device.sm_count, 256)
        self._checksum = self.zeros(1, np.uint32)
        self._longest_gap_ns = self.zeros(1, np.uint64)
        self._kept: dict[Hashable, Any] = {}
        self._sample_clock_mhz: float | None = None

    @contextlib.contextmanager
    def _opening(self, stage: str) -> Iterator[None]:
        began = time.perf_counter()
        yield
        self.opening_s[stage] = time.perf_counter() - began

    # Memory

    def free_bytes(self) -> int:
        free = int(self._cupy.cuda.runtime.memGetInfo()[0])
        return int(min(free, host.available_bytes())) if self.device.shares_host_memory else free

    def empty(self, shape: int | tuple[int, ...], dtype: DTypeLike) -> Any:
        self._guard.admit_plain(math.prod(shape if isinstance(shape, tuple) else (shape,)) * np.dtype(dtype).itemsize)
        try:
            return self._cupy.empty(shape, dtype)
        except self._cupy.cuda.runtime.CUDARuntimeError as error:
            if error.status != _OUT_OF_MEMORY:
                raise
            raise SkipError("The card ran out of memory. Stop other work on it, or choose smaller sizes.") from None

    def zeros(self, shape: int | tuple[int, ...], dtype: DTypeLike) -> Any:
        array = self.empty(shape, dtype)
        self.fill_bytes(array, 0)
        return array

    def upload(self, values: NDArray[Any]) -> Any:
        array = self.empty(values.shape, values.dtype)
        array.set(np.ascontiguousarray(values))
        self.synchronize()
        return array

    def write_strided(self, target: Any, rows: NDArray[np.uint64], at: NDArray[Any] | None = None) -> None:
        """Write `rows` at the start of a wider `target`'s rows, without sending the gaps. `at` chooses the rows."""
        places = np.arange(len(target)) if at is None else at
        inside = places.min() >= 0 and places.max() < len(target)
        if len(places) != len(rows) or target.shape[1] < rows.shape[1] or not inside:
            raise ValueError(f"rows of shape {rows.shape} do not fit into {target.shape} at the places given")
        source, starts = self.upload(rows), self.upload((places * target.shape[1]).astype(np.uint64))
        self._support.launch("spread", *self._full_grid, target, source, starts, rows.size, rows.shape[1])
        self.synchronize()

    def texture(self, words: Any) -> int:
        """A handle for fetching 32-bit words by index. It lasts until the probe ends."""
        texture, runtime = self._cupy.cuda.texture, self._cupy.cuda.runtime
        channel = texture.ChannelFormatDescriptor(32, 0, 0, 0, runtime.cudaChannelFormatKindUnsigned)
        linear = texture.ResourceDescriptor(
            runtime.cudaResourceTypeLinear, arr=words, chDesc=channel, sizeInBytes=words.nbytes
        )
        made = texture.TextureObject(linear, texture.TextureDescriptor(readMode=runtime.cudaReadModeElementType))
        self._kept["texture", made.ptr] = made, words
        return int(made.ptr)

    def tensor_map(self, words: Any, shape: Sequence[int], box: Sequence[int]) -> Any:
        """A device array that describes `words` to TMA as a dense tensor. The fastest dimension comes first."""
        if math.prod(shape) != words.size:
            raise ValueError(f"{words.size} words are not a tensor of {shape}")
        return self.upload(driver.tensor_map(words.data.ptr, shape, box))

    def managed(self, count: int, dtype: DTypeLike) -> memory.SharedArray:
        return memory.managed(self._guard, count, dtype)

    def host_mapped(self, count: int, dtype: DTypeLike) -> memory.SharedArray:
        self._guard.admit_host(count * np.dtype(dtype).itemsize)
        return memory.host_mapped(count, dtype)

    def pageable(self, count: int, dtype: DTypeLike) -> NDArray[Any]:
        self._guard.admit_host(count * np.dtype(dtype).itemsize)
        return memory.pageable(count, dtype)

    registered = staticmethod(memory.registered)
    page_nodes = staticmethod(host.page_nodes)

    def system(self, count: int, dtype: DTypeLike) -> memory.SharedArray:
        """An ordinary allocation, for kernels to use. Skips the point where they cannot."""
        if not self.device.pageable_access:
            mode = self.device.unified_mode
            raise SkipError(f"kernels reach system allocations only under HMM or ATS, and the mode here is {mode}")
        return memory.system(self._guard, count, dtype)

    def allocation_seconds(self, kind: str, size: int) -> tuple[float, float]:
        """To get, and to release, "device", "managed", "pinned" or "registered" memory."""
        return memory.allocation_seconds(self._guard, kind, size)

    def prefetch(self, array: Any, *, to_host: bool = False) -> None:
        driver.prefetch(array.data.ptr, array.nbytes, None if to_host else self._index, self.stream.ptr)

    def advise(self, array: Any, advice: str, *, for_host: bool = False) -> None:
        driver.advise(array.data.ptr, array.nbytes, advice, None if for_host else self._index)

    def copy(self, target: Any, source: Any) -> None:
        """Queue the driver's own copy."""
        self.copier(target, source)()

    copier = staticmethod(transfers.copier)

    def keep(self, key: Hashable, make: Callable[[], T]) -> T:
        """Set-up that a probe's points share: made once, and released when the probe ends."""
        if key not in self._kept:
            self._kept[key] = make()
        kept: T = self._kept[key]
        return kept

    # Data

    fill_on_host = staticmethod(data.fill)

    def random_words(self, count: int, *, seed: int | None = None, into: Any = None) -> data.RandomWords:
        """From a new seed and in new device memory, unless either is given."""
        array = self.empty(count, np.uint32) if into is None else into[:count]
        seed = int(self.rng.integers(data.WORD_RANGE)) if seed is None else seed
        self.fill_random(array, seed)
        return data.RandomWords(array, seed, *data.reference_sums(count, seed))

    def fill_random(self, words: Any, seed: int) -> None:
        """Queue a kernel that writes the words of a `RandomWords.seed`."""
        self._support.launch("fill_random", *self._full_grid, words, words.size, seed)

    def normal(self, shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
        """Seeded N(0, 1) values, on the host."""
        return data.normal(self.rng, shape, dtype)

    def checksum(self, words: Any) -> int:
        """A position-weighted sum of every word, to hold against a `RandomWords.checksum`. NumPy's by the CPU."""
        if isinstance(words, np.ndarray):
            return data.checksum(words)
        self.fill_bytes(self._checksum, 0)
        self._support.launch("checksum", *self._full_grid, words, words.size, self._checksum)
        return int(self._checksum.get()[0])

    def fill_bytes(self, array: Any, byte: int) -> None:
        if isinstance(array, np.ndarray):
            data.fill(array.view(np.uint8), byte)
        else:
            array.data.memset_async(byte, array.nbytes, self.stream)

    def poison(self, array: Any) -> None:
        """Overwrite an output, so that a stale right answer cannot pass. Floats become NaN."""
        self.fill_bytes(array, 0xFF)

    def evict_l2(self) -> None:
        """Fill L2 with other, written lines: the state in which a long streaming kernel finds it."""
        scratch = self.keep("evict_l2", lambda: self.empty(self.device.l2_bytes, np.uint32))
        self.fill_random(scratch, 0)

    def flush_l2(self) -> None:
        """Read four times L2 of other words, so that L2 holds nothing of the probe's and nothing dirty."""
        scratch = self.keep("flush_l2", lambda: self.random_words(self.device.l2_bytes)).array
        self._support.launch("checksum", *self._full_grid, scratch, scratch.size, self._checksum)

    # Work and time

    def load(self, code: Code) -> Module:
        return Module(code, self.device.arch)

    def synchronize(self) -> None:
        self.stream.synchronize()

    def timer(self, work: Callable[[], object], *, warm: bool = True) -> Callable[[], float]:
        """Run `work` once, untimed, so that it compiles and loads. The returned function times it, in seconds.

        `warm=False` leaves that run out, where it would move pages. The kernels must then have run on other arrays.
        """
        if warm:
            work()
            self.synchronize()

        def seconds() -> float:
            elapsed, self._sample_clock_mhz = self._event_clock.time(work)
            return elapsed

        return seconds

    def wall_seconds(self, work: Callable[[], object]) -> float:
        """By the host's clock, from an idle stream until the work is done: for work that may block or use the CPU."""
        self.synchronize()
        began = time.perf_counter()
        work()
        self.synchronize()
        return time.perf_counter() - began

    def both_clocks(self) -> contextlib.AbstractContextManager[BothClocks]:
        """After the block, `.on_host(ns)` turns a kernel's `nanoseconds()` within it into `time.monotonic_ns()`."""
        return self.keep("clock bridge", lambda: ClockBridge(self._support)).around()

    def at_once(self, *works: Callable[[], object]) -> Callable[[], None]:
        """A function that queues each work on a stream of its own, and joins them."""
        return transfers.at_once(self.stream, works)

    def hold(self, seconds: float) -> None:
        """Queue a kernel that keeps the stream busy for so long."""
        self._support.launch("spin", 1, 1, self._spin_spans, int(seconds * 1e9))

    def link(self) -> dict[str, int]:
        return self._telemetry.link() if self.device.has_pcie_link else {}

    def sustain(self, work: Callable[[], object], seconds: float, *, rest_s: float = 0) -> Iterator[sustained.Slice]:
        """Repeat `work` without a pause for so long, after a rest. Yield a sample for each slice, while it goes on."""
        calls = sustained.calls_in_a_slice(self.timer(work)())
        queue = self.graph(lambda: [work() for _ in range(calls)])
        self.synchronize()
        time.sleep(rest_s)
        with sustained.EnergyWatch(self._telemetry.energy_joules) as watch:
            for piece in sustained.slices(self._support, self.device.sm_count, queue, calls, seconds, watch):
                self._sample_clock_mhz = piece.clock_mhz
                yield piece

    def spans(self, count: int) -> Any:
        """Room for `count` in-kernel `Span` records."""
        return self.zeros(count * SPAN_WORDS, np.uint64)

    def read_spans(self, array: Any) -> Spans:
        """Wait for the kernel, then fetch its spans and clear them for the next launch."""
        spans = Spans.from_words(array.get())
        self.fill_bytes(array, 0)
        self._sample_clock_mhz = spans.clock_mhz or self._sample_clock_mhz
        return spans

    def note_clock(self, mhz: float) -> None:
        """Give the next sample's clock, where one launch yields several samples."""
        self._sample_clock_mhz = float(mhz)

    def graph(self, work: Callable[[], object]) -> Callable[[], None]:
        """Capture what `work` queues. The returned function replays it, through CuPy."""
        executable = graphs.Graph(native.Stream(self.stream.ptr), work, relaxed=True).instantiate()
        runtime, handle, stream = self._cupy.cuda.runtime, int(executable.handle), self.stream.ptr
        runtime.graphUpload(handle, stream)

        def replay(_kept_alive: object = executable) -> None:
            runtime.graphLaunch(handle, stream)

        return replay

    def gemm(self, data_type: str, a: Any, b: Any, product: Any, *, scales: Any = None) -> Callable[[], None]:
        """A function that queues cuBLAS's `product = a @ b.T`. For FP8, `scales[:, 0]` are a's and b's factors."""
        workspace = self.keep("gemm workspace", lambda: self.empty(cublas.WORKSPACE_BYTES, np.uint8))
        return cublas.Gemm(data_type, a, b, product, workspace, self.stream.ptr, scales)

    # For the runner

    def spin(self, seconds: float) -> float | None:
        """Keep every SM busy for a while, and return their clock in MHz."""
        self._support.launch("spin", self.device.sm_count, 128, self._spin_spans, int(seconds * 1e9))
        return Spans.from_words(self._spin_spans.get()).clock_mhz

    def trained_link(self) -> dict[str, int]:
        """The `Device.pcie_current_*` fields that NVML reports, read while every SM is busy."""

        def queue_load() -> None:
            self.synchronize()
            self._support.launch("spin", self.device.sm_count, 128, self._spin_spans, _LINK_LOAD_NS)

        link = self._telemetry.trained_link(queue_load) if self.device.has_pcie_link else {}
        self.synchronize()
        return link

    def longest_gap_us(self, seconds: float) -> float:
        """The longest that one spinning thread is kept off the card in so long."""
        self._support.launch("watch", 1, 1, self._longest_gap_ns, int(seconds * 1e9))
        return int(self._longest_gap_ns.get()[0]) / 1000

    def other_processes(self) -> int | None:
        listed = self._telemetry.processes()
        return listed - 1 if listed else None  # a list without us is one that hides processes

    def conditions(self) -> dict[str, Any]:
        """The conditions of the sample just taken. If no timer saw the clock, it is read now."""
        clock_mhz, self._sample_clock_mhz = self._sample_clock_mhz, None
        return {**self._telemetry.read(), "clock_mhz": clock_mhz or self.spin(100e-6)}

    def begin_probe(self, probe_id: str, seed: int, *, oversubscribe: bool = False) -> None:
        self.stream.use()  # whatever the last probe left
        self._guard.allow_oversubscription(self.device.memory_bytes if oversubscribe else None)
        self.rng = np.random.default_rng([seed, zlib.crc32(probe_id.encode())])
        self._sample_clock_mhz = None

    def end_probe(self) -> None:
        self.synchronize()
        self._kept.clear()
        gc.collect()

    def software(self) -> dict[str, str]:
        major, minor = divmod(driver.call("cuDriverGetVersion") // 10, 100)
        versions = {"microbench": __version__, "python": platform.python_version()}
        versions |= {"cuda": f"{major}.{minor}", "cupy": self._cupy.__version__}
        for package in _PACKAGES:
            with contextlib.suppress(metadata.PackageNotFoundError):
                versions[package] = metadata.version(package)
        return versions
