"""What the TMA read probes share. See _tma_read.cu."""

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

from ._summed_read import large_array, summing_passes

THREADS, MAX_STAGES = 128, 16
SIDE = 1024  # of the tensor's two fastest dimensions, in words
NEEDS = [arch_at_least(90, "TMA")]
SAMPLING = Sampling(tolerance=0.003, min_samples=12, max_samples=16)


def tma_reader(box: Sequence[int] = (0, 0, 0), cluster_blocks: int = 1, multicast: bool = False) -> Cuda:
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
    opcode = ("UTMALDG" if box[0] else "UBLKCP") + ".MULTICAST" * multicast
    return code.expect(read=whole({opcode: 2, "LDG": 0}, others=320))


def tma_array(gpu: Gpu) -> RandomWords:
    """As large as the plain read's, so that the start and tail of a launch count for as little."""
    return large_array(gpu, times_l2=40)


def stages_fit(device: Device, copy_bytes: int, stages: int) -> bool:
    return stages * copy_bytes <= device.shared_bytes_per_sm - 2 * KiB


def check_stages(device: Device, copy_bytes: int, stages: int) -> None:
    if not KiB // 4 <= copy_bytes <= 64 * KiB or copy_bytes & (copy_bytes - 1) or stages > MAX_STAGES:
        raise MicrobenchError(f"copy_bytes must be a power of two from 256 to 64KiB, and stages at most {MAX_STAGES}.")
    if not stages_fit(device, copy_bytes, stages):
        raise SkipError(f"{stages} stages of {format_bytes(copy_bytes)} do not fit into shared memory")


def tma_reads(
    gpu: Gpu, code: Module, blocks: int, copy_bytes: int, stages: int, *, source: Any = None, cluster_blocks: int = 1
) -> Iterator[Sample]:
    """Passes over the large array. The rate counts the bytes read from DRAM."""
    check_stages(gpu.device, copy_bytes, stages)
    words = tma_array(gpu)
    arguments = (words.array if source is None else source, words.array.nbytes // copy_bytes, copy_bytes, stages)

    def bind(sums: Any) -> Callable[[], None]:
        return code.bind("read", blocks, THREADS, sums, *arguments, shared_bytes=stages * copy_bytes)

    for seconds in summing_passes(gpu, bind, cluster_blocks * words.total):
        yield {"bandwidth_gbps": words.array.nbytes / seconds / 1e9}
