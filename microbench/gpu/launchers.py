"""Launchers that load and launch a kernel as a user of each software layer would, so that the layers can be timed."""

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
from microbench.gpu.native import Call, Step, Stream, driver_step
from microbench.toolchain import numba_backend
from microbench.toolchain.binary import Binary
from microbench.toolchain.signature import bind
from microbench.toolchain.source import Numba

Shape = int | tuple[int, ...]
Dim3 = tuple[int, ...]
_MAX_SHARED_WITHOUT_OPT_IN = 48 * 1024


@contextlib.contextmanager
def temporary_cubin(cubin: bytes) -> Iterator[str]:
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(cubin)
        file.flush()
        yield file.name


def cupy_module(path: str) -> Any:
    import cupy

    module = cupy.RawModule(path=path)
    module.compile()  # loads it now, while the file exists
    return module


def as_tuple(size: Shape) -> tuple[int, ...]:
    return size if isinstance(size, tuple) else (size,)


def _dim3(size: Shape) -> Dim3:
    return (*as_tuple(size), 1, 1)[:3]


def _on_device(argument: Any) -> bool:
    return hasattr(argument, "__cuda_array_interface__")


class Launcher(ABC):
    """A kernel that is loaded by one software layer, which `Module.through` and `Module.native` return.

    Attributes:
        load_s: The seconds that the layer took to load the kernel.

    Example:
        launcher = code.through("cupy", "step")
        run = native.script([launcher.call(blocks, threads, array), launcher.wait()])
        called, launched, done = run()
    """

    def __init__(self, binary: Binary, kernel: str) -> None:
        self._kernel, self._parameters = kernel, binary.signatures[kernel]
        began = time.perf_counter()
        self._load(binary.cubin, binary.symbol(kernel))
        self.load_s = time.perf_counter() - began

    def call(
        self, grid: Shape, block: Shape, *arguments: Any, shared_bytes: int = 0, stream: Stream | None = None
    ) -> Call:
        """Check the arguments now, and return a function that makes this layer's launch call and nothing else.

        Args:
            grid: The number of blocks, or a tuple of up to three dimensions.
            block: The threads per block, in the same form.
            *arguments: The kernel's arguments.
            shared_bytes: The dynamic shared memory per block.
            stream: The stream to launch in. The default is the main stream.
        """
        if shared_bytes > _MAX_SHARED_WITHOUT_OPT_IN:
            self._opt_in_to_shared(shared_bytes)
        return self._call(_dim3(grid), _dim3(block), self._typed(arguments), shared_bytes, stream or Stream.main())

    @abstractmethod
    def wait(self) -> Call:
        """Return this layer's call that waits for the main stream."""

    def _typed(self, arguments: Sequence[Any]) -> list[Any]:
        """Check the arguments, and convert scalars to their parameters' types. Device arrays are unchanged."""
        if len(arguments) != len(self._parameters):
            bind(self._kernel, self._parameters, arguments)  # raises an error that names the missing arguments
        typed = []
        for parameter, argument in zip(self._parameters, arguments, strict=True):
            value, *_ = bind(self._kernel, [parameter], [argument])
            typed.append(value if parameter.kind in ("scalar", "struct") else argument)
        return typed

    def _opt_in_to_shared(self, size: int) -> None:
        raise SkipError("more than 48 KiB of shared memory needs the native, cuda-bindings or CuPy launcher")

    @abstractmethod
    def _load(self, cubin: bytes, symbol: str) -> None: ...

    @abstractmethod
    def _call(self, grid: Dim3, block: Dim3, values: list[Any], shared_bytes: int, stream: Stream) -> Call: ...


class _DriverLauncher(Launcher):
    def _load(self, cubin: bytes, symbol: str) -> None:
        module = driver.call("cuModuleLoadData", cubin)
        driver.release_with(self, "cuModuleUnload", module)
        self._function = driver.call("cuModuleGetFunction", module, symbol.encode())

    def _opt_in_to_shared(self, size: int) -> None:
        attribute = driver.bindings().CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        driver.call("cuFuncSetAttribute", self._function, attribute, size)


class Native(_DriverLauncher):
    """A launcher whose calls are native steps. It packs the arguments in advance, as a compiler would."""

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
        """Return a step like that of `call`, but which launches the kernel with cuLaunchKernelEx.

        `cluster_blocks` is the blocks per cluster, or 0 for no clusters. `dependent` makes it a programmatic dependent
        launch, which may start before the previous kernel ends.
        """
        bindings = driver.bindings()
        attributes = []

        def attribute(name: str) -> Any:
            added = bindings.CUlaunchAttribute()
            attributes.append(added)
            added.id = getattr(bindings.CUlaunchAttributeID, f"CU_LAUNCH_ATTRIBUTE_{name}")
            return added.value

        if cooperative:
            attribute("COOPERATIVE").cooperative = 1
        if dependent:
            attribute("PROGRAMMATIC_STREAM_SERIALIZATION").programmaticStreamSerializationAllowed = 1
        if cluster_blocks:
            cluster = attribute("CLUSTER_DIMENSION").clusterDim
            cluster.x, cluster.y, cluster.z = _dim3(cluster_blocks)
        config = bindings.CUlaunchConfig()
        config.gridDimX, config.gridDimY, config.gridDimZ = _dim3(grid)
        config.blockDimX, config.blockDimY, config.blockDimZ = _dim3(block)
        config.hStream, config.attrs, config.numAttrs = Stream.main().handle, attributes, len(attributes)
        addresses, kept = self._packed(self._typed(arguments))
        operands = config.getPtr(), self._function, addresses.ctypes.data, 0
        return driver_step("cuLaunchKernelEx", *operands, kept=(kept, config))

    def wait(self) -> Step:
        return Stream.main().synchronize()

    def _call(self, grid: Dim3, block: Dim3, values: list[Any], shared_bytes: int, stream: Stream) -> Step:
        addresses, kept = self._packed(values)
        operands = self._function, *grid, *block, shared_bytes, stream.handle, addresses.ctypes.data, 0
        return driver_step("cuLaunchKernel", *operands, kept=(kept, stream))

    def _packed(self, values: list[Any]) -> tuple[NDArray[np.uint64], object]:
        """Return the driver's array of argument addresses, and the objects that must outlive it."""
        buffers = [np.array(np.uint64(value.data.ptr) if _on_device(value) else value) for value in values]
        addresses = np.array([buffer.ctypes.data for buffer in buffers], np.uint64)
        return addresses, (self, values, buffers, addresses)


class _Bindings(_DriverLauncher):
    """Launches through cuda-bindings, which packs the values and their types in each call."""

    def wait(self) -> Call:
        bindings = driver.bindings()
        return functools.partial(bindings.cuStreamSynchronize, bindings.CUstream(Stream.main().handle))

    def _call(self, grid: Dim3, block: Dim3, values: list[Any], shared_bytes: int, stream: Stream) -> Call:
        bindings = driver.bindings()
        typed = tuple(zip(*map(self._with_type, values), strict=True)) or 0  # (values, types), or 0 for no arguments
        operands = self._function, *grid, *block, shared_bytes, bindings.CUstream(stream.handle), typed, 0
        return _keep_alive(functools.partial(bindings.cuLaunchKernel, *operands), self, values, stream)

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

    def wait(self) -> Any:
        return self._core.Stream.from_handle(Stream.main().handle).sync

    def _load(self, cubin: bytes, symbol: str) -> None:
        self._function = self._core.ObjectCode.from_cubin(cubin).get_kernel(symbol)

    def _call(self, grid: Dim3, block: Dim3, values: list[Any], shared_bytes: int, stream: Stream) -> Call:
        config = self._core.LaunchConfig(grid=grid, block=block, shmem_size=shared_bytes)
        arguments = (value.data.ptr if _on_device(value) else value for value in values)
        operands = self._core.Stream.from_handle(stream.handle), config, self._function, *arguments
        return _keep_alive(functools.partial(self._core.launch, *operands), values, stream)


class _Cupy(Launcher):
    def __init__(self, binary: Binary, kernel: str) -> None:
        with temporary_cubin(binary.cubin) as self._path:  # writing the file does not count as load time
            super().__init__(binary, kernel)

    def wait(self) -> Any:
        import cupy

        return cupy.cuda.get_current_stream().synchronize

    def _load(self, cubin: bytes, symbol: str) -> None:
        self._function = cupy_module(self._path).get_function(symbol)

    def _opt_in_to_shared(self, size: int) -> None:
        self._function.max_dynamic_shared_size_bytes = size

    def _call(self, grid: Dim3, block: Dim3, values: list[Any], shared_bytes: int, stream: Stream) -> Call:
        import cupy

        options: dict[str, Any] = {"shared_mem": shared_bytes} if shared_bytes else {}
        if stream.handle != Stream.main().handle:
            options["stream"] = cupy.cuda.Stream.from_external(stream)
        arguments = tuple(np.array([value]) if isinstance(value, np.void) else value for value in values)
        return _keep_alive(functools.partial(self._function, grid, block, arguments, **options), stream)


class NumbaLauncher(Launcher):
    """Launches through Numba's dispatcher, which recompiles the kernel. It is passed Numba's device arrays."""

    def __init__(self, binary: Binary, code: Numba, *, recompile: bool) -> None:
        self._code, self._recompile = code, recompile
        super().__init__(binary, code.kernel.__name__)

    def wait(self) -> Any:
        return numba_backend.stream(Stream.main().handle).synchronize

    def _load(self, cubin: bytes, symbol: str) -> None:
        self._configure, self.cubin = numba_backend.dispatcher(self._code, recompile=self._recompile)

    def _call(self, grid: Dim3, block: Dim3, values: list[Any], shared_bytes: int, stream: Stream) -> Call:
        arguments = (numba_backend.device_array(value) if _on_device(value) else value for value in values)
        configured = self._configure(grid, block, stream.handle, shared_bytes)
        return _keep_alive(functools.partial(configured, *arguments), stream)


def _keep_alive(call: functools.partial[Any], *objects: object) -> Call:
    """Attach objects to a launch call, without a wrapper that would add to its time."""
    vars(call)["kept"] = objects
    return call


CUBIN_LAUNCHERS: dict[str, type[Launcher]] = {"native": Native, "bindings": _Bindings, "core": _Core, "cupy": _Cupy}
