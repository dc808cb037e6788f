"""wgmma, mbarrier and TMA: outputs against an H200's and NumPy's, counts, planted faults, and what is refused."""

import hashlib
from dataclasses import replace

import msgspec
import numpy as np
import pytest

import microbench
from microbench import MicrobenchError
from microbench.kernels import arguments
from microbench.kernels.capture import KernelRecord
from microbench.kernels.cubin_module import CubinModule
from microbench.kernels.emulation import emulate
from microbench.kernels.emulator import ops
from microbench.kernels.emulator import state as s
from microbench.kernels.explanation import Explanation
from microbench.kernels.launch import SassLine
from microbench.kernels.machine import Machine
from microbench.kernels.memory import FIRST_ARGUMENT, GlobalMemory, Region
from microbench.kernels.program import decode, decode_one
from microbench.kernels.report import KernelReport
from microbench.kernels.sm90 import chip
from microbench.kernels.sm90.tensor_maps import SWIZZLES, TensorMap
from microbench.kernels.target import Target
from tests.kernels.hopper import cases, recorded

HEADER = (cases.FOLDER / "hopper.cuh").read_text()
TYPES_IN_THE_DRIVERS_ORDER = "uint8 uint16 uint32 int32 uint64 int64 float16 float32 float64 bfloat16 float32_ftz"


def launch_of(case, device):
    shape = case.grid, (case.threads, 1, 1), case.shared_bytes
    module = CubinModule(cases.cubin_of(case.source))
    return arguments.launch_from(module, case.kernel, None, shape, case.arguments, device)


def emulated(case, device):
    return emulate(KernelRecord(name=case.kernel), launch_of(case, device), device, all_blocks=True)


def explained(case):
    launch = case.kernel, case.grid, case.threads, case.arguments
    return microbench.explain(cases.cubin_of(case.source), *launch, shared_bytes=case.shared_bytes, gpu="h200")


def with_fault(case, fault):
    return case.with_argument(-1, np.int32(fault))


@pytest.mark.parametrize("name", recorded.recording()["launches"])
def test_tritons_kernels_store_what_the_card_stored(name, h200):
    _, launch = recorded.replayed(name)
    machine = Machine(launch, h200)
    runs = [machine.run(position, 10**8) for position in np.ndindex(launch.grid)]
    assert not any(len(run.problems) for run in runs)
    pages = [Region.holding(page.number * s.PAGE_BYTES, page.content.tobytes(), "") for page in machine.pages.stored()]
    after = GlobalMemory(pages)
    for array in recorded.recording()["launches"][name]["zeroed"]:
        first, offset = divmod(array["address"], s.PAGE_BYTES)
        content = np.concatenate([after.page(first + page) for page in range(array["bytes"] // s.PAGE_BYTES + 2)])
        assert hashlib.sha256(content[offset:][: array["bytes"]]).hexdigest() == array["sha256_after"]


@pytest.mark.parametrize(
    ("name", "math", "flops"),
    [
        ("mm_bf16", "bf16", 2 * 256**3),
        ("mm_tf32", "tf32", 2 * 256**3),
        ("mm_e4m3", "fp8", 2 * 256**3),
        ("mm_device_tma", "bf16", 2 * 256**3),
        ("attention", "fp16", 2 * 2 * 2 * 256 * 256 * 64),  # two heads, each with two products
    ],
)
def test_tritons_kernels_have_their_flops_and_get_no_advice(name, math, flops, h200):
    report = Explanation([KernelReport(emulate(*recorded.replayed(name), h200), Target(h200), h200)])
    assert report.summary[f"flops_tensor_{math}"] == flops
    assert (report.advice, report.problems, report.summary["bank_conflicts"]) == ([], [], 0)


def test_tensor_maps_that_did_not_shape_the_layout_decode_and_encode():
    types = [*TYPES_IN_THE_DRIVERS_ORDER.split(), "float32", "float32_ftz"]  # the last two are TF32
    calls = recorded.recording()["tensor_maps"]
    assert len(calls) >= 300
    for call in calls:
        shapes = (tuple(call[key]) for key in ("dims", "strides", "box", "element_strides"))
        modes = SWIZZLES[call["swizzle"]], call["interleave"], call["promotion"], call["fill"], call["type"] > 10
        given, written = TensorMap(call["address"], types[call["type"]], *shapes, *modes), bytes.fromhex(call["bytes"])
        assert TensorMap.decode(written) == given
        assert given.encode()[:64] == written[:64]


@pytest.mark.parametrize("name", cases.CASES)
def test_hand_made_kernels_store_what_numpy_gives(name, h200):
    case = cases.CASES[name]()
    emulation = emulated(case, h200)
    assert (emulation.reason, emulation.problems) == ("", [])
    proof = emulation.output.compare(GlobalMemory([Region.holding(FIRST_ARGUMENT, case.expected.tobytes(), "")]))
    assert (proof.status, proof.compared_bytes) == ("equal", case.stored_bytes or case.expected.nbytes)


def test_a_pipelines_counts_follow_from_its_tiles_and_survive_saving(tmp_path):
    m, n, k = 256, 128, 128
    report = explained(cases.pipeline(m, n, k))
    summary, blocks = report.summary, 2
    loaded = blocks * 2 * 128 * k * 2
    read_by_wgmma = blocks * 2 * (64 + 128) * k * 2  # each warpgroup reads its rows of A, and all of B
    assert summary["flops_tensor_bf16"] == 2 * m * n * k
    assert summary["bulk_load_bytes"] == loaded
    assert summary["shared_wavefronts"] == summary["shared_async_wavefronts"] == (loaded + read_by_wgmma) // 128
    assert summary["global_load_sectors"] == summary["shared_load_wavefronts"] == 0
    assert summary["dram_read_bytes"] == (m + n) * k * 2
    table = report.instructions
    assert table["l2_bytes"][table["access"] == "bulk load"].sum() == loaded
    # In each of the two steps, the producer and the eight consumer warps wait once.
    assert table["instructions"][table["sass"].str.contains("TRYWAIT")].sum() == blocks * 2 * 9
    assert "TMA loads 128 KiB" in repr(report)
    assert "polls" in " ".join(report.notes)
    assert microbench.explain(report.save(tmp_path / "pipeline.kernel.zip")).summary == summary


def test_a_large_bulk_copy_moves_each_byte_once_and_gets_no_advice():
    case = cases.bulk_copy(blocks=1056, words=4096)
    report = explained(case)
    assert report.summary["bulk_store_bytes"] == case.expected.nbytes
    assert report.summary["l2_bytes"] == report.summary["dram_bytes"] == 2 * case.expected.nbytes
    assert report.advice == []


def test_what_is_outside_a_tensor_is_not_fetched():
    summary = explained(cases.box_copy("box_load", np.uint16, (50, 64), (16, 64), (46, 0), 128)).summary
    assert (summary["bulk_load_bytes"], summary["shared_async_wavefronts"]) == (16 * 128, 16)
    assert summary["dram_read_bytes"] == 4 * 128 + chip.DRAM_ACCESS_BYTES  # and the coordinates


@pytest.mark.parametrize(
    ("make", "fault", "remedy"),
    [
        (cases.pipeline, 1, "Wait for the copy's mbarrier"),
        (cases.pipeline, 2, "Commit the wgmma, wait for its group"),
        (cases.pipeline, 3, "Commit the wgmma, wait for its group"),
        (cases.pipeline, 5, "check that expect_tx covers all the bytes"),
        (cases.bulk_copy, 1, "Wait for the copy's mbarrier"),
        (cases.bulk_copy, 2, "wait for its bulk group"),
    ],
)
def test_a_missing_wait_is_a_race(make, fault, remedy, h200):
    problems = emulated(with_fault(make(), fault), h200).problems
    assert any(problem.kind == "race" and remedy in problem.text for problem in problems)


@pytest.mark.parametrize(
    ("fault", "words"),
    [(4, "copies bring 16384 bytes fewer than it expects"), (5, "bytes more"), (6, "lacks 1 of its 2 arrivals")],
)
def test_a_phase_that_never_completes_says_what_it_lacks(fault, words):
    with pytest.raises(MicrobenchError, match=f"never completes.*{words}"):
        explained(with_fault(cases.pipeline(), fault))


def explain_body(body, threads=128):
    source = f"""{HEADER}
    __global__ void __launch_bounds__(256, 1) k(u32* out) {{
        __shared__ u64 barrier;
        const u32 t = threadIdx.x, at = address_of(&barrier);
        if (t == 0) init(at, 1);
        __syncthreads();
        {body}
    }}"""
    return microbench.explain(source, "k", 1, threads, (np.zeros(256, np.uint32),), gpu="h200")


def test_a_lane_can_wait_for_another_lane_of_its_warp():
    report = explain_body("if (t == 1) arrive(at); else if (t == 0) { while (!try_wait(at, 0)); out[0] = 1; }", 32)
    assert report.summary["global_store_sectors"] == 1


def test_mbarriers_that_each_lane_initialises_are_all_there():
    body = """__shared__ u64 own[32];
    init(address_of(own + t), t + 1);
    __syncthreads();
    for (u32 i = 0; i <= t; ++i) arrive(address_of(own + t));
    while (!try_wait(address_of(own + 31 - t), 0));
    out[8 * t] = 1;"""
    assert explain_body(body, 32).summary["global_store_sectors"] == 32


def test_a_warpgroup_that_is_not_whole_is_a_deadlock():
    with pytest.raises(MicrobenchError, match="All four warps"):
        explained(replace(cases.CASES["int8"](), threads=64))


def test_setmaxnreg_waits_for_registers_that_the_block_has(h200):
    launch = launch_of(cases.pipeline(), h200)
    fewer = replace(launch, code=msgspec.structs.replace(launch.code, registers=launch.code.registers - 8))
    assert "waits in setmaxnreg" in emulate(KernelRecord(name=""), fewer, h200).reason


def test_a_copy_beyond_an_array_or_shared_memory_is_out_of_bounds():
    case = cases.bulk_copy()
    (beyond_array,) = explained(case.with_argument(1, case.arguments[1][:-4])).problems
    assert (beyond_array.kind, beyond_array.block) == ("out of bounds", (2, 0, 0))
    assert "reads 16 bytes out of bounds, at byte 24608" in beyond_array.text
    texts = [problem.text for problem in explained(replace(case, shared_bytes=4096)).problems]
    assert any("writes 16 bytes out of bounds" in text and "shared memory" in text for text in texts)


BOX = cases.box_copy("box_load", np.uint16, (50, 104), (16, 64), (0, 0), 128)


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"interleave": 1}, "an interleaved layout"),
        ({"element_strides": (1, 2)}, "element strides"),
        ({"nan_fill": True}, "NaN"),
        ({"element_type": "float32", "tf32": True}, "TFLOAT32"),
        ({"box": (32, 16)}, "a swizzle of 128 bytes on rows of 64"),
        ({"address": 0}, "does not allow"),
        (None, "bit 64 set"),
    ],
)
def test_a_tensor_map_in_a_mode_that_is_not_emulated_is_named(change, named):
    content = bytearray(replace(BOX.arguments[1].at(FIRST_ARGUMENT), **change or {}).encode())
    content[8] |= change is None
    assert named in explained(BOX.with_argument(1, np.void(bytes(content)))).summary["reason"]


@pytest.mark.parametrize(
    ("case", "named"),
    [
        (BOX.with_argument(2, np.int32([4, 0, 0, 0, 0])), "multiple of 16 bytes"),
        (BOX.with_argument(3, np.int32(3)), "3 coordinates"),
        (BOX.with_argument(5, np.int32(1)), "misaligned"),
        (cases.CASES["box_store_1d"]().with_argument(2, np.int32([-16, 0, 0, 0, 0])), "negative coordinate"),
        (cases.CASES["int8"]().with_argument(5, np.uint64(1 << 62 | 3 << 49)), "base offset"),
        (with_fault(cases.bulk_copy(), 3), "not initialised"),
    ],
)
def test_an_operand_that_is_invalid_or_not_emulated_is_named(case, named):
    summary = explained(case).summary
    assert (summary["status"], "instructions" in summary) == ("not explained", False)
    assert named in summary["reason"]


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("HGMMA.64x8x16.F16 R24, gdesc[UR8], R24, gsb0", "FP16 accumulator"),
        ("HGMMA.SP.64x8x32.F32 R24, gdesc[UR8], R24, R4, 0x0", "sparse"),
        ("HGMMA.64x256x16.F32 R200, gdesc[UR8], R200", "the register R200"),
        ("QGMMA.64x8x32.F32.E4M3.E4M3 R24, gdesc[UR8].tnspB, R24", "this form"),
        ("UTMALDG.2D.MULTICAST [UR8], [UR4], UR6", "multicast"),
        ("UTMALDG.4D.IM2COL [UR8], [UR4], UR6", "im2col"),
        ("UTMAREDG.2D.ADD [UR4], [UR8]", "TMA reductions"),
        ("UBLKCP.S.S [UR6], [UR5], UR8", "cluster"),
        ("SYNCS.ARRIVE.TRANS64.TMASK.ART0 R2, [R2+URZ], R9", "noComplete"),
    ],
)
def test_an_instruction_that_is_not_emulated_is_named(text, named):
    record, _, unknown = decode_one(text)
    assert record["op"] == ops.UNKNOWN
    assert named in unknown


def test_bulk_groups_are_awaited_through_the_scoreboard_that_counts_them():
    def line(text, read=7, waits_for=0):
        return SassLine(text, f"{read << chip.READ_SCOREBOARD_SHIFT | waits_for << chip.WAIT_MASK_SHIFT:032x}")

    code = [line("UTMACMDFLUSH", read=3), line("DEPBAR.LE SB3, 0x1"), line("DEPBAR.LE SB2, 0x1")]
    code += [line("NOP", waits_for=1 << 3), line("NOP", waits_for=1 << 2)]
    records = decode(code, {}, ()).records
    assert records["op"][1:3].tolist() == [ops.BULK_WAIT, ops.NOTHING]
    assert (records["table"][1], records["awaits_copies"].tolist()) == (1, [0, 0, 0, 1, 0])


def test_a_kernel_that_is_compiled_for_clusters_is_refused():
    source = "__global__ void __cluster_dims__(2, 1, 1) k(int* x) { x[blockIdx.x] = 1; }"
    with pytest.raises(MicrobenchError, match="thread block clusters of 2 blocks"):
        microbench.explain(source, "k", 4, 32, (np.zeros(4, np.int32),), gpu="h200")


def test_a_tensor_map_is_passed_as_the_type_that_cuda_h_declares():
    source = """#include <cuda.h>
    __global__ void k(const __grid_constant__ CUtensorMap map, unsigned* out) {
        out[8 * threadIdx.x * ((const unsigned*)&map)[8]] = 1;  // that word is the innermost size, less one
    }"""
    tensor, out = np.zeros((4, 2), np.uint64), np.zeros(256, np.uint32)
    report = microbench.explain(source, "k", 1, 32, (microbench.tensor_map(tensor, (2, 2)), out), gpu="h200")
    assert (report.summary["global_store_sectors"], report.problems) == (32, [])
    with pytest.raises(MicrobenchError, match=r"pass microbench\.tensor_map"):
        microbench.explain(source, "k", 1, 32, (tensor, out), gpu="h200")
    with pytest.raises(MicrobenchError, match="__grid_constant__"):
        microbench.explain(source, "k", 1, 32, (microbench.tensor_map(tensor, (2, 2)),) * 2, gpu="h200")


@pytest.mark.parametrize(
    ("array", "box", "swizzle", "words"),
    [
        (np.zeros((8, 8), np.float32).T, (4, 4), 0, "C order"),
        (np.zeros((1,) * 6, np.float32), (1,) * 6, 0, "1 to 5 dimensions"),
        (np.zeros((8, 8), np.float32), (4,), 0, "2 whole numbers"),
        (np.zeros((8, 8), np.float32), (300, 4), 0, "from 1 to 256"),
        (np.zeros((8, 7), np.float32), (4, 4), 0, "multiples of 16"),
        (np.zeros((8, 64), np.float32), (4, 64), 128, "at most 128"),
        (np.zeros((8, 8), np.float32), (4, 4), 3, "swizzle must be"),
    ],
)
def test_tensor_map_refuses_what_the_driver_would(array, box, swizzle, words):
    with pytest.raises(MicrobenchError, match=words):
        microbench.tensor_map(array, box, swizzle)
