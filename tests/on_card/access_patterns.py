"""Launches one warp for each of many address patterns, so that Nsight Compute counts its sectors and wavefronts.

python -m tests.on_card.access_patterns record SEED FILE.json
"""

import json
import sys
from pathlib import Path

import numpy as np

from tests.kernels.suite import counters

KEYS = ["global_load_sectors", "global_store_sectors", "shared_load_wavefronts", "shared_store_wavefronts"]
WIDTHS = {2: "unsigned short", 4: "unsigned", 8: "uint2", 16: "uint4"}
ELEMENTS = 1024
_KERNEL = """
extern "C" __global__ void access{width}(const int* pattern, const {type}* in, {type}* out) {{
    __shared__ {type} tile[1024];
    int index = pattern[threadIdx.x];
    if (index < 0) return;
    tile[index] = in[index];
    asm volatile("" ::: "memory");
    out[index] = tile[index ^ pattern[32]];
}}"""
SOURCE = "".join(_KERNEL.format(width=width, type=name) for width, name in WIDTHS.items())
COPIES = [(16, "cg"), (16, "ca"), (8, "ca"), (4, "ca")]
_COPY = """
extern "C" __global__ void copy{width}{cache}(const int* pattern, const {type}* in, {type}* out) {{
    __shared__ alignas(128) {type} tile[1024];
    unsigned to = __cvta_generic_to_shared(tile + pattern[32 + threadIdx.x]);
    asm volatile("cp.async.{cache}.shared.global [%0], [%1], {width};" ::"r"(to), "l"(in + pattern[threadIdx.x]));
    asm volatile("cp.async.wait_all;" ::: "memory");
}}"""
SOURCE += "".join(_COPY.format(width=width, cache=cache, type=WIDTHS[width]) for width, cache in COPIES)


def patterns(seed):
    """Return element indices for 32 lanes, with -1 for an inactive lane, followed by a zero."""
    rng = np.random.default_rng(seed)
    lanes = np.arange(32)
    found = [lanes * stride for stride in (0, 1, 2, 3, 4, 8, 32)] if seed == 0 else []
    found += [lanes // run for run in (2, 4, 8, 16)] + [lanes % run for run in (2, 4, 8, 16)] if seed == 0 else []
    while len(found) < 60:
        # Dropping bits of the lane number makes lanes share an address, as tiled kernels do.
        values = rng.integers(0, rng.choice([4, 16, 64, ELEMENTS]), 32) if rng.random() < 0.6 else rng.permutation(32)
        pattern = values[lanes & rng.choice([31, 30, 29, 28, 27, 23, 15, 7, 24, 17, 14])]
        if rng.random() < 0.15:
            pattern[16:] = values[16:]
        active = [lanes >= 0, lanes < rng.integers(1, 32), rng.random(32) < 0.4][rng.choice(3, p=[0.6, 0.2, 0.2])]
        active[rng.integers(32) if not active.any() else []] = True
        found.append(np.where(active, pattern, -1))
    return [np.append(pattern, 0).astype(np.int32) for pattern in found]


def copy_patterns(seed, count):
    """Return the element of global memory that each lane copies, and then its element of shared memory, as tiles do."""
    rng = np.random.default_rng(seed)
    found = []
    for _ in range(count):
        row, column = np.divmod(
            np.arange(32), length := rng.choice([1, 2, 4, 8, 16, 32], p=[0.05, 0.1, 0.3, 0.3, 0.15, 0.1])
        )
        source = (
            row * rng.choice([length, 32], p=[0.3, 0.7]) + column + rng.choice([0, 1, 2, 4], p=[0.7, 0.1, 0.1, 0.1])
        )
        destination = row * (length + rng.choice([0, 0, 1, 1, 2, 3])) + column + rng.choice([0, 0, 0, 1, 2, 5])
        if rng.random() < 0.25:  # swizzled
            destination = np.arange(32) ^ (np.arange(32) // 8 + rng.integers(5)) % rng.choice([2, 4, 8])
        found.append(np.concatenate([source, destination]).astype(np.int32))
    return found


def launches(seed):
    """Yield each kernel's name with a pattern for it."""
    for width in WIDTHS:
        yield from ((f"access{width}", pattern) for pattern in patterns(seed))
    for width, cache in COPIES:
        yield from ((f"copy{width}{cache}", pattern) for pattern in copy_patterns(seed, 120 if cache == "cg" else 40))


def launch(seed):
    import cupy

    module = cupy.RawModule(code=SOURCE)
    data = cupy.asarray(np.zeros((2, 32 * ELEMENTS), np.uint8))
    with counters.profiled():
        for kernel, pattern in launches(int(seed)):
            module.get_function(kernel)((1,), (32,), (cupy.asarray(pattern), data[0], data[1]))


def record(seed, path):
    counted = counters.count(
        __spec__.name, "launch", seed, metrics={key: counters.METRICS[key] for key in KEYS}, flush=False
    )
    Path(path).write_text(
        json.dumps({"seed": int(seed), "counts": [[int(row[key]) for key in KEYS] for row in counted]})
    )


if __name__ == "__main__":
    {"launch": launch, "record": record}[sys.argv[1]](*sys.argv[2:])
