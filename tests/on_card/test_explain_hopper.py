"""`explain` on a card, for kernels that use wgmma, mbarrier and TMA. No kernel here has a fault."""

import ctypes
import functools

import numpy as np
import pytest

import microbench
from microbench.gpu import driver
from microbench.kernels.sm90.tensor_maps import SIZE_BYTES, SWIZZLES
from microbench.kernels.tensor_map import TensorMapArgument
from tests.kernels.hopper import cases

cupy = pytest.importorskip("cupy")
pytestmark = pytest.mark.usefixtures("hopper")


@pytest.fixture(autouse=True)
def _users_allocator():
    """The session's `Gpu` has its own allocator, and a user's process has CuPy's pool."""
    with cupy.cuda.using_allocator(cupy.get_default_memory_pool().malloc):
        yield


@functools.cache
def module_of(source):
    return driver.call("cuModuleLoadData", cases.cubin_of(source))


def encoded(tensor):
    """Return the bytes that the driver writes for a tensor map."""
    bindings = driver.bindings()
    found = driver.call(
        "cuTensorMapEncodeTiled",
        getattr(bindings.CUtensorMapDataType, f"CU_TENSOR_MAP_DATA_TYPE_{tensor.element_type.upper()}"),
        len(tensor.sizes),
        tensor.address,
        [bindings.cuuint64_t(size) for size in tensor.sizes],
        [bindings.cuuint64_t(stride) for stride in tensor.strides or [16]],
        [bindings.cuuint32_t(size) for size in tensor.box],
        [bindings.cuuint32_t(stride) for stride in tensor.element_strides],
        bindings.CUtensorMapInterleave(0),
        bindings.CUtensorMapSwizzle(SWIZZLES.index(tensor.swizzle_bytes)),
        bindings.CUtensorMapL2promotion(0),
        bindings.CUtensorMapFloatOOBfill(0),
    )
    return np.frombuffer(ctypes.string_at(found.getPtr(), SIZE_BYTES), np.uint8)


class Uploaded:
    """A case with its arrays on the card. The first of `arrays` is its output."""

    def __init__(self, case):
        self.case, self.arrays = case, []
        self._values = [self._value(argument) for argument in case.arguments]
        self.pointers = np.array([value.ctypes.data for value in self._values], np.uint64)
        self.function = driver.call("cuModuleGetFunction", module_of(case.source), case.kernel.encode())
        attribute = driver.bindings().CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        driver.call("cuFuncSetAttribute", self.function, attribute, 100 * 1024)

    def _value(self, argument):
        if isinstance(argument, np.generic):
            return np.array(argument)
        is_map = isinstance(argument, TensorMapArgument)
        self.arrays.append(cupy.asarray((argument.array if is_map else argument).reshape(-1).view(np.uint8)))
        address = self.arrays[-1].data.ptr
        return encoded(argument.at(address)) if is_map else np.array(address, np.uint64)

    def launch(self):
        shape = *self.case.grid, self.case.threads, 1, 1, self.case.shared_bytes
        driver.call("cuLaunchKernel", self.function, *shape, 0, self.pointers.ctypes.data, 0)


def outcome(kernel):
    """Return "equal" for a launch that is confirmed and has no fault, and otherwise what is wrong."""
    summary = kernel.summary
    return " ".join([summary.get("reason") or summary.get("output", "not compared"), *map(str, kernel.problems[:2])])


def test_hand_made_kernels_equal_the_emulator_and_numpy():
    uploaded = {name: Uploaded(make()) for name, make in cases.CASES.items()}
    cupy.cuda.Device().synchronize()
    report = microbench.explain(lambda: [one.launch() for one in uploaded.values()])
    found = {
        name: (outcome(kernel), one.arrays[0].get().tobytes() == one.case.expected.tobytes())
        for (name, one), kernel in zip(uploaded.items(), report.kernels, strict=True)
    }
    wrong = {name: result for name, result in found.items() if result != ("equal", True)}
    assert not wrong, "\n".join(f"{name}: {text}; equals NumPy: {same}" for name, (text, same) in wrong.items())


def test_a_cluster_that_only_the_launch_asks_for_is_refused():
    uploaded, bindings = Uploaded(cases.bulk_copy(blocks=4)), driver.bindings()

    def launch(blocks_per_cluster):
        attribute, config = bindings.CUlaunchAttribute(), bindings.CUlaunchConfig()
        attribute.id = bindings.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION
        shape = attribute.value.clusterDim
        shape.x, shape.y, shape.z = blocks_per_cluster, 1, 1
        config.gridDimX, config.gridDimY, config.gridDimZ = uploaded.case.grid
        config.blockDimX, config.blockDimY, config.blockDimZ = uploaded.case.threads, 1, 1
        config.sharedMemBytes, config.attrs, config.numAttrs = uploaded.case.shared_bytes, [attribute], 1
        driver.call("cuLaunchKernelEx", config, uploaded.function, uploaded.pointers.ctypes.data, 0)

    alone, in_pairs = map(outcome, microbench.explain(lambda: (launch(1), launch(2))).kernels)
    assert alone == "equal"
    assert "thread block clusters of 2 blocks" in in_pairs


@pytest.fixture
def torch():
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    return torch


@pytest.fixture
def kernels(torch):
    triton = pytest.importorskip("triton")
    from tests.on_card import triton_hopper

    workspace = torch.zeros(2**16, device="cuda", dtype=torch.int8)
    triton.set_allocator(lambda size, alignment, stream: workspace[:size])
    return triton_hopper


def assert_confirmed(call, opcode):
    call()  # compiles it
    report = microbench.explain(call)
    assert outcome(report) == "equal"
    assert report.instructions["instructions"][report.instructions["sass"].str.contains(opcode)].sum() > 0
    return report


def test_a_large_triton_product_is_sampled(torch, kernels):
    size = 2048
    a, b = torch.randn(2, size, size, device="cuda", dtype=torch.bfloat16)
    c = torch.zeros(size, size, device="cuda")
    launch = kernels.product[size // 128, size // 256]
    report = assert_confirmed(lambda: launch(a, b, c, size, size, 128, 256, 64, False, num_warps=8), "HGMMA")
    assert report.summary["flops_tensor_bf16"] == 2 * size**3


def test_a_triton_product_of_integers(torch, kernels):
    a, b = torch.randint(-128, 128, (2, 128, 256), device="cuda", dtype=torch.int8)
    c = torch.zeros(128, 128, device="cuda", dtype=torch.int32)
    assert_confirmed(lambda: kernels.product[2, 2](a, b, c, 128, 256, 64, 64, 64, True), "IGMMA")


def test_a_triton_product_with_tensor_maps_from_the_host(torch, kernels):
    descriptor = pytest.importorskip("triton.tools.tensor_descriptor").TensorDescriptor.from_tensor
    a, b = torch.randn(2, 200, 232, device="cuda", dtype=torch.bfloat16)
    c = torch.zeros(200, 200, device="cuda", dtype=torch.bfloat16)
    maps = descriptor(a, [128, 32]), descriptor(b, [64, 32]), descriptor(c, [128, 64])
    assert_confirmed(lambda: kernels.tma_product[2, 4](*maps, 232, 128, 64, 32), "UTMASTG")


def test_triton_attention(torch, kernels):
    q, k, v, out = torch.randn(4, 2, 512, 128, device="cuda", dtype=torch.bfloat16)
    assert_confirmed(lambda: kernels.attention[4, 2](q, k, v, out, 512, 128, 128, 64, num_warps=8), "HGMMA")


def test_cublas_is_confirmed_unless_it_uses_clusters(torch):
    shapes = [(256, 256, 256), (64, 64, 512), (64, 8, 256), (2048, 2048, 512), (128, 33792, 128)]
    draw = functools.partial(torch.randn, device="cuda", dtype=torch.bfloat16)
    pairs = [(draw(m, k), draw(k, n)) for m, n, k in shapes]

    def multiply():
        return [torch.mm(a, b) for a, b in pairs]

    multiply()
    found = [(kernel.summary["kernel"], outcome(kernel)) for kernel in microbench.explain(multiply).kernels]
    print(*found, sep="\n")
    assert [(name, text) for name, text in found if text != "equal" and "thread block clusters" not in text] == []


def test_cudnn_attention(torch):
    from torch.nn.attention import SDPBackend, sdpa_kernel

    q, k, v = torch.randn(3, 1, 2, 256, 64, device="cuda", dtype=torch.float16)
    attend = functools.partial(torch.nn.functional.scaled_dot_product_attention, q, k, v)
    with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
        attend()
        assert outcome(microbench.explain(attend, "sdpa")) == "equal"


@pytest.mark.parametrize(("specialised", "opcode"), [(False, "UTMALDG"), (True, "USETMAXREG")])
def test_a_persistent_triton_product_with_tensor_maps_from_the_device(torch, kernels, specialised, opcode):
    a, b = (torch.randn(rows, 512, device="cuda", dtype=torch.bfloat16) for rows in (384, 256))
    c = torch.zeros(384, 256, device="cuda", dtype=torch.bfloat16)
    assert_confirmed(
        lambda: kernels.persistent_product[(3,)](a, b, c, 384, 256, 512, 128, 128, 64, specialised), opcode
    )
