"""Launches probes' kernels in this process, for a profiler or a sanitizer to watch. It times nothing.

python -m tests.on_card.run_kernels point PROBE AXES_AS_JSON
python -m tests.on_card.run_kernels small FAMILY
"""

import dataclasses
import itertools
import json
import signal
import sys

from microbench import GiB, Gpu, MiB, Point
from microbench.catalog.discovery import Catalog

POINT_LIMIT_S = 12
MAX_POINTS_PER_PROBE = 4


def open_card():
    gpu = Gpu()

    def ungated(work):  # these tools wait for each launch, and the gate waits for the host
        work()
        gpu.synchronize()
        return 1e-3, None

    gpu._event_clock.time = ungated
    return gpu


def take_samples(gpu, probe_file, point, samples):
    gpu.begin_probe(probe_file.id, 0)
    try:
        code = gpu.load(probe_file.code(point))
        return len(list(itertools.islice(probe_file.probe.measure(gpu, code, point), samples)))
    finally:
        gpu.end_probe()


def run_point(probe, axes):
    take_samples(open_card(), Catalog().probe_files[probe], Point(json.loads(axes)), 8)


def one_point_per_kernel_set(probe_file, device):
    """Return the first, and therefore the smallest, point that uses each set of kernels."""
    points = {}
    for point in probe_file.probe.points(device, "quick"):
        points.setdefault(tuple(getattr(probe_file.code(point), "contracts", ())), point)
    return list(points.values())[:MAX_POINTS_PER_PROBE]


def raise_timeout(*_):
    raise TimeoutError("the tool makes this point too slow")


def run_family(family):
    """Run a family's kernels at small sizes. Sweeps are sized from the device, so it is described as a small one."""
    gpu = open_card()
    gpu.device = dataclasses.replace(gpu.device, l2_bytes=16 * MiB, memory_bytes=2 * GiB)
    signal.signal(signal.SIGALRM, raise_timeout)
    for probe_file in Catalog().select([family]):
        if probe_file.probe.missing_feature(gpu.device):
            continue
        for point in one_point_per_kernel_set(probe_file, gpu.device):
            signal.alarm(POINT_LIMIT_S)
            try:
                outcome = "sampled" if take_samples(gpu, probe_file, point, 1) else "no sample"
            except Exception as error:  # timing checks cannot pass under the tool
                outcome = f"{type(error).__name__}: {error}"[:160]
            signal.alarm(0)
            print(json.dumps({"probe": probe_file.id, "point": str(point), "outcome": outcome}), flush=True)


if __name__ == "__main__":
    {"point": run_point, "small": run_family}[sys.argv[1]](*sys.argv[2:])
