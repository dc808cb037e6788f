"""Two measurements of which SMs are in one GPC: which share a constant cache, and where clusters are scheduled."""

from collections.abc import Iterator

import numpy as np

from microbench import Cuda, Gpu, Module, Sample, SkipError, check, timed, whole

from ._one_sm import launch_on
from ._trace import CONSTANT_BYTES

WORDS_PER_SM = 64  # what one miss fetches into the second-level constant cache


def constant_sharing_code() -> Cuda:
    code = Cuda("_constant_sharing.cu", WORDS_PER_SM=WORDS_PER_SM)
    return code.expect(time_constant_loads=timed(LDC=1, STS=1, others=6))


def measure_constant_sharing(gpu: Gpu, code: Module) -> Iterator[Sample]:
    """Yield one sample with a row per pair of SMs: `sm` timed a load of the word that `other_sm` had loaded."""
    sm_count = gpu.device.sm_count
    if 4 * WORDS_PER_SM * sm_count > CONSTANT_BYTES:
        raise SkipError("constant memory is too small to give each SM a separate region")
    words = gpu.rng.integers(2**32 - 1, size=CONSTANT_BYTES // 4, dtype=np.uint32)
    order = gpu.upload(gpu.rng.permutation(sm_count).astype(np.uint32))  # random, to defeat prefetching
    latencies = gpu.empty((sm_count, sm_count), np.uint32)
    values = gpu.empty((sm_count, sm_count), np.uint32)
    gpu.poison(values)
    for sm in range(sm_count):
        code.write_constant("constants", words)  # this also invalidates the constant caches
        launch_on(sm, gpu, code, "time_constant_loads", order, sm_count, latencies[sm], values[sm])
    check((values.get() == words[::WORDS_PER_SM][:sm_count]).all(), "a constant load returned the wrong word")
    sms, other_sms = np.indices((sm_count, sm_count)).reshape(2, -1)
    yield {"latency_cycles": latencies.get().ravel(), "sm": sms, "other_sm": other_sms}


def cluster_placement_code(cluster_blocks: int) -> Cuda:
    code = Cuda("_cluster_placement.cu", CLUSTER_BLOCKS=cluster_blocks)
    return code.expect(record_placement=whole(STG=2, others=60))


def measure_cluster_placement(gpu: Gpu, code: Module, cluster_blocks: int) -> Iterator[Sample]:
    """Yield samples with one row per block, which gives its SM and its thread block cluster."""
    blocks = np.arange(4 * gpu.device.sm_count // cluster_blocks * cluster_blocks)
    sms, ranks = gpu.empty(len(blocks), np.uint32), gpu.empty(len(blocks), np.uint32)
    shared_bytes = gpu.device.shared_bytes_per_sm // 2  # limits occupancy to one block per SM
    while True:
        gpu.poison(ranks)
        code.launch("record_placement", len(blocks), 1, sms, ranks, shared_bytes=shared_bytes)
        check(np.array_equal(ranks.get(), blocks % cluster_blocks), "the clusters were not of the requested size")
        yield {"sm": sms.get(), "cluster": blocks // cluster_blocks}
