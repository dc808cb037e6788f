"""One kernel, loaded and launched the way that a user of each software layer would. They are for timing the layers."""

import contextlib
import ctypes
import functools
import tempfile
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from microbench.core.errors import SkipError
from microbench.gpu import driver
from microbench.gpu.native import Call, Step, Stream, driver_step, release_with
from microbench.toolchain import numba_backend
from microbench.toolchain.binary import Binary
from microbench.toolchain.signature import bind
from microbench.toolchain.source import Numba

Shape = int | tuple[int, ...]
_SHARED_WITHOUT_ASKING = 48 * 1024


@contextlib.contextmanager
def as_file(cubin: bytes) -> Iterator[str]:
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(cubin)
        file.flush()
        yield file.name


def cupy_module(path: str) -> Any:
    import cupy

    module = cupy.RawModule(path=path)
    module.compile()  # loads it now, while the file exists
    return module


def _sides(size: Shape) -> tuple[int, ...]:
    return (*(size if isinstance(size, tuple) else (size,)), 1, 1)[:3]


def _on_device(argument: Any) -> bool:
    return hasattr(argument, "__cuda_array_interface__")


class Launcher(ABC):
    def __init__(self, binary: Binary, kernel: str) -> None:
        self._kernel, self._parameters = kernel, binary.signatures[kernel]
        began = time.perf_counter()
        self._load(binary.cubin, binary.symbol(kernel))
        self.load_s = time.perf_counter() - began

    def call(
        self, grid: Shape, block: Shape, *arguments: Any, shared_bytes: int = 0, stream: Stream | None = None
    ) -> Call:
        """Checks the arguments now. The returned function is the layer's own launch call, and nothing else."""
        if shared_bytes > _SHARED_WITHOUT_ASKING:
            self._allow_shared(shared_bytes)
        return self._call(_sides(grid), _sides(block), self._typed(arguments), shared_bytes, stream or Stream.main())

    @abstractmethod
    def wait(self) -> Call:
        """The layer's own way to wait for the main stream."""

    def _typed(self, arguments: Sequence[Any]) -> list[Any]:
        """Device arrays as they are, and numbers in their parameters' types."""
        if len(arguments) != len(self._parameters):
            bind(self._kernel, self._parameters, arguments)  # raises, and names those that are missing
        typed = []
        for parameter, argument in zip(self._parameters, arguments, strict=True):
            value, *_ = bind(self._kernel, [parameter], [argument])
            typed.append(value if parameter.kind in ("scalar", "struct") else argument)
        return typed

    def _allow_shared(self, size: int) -> None:
        raise SkipError("over 48 KiB of shared memory is launched only natively, by cuda-bindings and by CuPy")

    @abstractmethod
    def _load(self, cubin: bytes, symbol: str) -> None: ...

    @abstractmethod
    def _call(
        self, grid: tuple[int, ...], block: tuple[int, ...], values: list[Any], shared_bytes: int, stream: Stream
    ) -> Call: ...


class _OnTheDriver(Launcher):
    def _load(self, cubin: bytes, symbol: str) -> None:
        module = driver.call("cuModuleLoadData", cubin)
        release_with(self, "cuModuleUnload", module)
        self._function = driver.call("cuModuleGetFunction", module, symbol.encode())

    def _allow_shared(self, size: int) -> None:
        most = driver.bindings().CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        driver.call("cuFuncSetAttribute", self._function, most, size)


class Native(_OnTheDriver):
    """The arguments are packed beforehand, as a compiler would."""

    def call(
        self, grid: Shape, block: Shape, *arguments: Any, shared_bytes: int = 0, stream: Stream | None = None
    ) -> Step:
        step = super().call(grid, block, *arguments, shared_bytes=shared_bytes, stream=stream)
        assert isinstance(step, Step)
        return step

    def extended(
        self,
        grid: Shape,
        block: Shape,
        *arguments: Any,
        cooperative: bool = False,
        cluster_blocks: int = 0,
        dependent: bool = False,
    ) -> Step:
        """Through cuLaunchKernelEx. A `dependent` kernel may start before the one ahead of it has ended."""
        bindings = driver.bindings()
        attributes = []

        def attribute(name: str) -> Any:
            attributes.append(made := bindings.CUlaunchAttribute())
            made.id = getattr(bindings.CUlaunchAttributeID, f"CU_LAUNCH_ATTRIBUTE_{name}")
            return made.value

        if cooperative:
            attribute("COOPERATIVE").cooperative = 1
        if dependent:
            attribute("PROGRAMMATIC_STREAM_SERIALIZATION").programmaticStreamSerializationAllowed = 1
        if cluster_blocks:
            cluster = attribute("CLUSTER_DIMENSION").clusterDim
            cluster.x, cluster.y, cluster.z = _sides(cluster_blocks)
        config = bindings.CUlaunchConfig()
        config.gridDimX, config.gridDimY, config.gridDimZ = _sides(grid)
        config.blockDimX, config.blockDimY, config.blockDimZ = _sides(block)
        config.hStream, config.attrs, config.numAttrs = Stream.main().handle, attributes, len(attributes)
        addresses, kept = self._packed(self._typed(arguments))
        operands = config.getPtr(), self._function, addresses.ctypes.data, 0
        return driver_step("cuLaunchKernelEx", *operands, kept=(kept, config))

    def wait(self) -> Step:
        return Stream.main().synchronize()

    def _call(
        self, grid: tuple[int, ...], block: tuple[int, ...], values: list[Any], shared_bytes: int, stream: Stream
    ) -> Step:
        addresses, kept = self._packed(values)
        operands = self._function, *grid, *block, shared_bytes, stream.handle, addresses.ctypes.data, 0
        return driver_step("cuLaunchKernel", *operands, kept=(kept, stream))

    def _packed(self, values: list[Any]) -> tuple[NDArray[np.uint64], object]:
        cells = [np.array(np.uint64(value.data.ptr) if _on_device(value) else value) for value in values]
        addresses = np.array([cell.ctypes.data for cell in cells], np.uint64)
        return addresses, (self, values, cells, addresses)


class _Bindings(_OnTheDriver):
    """The arguments go as values and types, which the bindings pack in each call."""

    def wait(self) -> Call:
        bindings = driver.bindings()
        return functools.partial(bindings.cuStreamSynchronize, bindings.CUstream(Stream.main().handle))

    def _call(
        self, grid: tuple[int, ...], block: tuple[int, ...], values: list[Any], shared_bytes: int, stream: Stream
    ) -> Call:
        bindings, typed = driver.bindings(), tuple(zip(*map(self._with_type, values), strict=True)) or 0
        operands = self._function, *grid, *block, shared_bytes, bindings.CUstream(stream.handle), typed, 0
        return _keeping(functools.partial(bindings.cuLaunchKernel, *operands), self, values, stream)

    @staticmethod
    def _with_type(value: Any) -> tuple[Any, Any]:
        if _on_device(value):
            return value.data.ptr, ctypes.c_void_p
        if isinstance(value, np.void):
            record: Any = type("Record", (ctypes.Structure,), {"_fields_": [("bytes", ctypes.c_byte * value.nbytes)]})
            return record.from_buffer_copy(value.tobytes()), None
        return value.item(), np.ctypeslib.as_ctypes_type(value.dtype)


class _Core(Launcher):
    def __init__(self, binary: Binary, kernel: str) -> None:
        from cuda import core

        self._core = core
        super().__init__(binary, kernel)

    def wait(self) -> Call:
        wait: Call = self._core.Stream.from_handle(Stream.main().handle).sync
        return wait

    def _load(self, cubin: bytes, symbol: str) -> None:
        self._function = self._core.ObjectCode.from_cubin(cubin).get_kernel(symbol)

    def _call(
        self, grid: tuple[int, ...], block: tuple[int, ...], values: list[Any], shared_bytes: int, stream: Stream
    ) -> Call:
        config = self._core.LaunchConfig(grid=grid, block=block, shmem_size=shared_bytes)
        plain = (value.data.ptr if _on_device(value) else value for value in values)
        operands = self._core.Stream.from_handle(stream.handle), config, self._function, *plain
        return _keeping(functools.partial(self._core.launch, *operands), values, stream)


class _Cupy(Launcher):
    def __init__(self, binary: Binary, kernel: str) -> None:
        with as_file(binary.cubin) as self._path:  # writing it is no part of the load
            super().__init__(binary, kernel)

    def wait(self) -> Call:
        import cupy

        wait: Call = cupy.cuda.get_current_stream().synchronize
        return wait

    def _load(self, cubin: bytes, symbol: str) -> None:
        self._function = cupy_module(self._path).get_function(symbol)

    def _allow_shared(self, size: int) -> None:
        self._function.max_dynamic_shared_size_bytes = size

    def _call(
        self, grid: tuple[int, ...], block: tuple[int, ...], values: list[Any], shared_bytes: int, stream: Stream
    ) -> Call:
        import cupy

        options: dict[str, Any] = {"shared_mem": shared_bytes} if shared_bytes else {}
        if stream.handle != Stream.main().handle:
            options["stream"] = cupy.cuda.Stream.from_external(stream)
        given = tuple(np.array([value]) if isinstance(value, np.void) else value for value in values)
        return _keeping(functools.partial(self._function, grid, block, given, **options), stream)


class NumbaLauncher(Launcher):
    """Numba compiles the kernel again for its dispatcher. It is given its own kind of device array."""

    def __init__(self, binary: Binary, code: Numba, *, afresh: bool) -> None:
        self._code, self._afresh = code, afresh
        super().__init__(binary, code.kernel.__name__)

    def wait(self) -> Call:
        wait: Call = numba_backend.stream(Stream.main().handle).synchronize
        return wait

    def _load(self, cubin: bytes, symbol: str) -> None:
        self._configure, self.cubin = numba_backend.dispatcher(self._code, afresh=self._afresh)

    def _call(
        self, grid: tuple[int, ...], block: tuple[int, ...], values: list[Any], shared_bytes: int, stream: Stream
    ) -> Call:
        given = (numba_backend.device_array(value) if _on_device(value) else value for value in values)
        return _keeping(functools.partial(self._configure(grid, block, stream.handle, shared_bytes), *given), stream)


def _keeping(call: Any, *alive: object) -> Call:
    call.kept = alive
    kept: Call = call
    return kept


FROM_A_CUBIN: dict[str, type[Launcher]] = {"native": Native, "bindings": _Bindings, "core": _Core, "cupy": _Cupy}
