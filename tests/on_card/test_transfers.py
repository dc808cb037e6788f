"""Host memory, copies and streams on an open card."""

import numpy as np
import pytest

from microbench import MiB, SkipError
from microbench.gpu import data


def test_work_on_several_streams_overlaps_and_later_work_is_still_waited_for(gpu):
    together = gpu.at_once(*[lambda: gpu.hold(0.002)] * 3)
    assert gpu.timer(together)() == pytest.approx(0.002, rel=0.2)
    assert gpu.wall_seconds(together) > 0.002
    assert gpu.wall_seconds(lambda: gpu.hold(0.005)) > 0.005


def test_a_strided_copy_packs_the_rows_that_it_is_given(gpu):
    words = data.random_words(0, 64 * 48, 5).reshape(64, 48)
    packed = gpu.host_mapped(64 * 16, np.uint32).host.reshape(64, 16)
    gpu.copy(packed, gpu.upload(words)[:, 8:24])
    gpu.synchronize()
    assert np.array_equal(packed, words[:, 8:24])


def test_registered_pages_are_accessible_to_kernels_and_can_be_registered_again_once_released(gpu):
    words = gpu.pageable(MiB, np.uint32)
    for seed in (1, 2):
        shared = gpu.registered(words)
        gpu.fill_random(shared.device, seed)
        gpu.synchronize()
        assert np.array_equal(words, data.random_words(0, MiB, seed))
        del shared
    assert len(set(gpu.page_nodes(words))) <= gpu.device.host_numa_nodes


def test_a_system_allocation_works_or_is_skipped_with_the_platforms_mode(gpu):
    if not gpu.device.pageable_access:
        with pytest.raises(SkipError, match=f"mode here is {gpu.device.unified_mode}"):
            gpu.system(MiB, np.uint32)
        return
    shared = gpu.system(MiB, np.uint32)
    shared.host[:] = words = data.random_words(0, MiB, 3)
    assert gpu.checksum(shared.device) == data.checksum(words)
