"""Launches probes' kernels in this process, for a profiler or a sanitizer to watch. It times nothing.

python -m tests.on_card.under_a_tool point PROBE AXES_AS_JSON
python -m tests.on_card.under_a_tool small FAMILY
"""

import dataclasses
import itertools
import json
import signal
import sys

from microbench import GiB, Gpu, MiB, Point
from microbench.catalog.discovery import Catalog

POINT_LIMIT_S = 12
KINDS_A_PROBE = 4


def open_card():
    gpu = Gpu()

    def ungated(work):  # these tools wait for each launch, and the gate waits for the host
        work()
        gpu.synchronize()
        return 1e-3, None

    gpu._event_clock.time = ungated
    return gpu


def take(gpu, entry, point, samples):
    gpu.begin_probe(entry.id, 0)
    try:
        return len(list(itertools.islice(entry.probe.measure(gpu, gpu.load(entry.code(point)), point), samples)))
    finally:
        gpu.end_probe()


def one_point(probe, axes):
    take(open_card(), Catalog().probe_files[probe], Point(json.loads(axes)), 8)


def one_of_each_kind(entry, device):
    """The first, and so the smallest, point of each set of kernels."""
    kinds = {}
    for point in entry.probe.points(device, "quick"):
        kinds.setdefault(tuple(getattr(entry.code(point), "contracts", ())), point)
    return list(kinds.values())[:KINDS_A_PROBE]


def out_of_time(*_):
    raise TimeoutError("the tool makes this point too slow")


def small(family):
    """Sweeps are sized from the device, so a small one gives small arrays."""
    gpu = open_card()
    gpu.device = dataclasses.replace(gpu.device, l2_bytes=16 * MiB, memory_bytes=2 * GiB)
    signal.signal(signal.SIGALRM, out_of_time)
    for entry in Catalog().select([family]):
        for point in [] if entry.probe.lacks(gpu.device) else one_of_each_kind(entry, gpu.device):
            signal.alarm(POINT_LIMIT_S)
            try:
                outcome = "sampled" if take(gpu, entry, point, 1) else "no sample"
            except Exception as error:  # checks of timing cannot hold under the tool
                outcome = f"{type(error).__name__}: {error}"[:160]
            signal.alarm(0)
            print(json.dumps({"probe": entry.id, "point": str(point), "outcome": outcome}), flush=True)


if __name__ == "__main__":
    {"point": one_point, "small": small}[sys.argv[1]](*sys.argv[2:])
