"""Tests that the energy suite's kernels compute what they claim to, and can be launched again and again."""

import functools
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import microbench
from microbench import Cuda, Module
from microbench.toolchain.signature import bind
from probes.core._launches import LAUNCHES as TIMED_LAUNCHES
from probes.energy import _launches, model
from probes.energy._launches import LAUNCHES
from tests.families.energy import launch_references
from tests.families.energy.launch_references import Near
from tests.families.energy.suite.launches import LAUNCHES as DEVELOPMENT_LAUNCHES

BY_NAME = {launch.name: launch for launch in LAUNCHES}
QUICK = {"kalman_tracks", "distance_transform"}


class OnGpu:
    """Stands for an array's copy on the GPU, whose type a launch checks."""

    def __init__(self, array):
        self.dtype, self.flags, self.__cuda_array_interface__ = array.dtype, array.flags, array.__array_interface__


@functools.cache
def binary_of(name):
    return Module(Cuda(name).with_probe_path(Path(_launches.__file__)), 90).binary


def explained(launch, arguments, grid=None, **options):
    code = binary_of(launch.source).cubin, launch.kernel, grid or launch.grid, launch.block
    return microbench.explain(*code, arguments, shared_bytes=launch.shared_bytes, gpu="h200", **options)


def assert_stores(report, arguments, outputs):
    """Assert that the emulated blocks stored the expected values in each output, and nothing in any other array."""
    assert report.summary["status"] == "explained"
    assert not report.problems
    for position, argument in enumerate(arguments):
        if not isinstance(argument, np.ndarray):
            continue
        places, stored = report.stored(position)
        assert bool(len(places)) == (position in outputs), position
        expected = outputs.get(position)
        if isinstance(expected, Near):
            found = stored.view(expected.dtype or stored.dtype)
            wanted = expected.values.reshape(argument.size, -1)[places].ravel()  # a word may hold several values
            np.testing.assert_allclose(found, wanted, rtol=expected.relative, atol=expected.tolerance, equal_nan=False)
        elif expected is not None:
            np.testing.assert_array_equal(stored, expected.ravel()[places])


def test_each_launch_has_a_kernel_of_its_own():
    kernels = {launch.kernel for launch in LAUNCHES}
    assert len(kernels) == len(BY_NAME) == len(LAUNCHES)
    for others in TIMED_LAUNCHES, DEVELOPMENT_LAUNCHES:
        assert not kernels & {launch.kernel for launch in others}
        assert not BY_NAME.keys() & {launch.name for launch in others}


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=() if name in QUICK else pytest.mark.slow) for name in BY_NAME]
)
def test_a_launch_stores_what_numpy_computes_and_leaves_its_inputs(name):
    launch = BY_NAME[name]
    arguments, reference = launch.build_arguments(), getattr(launch_references, name)
    assert all(argument.flags.c_contiguous for argument in arguments)
    assert sum(argument.nbytes for argument in arguments) < 200e6
    on_gpu = [OnGpu(argument) if isinstance(argument, np.ndarray) else argument for argument in arguments]
    assert len(bind(name, binary_of(launch.source).signatures[name], on_gpu)) == len(arguments)
    if name == "hook_components":  # the results of atomics are known only if every block is emulated
        blocks = 8
        arguments = arguments[0][: blocks * launch.block[0]], *arguments[1:]
        report = explained(launch, arguments, grid=blocks, all_blocks=True)
    else:
        report = explained(launch, arguments)
    assert_stores(report, arguments, reference(*arguments))
    assert report.energy_counts


def test_the_counts_are_precomputed_for_a_card_of_which_nothing_is_stored_yet(tmp_path, monkeypatch):
    monkeypatch.setattr(model, "LAUNCHES", [BY_NAME["distance_transform"]])
    card = replace(microbench.load("h200@shipped").device, name="NVIDIA H100 PCIe", sm_count=114)
    (outcome,) = model.count_all(card, tmp_path, 1).values()
    assert not isinstance(outcome, BaseException), outcome
    counts, stored = outcome
    assert counts["l1_request"] > 0
    assert stored
