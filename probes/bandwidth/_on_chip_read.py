"""Measures repeated reads of data that stays in L1 or shared memory. The kernel is _on_chip_read.cu."""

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

from ._summed_read import WRONG_SUM, width_suffix

LOADS = 8  # per iteration
# The PTX instruction and the SASS opcode of each path.
PATHS = {
    "shared": ("ld.shared", "LDS"),
    "l1": ("ld.global.ca", "LDG"),
    "readonly": ("ld.global.nc", "LDG.CONSTANT"),
    "dsm": ("ld", "LD"),
}
SAMPLING = Sampling(tolerance=0.002, min_samples=12, max_samples=16)


def on_chip_read_code(path: str, width_bytes: int, cluster_blocks: int = 0) -> Cuda:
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


def measure_on_chip_reads(
    gpu: Gpu,
    code: Module,
    point: Point,
    blocks: int,
    *,
    shared_bytes: int,
    cluster_blocks: int = 1,
    bytes_per_block: int = 32 * MiB,
) -> Iterator[Sample]:
    """Yield the read bandwidth with one block per SM. The point gives width_bytes, threads and footprint_bytes."""
    footprint = point.footprint_bytes
    chunk_bytes = LOADS * 32 * point.width_bytes
    warps, extra_threads = divmod(point.threads, 32)
    if extra_threads or warps > 32 or footprint % (4 * KiB) or blocks > gpu.device.sm_count:
        raise MicrobenchError(
            "threads must be a multiple of 32 up to 1024, footprint_bytes a multiple of 4KiB, "
            "and sms at most the GPU's SM count."
        )
    if max(footprint, shared_bytes) >= gpu.device.shared_bytes_per_sm - KiB:
        raise SkipError(f"a footprint of {format_bytes(footprint)} does not fit in an SM")
    iterations = bytes_per_block // (warps * chunk_bytes)
    read_bytes = blocks * iterations * warps * chunk_bytes
    words = gpu.keep("words", lambda: gpu.random_words(4 * gpu.device.shared_bytes_per_sm))

    host_words = words.at(np.arange(cluster_blocks * footprint // 4))
    chunk_sums = host_words.reshape(cluster_blocks, -1, chunk_bytes // 4).sum(axis=2)
    reads_per_chunk = np.bincount(np.arange(iterations * warps) % chunk_sums.shape[1])
    if not shared_bytes:
        reads_per_chunk += 1  # the pass that warms L1
    sums_by_rank = chunk_sums @ reads_per_chunk.astype(np.uint64)
    expected = np.resize(np.roll(sums_by_rank, -1), blocks).astype(np.uint32)  # each block reads the next rank's words

    sums, spans = gpu.empty(blocks, np.uint32), gpu.spans(blocks)
    arguments = (words.array, footprint, warps * chunk_bytes % footprint, iterations, sums, spans)
    launch = code.bind("read", blocks, point.threads, *arguments, shared_bytes=shared_bytes)
    code.prefer_l1("read")
    while True:
        gpu.fill_bytes(sums, 0)
        launch()
        elapsed = gpu.read_spans(spans)
        check(np.array_equal(sums.get(), expected), WRONG_SUM)
        check(len(set(elapsed.sm)) == blocks, "two blocks ran on one SM")
        yield {
            "rate_bytes_per_cycle_per_sm": read_bytes / elapsed.cycles.sum(),
            "bandwidth_gbps": read_bytes / (elapsed.end_ns.max() - elapsed.begin_ns.min()),
        }
