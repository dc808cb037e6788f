"""Tests the bits that the emulator sees instructions toggle, on data whose answer is known."""

from pathlib import Path

import numpy as np
import pytest

import microbench
from microbench.families.energy.costs import ARITHMETIC
from microbench.toolchain.binary import build
from probes.energy import instructions
from probes.energy._loads import LOADS, THREADS, code_of, operands

COPY = "__global__ void k(T* y, const T* x) { int i = blockIdx.x * 256 + threadIdx.x; y[i] = x[i]; }"
HALF_OF_THE_LANES = """__global__ void k(unsigned* y, const unsigned* x) {
    unsigned i = blockIdx.x * 256 + threadIdx.x, a = x[i], b = x[i + 1];
    if (i & 1) {
        #pragma unroll
        for (int step = 0; step < 256; ++step) a = a * b + a, b = b * a + b;
    }
    y[i] = a;
}"""
TERM_OF_LOAD = {name: name for name in (*ARITHMETIC, "mma_bf16", "mma_fp16", "mma_tf32", "mma_int8")}
TERM_OF_LOAD |= {"shared_load": "shared_read_byte", "shared_word_store": "shared_write_byte", "l1_load": "l1_byte"}


def activity(counts, term):
    return counts[f"{term}_toggling"] / counts[term]


def counts_of(source, x, blocks=64):
    return microbench.explain(source, "k", blocks, 256, (x.copy(), x), gpu="h200", cache="cold").energy_counts


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=() if name == "ffma" else pytest.mark.slow) for name in TERM_OF_LOAD]
)
def test_each_load_that_sets_a_price_has_the_activity_that_the_price_is_for(name):
    load, rng = LOADS[name], np.random.default_rng(0)
    cubin = build(code_of(name).with_probe_path(Path(instructions.__file__)), 90).cubin
    random, results = operands(rng, load.dtype), operands(rng, np.uint32)
    for data, expected in ((random, 1), (0 * random, 0)):
        arguments = data, results, np.uint32(21), np.uint32(data.size - 1)
        counts = microbench.explain(cubin, load.kernel, 2, THREADS, arguments, gpu="h200").energy_counts
        assert activity(counts, TERM_OF_LOAD[name]) == pytest.approx(expected, abs=0.05)


@pytest.mark.parametrize(
    ("c_type", "dtype", "random_bits"),
    [("unsigned", np.uint32, 32), ("unsigned", np.uint32, 8), ("unsigned", np.uint32, 0), ("char", np.uint8, 8)],
)
def test_a_copy_toggles_in_proportion_to_its_random_bits_at_every_level(c_type, dtype, random_bits):
    x = np.random.default_rng(0).integers(0, 2**random_bits, 2**16, dtype)
    counts = counts_of(COPY.replace("T*", f"{c_type}*"), x, 256)
    for term in ("l1_byte", "l2_read_sector", "l2_write_byte", "dram_read_byte", "dram_write_byte"):
        assert activity(counts, term) == pytest.approx(random_bits / (8 * x.itemsize), abs=0.04), term


def test_inactive_lanes_are_counted_apart_and_a_run_of_one_opcode_has_few_changes():
    x = np.random.default_rng(0).integers(0, 2**32, 2**15, np.uint32)
    counts = counts_of(HALF_OF_THE_LANES, x)
    assert counts["inactive_lanes"] == pytest.approx(counts["imad"], rel=0.02)
    assert counts["opcode_change"] < 0.1 * counts["imad"]


@pytest.mark.parametrize(("blocks", "share", "warps"), [(66, 0.5, 8), (264, 1, 16), (4096, 1, 64)])
def test_a_small_grid_has_fewer_active_sms_and_fewer_warps_on_each(blocks, share, warps):
    counts = counts_of(COPY.replace("T*", "float*"), np.ones(256 * blocks, np.float32), blocks)
    assert (counts["sm_share"], counts["warps_per_sm"]) == (share, warps)


def test_neighbouring_sectors_that_are_alike_toggle_few_bits_however_much_the_lines_differ():
    lines = np.random.default_rng(0).integers(0, 2**32, 2**11, np.uint32)
    counts = counts_of(COPY.replace("T*", "unsigned*"), np.repeat(lines, 32), 256)
    assert activity(counts, "dram_read_byte") == activity(counts, "l2_write_byte") == 0


@pytest.mark.parametrize(("stride", "lines_per_sector", "changed_share"), [(1, 1 / 4, 1), (32, 1, 1 / 8)])
def test_an_atomic_pays_for_its_cache_lines_and_toggles_only_its_words(stride, lines_per_sector, changed_share):
    source = f"""__global__ void k(unsigned* y, const unsigned* x) {{
        unsigned i = blockIdx.x * 256 + threadIdx.x;
        atomicAdd(y + {stride} * i, i * i * 2654435761u ^ __brev(i * i * 40503u));
    }}"""
    counts = counts_of(source, np.zeros(2**19, np.uint32))
    assert counts["l2_read_line"] == pytest.approx(lines_per_sector * counts["l2_atomic_sector"])
    assert activity(counts, "l2_atomic_sector") == pytest.approx(changed_share, rel=0.25)


def test_a_second_launch_of_a_gather_finds_more_in_l2_than_one_of_a_stream():
    source = """__global__ void k(float* y, const float* x) {
        unsigned i = blockIdx.x * 256 + threadIdx.x, hash = i * 2654435761u;
        if (x[INDEX] == 2) y[0] = 1;
    }"""
    items = 2**24  # a little more than L2 holds

    def missed_share(index):
        arguments = source.replace("INDEX", index), "k", items // 2048, 256, (np.ones(1, "f"), np.ones(items, "f"))
        warm, cold = (microbench.explain(*arguments, gpu="h200", cache=cache) for cache in ("warm", "cold"))
        return warm.energy_counts["dram_read_byte"] / cold.energy_counts["dram_read_byte"]

    assert missed_share("8 * i") == 1
    assert 0.3 < missed_share("(hash ^ hash >> 15) * 40503u >> 8") < 0.8
