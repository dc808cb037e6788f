"""Launches and checks the streaming kernel in _scale.cu, which multiplies an array in place."""

from collections.abc import Callable
from typing import Any

from microbench import Cuda, Gpu, MiB, MicrobenchError, Module, Point, Sample, check, format_bytes, whole

from ._words import WORD_RANGE

FACTOR = 0x9E3779B1  # odd, so the words stay random however often they are multiplied
THREADS = 256
BYTES_COUNTED = "bytes read plus bytes written, by the SMs"


def build(point: Point) -> Cuda:
    return Cuda("_scale.cu").expect(scale=whole({"LDG.128": 1, "STG.128": 1}, others=24))


def prepare(gpu: Gpu, code: Module, axis: str, size: int, *, times_l2: int) -> None:
    """Validate the size, and warm up the kernel and the L2 eviction on other memory."""
    if size % MiB or size < times_l2 * gpu.device.l2_bytes:
        minimum = format_bytes(times_l2 * gpu.device.l2_bytes)
        raise MicrobenchError(
            f"{axis} must be a whole number of MiB, and at least {minimum} so that L2 cannot hold it."
        )
    gpu.evict_l2()
    gpu.timer(bind(code, gpu.zeros(4 * THREADS, "uint32")))


def bind(code: Module, array: Any) -> Callable[[], None]:
    return code.bind("scale", array.nbytes // (16 * THREADS), THREADS, array, FACTOR)


def timed_pass(gpu: Gpu, code: Module, array: Any, checksum_before: int) -> Sample:
    gpu.evict_l2()
    seconds = gpu.timer(bind(code, array), warm=False)()
    check(gpu.checksum(array) == checksum_before * FACTOR % WORD_RANGE, "the kernel wrote the wrong words")
    return {"bandwidth_gbps": 2 * array.nbytes / seconds / 1e9, "time_us": seconds * 1e6}
