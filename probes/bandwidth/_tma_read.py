"""Measures pipelined TMA reads from DRAM into shared memory. The kernel is _tma_read.cu."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from microbench import (
    Cuda,
    Device,
    Gpu,
    KiB,
    MicrobenchError,
    Module,
    RandomWords,
    Sample,
    Sampling,
    SkipError,
    arch_at_least,
    format_bytes,
    whole,
)

from ._summed_read import large_array, time_summed_reads

THREADS, MAX_STAGES = 128, 16
SIDE = 1024  # the size of the tensor's two innermost dimensions, in words
NEEDS = [arch_at_least(90, "TMA")]
SAMPLING = Sampling(tolerance=0.003, min_samples=12, max_samples=16)


def tma_read_code(box: Sequence[int] = (0, 0, 0), cluster_blocks: int = 1, multicast: bool = False) -> Cuda:
    """Return the kernel, which uses a tensor map if it is given a box, and 1D bulk copies otherwise."""
    code = Cuda(
        "_tma_read.cu",
        BOX_X=box[0],
        BOX_Y=box[1],
        BOX_Z=box[2],
        SIDE=SIDE,
        CLUSTER_BLOCKS=cluster_blocks,
        MULTICAST=multicast,
        THREADS=THREADS,
        MAX_STAGES=MAX_STAGES,
    )
    opcode = "UTMALDG" if box[0] else "UBLKCP"
    if multicast:
        opcode += ".MULTICAST"
    return code.expect(read=whole({opcode: 2, "LDG": 0}, others=320))


def tma_array(gpu: Gpu) -> RandomWords:
    """Return an array as large as the plain read kernel's, so that ramp-up and tail weigh equally in both."""
    return large_array(gpu, l2_multiple=40)


def stages_fit(device: Device, copy_bytes: int, stages: int) -> bool:
    return stages * copy_bytes <= device.shared_bytes_per_sm - 2 * KiB


def check_stages(device: Device, copy_bytes: int, stages: int) -> None:
    if not KiB // 4 <= copy_bytes <= 64 * KiB or copy_bytes & (copy_bytes - 1) or stages > MAX_STAGES:
        raise MicrobenchError(f"copy_bytes must be a power of two from 256 to 64KiB, and stages at most {MAX_STAGES}.")
    if not stages_fit(device, copy_bytes, stages):
        raise SkipError(f"{stages} stages of {format_bytes(copy_bytes)} do not fit in shared memory")


def measure_tma_reads(
    gpu: Gpu,
    code: Module,
    blocks: int,
    copy_bytes: int,
    stages: int,
    *,
    tensor_map: Any = None,
    cluster_blocks: int = 1,
) -> Iterator[Sample]:
    """Yield the bandwidth of each pass over `tma_array`, counting the bytes read from DRAM."""
    check_stages(gpu.device, copy_bytes, stages)
    words = tma_array(gpu)
    source = words.array if tensor_map is None else tensor_map
    copies = words.array.nbytes // copy_bytes

    def bind(sums: Any) -> Callable[[], None]:
        return code.bind(
            "read", blocks, THREADS, sums, source, copies, copy_bytes, stages, shared_bytes=stages * copy_bytes
        )

    for seconds in time_summed_reads(gpu, bind, cluster_blocks * words.total):
        yield {"bandwidth_gbps": words.array.nbytes / seconds / 1e9}
