"""Sampled counts against the truth, on kernels whose totals can be worked out."""

import numpy as np
import pytest

import microbench

# Each block stores one sector for each unit of its work.
WORK = """__global__ void k(volatile int* out, const int* work) {
    for (int i = 0; i < work[blockIdx.y * gridDim.x + blockIdx.x]; i++) out[0] = i;
}"""
RANDOM = np.random.default_rng(1)
Y, X = np.indices((200, 300))
SHAPES = {
    "uniform": np.full((1, 60000), 5),
    "partial edges": np.where((X == 299) | (Y == 199), 1, 8),
    "a grid that is too large": (np.arange(60000) < 41_234)[None] * 9,
    "a triangle": (X <= Y) * 9,
    "a slope": np.arange(60000)[None] // 1000,
    "a period of a power of two": (np.arange(2**16) % 4 == 0)[None] * 8 + 8,
    "noise": RANDOM.integers(0, 20, (200, 300)),
}


def sampled(work, **options):
    arguments = np.zeros(1, np.int32), work.astype(np.int32)
    return microbench.explain(WORK, "k", work.shape[::-1], 32, arguments, gpu="h200", **options).summary


@pytest.mark.parametrize("name", SHAPES)
def test_the_total_is_close_and_its_interval_holds_the_truth(name):
    summary, truth = sampled(SHAPES[name]), SHAPES[name].sum()
    assert summary["global_store_sectors"] == pytest.approx(truth, rel=0.02)
    assert summary["global_store_sectors_low"] <= truth <= summary["global_store_sectors_high"]
    assert summary["emulated_blocks"] < SHAPES[name].size / 20


def test_equal_blocks_give_an_exact_total_at_a_cost_that_does_not_grow_with_the_grid():
    small, large = (sampled(np.full((1, blocks), 5)) for blocks in (10**4, 10**6))
    assert large["global_store_sectors_low"] == large["global_store_sectors_high"] == 5 * 10**6
    assert large["emulated_blocks"] <= 1.2 * small["emulated_blocks"]


def test_a_small_grid_is_emulated_whole_and_a_larger_one_when_asked():
    for work, options in ((SHAPES["noise"][:5, :20], {}), (SHAPES["noise"][:10], {"all_blocks": True})):
        summary = sampled(work, **options)
        assert summary["emulated_blocks"] == work.size
        assert summary["global_store_sectors_low"] == summary["global_store_sectors_high"] == work.sum()


def test_blocks_that_take_work_from_a_queue_are_not_multiplied():
    source = "__global__ void k(int* next, int* out) { for (int i; (i = atomicAdd(next, 1)) < 5000;) out[i] = 1; }"
    arguments = np.zeros(1, np.int32), np.zeros(5000, np.int32)
    assert microbench.explain(source, "k", 20000, 1, arguments, gpu="h200").summary["global_store_sectors"] == 5000


def test_blocks_that_wait_for_earlier_ones_are_emulated_in_order():
    source = "__global__ void k(volatile int* done) { while (!done[blockIdx.x]) {} done[blockIdx.x + 1] = 1; }"
    report = microbench.explain(source, "k", 50000, 32, (np.eye(1, 50001, dtype=np.int32),), gpu="h200")
    assert report.summary["global_store_sectors"] == 50000
    assert "in order" in " ".join(report.notes)
    assert "wait for each other" in report.summary["unpredicted_reason"]
