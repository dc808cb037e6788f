"""Reading launch calls and finding cubins, in structs that are planted in this process's memory."""

import ctypes
import struct
from pathlib import Path

import pytest

from microbench import MicrobenchError
from microbench.gpu.cupti import DriverCall
from microbench.gpu.launch_calls import KernelCall, cubin_of

CUBIN = (Path(__file__).parents[1] / "fixtures/chain-nvrtc12.9.cubin").read_bytes()
LAYOUT = [(0, 4), (8, 8)]
PACKED = struct.pack("<I4xQ", 7, 9)
_kept = []


def planted(layout, *values):
    _kept.append(ctypes.create_string_buffer(struct.pack(layout, *values), struct.calcsize(layout) + 1024))
    return ctypes.addressof(_kept[-1])


def test_each_kind_of_launch_gives_its_shape_and_arguments():
    shape, pointers = (2, 3, 4, 32, 8, 1, 100), planted("<QQ", planted("<I", 7), planted("<Q", 9))
    extra = planted("<5Q", 2, planted("<Q", 16), 1, planted("16s", PACKED), 0)
    by_callback = {
        307: planted("<Q7I4x3Q", 5, *shape, 6, 0, extra),
        477: planted("<Q7I4x2Q", 5, *shape, 6, pointers),
        652: planted("<4Q", planted("<7I4xQ", *shape, 6), 5, pointers, 0),
    }
    for callback, arguments in by_callback.items():
        call = KernelCall.read(DriverCall(callback, arguments, None, 1))
        assert call[:5] == (5, (2, 3, 4), (32, 8, 1), 100, 6)
        assert call.parameters(LAYOUT) == PACKED


def test_a_clusters_shape_is_found_among_the_attributes_that_the_bindings_lay_out():
    bindings = pytest.importorskip("cuda.bindings.driver")
    names = bindings.CUlaunchAttributeID
    priority, cluster, config = bindings.CUlaunchAttribute(), bindings.CUlaunchAttribute(), bindings.CUlaunchConfig()
    priority.id, priority.value.priority = names.CU_LAUNCH_ATTRIBUTE_PRIORITY, 7
    cluster.id, shape = names.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, cluster.value.clusterDim
    shape.x, shape.y, shape.z = 2, 3, 1
    config.attrs = [priority, cluster]
    for count, blocks in ((1, 0), (2, 6)):
        config.numAttrs = count
        call = KernelCall.read(DriverCall(652, planted("<4Q", config.getPtr(), 5, 0, 0), None, 1))
        assert call.cluster_blocks == blocks


def test_a_cubin_is_found_behind_a_handle_among_pointers_that_lead_nowhere():
    image = planted(f"{len(CUBIN)}s", CUBIN)
    module = planted("<3Q", 2**40 + 8, 2**63, planted("<2Q", 2**47, image))
    assert cubin_of(module, "chain") == CUBIN
    with pytest.raises(MicrobenchError, match="source or cubin"):
        cubin_of(module, "another")
