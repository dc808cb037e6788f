"""The host's topology and memory limits, read from fake /sys and /proc trees."""

import os

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from microbench import GiB, MiB
from microbench.gpu import data, host, memory
from probes.unified.transfers import numa_placement, numa_text
from tests.doubles import device

BUS = "0000:C1:00.0"


def write_tree(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text + "\n")
    return root


def two_sockets(root, card_node):
    """Write a sysfs tree with two NUMA nodes that have CPUs, and a third that has only memory."""
    cpus = {f"devices/system/node/node{node}/cpulist": cpus for node, cpus in enumerate(["0-3,8", "4-7", ""])}
    return write_tree(root, {**cpus, f"bus/pci/devices/{BUS.lower()}/numa_node": str(card_node)})


@pytest.mark.parametrize(
    ("card_node", "allowed", "binding", "bound_to"),
    [(1, {0, 4, 5}, "local", {4, 5}), (1, {0, 8}, "remote", None), (-1, {0, 4}, "unknown", None)],
)
def test_threads_are_bound_near_the_card_inside_the_allowed_cpus(
    tmp_path, monkeypatch, card_node, allowed, binding, bound_to
):
    bound = {}
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: allowed)
    monkeypatch.setattr(os, "sched_setaffinity", bound.__setitem__)
    topology = host.Topology.around(BUS, two_sockets(tmp_path, card_node))
    topology.bind()
    assert (topology.binding, len(topology.cpus), bound.get(os.getpid())) == (binding, 2, bound_to)


def test_an_empty_sysfs_gives_an_unknown_binding_and_no_memory_limit(tmp_path):
    assert host.Topology.around(BUS, tmp_path).binding == "unknown"
    assert host.available_bytes(tmp_path) == float("inf")


@given(st.sets(st.integers(0, 300)))
def test_cpu_lists_are_read_as_singles_or_ranges(cpus):
    assert host.cpu_set(",".join(map(str, cpus))) == cpus
    assert host.cpu_set(",".join(f"{cpu}-{cpu + 1}" for cpu in cpus)) == cpus | {cpu + 1 for cpu in cpus}


def test_a_jobs_memory_limit_counts_even_when_a_parent_group_sets_it(tmp_path):
    files = {"proc/meminfo": "MemTotal: 9 kB\nMemAvailable:  8388608 kB", "proc/self/cgroup": "0::/job/step"}
    assert host.available_bytes(write_tree(tmp_path, files)) == 8 * GiB
    limits = {"sys/fs/cgroup/job/step/memory.max": "max", "sys/fs/cgroup/job/memory.max": str(2 * GiB)}
    assert host.available_bytes(write_tree(tmp_path, limits)) == 2 * GiB
    usage = {"memory.current": str(2 * GiB), "memory.stat": f"anon 5\ninactive_file {MiB}\nactive_file {MiB}"}
    write_tree(tmp_path / "sys/fs/cgroup/job", usage)
    assert host.available_bytes(tmp_path) == 2 * MiB


@pytest.mark.parametrize("controllers", ["memory", "cpu,memory"])
@pytest.mark.parametrize("limited", ["slurm/job_7", "."], ids=["a job", "a container"])
def test_a_memory_limit_of_cgroup_v1_counts(tmp_path, controllers, limited):
    membership = f"12:pids:/other\n4:{controllers}:/slurm/job_7/step_0\n0::/"
    write_tree(tmp_path, {"proc/meminfo": f"MemAvailable: {477 * MiB} kB", "proc/self/cgroup": membership})
    unlimited = {"slurm/memory.limit_in_bytes": "9223372036854771712", "other/memory.limit_in_bytes": "1"}
    groups = write_tree(tmp_path / "sys/fs/cgroup/memory", unlimited)
    assert host.available_bytes(tmp_path) == 477 * GiB
    stat = f"inactive_file 5\ntotal_inactive_file {MiB}\ntotal_active_file {MiB}"
    usage = {"memory.limit_in_bytes": str(4 * GiB), "memory.usage_in_bytes": str(GiB), "memory.stat": stat}
    write_tree(groups / limited, usage)
    assert host.available_bytes(tmp_path) == 3 * GiB + 2 * MiB


@pytest.mark.parametrize(
    ("nodes", "card_node", "text"),
    [
        ([1] * 10, 1, "on node 1, local"),
        ([0] * 10, 1, "on node 0, remote"),
        ([1] * 8 + [0] * 2, 1, "on node 1, partly remote"),
        ([0] * 10, None, "on node 0"),
        ([], 1, "on an unknown node"),
    ],
)
def test_host_pages_are_labelled_by_where_they_really_are(nodes, card_node, text):
    assert numa_text(pd.DataFrame([numa_placement(np.array(nodes), device(numa_node=card_node))])) == text


def test_pages_that_were_never_touched_have_no_numa_node():
    assert len(host.page_nodes(memory.pageable(MiB, np.uint32))) == 0


@given(st.integers(1, 3 * MiB), st.integers(0, 2**33))
def test_threads_fill_and_sum_every_word_whatever_the_length(count, start):
    words = memory.pageable(count, np.uint32)
    expected = np.arange(count, dtype=np.uint32) * np.uint32(0x9E3779B1)
    data.fill(words, expected)
    weights = (2 * np.arange(start, start + count) + 1).astype(np.uint32)
    assert np.array_equal(words, expected)
    assert data.checksum(words, start) == (weights * expected).sum(dtype=np.uint32)
