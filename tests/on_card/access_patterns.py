"""Launches one warp for each of many address patterns, so that Nsight Compute counts its sectors and wavefronts."""

import numpy as np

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


def main(seed):
    import cupy

    module = cupy.RawModule(code=SOURCE)
    data = cupy.asarray(np.zeros((2, 16 * ELEMENTS), np.uint8))
    for width in WIDTHS:
        for pattern in patterns(seed):
            module.get_function(f"access{width}")((1,), (32,), (cupy.asarray(pattern), data[0], data[1]))
    cupy.cuda.runtime.deviceSynchronize()


if __name__ == "__main__":
    import sys

    main(int(sys.argv[1]))
