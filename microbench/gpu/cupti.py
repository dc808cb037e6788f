"""Records a process's kernels, copies and CUDA calls with CUPTI's activity API, which needs no counter permissions."""

import contextlib
import ctypes
import functools
import struct
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from microbench.core.errors import MicrobenchError
from microbench.toolchain.demangle import demangle

WorkKind: TypeAlias = Literal["kernel", "copy", "memset"]

# CUpti_ActivityKind
_MEMCPY, _MEMSET, _DRIVER, _RUNTIME, _CONCURRENT_KERNEL = 1, 2, 4, 5, 10
_CALLBACK_DOMAINS = {_DRIVER: 1, _RUNTIME: 2}
_KINDS = (_CONCURRENT_KERNEL, _MEMCPY, _MEMSET, _DRIVER, _RUNTIME)
# The leading fields of CUpti_ActivityKernel9, Memcpy6, Memset4 and API. CUPTI 12 and 13 lay them out alike.
_KERNEL_FIELDS = struct.Struct("<16x QQ 8x I 4x I 40x I 8x Q")  # start, end, device, stream, correlation, name
_MEMORY_FIELDS = struct.Struct("<4x B 3x Q QQ I 4x I I")  # copy kind, bytes, start, end, device, stream, correlation
_CALL_FIELDS = struct.Struct("<4x I QQ 4x I I")  # callback id, start, end, thread, correlation
_CALLBACK_FIELDS = struct.Struct("<I 12x QQ 32x I")  # of CUpti_CallbackData: site, arguments, result, correlation
_KNOWN_MAJOR_VERSIONS = (12, 13)
_COPY_DIRECTIONS = {1: "host to device", 2: "device to host", 8: "device to device", 10: "peer to peer"}
_MULTIPLE_SUBSCRIBERS = 39
_FLUSH_FORCED = 1
_BUFFER_WORDS = 2**19


class CuptiUnavailableError(MicrobenchError):
    """CUPTI cannot record in this process. The message is a clause that says why."""


class Activity(NamedTuple):
    """One kernel, copy or memset on a GPU. Times are on the same clock as those of `ApiCall`."""

    kind: WorkKind
    name: str
    start_ns: int
    end_ns: int
    device: int
    stream: int
    correlation: int  # shared with the call that launched it


class ApiCall(NamedTuple):
    """One call of the CUDA runtime or driver."""

    name: str
    start_ns: int
    end_ns: int
    thread: int
    correlation: int


class DriverCall(NamedTuple):
    """A call of the driver that is about to run, or has just returned."""

    callback_id: int
    arguments: int  # the address of a struct of them
    status: int | None  # None until it has returned
    correlation: int


@dataclass
class Recorded:
    """What happened within a `recording` block. Both lists are sorted by their start."""

    activities: list[Activity] = field(default_factory=list)
    calls: list[ApiCall] = field(default_factory=list)


@contextlib.contextmanager
def recording(on_call: Callable[[DriverCall], None] | None = None, calls: Iterable[int] = ()) -> Iterator[Recorded]:
    """Record the block, which must end by synchronising the device. The result is filled in when the block ends.

    Args:
        on_call: Is called on the caller's thread before and after each of the `calls`. It must not raise.
        calls: The callback ids of driver functions.

    Raises:
        CuptiUnavailableError: CUPTI is not installed, or another profiler has it.
    """
    library = _library()
    subscriber = ctypes.c_void_p()
    # Subscribing is how CUPTI's clients exclude each other. Without it, this would take another profiler's records.
    _check(library.cuptiSubscribe(ctypes.byref(subscriber), _FORWARD_CALL, None))
    recorded = Recorded()
    try:
        _listeners.extend([on_call] if on_call else [])
        for callback_id in calls:
            _check(library.cuptiEnableCallback(1, subscriber, _CALLBACK_DOMAINS[_DRIVER], callback_id))
        _check(library.cuptiActivityRegisterCallbacks(_PROVIDE_BUFFER, _ACCEPT_BUFFER))
        for kind in _KINDS:
            _check(library.cuptiActivityEnable(kind))
        yield recorded
    finally:
        for kind in _KINDS:
            library.cuptiActivityDisable(kind)
        library.cuptiActivityFlushAll(_FLUSH_FORCED)
        library.cuptiUnsubscribe(subscriber)
        _listeners.clear()
        filled = _filled_buffers.copy()
        _filled_buffers.clear()
    for buffer, valid_bytes in filled:
        _parse(buffer, valid_bytes, recorded)
    recorded.activities.sort(key=lambda activity: activity.start_ns)
    recorded.calls.sort(key=lambda call: call.start_ns)


def now_ns() -> int:
    """Return the time on the clock that the records use."""
    timestamp = ctypes.c_uint64()
    _check(_library().cuptiGetTimestamp(ctypes.byref(timestamp)))
    return timestamp.value


@functools.cache
def _library() -> Any:
    from cuda import pathfinder

    try:
        path = pathfinder.load_nvidia_dynamic_lib("cupti").abs_path or ""
    except (RuntimeError, OSError, ValueError):
        raise CuptiUnavailableError("CUPTI is not installed (the cu12 and cu13 extras include it)") from None
    if not any(f"libcupti.so.{major}" in path for major in _KNOWN_MAJOR_VERSIONS):
        raise CuptiUnavailableError("this version of CUPTI is not supported (12 and 13 are)")
    return ctypes.CDLL(path)


def _check(status: int) -> None:
    if status == _MULTIPLE_SUBSCRIBERS:
        raise CuptiUnavailableError(
            "another profiler is attached (once torch.profiler has run, it stays attached until Python restarts)"
        )
    if status:
        text = ctypes.c_char_p()
        _library().cuptiGetResultString(status, ctypes.byref(text))
        raise CuptiUnavailableError(f"CUPTI failed with {(text.value or b'an unknown error').decode()}")


# CUPTI may call these from any thread, for as long as the process lives, so they and their buffers are global.
_lent_buffers: dict[int, NDArray[np.uint64]] = {}
_filled_buffers: list[tuple[NDArray[np.uint64], int]] = []
_listeners: list[Callable[[DriverCall], None]] = []


def _forward_call(user_data: int, domain: int, callback_id: int, data: int) -> None:
    if domain != _CALLBACK_DOMAINS[_DRIVER]:
        return
    returned, arguments, result, correlation = _CALLBACK_FIELDS.unpack(ctypes.string_at(data, _CALLBACK_FIELDS.size))
    status = ctypes.c_int.from_address(result).value if returned else None
    for listener in _listeners:
        listener(DriverCall(callback_id, arguments, status, correlation))


def _provide_buffer(address: Any, size: Any, max_records: Any) -> None:
    buffer = np.zeros(_BUFFER_WORDS, np.uint64)
    _lent_buffers[buffer.ctypes.data] = buffer
    address[0] = buffer.ctypes.data
    size[0] = buffer.nbytes
    max_records[0] = 0  # as many as fit


def _accept_buffer(context: int, stream: int, address: int, size: int, valid_bytes: int) -> None:
    if (buffer := _lent_buffers.pop(address, None)) is not None:
        _filled_buffers.append((buffer, valid_bytes))


_POINTER, _SIZE, _UINT = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_uint32
_PROVIDE_BUFFER = ctypes.CFUNCTYPE(None, *map(ctypes.POINTER, (_POINTER, _SIZE, _SIZE)))(_provide_buffer)
_ACCEPT_BUFFER = ctypes.CFUNCTYPE(None, _POINTER, _UINT, _POINTER, _SIZE, _SIZE)(_accept_buffer)
_FORWARD_CALL = ctypes.CFUNCTYPE(None, _POINTER, _UINT, _UINT, _POINTER)(_forward_call)


def _parse(buffer: NDArray[np.uint64], valid_bytes: int, recorded: Recorded) -> None:
    record = ctypes.c_void_p()
    arguments = ctypes.c_void_p(buffer.ctypes.data), ctypes.c_size_t(valid_bytes), ctypes.byref(record)
    while _library().cuptiActivityGetNextRecord(*arguments) == 0:
        offset = (record.value or 0) - buffer.ctypes.data
        (kind,) = struct.unpack_from("<I", buffer.data, offset)
        if kind == _CONCURRENT_KERNEL:
            *fields, name_address = _KERNEL_FIELDS.unpack_from(buffer.data, offset)
            name = demangle(ctypes.string_at(name_address).decode()) if name_address else "unnamed"
            recorded.activities.append(Activity("kernel", name, *fields))
        elif kind == _MEMCPY:
            direction, size, *fields = _MEMORY_FIELDS.unpack_from(buffer.data, offset)
            name = f"{size} bytes, {_COPY_DIRECTIONS.get(direction, 'other')}"
            recorded.activities.append(Activity("copy", name, *fields))
        elif kind == _MEMSET:
            _, size, *fields = _MEMORY_FIELDS.unpack_from(buffer.data, offset)
            recorded.activities.append(Activity("memset", f"{size} bytes", *fields))
        elif kind in _CALLBACK_DOMAINS:
            callback_id, *fields = _CALL_FIELDS.unpack_from(buffer.data, offset)
            recorded.calls.append(ApiCall(_function_name(kind, callback_id), *fields))


@functools.cache
def _function_name(kind: int, callback_id: int) -> str:
    """Return the name of an API function, without the version that CUPTI appends, as in cudaFree_v3020."""
    name = ctypes.c_char_p()
    _library().cuptiGetCallbackName(_CALLBACK_DOMAINS[kind], callback_id, ctypes.byref(name))
    return (name.value or b"unknown").decode().partition("_")[0]
