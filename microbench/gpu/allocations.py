"""Finds and reads the allocations that a user's process has on its card, and the arrays within them."""

import contextlib
import gc
import itertools
import sys
import traceback
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from microbench.gpu import driver

_CUPY_UNIT = 512  # its pool rounds every array up to a multiple of this


class Span(NamedTuple):
    """A piece of a pool. The bytes from `used_end` on belong to no array."""

    start: int
    used_end: int
    end: int


def read_device(address: int, size: int) -> NDArray[np.uint8]:
    content = np.empty(size, np.uint8)
    driver.call("cuMemcpyDtoH", content.ctypes.data, address, size)
    return content


def allocation_at(address: int) -> tuple[int, int] | None:
    """Return the start and the end of the driver's allocation that holds an address."""
    status, start, size = driver.bindings().cuMemGetAddressRange(address)
    return None if status else (int(start), int(start) + size)


def variable_in(module: int, name: str) -> tuple[int, int] | None:
    """Return the start and the end of a module's `__device__` or `__constant__` variable."""
    status, start, size = driver.bindings().cuModuleGetGlobal(module, name.encode())
    return None if status else (int(start), int(start) + size)


def live_objects(*types: type) -> list[Any]:
    """Return the process's objects of these types. The collector does not track CuPy's, only what refers to them."""
    referents = gc.get_referents(*gc.get_objects())
    for frame, _ in traceback.walk_stack(None):  # nor does it see the variables of running functions
        referents += frame.f_locals.values()
    # There are millions once PyTorch is imported, so this avoids a Python loop over them.
    found = itertools.compress(referents, map(set(types).__contains__, map(type, referents)))
    return list({id(item): item for item in found}.values())


class Pools:
    """Tells where arrays end within the larger allocations that PyTorch and CuPy cut them from.

    It knows all of PyTorch's tensors, and those of CuPy's arrays that it was given.
    """

    def __init__(self, cupy_arrays: list[Any]) -> None:
        owners = (
            array for array in cupy_arrays if array.base is None and type(array.data.mem).__name__ == "PooledMemory"
        )
        self._cupy_arrays: list[Callable[[], Any]] = [weakref.ref(array) for array in owners]

    def spans(self) -> list[Span]:
        spans = set()
        for reference in self._cupy_arrays:
            if (array := reference()) is not None and array.data.ptr == array.data.mem.ptr:
                start, size = array.data.ptr, array.data.mem.size
                if 0 <= size - array.nbytes < _CUPY_UNIT and array.flags.forc:
                    spans.add(Span(start, start + array.nbytes, start + size))
        torch = sys.modules.get("torch")
        with contextlib.suppress(RuntimeError):  # an allocator other than the default one takes no snapshots
            for segment in torch.cuda.memory_snapshot() if torch and torch.cuda.is_initialized() else ():
                for block in segment["blocks"]:
                    # A tensor that was freed before its launch is still intact, so only live ones are trimmed.
                    used = block["requested_size"] if block["state"] == "active_allocated" else block["size"]
                    spans.add(Span(block["address"], block["address"] + used, block["address"] + block["size"]))
        return sorted(spans)
