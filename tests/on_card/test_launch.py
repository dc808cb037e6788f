"""Launch layers, graphs and bounded waits on the card."""

import gc
import time

import numpy as np
import pytest

import microbench
from microbench import MicrobenchError, Point, graphs, native
from probes.launch import _mark, layers
from probes.launch._nodes import Nodes


def load_probe_code(gpu, catalog, probe, **axes):
    return gpu.load(catalog.probe_files[probe].code(Point(axes)))


def test_a_planted_wrapper_delay_shows_in_host_time_and_not_in_the_gap(tmp_path):
    results = microbench.run("launch.layers", store=tmp_path, layer=["cupy", "delayed"])
    assert results["launch.delay_in_call_us"].value == pytest.approx(layers.DELAY_NS / 1000, rel=0.2)
    assert results["launch.delay_in_gap_us"].value == pytest.approx(0, abs=0.1)


def test_a_kernel_delayed_by_a_known_time_starts_that_much_later_on_the_hosts_clock(gpu, catalog):
    launcher, log = (
        load_probe_code(gpu, catalog, "launch.layers", layer="cupy").through("cupy", "mark"),
        _mark.new_log(gpu),
    )
    launch, waits_us = launcher.call(1, 1, log), []
    for _ in range(9):
        with gpu.both_clocks() as clocks:
            gpu.hold(0.002)
            stamps = native.script([launch, launcher.wait()])()
        waits_us.append((clocks.on_host(_mark.read_log(gpu, log, 1)[0])[0] - stamps[0]) / 1000)
    assert np.median(waits_us) == pytest.approx(2000, abs=30)


def test_a_doorbell_that_is_never_rung_times_out(gpu, catalog):
    code = load_probe_code(gpu, catalog, "launch.doorbell", way="doorbell")
    lines = gpu.host_mapped(64, np.uint32)
    lines.host[:] = 0
    arguments = lines.device, gpu.zeros(1, np.uint32), gpu.zeros(1, np.uint64), 1, 20_000_000
    began = time.monotonic()
    code.launch("serve", gpu.device.sm_count, 1, *arguments)
    gpu.synchronize()
    assert 0.02 <= time.monotonic() - began < 1
    assert not lines.host.any()


def test_the_order_check_notices_nodes_that_ran_out_of_order(gpu, catalog):
    nodes = Nodes(gpu, "zigzag", 32)
    launcher = load_probe_code(gpu, catalog, "launch.events").native("node")
    native.script(nodes.calls(launcher, 5))()
    nodes.verify(nodes.expected(5))
    # Without their events, two streams could still run in order by chance, so swap two launches in one stream.
    chain = Nodes(gpu, "chain", 32)
    calls = chain.calls(launcher, 5)
    first, second = [index for index, call in enumerate(calls) if call.name == "cuLaunchKernel"][:2]
    calls[first], calls[second] = calls[second], calls[first]
    native.script(calls)()
    with pytest.raises(MicrobenchError, match="too early"):
        chain.verify(chain.expected(5))


def test_a_graph_outlives_the_launcher_that_it_was_captured_from(gpu, catalog):
    code, log, main = (
        load_probe_code(gpu, catalog, "launch.layers", layer="native"),
        _mark.new_log(gpu),
        native.Stream.main(),
    )
    replay = graphs.Graph(main, code.native("mark").call(1, 1, log)).instantiate().replay(main)
    gc.collect()
    native.script([replay] * 3)()
    assert len(_mark.read_log(gpu, log, 3)[0]) == 3


def test_a_launcher_checks_its_layer_and_its_arguments(gpu, catalog):
    code = load_probe_code(gpu, catalog, "launch.layers", layer="native")
    with pytest.raises(MicrobenchError, match="cupy"):
        code.through("cuppy", "mark")
    with pytest.raises(MicrobenchError, match="uint64"):
        code.native("mark").call(1, 1, gpu.empty(8, np.uint32))
    with pytest.raises(native.StepError, match="cuLaunchKernel"):
        code.native("mark").call(1, 4096, _mark.new_log(gpu))()
