"""Captures each kernel that a call launches on a card.

CUPTI calls back before and after each launch. Before it, sampled blocks are emulated on the card's memory as it is
then. After it, their output is compared with the card's. So the call runs once, and nothing has to be restored.
"""

import bisect
import contextlib
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator

import numpy as np

from microbench.core.device import Device
from microbench.core.errors import MicrobenchError
from microbench.gpu import allocations, cupti, driver, launch_calls
from microbench.gpu.allocations import Pools, Span
from microbench.gpu.in_process import InProcessDevice
from microbench.gpu.launch_calls import KernelCall
from microbench.kernels.capture import Capture, KernelRecord
from microbench.kernels.cubin_module import CubinModule, with_source_lines
from microbench.kernels.emulation import Emulation, emulate, withhold
from microbench.kernels.launch import Launch, MachineCode, require_no_cluster
from microbench.kernels.memory import GlobalMemory, Region
from microbench.kernels.occupancy import launch_fault
from microbench.toolchain.demangle import demangle

MAX_REPEATS = 16  # of one kernel with one launch shape
_ALIGNMENT = 256  # of every allocation
_WAKE_S = 0.02  # the GPU has idled during the emulation
_PATIENCE_S = 2  # for a kernel that seems to wait for another


class Recorder:
    """Records one call. `wanted` is a part of the names of the kernels to explain."""

    def __init__(self, card: InProcessDevice, device: Device, wanted: str, all_blocks: bool, limit: int) -> None:
        self._card, self._device, self._wanted = card, device, wanted
        self._all_blocks, self._limit = all_blocks, limit
        self._context = int(driver.call("cuCtxGetCurrent"))
        self._pools = Pools([])
        self._pool_state: object = None
        self._modules: dict[bytes, CubinModule] = {}
        self._code: dict[tuple[bytes, str], MachineCode] = {}
        self._repeats: Counter[object] = Counter()
        self._launches: dict[int, Emulation] = {}  # by correlation id
        self._skipped: set[int] = set()
        self._memory: GlobalMemory | None = None  # of the launch that is under way
        self._waiting_stream: int | None = None
        self._interrupt: BaseException | None = None
        # A launch from another thread waits from the start of this one to its end, and the recorder's own pass through.
        self._lock = threading.RLock()
        self._inside = False
        try:
            self._flush_l2: Callable[[], object] | None = card.l2_flusher()
        except MicrobenchError:
            self._flush_l2 = None

    def record(self, call: Callable[[], object]) -> list[Emulation]:
        failure = None
        with cupti.recording(self._on_call, launch_calls.LAUNCH_CALLS) as recorded:
            with self._own_work():
                self._card.launch_empty_kernel()  # shows which stream is the recorder's
            try:
                call()
                self._card.synchronize()
            except Exception as error:
                failure = error
        self._flush_l2 = None
        if self._interrupt:
            raise self._interrupt
        if failure:
            for emulation in self._launches.values():
                for problem in emulation.problems:
                    failure.add_note(f"In {emulation.capture.record.name}: {problem}")
            raise failure
        return self._with_times([activity for activity in recorded.activities if activity.kind == "kernel"])

    def _with_times(self, kernels: list[cupti.Activity]) -> list[Emulation]:
        """Give each launch its time, and add the kernels that ran without a launch call of their own."""
        own_stream = min(kernels, key=lambda kernel: kernel.correlation).stream if kernels else None
        found = [(correlation, 0, emulation) for correlation, emulation in self._launches.items()]
        for kernel in kernels:
            if kernel.stream == own_stream or kernel.correlation in self._skipped or self._wanted not in kernel.name:
                continue
            emulation = self._launches.get(kernel.correlation)
            if emulation is None or emulation.capture.record.measured_us is not None:
                reason = (
                    "A CUDA graph or another kernel launched it. Explain the code that the graph was captured from."
                )
                emulation = _unexplained(KernelRecord(name=kernel.name, cold_l2=False), reason)
                found.append((kernel.correlation, kernel.start_ns, emulation))
            emulation.capture.record.measured_us = (kernel.end_ns - kernel.start_ns) / 1000
        return [emulation for *_, emulation in sorted(found, key=lambda entry: entry[:2])]

    @contextlib.contextmanager
    def _own_work(self) -> Iterator[None]:
        with self._lock:
            before, self._inside = self._inside, True
            try:
                with self._card.on_private_stream():
                    yield
            finally:
                self._inside = before

    def _on_call(self, call: cupti.DriverCall) -> None:
        if call.status is None:
            self._lock.acquire()
        nested, self._inside = self._inside, True
        try:
            if not nested and not self._interrupt:
                (self._before if call.status is None else self._after)(call)
        except BaseException as error:  # nothing can be raised through the driver, so it waits for the call to end
            self._interrupt = error
        finally:
            self._inside = nested
            if call.status is not None:
                self._lock.release()

    def _before(self, call: cupti.DriverCall) -> None:
        arguments = KernelCall.read(call)
        try:
            symbol, module = launch_calls.function_of(arguments.function)
        except MicrobenchError:  # the launch is about to fail too
            return
        record = KernelRecord(name=demangle(symbol), grid=arguments.grid, block=arguments.block, cold_l2=False)
        record.dynamic_shared_bytes = arguments.shared_bytes
        if self._wanted not in record.name:
            self._skipped.add(call.correlation)
            return
        try:
            self._require_capturable(arguments, (symbol, module, arguments.grid, arguments.block))
            self._card.synchronize()
            try:
                require_no_cluster(arguments.cluster_blocks or launch_calls.required_cluster_blocks(arguments.function))
                launch = self._launch(arguments, symbol, module)
                emulation = emulate(record, launch, self._device, self._all_blocks, self._limit)
                self._memory = launch.memory
            except MicrobenchError as error:
                emulation = _unexplained(record, str(error))
            self._prepare_timing(record)
        except (MicrobenchError, RuntimeError) as error:  # CuPy raises the latter once an earlier kernel has faulted
            emulation = _unexplained(record, str(error))
        self._launches[call.correlation] = emulation
        if emulation.never_ends:
            self._waiting_stream = arguments.stream

    def _require_capturable(self, arguments: KernelCall, identity: object) -> None:
        if int(driver.call("cuCtxGetCurrent")) != self._context:
            raise MicrobenchError("It runs on another GPU or context. Make that the current one, and explain it again.")
        if arguments.is_being_captured:
            raise MicrobenchError("It was only added to a CUDA graph. Explain the same call outside graph capture.")
        if self._waiting_stream is not None:
            deadline = time.monotonic() + _PATIENCE_S
            while driver.bindings().cuStreamQuery(self._waiting_stream)[0]:
                if time.monotonic() > deadline:
                    raise MicrobenchError("An earlier kernel is still running, and may be waiting for this one.")
                time.sleep(0.001)
            self._waiting_stream = None
        self._repeats[identity] += 1
        if self._repeats[identity] > MAX_REPEATS:
            raise MicrobenchError(f"Only the first {MAX_REPEATS} launches of a kernel with one shape are explained.")

    def _launch(self, arguments: KernelCall, symbol: str, module_handle: int) -> Launch:
        cubin = launch_calls.cubin_of(module_handle, symbol)
        if cubin not in self._modules:
            self._modules[cubin] = CubinModule(cubin)
        module = self._modules[cubin]
        # The call may have made CuPy arrays or kernels since its last launch. Looking for them takes a while.
        if (cubin, symbol) not in self._code or self._pool_state != self._card.pool_state():
            arrays, cupy_kernels = self._card.users_objects()
            self._pools, self._pool_state = Pools(arrays), self._card.pool_state()
            if (cubin, symbol) not in self._code:
                self._code[cubin, symbol] = with_source_lines(module.machine_code(symbol), cupy_kernels)

        def find_variable(name: str) -> Region | None:
            found = allocations.variable_in(module_handle, name)
            return found and Region(*found, demangle(name), allocations.read_device)

        constants, variables = module.link(symbol, find_variable)
        spans = sorted([*self._pools.spans(), *(Span(region.start, region.end, region.end) for region in variables)])
        memory = GlobalMemory(variables, lambda start, end: self._regions(spans, start, end))
        shape = arguments.grid, arguments.block, arguments.shared_bytes
        parameters = arguments.parameters(module.parameters(symbol))
        launch = Launch(self._code[cubin, symbol], *shape, parameters, constants, memory)
        if fault := launch_fault(launch, self._device):
            raise MicrobenchError(fault)
        return launch

    def _regions(self, spans: list[Span], start: int, end: int) -> Iterator[Region]:
        """Yield the arrays that overlap a range, or the parts of allocations where arrays are not known."""
        while start < end:
            index = bisect.bisect_right(spans, start, key=lambda span: span.start)
            below = spans[index - 1] if index else Span(0, 0, 0)
            if start < below.end:
                yield Region(below.start, below.used_end, "", allocations.read_device)
                start = below.end
            elif allocation := allocations.allocation_at(start):
                start = min(allocation[1], spans[index].start) if index < len(spans) else allocation[1]
                yield Region(max(allocation[0], below.end), start, "", allocations.read_device)
            elif self._device.pageable_access and launch_calls.read_host(start, 1):  # kernels can use malloc's memory
                yield Region(start, end, "", lambda *piece: np.frombuffer(launch_calls.read_host(*piece), np.uint8))
                return
            else:
                start = (start // _ALIGNMENT + 1) * _ALIGNMENT

    def _prepare_timing(self, record: KernelRecord) -> None:
        """Let the kernel run alone, at full clocks, from an empty L2, which is what its DRAM bytes assume."""
        with self._own_work():
            self._card.spin(_WAKE_S)
            if self._flush_l2:
                self._flush_l2()
                record.cold_l2 = True
        self._card.synchronize()

    def _after(self, call: cupti.DriverCall) -> None:
        emulation = self._launches.get(call.correlation)
        if call.status:  # the launch failed, and its caller will say so
            self._launches.pop(call.correlation, None)
        elif emulation and emulation.output and self._memory:
            output, emulation.output = emulation.output, None
            with contextlib.suppress(MicrobenchError, RuntimeError):  # if the kernel faulted, the call will raise
                self._card.synchronize()
                proof = emulation.capture.record.proof = output.compare(self._memory)
                if proof.status == "differs":
                    withhold(emulation)


def _unexplained(record: KernelRecord, reason: str) -> Emulation:
    record.reason = reason
    return Emulation(Capture(record), reason)
