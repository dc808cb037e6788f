"""Facts about the host: which CPUs are near a card, where pages are, and how much memory is available. Linux only."""

import contextlib
import ctypes
import mmap
import os
import platform
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

_MOVE_PAGES = {"x86_64": 279, "aarch64": 239}  # the system call's number; the C library has no wrapper
_SAMPLED_PAGES = 256


@dataclass(frozen=True)
class _CgroupVersion:
    membership: str  # a regular expression for the group's path in /proc/self/cgroup
    mount: str
    limit_file: str
    usage_file: str
    page_cache: str  # a regular expression for the page cache's sizes in memory.stat


_CGROUP_VERSIONS = (
    _CgroupVersion(r"^0::/(.*)", "sys/fs/cgroup", "memory.max", "memory.current", r"^(?:in)?active_file (\d+)"),
    _CgroupVersion(
        r"^\d+:(?:[^:]*,)?memory(?:,[^:]*)?:/(.*)",
        "sys/fs/cgroup/memory",
        "memory.limit_in_bytes",
        "memory.usage_in_bytes",
        r"^total_(?:in)?active_file (\d+)",
    ),
)


@dataclass(frozen=True)
class Topology:
    """The host's NUMA nodes, the card's place among them, and the CPUs that this process may use."""

    card_node: int | None  # None where the system does not say, as in most virtual machines
    cpus: dict[int, set[int]]  # by NUMA node, for the nodes that have CPUs
    allowed: set[int]

    @classmethod
    def around(cls, bus_id: str, sysfs: Path = Path("/sys")) -> Self:
        """Read the topology for the card with this PCI bus id."""
        paths = sysfs.glob("devices/system/node/node*/cpulist")
        cpus = {int(path.parent.name.removeprefix("node")): cpu_set(_read(path)) for path in paths}
        cpus = {node: node_cpus for node, node_cpus in cpus.items() if node_cpus}
        card_node = _read(sysfs / "bus/pci/devices" / bus_id.lower() / "numa_node")
        return cls(int(card_node) if card_node.isdecimal() else None, cpus, os.sched_getaffinity(0))

    @property
    def local_cpus(self) -> set[int]:
        """The allowed CPUs on the card's NUMA node."""
        return self.allowed & (set() if self.card_node is None else self.cpus.get(self.card_node, set()))

    @property
    def binding(self) -> str:
        if self.card_node is None or not self.cpus:
            return "unknown"
        return "local" if self.local_cpus else "remote"

    def bind(self) -> None:
        """Bind every thread to the card's NUMA node, so that pages are allocated there, if it has an allowed CPU."""
        if not self.local_cpus:
            return
        for thread in Path("/proc/self/task").glob("*"):
            with contextlib.suppress(OSError):  # the thread may have ended
                os.sched_setaffinity(int(thread.name), self.local_cpus)


def cpu_set(cpu_list: str) -> set[int]:
    """Parse a Linux CPU list, such as `0-3,8`."""
    ranges = re.findall(r"(\d+)(?:-(\d+))?", cpu_list)
    return {cpu for first, last in ranges for cpu in range(int(first), int(last or first) + 1)}


def page_nodes(array: NDArray[Any]) -> NDArray[np.int32]:
    """Return the NUMA nodes of evenly spaced pages of an array. The result is empty if Linux does not report them."""
    if platform.machine() not in _MOVE_PAGES:
        return np.empty(0, np.int32)
    offsets = np.linspace(0, array.nbytes - 1, _SAMPLED_PAGES).astype(np.uint64)
    pages = (offsets + np.uint64(array.ctypes.data)) // mmap.PAGESIZE * mmap.PAGESIZE
    nodes = np.full(len(pages), -1, np.int32)
    # With no target nodes, the call moves nothing and only reports.
    call, this_process, count = map(ctypes.c_long, (_MOVE_PAGES[platform.machine()], 0, len(pages)))
    ctypes.CDLL(None).syscall(call, this_process, count, pages.ctypes, None, nodes.ctypes, 0)
    return nodes[nodes >= 0]


def available_bytes(root: Path = Path("/")) -> float:
    """Return the machine's available memory, or what this process's cgroup limits leave if that is less."""
    available_kib = re.findall(r"^MemAvailable:\s*(\d+) kB", _read(root / "proc/meminfo"), re.MULTILINE)
    limits: list[float] = [1024 * int(kib) for kib in available_kib]
    for version in _CGROUP_VERSIONS:
        for path in map(Path, re.findall(version.membership, _read(root / "proc/self/cgroup"), re.MULTILINE)):
            groups = (path, *path.parents)
            limits += [_cgroup_available_bytes(root / version.mount / group, version) for group in groups]
    return min(limits, default=float("inf"))


def _cgroup_available_bytes(group: Path, version: _CgroupVersion) -> float:
    limit, used = _read(group / version.limit_file), _read(group / version.usage_file)
    if not limit.isdecimal():
        return float("inf")
    cached = re.findall(version.page_cache, _read(group / "memory.stat"), re.MULTILINE)  # reclaimable
    return max(0, int(limit) - int(used or 0) + sum(map(int, cached)))


def under_wsl() -> bool:
    return "microsoft" in platform.release().lower()


def cpu_name() -> str:
    match = re.search(r"^model name\s*: (.+)", _read(Path("/proc/cpuinfo")), re.MULTILINE)
    return match[1] if match else platform.machine()


def _read(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""
