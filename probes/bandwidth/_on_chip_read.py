"""Repeated reads of data that stays inside the SMs. See _on_chip_read.cu."""

from collections.abc import Iterator

import numpy as np

from microbench import (
    Cuda,
    Gpu,
    KiB,
    MiB,
    MicrobenchError,
    Module,
    Point,
    Sample,
    Sampling,
    SkipError,
    check,
    format_bytes,
    timed,
)

from ._summed_read import width_suffix

LOADS = 8
PATHS = {
    "shared": ("ld.shared", "LDS"),
    "l1": ("ld.global.ca", "LDG"),
    "readonly": ("ld.global.nc", "LDG.CONSTANT"),
    "dsm": ("ld", "LD"),
}
SAMPLING = Sampling(tolerance=0.002, min_samples=12, max_samples=16)


def reader(path: str, width_bytes: int, cluster_blocks: int = 0) -> Cuda:
    ptx, opcode = PATHS[path]
    contract = timed({opcode + width_suffix(width_bytes): LOADS}, others=28 + LOADS * width_bytes // 8)
    code = Cuda(
        "_on_chip_read.cu",
        LOAD=f'"{ptx}"',
        WORDS=width_bytes // 4,
        LOADS=LOADS,
        IN_SHARED=path in ("shared", "dsm"),
        CLUSTER_BLOCKS=cluster_blocks,
    )
    return code.expect(read=contract)


def reads(
    gpu: Gpu,
    code: Module,
    point: Point,
    blocks: int,
    *,
    shared_bytes: int,
    cluster_blocks: int = 1,
    each: int = 32 * MiB,
) -> Iterator[Sample]:
    """One block an SM reads `each` bytes. The point has `width_bytes`, `threads` and `footprint_bytes`."""
    footprint, chunk_bytes = point.footprint_bytes, LOADS * 32 * point.width_bytes
    warps, odd_threads = divmod(point.threads, 32)
    if odd_threads or warps > 32 or footprint % (4 * KiB) or blocks > gpu.device.sm_count:
        raise MicrobenchError(
            "threads must be whole warps up to 1024, footprint_bytes a multiple of 4KiB, and sms at most the card's."
        )
    if max(footprint, shared_bytes) >= gpu.device.shared_bytes_per_sm - KiB:
        raise SkipError(f"{format_bytes(footprint)} do not fit into an SM")
    rounds = each // (warps * chunk_bytes)
    words = gpu.keep("words", lambda: gpu.random_words(4 * gpu.device.shared_bytes_per_sm))
    chunks = words.at(np.arange(cluster_blocks * footprint // 4)).reshape(cluster_blocks, -1, chunk_bytes // 4).sum(2)
    visits = np.bincount(np.arange(rounds * warps) % chunks.shape[1]) + (not shared_bytes)  # L1 is warmed by one more
    expected = np.resize(np.roll(chunks @ visits.astype(np.uint64), -1), blocks).astype(np.uint32)
    sums, spans = gpu.empty(blocks, np.uint32), gpu.spans(blocks)
    arguments = (words.array, footprint, warps * chunk_bytes % footprint, rounds, sums, spans)
    launch = code.bind("read", blocks, point.threads, *arguments, shared_bytes=shared_bytes)
    code.prefer_l1("read")
    while True:
        gpu.fill_bytes(sums, 0)
        launch()
        took = gpu.read_spans(spans)
        check(np.array_equal(sums.get(), expected), "the words read do not add up to the host's sum")
        check(len(set(took.sm)) == blocks, "two blocks ran on one SM")
        read_bytes = blocks * rounds * warps * chunk_bytes
        yield {
            "rate_bytes_per_cycle_per_sm": read_bytes / took.cycles.sum(),
            "bandwidth_gbps": read_bytes / (took.end_ns.max() - took.begin_ns.min()),
        }
