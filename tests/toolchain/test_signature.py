"""Tests the check of launch arguments against the signature of a compiled kernel."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from microbench import Cuda, MicrobenchError
from microbench.toolchain.binary import build
from microbench.toolchain.signature import Parameter, bind

SOURCE = """
using Real = float;
struct Pair { int a, b; };
// extern "C" __global__ void scale(double* decoy)
extern "C" __global__ void __launch_bounds__(64) scale(const Real* __restrict__ values, /* gain */ float factor,
    int count, COUNTER *counter, Pair pair, void* anything) {}
"""


class DeviceArray:
    def __init__(self, dtype, shape=(8,), strides=None):
        self.dtype = np.dtype(dtype)
        self.__cuda_array_interface__ = {"data": (4096, False), "shape": shape, "strides": strides}


GOOD = {
    "values": DeviceArray("f4"),
    "factor": 0.5,
    "count": -3,
    "counter": DeviceArray("u8"),
    "pair": np.zeros(1, "i4,i4")[0],
    "anything": DeviceArray("i2"),
}


@pytest.fixture(scope="module")
def parameters(tmp_path_factory):
    path = tmp_path_factory.mktemp("kernel") / "scale.cu"
    path.write_text(SOURCE)
    return build(Cuda(path, COUNTER="unsigned long long"), 80).signatures["scale"]


def test_python_numbers_take_the_parameters_exact_type(parameters):
    values = bind("scale", parameters, list(GOOD.values()))
    assert [value.dtype.str for value in values] == ["<u8", "<f4", "<i4", "<u8", "|V8", "<u8"]
    assert values[:3] == (4096, 0.5, -3)


@pytest.mark.parametrize(
    ("name", "argument", "complaint"),
    [
        ("values", DeviceArray("f8"), "array of float32, not of float64"),
        ("values", np.zeros(8, "f4"), "device array"),
        ("values", DeviceArray("f4", strides=(8,)), "contiguous"),
        ("counter", DeviceArray("i8"), "array of uint64"),
        ("factor", np.float64(1), "must be float32, not float64"),
        ("factor", 1e39, "cannot hold"),
        ("count", 2**31, "cannot hold 2147483648"),
        ("count", 1.0, "must be int32, not float"),
        ("count", DeviceArray("i4"), "must be int32"),
        ("pair", 1, "struct of 8 bytes"),
    ],
)
def test_a_wrong_argument_is_refused_by_name(parameters, name, argument, complaint):
    with pytest.raises(MicrobenchError, match=f"'{name}' of scale .*{complaint}"):
        bind("scale", parameters, list({**GOOD, name: argument}.values()))


def test_a_missing_argument_is_named(parameters):
    with pytest.raises(MicrobenchError, match=r"takes 6 arguments, not 4\. Missing: pair, anything"):
        bind("scale", parameters, list(GOOD.values())[:4])


@given(st.integers(-(2**70), 2**70), st.sampled_from(["i1", "u2", "i4", "u4", "i8", "u8"]))
def test_an_integer_arrives_unchanged_or_not_at_all(number, dtype):
    parameter = [Parameter("n", "scalar", np.dtype(dtype))]
    if np.iinfo(dtype).min <= number <= np.iinfo(dtype).max:
        assert int(bind("k", parameter, [number])[0]) == number
    else:
        with pytest.raises(MicrobenchError, match="cannot hold"):
            bind("k", parameter, [number])
