"""Measures how often `compare_benchmarks` raises a false alarm between processes, and how often it catches 3 %.

python -m tests.on_card.between_processes measure FOLDER --processes 10    (needs a GPU)
python -m tests.on_card.between_processes rates FOLDER                     (needs none)
"""

import argparse
import itertools
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from msgspec.structs import replace
from pandas import DataFrame

import microbench
from microbench.core.environment import child_environment
from microbench.explore.benchmarks.changes import changes_between
from microbench.explore.benchmarks.saved import Saved, cases_of

VARIANTS = {"unchanged": 1, "slowed": 33 / 32}  # the amount of work; this 3.1 % keeps every size aligned
SOURCE = r"""
extern "C" __global__ void chain(float* out, int steps) {
  float value = out[threadIdx.x];
  for (int step = 0; step < steps; ++step) value = fmaf(value, 0.5f, 1.0f);
  out[threadIdx.x] = value;
}
extern "C" __global__ void scale(const float4* x, float4* y, int count) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < count) { float4 v = x[i]; y[i] = make_float4(2 * v.x, 2 * v.y, 2 * v.z, 2 * v.w); }
}
__device__ float warp_sum(float value) {
  for (int lanes = 16; lanes; lanes /= 2) value += __shfl_xor_sync(~0u, value, lanes);
  return value;
}
extern "C" __global__ void total(const float* x, float* out, int count) {
  float sum = 0;
  for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x) sum += x[i];
  sum = warp_sum(sum);
  if (threadIdx.x % 32 == 0) atomicAdd(out + blockIdx.x, sum);
}
// One warp takes a row of 1024 values.
extern "C" __global__ void softmax(const float* x, float* y, int rows) {
  int row = (blockIdx.x * blockDim.x + threadIdx.x) / 32, first = row * 1024 + threadIdx.x % 32;
  if (row >= rows) return;
  float values[32], top = -1e30f, sum = 0;
  for (int i = 0; i < 32; ++i) top = fmaxf(top, values[i] = x[first + 32 * i]);
  for (int lanes = 16; lanes; lanes /= 2) top = fmaxf(top, __shfl_xor_sync(~0u, top, lanes));
  for (int i = 0; i < 32; ++i) sum += values[i] = __expf(values[i] - top);
  sum = warp_sum(sum);
  for (int i = 0; i < 32; ++i) y[first + 32 * i] = values[i] / sum;
}
"""


def workloads(cupy, factor):
    """Return each workload, with `factor` times its usual work."""
    module = cupy.RawModule(code=SOURCE)

    def scaled(count):
        return round(count * factor)

    def launch(name, blocks, *args):
        kernel = module.get_function(name)
        return lambda: kernel((blocks,), (256,), (*args[:-1], np.int32(args[-1])))

    def scale(floats):
        return launch("scale", floats // 1024, x, y, floats // 4)

    x = cupy.arange(scaled(1 << 26), dtype=np.float32)
    x %= 7
    y, out = cupy.empty_like(x), cupy.zeros(1024, np.float32)
    depth, rows = scaled(2048), scaled(16384)
    a, b = x[: 2048 * depth].reshape(2048, depth), x[-2048 * depth :].reshape(depth, 2048)
    product, small = y[: 2048 * 2048].reshape(2048, 2048), scale(1 << 18)
    return {
        "tiny kernel": launch("chain", 1, out, scaled(1024)),
        "dependent chain": launch("chain", 1, out, scaled(16384)),
        "elementwise in L2": scale(scaled(1 << 21)),
        "elementwise in DRAM": scale(len(x)),
        "reduction": launch("total", len(out), x, out, len(x)),
        "cuBLAS GEMM": lambda: cupy.dot(a, b, out=product),
        "softmax": launch("softmax", rows // 8, x, y, rows),
        "several launches": lambda: [small() for _ in range(scaled(32))],
    }


def measure_one(stem, seconds):
    import cupy

    cases = {variant: [] for variant in VARIANTS}
    calls = {variant: workloads(cupy, factor) for variant, factor in VARIANTS.items()}
    for name in calls["unchanged"]:
        result = microbench.bench({variant: calls[variant][name] for variant in VARIANTS}, seconds=seconds)
        for case in cases_of(result):
            cases[case.candidate].append(replace(case, candidate=name))
    for variant in VARIANTS:
        Saved.of(result.device, cases[variant]).write(f"{stem}-{variant}.json")


def measure(folder, processes, seconds):
    first = len(list(folder.glob("*-unchanged.json")))
    for process in range(first, first + processes):
        began = time.monotonic()
        command = [sys.executable, __file__, "one", str(folder / f"{process:03}"), f"--seconds={seconds}"]
        subprocess.run(command, check=True, env=child_environment(), timeout=120)
        print(f"Process {process} took {time.monotonic() - began:.1f} s.", flush=True)


def rates(folder):
    """Compare every process with every other. A false alarm is "slower" on unchanged code."""
    stems = sorted(path.name.removesuffix("-unchanged.json") for path in folder.glob("*-unchanged.json"))
    if len(stems) < 2:
        sys.exit(f"{folder} needs the results of at least two processes.")
    runs = {(stem, variant): Saved.read(folder / f"{stem}-{variant}.json") for stem in stems for variant in VARIANTS}
    table = DataFrame(
        {
            "workload": change.case.candidate,
            "variant": variant,
            "time_us": change.times_us[0],
            "percent": 100 * (change.ratio.value - 1) if change.ratio else np.nan,
            "slower": change.verdict == "slower",
            "undecided": change.verdict in ("inconclusive", "not compared"),
        }
        for (old, new), variant in itertools.product(itertools.permutations(stems, 2), VARIANTS)
        for change in changes_between(runs[old, "unchanged"], runs[new, variant], None).changes
    ).astype({"time_us": float})
    unchanged, slowed = (table[table["variant"] == variant].groupby("workload", sort=False) for variant in VARIANTS)
    return DataFrame(
        {
            "time_us": unchanged["time_us"].median(),
            "noise_p95_percent": unchanged["percent"].quantile(0.95),
            "false_alarms": unchanged["slower"].mean(),
            "undecided": unchanged["undecided"].mean(),
            "slowed_by_percent": slowed["percent"].median(),
            "caught": slowed["slower"].mean(),
        }
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("mode", choices=["measure", "rates", "one"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--processes", type=int, default=10)
    parser.add_argument("--seconds", type=float, default=0.1, help="how long to sample each workload")
    options = parser.parse_args()
    if options.mode == "one":
        measure_one(options.folder, options.seconds)
    elif options.mode == "measure":
        measure(options.folder, options.processes, options.seconds)
    else:
        print(rates(options.folder).round(3).to_string())
