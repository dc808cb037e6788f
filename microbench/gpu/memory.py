"""The kinds of memory that both the host and the GPU can access, and the cost of allocating them."""

import contextlib
import ctypes
import mmap
import time
import weakref
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from microbench.core.errors import unknown_name_error
from microbench.core.units import MiB
from microbench.gpu import data, driver
from microbench.gpu.guard import AllocationGuard

_HUGE_PAGE_BYTES = 2 * MiB
_ATTACH_GLOBAL = 1  # CU_MEM_ATTACH_GLOBAL
_MAPPED = 2  # the flag that maps pinned or registered pages into the GPU


@dataclass(frozen=True)
class SharedArray:
    """One allocation, as a CuPy array (`device`) and as a NumPy array (`host`)."""

    device: Any
    host: NDArray[Any]


@dataclass(eq=False)
class _Owner:
    """Keeps an allocation alive for as long as either view of it exists."""

    allocation: Any


def managed(guard: AllocationGuard, count: int, dtype: DTypeLike) -> SharedArray:
    import cupy

    size = count * np.dtype(dtype).itemsize
    guard.admit_managed(size)
    owner = _Owner(cupy.cuda.malloc_managed(size))
    guard.track_managed(owner, size)
    return _both_views(owner, owner.allocation.ptr, count, dtype)


def host_mapped(count: int, dtype: DTypeLike) -> SharedArray:
    import cupy

    owner = _Owner(cupy.cuda.PinnedMemory(count * np.dtype(dtype).itemsize, _MAPPED))
    return _both_views(owner, owner.allocation.ptr, count, dtype)


def pageable(count: int, dtype: DTypeLike) -> NDArray[Any]:
    """Return an array on new, untouched pages. As in a large NumPy array, they are huge where the system allows it."""
    size = count * np.dtype(dtype).itemsize
    pages = mmap.mmap(-1, size + _HUGE_PAGE_BYTES, flags=mmap.MAP_PRIVATE)
    with contextlib.suppress(OSError):
        pages.madvise(mmap.MADV_HUGEPAGE)
    buffer = np.frombuffer(pages, np.uint8)
    return buffer[-buffer.ctypes.data % _HUGE_PAGE_BYTES :][:size].view(dtype)


def registered(array: NDArray[Any]) -> SharedArray:
    """Pin a NumPy array and map it into the GPU, and return its `.device` and `.host` views.

    Args:
        array: The array to register. It is unregistered once both views are gone.
    """
    driver.call("cuMemHostRegister", array.ctypes.data, array.nbytes, _MAPPED)
    owner = _Owner(array)
    # The closure also keeps the array alive until it is unregistered.
    weakref.finalize(owner, lambda: driver.bindings().cuMemHostUnregister(array.ctypes.data)).atexit = False
    device_address = int(driver.call("cuMemHostGetDevicePointer", array.ctypes.data, 0))
    return _both_views(owner, array.ctypes.data, array.size, array.dtype, device_address)


def system(guard: AllocationGuard, count: int, dtype: DTypeLike) -> SharedArray:
    """Allocate system memory. Under HMM or ATS its pages can migrate to the card, so the guard counts it as managed."""
    size = count * np.dtype(dtype).itemsize
    guard.admit_managed(size)
    owner = _Owner(pageable(count, dtype))
    guard.track_managed(owner, size)
    return _both_views(owner, owner.allocation.ctypes.data, count, dtype)


def allocation_seconds(guard: AllocationGuard, kind: str, size: int) -> tuple[float, float]:
    """Return the driver's seconds to allocate and to free a kind of memory, excluding the guard's time."""
    kinds = {
        "device": (guard.admit_device, "cuMemAlloc", (), "cuMemFree"),
        "managed": (guard.admit_managed, "cuMemAllocManaged", (_ATTACH_GLOBAL,), "cuMemFree"),
        "pinned": (guard.admit_host, "cuMemHostAlloc", (_MAPPED,), "cuMemFreeHost"),
        "registered": (guard.admit_host, "cuMemHostRegister", (_MAPPED,), "cuMemHostUnregister"),
    }
    if kind not in kinds:
        raise unknown_name_error("kind of memory", kind, kinds)
    admit, allocate, flags, release = kinds[kind]
    admit(size)
    existing: list[int] = []
    if kind == "registered":
        array = pageable(size, np.uint8)
        data.fill(array, 0xFF)
        existing.append(array.ctypes.data)
    began = time.perf_counter()
    address = driver.call(allocate, *existing, size, *flags)
    allocated = time.perf_counter()
    driver.call(release, *(existing or [address]))
    return allocated - began, time.perf_counter() - allocated


def _both_views(owner: _Owner, address: int, count: int, dtype: DTypeLike, device_address: int = 0) -> SharedArray:
    import cupy

    size = count * np.dtype(dtype).itemsize
    buffer: Any = (ctypes.c_byte * size).from_address(address)
    buffer.owner = owner
    memory = cupy.cuda.UnownedMemory(device_address or address, size, owner, cupy.cuda.Device().id)
    return SharedArray(cupy.ndarray(count, dtype, cupy.cuda.MemoryPointer(memory, 0)), np.frombuffer(buffer, dtype))
