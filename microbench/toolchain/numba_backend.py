"""Compiles Python to a cubin or to CPU code. Only this module imports Numba, so that a successor can replace it."""

import functools
import re
import threading
import types
import typing
import warnings
from collections.abc import Callable
from importlib import metadata
from typing import Any

import numpy as np

from microbench.core.errors import MicrobenchError, SkipError
from microbench.toolchain import cache
from microbench.toolchain.signature import Parameter
from microbench.toolchain.source import Numba, OnDevice

_PACKAGES = re.compile(r"numba|numba.cuda|llvmlite|nvidia.(nvvm|nvjitlink|cuda.nvcc)(.cu12)?")
_COMPILER_LOCK = threading.Lock()
_dispatchers: dict[str, Any] = {}


@functools.cache
def installed_versions() -> dict[str, str]:
    names = {package.name for package in metadata.distributions() if _PACKAGES.fullmatch(package.name or "")}
    return {name.replace("_", "-"): metadata.version(name) for name in names}


def unavailable() -> str | None:
    """Return why Numba kernels cannot run here, or `None` if they can."""
    if "numba-cuda" not in installed_versions():
        return "numba-cuda is not installed; install the cu13 or cu12 extra"
    release = installed_versions()["numba-cuda"]
    if not hasattr(np, "row_stack") and tuple(map(int, re.findall(r"\d+", release)[:3])) <= (0, 30, 4):
        return f'numba-cuda {release} does not work with NumPy {np.__version__}; install "numpy<2.5"'
    return None


def parameters(code: Numba) -> list[Parameter]:
    """Return a kernel's parameters, with the types of their annotations."""
    hints = typing.get_type_hints(code.kernel)
    typed = []
    for name in code.kernel.__code__.co_varnames[: code.kernel.__code__.co_argcount]:
        hint: Any = hints.get(name)
        is_array = bool(typing.get_args(hint))
        while typing.get_args(hint):
            hint = typing.get_args(hint)[-1]
        if not (isinstance(hint, type) and issubclass(hint, np.generic)):
            raise MicrobenchError(
                f"Parameter {name!r} of {code.kernel.__name__} has no NumPy type. "
                "Annotate it like NDArray[np.uint32] or np.uint32."
            )
        typed.append(Parameter(name, "numba array" if is_array else "scalar", np.dtype(hint)))
    return typed


def compile_numba(code: Numba, target: str) -> dict[str, str]:
    """Return the "cubin" in hex, the "ptx", the assembler's "log" and the name of the "compiler"."""
    if reason := unavailable():
        raise SkipError(reason)
    key = ["numba", installed_versions(), cache.content_digest(__file__), code.source_hash(), target]
    return cache.get_or_compute(key, lambda: _compile(code, target))


def warm_up(code: Numba, target: str) -> None:
    """Compile without the cache, since a process's first compilation takes ten times as long as later ones."""
    if not unavailable():
        _compile(code, target)


def dispatcher(code: Numba, *, recompile: bool = False) -> tuple[Callable[..., Any], bytes]:
    """Return Numba's own launcher and its cubin. With `recompile`, the kernel is compiled again.

    The launcher is called as `configure(grid, block, stream, shared_bytes)(*arguments)`.
    """
    from numba import cuda

    key = code.source_hash()
    if key not in _dispatchers or recompile:
        _dispatchers[key] = cuda.jit(_signature(code))(_with_real_globals(code, code.kernel))
    kernel = _dispatchers[key]

    def configure(grid: Any, block: Any, handle: int, shared_bytes: int) -> Any:
        with warnings.catch_warnings(action="ignore"):  # Numba warns of small grids
            return kernel[grid, block, stream(handle), shared_bytes]

    return configure, _cubin(kernel)


def linked_cubins() -> list[bytes]:
    """Return the cubin of each dispatcher in this process."""
    return list(map(_cubin, _dispatchers.values()))


def _cubin(kernel: Any) -> bytes:
    cubin = next(iter(kernel.overloads.values())).library.get_cubin()
    return bytes(getattr(cubin, "code", cubin))


def stream(handle: int) -> Any:
    from numba import cuda

    return cuda.external_stream(handle)


def device_array(array: Any) -> Any:
    """Return Numba's view of an array. Otherwise each launch would create one, and wait for the array's stream."""
    from numba import cuda

    layout = {**array.__cuda_array_interface__, "stream": None}
    return cuda.from_cuda_array_interface(layout, owner=array, sync=False)


@functools.cache
def compile_host(function: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a function so that its first call compiles it for the CPU, with the intrinsics of `_host_names`."""
    try:
        import numba
    except ImportError as error:
        raise SkipError(f"the native loop needs Numba, which cannot be imported: {error}") from None
    scope = function.__globals__ | _host_names()
    compiled: Callable[..., Any] = numba.njit(nogil=True)(types.FunctionType(function.__code__, scope))
    return compiled


def _host_names() -> dict[str, Any]:
    """Return the CPU intrinsics.

    `invoke(address, integers)` calls a C function. `peek` and `poke` atomically load and store a 32-bit word, which
    a device may share.
    """
    from llvmlite import ir
    from numba import types as host_types
    from numba.extending import intrinsic

    int32, int64 = ir.IntType(32), ir.IntType(64)

    def call(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        # On x86-64 and AArch64 Linux each argument has a 64-bit slot, and a function ignores any extra ones.
        operands = [builder.extract_value(arguments[1], index) for index in range(len(signature.args[1]))]
        target = builder.inttoptr(arguments[0], ir.FunctionType(int32, [int64] * len(operands)).as_pointer())
        return builder.sext(builder.call(target, operands), int64)

    def load(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        source = builder.inttoptr(arguments[0], int32.as_pointer())
        return builder.zext(builder.load_atomic(source, "acquire", 4), int64)

    def store(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        target = builder.inttoptr(arguments[0], int32.as_pointer())
        builder.store_atomic(builder.trunc(arguments[1], int32), target, "release", 4)
        return context.get_dummy_value()

    return {
        "invoke": intrinsic(lambda typing_context, address, operands: (host_types.int64(address, operands), call)),
        "peek": intrinsic(lambda typing_context, address: (host_types.int64(address), load)),
        "poke": intrinsic(lambda typing_context, address, value: (host_types.void(address, value), store)),
    }


def _compile(code: Numba, target: str) -> dict[str, str]:
    from unittest import mock

    with _COMPILER_LOCK:
        try:
            from cuda.bindings import nvjitlink
            from numba import cuda
        except ImportError as error:
            raise SkipError(f"numba-cuda cannot be imported: {error}") from None
        capability = divmod(int(target.removeprefix("sm_")), 10)
        # Numba compiles device functions for the current card whatever `cc` says, and there may be no real one.
        card = types.SimpleNamespace(compute_capability=capability)
        try:
            with mock.patch("numba.cuda.dispatcher.get_current_device", return_value=card):
                ptx, _ = cuda.compile_ptx(_with_real_globals(code, code.kernel), _signature(code), cc=capability)
        except Exception as error:
            raise MicrobenchError(f"Numba cannot compile {code.kernel.__name__}: {error}") from None
    linker = nvjitlink.create(2, [f"-arch={target}", "-Xptxas=-v"])
    try:
        nvjitlink.add_data(linker, nvjitlink.InputType.PTX, ptx.encode(), len(ptx.encode()), code.kernel.__name__)
        nvjitlink.complete(linker)
        cubin = bytearray(nvjitlink.get_linked_cubin_size(linker))
        nvjitlink.get_linked_cubin(linker, cubin)
        log = bytearray(nvjitlink.get_info_log_size(linker) + 1)
        nvjitlink.get_info_log(linker, log)
    finally:
        nvjitlink.destroy(linker)
    compiler = "numba-cuda {}, nvJitLink {}.{}".format(installed_versions()["numba-cuda"], *nvjitlink.version())
    return {"cubin": cubin.hex(), "ptx": ptx, "log": log.rstrip(b"\0").decode().strip(), "compiler": compiler}


def _signature(code: Numba) -> tuple[Any, ...]:
    from numba.cuda.np.numpy_support import from_dtype

    return tuple(
        from_dtype(parameter.dtype)[::1] if parameter.kind == "numba array" else from_dtype(parameter.dtype)
        for parameter in parameters(code)
    )


def _with_real_globals(code: Numba, function: Callable[..., Any]) -> Callable[..., Any]:
    """Copy `function` so that it sees the real Numba names, the constants, and its helpers as device functions."""
    from numba import cuda

    scope = dict(function.__globals__)
    for name, value in code.globals_used(function).items():
        if isinstance(value, OnDevice):
            scope[name] = _device_names()[value.name]
        elif isinstance(value, types.FunctionType):
            scope[name] = cuda.jit(device=True)(_with_real_globals(code, value))
        else:
            scope[name] = value
    # The module's name ends up in the cubin, and must not depend on where the probe folder is.
    scope["__name__"] = "probe"
    return types.FunctionType(function.__code__, scope, function.__name__)


@functools.cache
def _device_names() -> dict[str, Any]:
    from llvmlite import ir
    from numba import cuda
    from numba.cuda import types as cuda_types
    from numba.cuda.extending import intrinsic

    def emitter(ptx: str, constraints: str) -> Callable[..., Any]:
        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            function_type = ir.FunctionType(ir.IntType(64), [argument.type for argument in arguments])
            return builder.asm(function_type, ptx, constraints, list(arguments), side_effect=True)

        return emit

    def register_reader(ptx: str) -> Any:
        return intrinsic(lambda typing_context: (cuda_types.uint64(), emitter(ptx, "=l")))

    def keep_rolled(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        # The pragma stops ptxas from unrolling. The attribute stops NVVM, and bypasses llvmlite, which rejects it.
        call = builder.asm(ir.FunctionType(ir.VoidType(), []), r".pragma \22nounroll\22;", "", [], side_effect=True)
        set.add(call.attributes, "noduplicate")
        return context.get_dummy_value()

    load = (cuda_types.uint64(cuda_types.uint64), emitter("ld.global.ca.u64 $0, [$1];", "=l,l"))
    return {
        "cuda": cuda,
        "cycles": register_reader("mov.u64 $0, %clock64;"),
        "nanoseconds": register_reader("mov.u64 $0, %globaltimer;"),
        "sm_id": register_reader("cvt.u64.u32 $0, %smid;"),
        "no_unroll": intrinsic(lambda typing_context: (cuda_types.void(), keep_rolled)),
        "load_u64": intrinsic(lambda typing_context, address: load),
    }
