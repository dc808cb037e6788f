"""Two sources on which SMs belong together: a shared constant cache, and the placement of clusters."""

from collections.abc import Iterator

import numpy as np

from microbench import Cuda, Gpu, Module, Sample, SkipError, check, timed, whole

from ._one_sm import launch_on
from ._trace import CONSTANT_BYTES

WORDS_PER_SM = 64  # what one miss fetches into the second constant level


def peeker() -> Cuda:
    return Cuda("_constant_sharing.cu", WORDS_PER_SM=WORDS_PER_SM).expect(
        time_constant_loads=timed(LDC=1, STS=1, others=6)
    )


def peeks(gpu: Gpu, code: Module) -> Iterator[Sample]:
    """One sample, with a row for each SM that timed a load and each SM that had loaded the same word."""
    count = gpu.device.sm_count
    if 4 * WORDS_PER_SM * count > CONSTANT_BYTES:
        raise SkipError("constant memory is too small to give each SM a piece")
    words = gpu.rng.integers(2**32 - 1, size=CONSTANT_BYTES // 4, dtype=np.uint32)
    order = gpu.upload(gpu.rng.permutation(count).astype(np.uint32))  # random, so that no prefetch follows it
    took, values = gpu.empty((count, count), np.uint32), gpu.empty((count, count), np.uint32)
    gpu.poison(values)
    for sm in range(count):
        code.write_constant("constants", words)  # which also empties the constant caches
        launch_on(sm, gpu, code, "time_constant_loads", order, count, took[sm], values[sm])
    check((values.get() == words[::WORDS_PER_SM][:count]).all(), "a constant load returned the wrong word")
    sms, others = np.indices((count, count)).reshape(2, -1)
    yield {"latency_cycles": took.get().ravel(), "sm": sms, "other_sm": others}


def placer(cluster_blocks: int) -> Cuda:
    return Cuda("_cluster_placement.cu", CLUSTER_BLOCKS=cluster_blocks).expect(record_placement=whole(STG=2, others=60))


def placements(gpu: Gpu, code: Module, cluster_blocks: int) -> Iterator[Sample]:
    """Samples with a row for each block."""
    blocks = np.arange(4 * gpu.device.sm_count // cluster_blocks * cluster_blocks)
    sms, ranks = gpu.empty(len(blocks), np.uint32), gpu.empty(len(blocks), np.uint32)
    while True:
        gpu.poison(ranks)
        code.launch(
            "record_placement", len(blocks), 1, sms, ranks, shared_bytes=gpu.device.shared_bytes_per_sm // 2
        )  # one an SM
        check(np.array_equal(ranks.get(), blocks % cluster_blocks), "the clusters were not of the size asked for")
        yield {"sm": sms.get(), "cluster": blocks // cluster_blocks}
