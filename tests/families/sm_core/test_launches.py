"""Tests that the list of validation launches is consistent and covers every kind of kernel."""

import re
from collections import Counter
from pathlib import Path

from probes.core import _launches
from probes.core._launches import LAUNCHES

BY_NAME = {launch.name: launch for launch in LAUNCHES}
MENDED = [launch for launch in LAUNCHES if launch.mends]
KINDS = {
    "streaming",
    "strided",
    "transpose",
    "reduction",
    "scan",
    "stencil",
    "softmax and norm",
    "plain matrix product",
    "tiled matrix product",
    "tensor-core matrix product",
    "quantised matrix-vector product",
    "N-body",
    "FP64",
    "transcendental",
    "integer",
    "divergence",
    "histogram and atomics",
    "sparse and gather",
    "sorting",
    "small grid",
}


def test_names_are_unique():
    assert len(BY_NAME) == len(LAUNCHES)


def test_every_kind_is_covered():
    assert {launch.kind for launch in LAUNCHES} == KINDS


def test_each_kernel_is_defined_in_its_source():
    for launch in LAUNCHES:
        text = Path(_launches.__file__).with_name(launch.source).read_text()
        assert re.search(rf'extern "C" __global__ void[^{{]*\s{launch.kernel}\(', text), launch.name


def test_a_mended_launch_names_a_naive_one_and_a_cause():
    assert all(bool(launch.mends) == bool(launch.cause) for launch in LAUNCHES)
    for mended in MENDED:
        naive = BY_NAME[mended.mends]
        assert not naive.mends
        assert naive.kind == mended.kind


def test_each_cause_has_enough_pairs():
    assert Counter(launch.cause for launch in MENDED) >= Counter(
        {"uncoalesced": 5, "bank conflicts": 5, "occupancy": 2}
    )


def test_an_occupancy_pair_differs_only_in_shared_memory():
    for mended in MENDED:
        if mended.cause == "occupancy":
            naive = BY_NAME[mended.mends]
            assert (naive.kernel, naive.grid, naive.block) == (mended.kernel, mended.grid, mended.block)
            assert naive.shared_bytes > mended.shared_bytes
