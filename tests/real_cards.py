"""The attributes of real cards, and a dry run of a probe's points on them.

fixtures/cards.csv gives the source of each row. Its column `not_in_source` names the attributes that are from memory.
"""

import csv
import math
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from microbench import Device, KiB, MiB, MicrobenchError
from microbench.gpu.guard import AllocationGuard

CONTEXT_BYTES = 600 * MiB


def _device(row):
    return Device(
        name=row["name"],
        **{name: int(row[name]) for name in ("arch", "sm_count", "l2_bytes", "threads_per_sm")},
        memory_bytes=int(row["memory_mib"]) * MiB,
        shared_bytes_per_sm=int(row["shared_kib"]) * KiB,
        typical_clock_mhz=float(row["clock_mhz"]),
        memory_clock_mhz=float(row["memory_clock_mhz"] or 0) or None,
        memory_bus_bits=int(row["memory_bus_bits"] or 0) or None,
        integrated=row["integrated"] == "1",
        coherent_host_link=row["coherent"] == "1",
        concurrent_managed_access=row["arch"] != "87",
    )


with (Path(__file__).parent / "fixtures/cards.csv").open() as file:
    CARDS = [_device(row) for row in csv.DictReader(file)]


def card(ending):
    return next(device for device in CARDS if device.name.endswith(ending))


class NeedsCardError(Exception):
    """The point has run as far as it can without a card."""


class _Absent(SimpleNamespace):
    def __getattr__(self, name):
        raise NeedsCardError(name)

    def __getitem__(self, key):
        raise NeedsCardError(key)


class DryGpu(_Absent):
    """Allows the allocations that an idle card would, and stops a point as soon as it uses anything else."""

    def __init__(self, device):
        self.device = device
        self.kept = {}
        self.kept_bytes = self.used_bytes = 0
        host_bytes = self.free_bytes if device.shares_host_memory else lambda: math.inf
        self.guard = AllocationGuard(self.free_bytes, host_bytes, integrated=device.shares_host_memory)

    def free_bytes(self):
        return self.device.memory_bytes - CONTEXT_BYTES - self.used_bytes

    def empty(self, shape, dtype):
        size = int(np.prod(shape))
        nbytes = size * np.dtype(dtype).itemsize
        self.guard.admit_device(nbytes)
        self.used_bytes += nbytes
        return _Absent(size=size, nbytes=nbytes)

    zeros = empty

    def random_words(self, count, *, seed=None, into=None):
        return _Absent(array=self.empty(count, np.uint32) if into is None else into)

    def keep(self, key, make):
        if key not in self.kept:
            before = self.used_bytes
            self.kept[key] = make()
            self.kept_bytes += self.used_bytes - before
        return self.kept[key]


def refusals(probe, device, profile="full"):
    """Return the reason for each planned point that is skipped or refused before it needs a card."""
    gpu, refused = DryGpu(device), {}
    for point in probe.points(device, profile):
        gpu.used_bytes = gpu.kept_bytes
        try:
            next(iter(probe.measure(gpu, _Absent(), point)))
        except NeedsCardError:
            pass
        except MicrobenchError as error:
            refused[str(point)] = str(error)
    return refused
