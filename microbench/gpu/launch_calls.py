"""Reads the driver's launch calls as CUPTI shows them, and finds the cubin of a kernel that is already loaded."""

import ctypes
import math
import os
import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

from microbench.core.errors import MicrobenchError
from microbench.gpu import driver
from microbench.gpu.cupti import DriverCall

# CUPTI's callback ids. The second of each pair uses the per-thread default stream.
_LAUNCH, _LAUNCH_COOPERATIVE, _LAUNCH_EX = (307, 442), (477, 478), (652, 653)
LAUNCH_CALLS = (*_LAUNCH, *_LAUNCH_COOPERATIVE, *_LAUNCH_EX)
_PER_THREAD_STREAM = 2  # CU_STREAM_PER_THREAD
_BUFFER_POINTER, _BUFFER_SIZE = 1, 2  # the keys of `extra`
_ATTRIBUTE_BYTES, _CLUSTER_DIMENSION = 72, 4  # the size of a CUlaunchAttribute, and the id of one
_ELF_MAGIC, _EM_CUDA = b"\x7fELF\x02\x01\x01", 190
_STRUCT_BYTES = 1024  # how much of each of the driver's structs is searched for pointers
_POINTER_DEPTH = 2
_MAX_CUBIN_BYTES = 2**30


class KernelCall(NamedTuple):
    """The arguments of one call that launches a kernel."""

    function: int  # a CUfunction or a CUkernel
    grid: tuple[int, int, int]
    block: tuple[int, int, int]
    shared_bytes: int
    stream: int
    pointers: int  # kernelParams
    extra: int
    cluster_blocks: int  # 0 unless the call gives a cluster's shape

    @classmethod
    def read(cls, call: DriverCall) -> "KernelCall":
        cluster_blocks = 0
        if call.callback_id in _LAUNCH_EX:
            config, function, pointers, extra = _unpack("<4Q", call.arguments)
            *sizes, stream, attributes, attribute_count = _unpack("<7I4xQQI", config)
            for index in range(attribute_count if attributes else 0):
                name, *shape = _unpack("<I4x3I", attributes + _ATTRIBUTE_BYTES * index)
                if name == _CLUSTER_DIMENSION:
                    cluster_blocks = math.prod(shape)
        else:
            function, *sizes, stream, pointers = _unpack("<Q7I4xQQ", call.arguments)
            (extra,) = _unpack("<56xQ", call.arguments) if call.callback_id in _LAUNCH else (0,)
        if not stream and call.callback_id in LAUNCH_CALLS[1::2]:
            stream = _PER_THREAD_STREAM
        x, y, z, *block, shared_bytes = sizes
        shapes = (x, y, z), (block[0], block[1], block[2])
        return cls(function, *shapes, shared_bytes, stream, pointers, extra, cluster_blocks)

    def parameters(self, layout: Sequence[tuple[int, int]]) -> bytes:
        """Return the kernel's arguments as it sees them, given each one's offset and size."""
        packed = bytearray(max((offset + size for offset, size in layout), default=0))
        if self.pointers:
            for (offset, size), address in zip(layout, _unpack(f"<{len(layout)}Q", self.pointers), strict=True):
                packed[offset : offset + size] = read_host(address, size).ljust(size, b"\0")
        elif self.extra:
            options: dict[int, int] = {}
            while key := _unpack("<Q", self.extra + 16 * len(options))[0]:
                (options[key],) = _unpack("<8xQ", self.extra + 16 * len(options))
            size = min(len(packed), *_unpack("<Q", options[_BUFFER_SIZE]))
            packed[:size] = ctypes.string_at(options[_BUFFER_POINTER], size)
        return bytes(packed)

    @property
    def is_being_captured(self) -> bool:
        """Whether the launch only adds a node to a CUDA graph."""
        status, capturing = driver.bindings().cuStreamIsCapturing(self.stream)
        return bool(status or int(capturing))


def _unpack(layout: str, address: int) -> tuple[int, ...]:
    return struct.unpack(layout, ctypes.string_at(address, struct.calcsize(layout)))


def _as_function(handle: int) -> Any:
    """Return the CUfunction of a handle that may be a CUkernel."""
    status, _ = driver.bindings().cuFuncGetModule(handle)
    return driver.call("cuKernelGetFunction", handle) if status else handle


def function_of(handle: int) -> tuple[str, int]:
    """Return the symbol and the module of a CUfunction or a CUkernel."""
    function = _as_function(handle)
    return driver.call("cuFuncGetName", function).decode(), int(driver.call("cuFuncGetModule", function))


def required_cluster_blocks(handle: int) -> int:
    """Return the blocks per cluster that a kernel was compiled for or was given as an attribute, or else 0."""
    bindings, function, sizes = driver.bindings(), _as_function(handle), []
    for axis in ("WIDTH", "HEIGHT", "DEPTH"):
        attribute = getattr(bindings.CUfunction_attribute, f"CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_{axis}")
        status, size = bindings.cuFuncGetAttribute(attribute, function)
        sizes.append(0 if status else int(size))
    return math.prod(sizes)


def read_host(address: int, size: int) -> bytes:
    """Read this process's memory. An address that is not mapped gives fewer bytes, and no fault."""
    descriptor = os.open("/proc/self/mem", os.O_RDONLY)
    try:
        return os.pread(descriptor, size, address)
    except (OSError, OverflowError):
        return b""
    finally:
        os.close(descriptor)


def cubin_of(module: int, symbol: str) -> bytes:
    """Return the cubin that a module was loaded from.

    No driver call returns it, and CUPTI hands it over only while it is being loaded. But the driver keeps a copy, two
    pointers away from the module's handle. The nearest image with the kernel's code is the module's own.
    """
    level, seen = [module], {module}
    for _ in range(_POINTER_DEPTH + 1):
        following = []
        for address in level:
            start = read_host(address, _STRUCT_BYTES)
            if not start.startswith(_ELF_MAGIC):
                words = [word for (word,) in struct.iter_unpack("<Q", start[: len(start) // 8 * 8])]
                following += [word for word in dict.fromkeys(words) if 2**16 < word < 2**56 and word not in seen]
                seen.update(words)
            elif f".text.{symbol}\0".encode() in (image := _elf_at(address, start)):
                return image
        level = following
    raise MicrobenchError(
        "Its cubin was not found in this version of the driver. Pass the kernel's source or cubin, with its arguments."
    )


def _elf_at(address: int, header: bytes) -> bytes:
    """Return a cubin, which ends with its tables of segments and sections. Any other ELF gives nothing."""
    machine, segments_at, sections_at, segment_size, segments, section_size, sections = struct.unpack_from(
        "<18xH12xQQ6xHHHH", header
    )
    size = max(segments_at + segment_size * segments, sections_at + section_size * sections)
    return read_host(address, size) if machine == _EM_CUDA and size < _MAX_CUBIN_BYTES else b""
