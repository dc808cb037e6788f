"""Tests of the edits that the cubin editor must refuse. None of these kernels is ever run."""

import functools

import pytest

from microbench import Cuda, MicrobenchError, assembly, cubin
from microbench.toolchain.binary import build
from tests.tiers import first_then_slow

SOURCE = r"""
#include "microbench.cuh"
#define TIMED(code) const u64 begin = cycles(); code; const u64 end = cycles(); *took = end - begin;
#define SQUARE(x) asm volatile("mad.lo.u32 %0, %0, %0, %0;" : "+r"(x) :: "memory");
#define KERNEL(name) extern "C" __global__ void name(u32* out, u64* took, const u32* __restrict__ in)
#define START u32 x = __ldg(in + threadIdx.x); SQUARE(x) __syncthreads();
#define CHAIN START TIMED(SQUARE(x) SQUARE(x) SQUARE(x) SQUARE(x))

KERNEL(harmless) { CHAIN out[threadIdx.x] = x; }
KERNEL(address) { CHAIN out[(x ^ 5) * 3] = 1; }
KERNEL(predicate) { CHAIN if (x > 7) out[threadIdx.x] = 1; }
KERNEL(barrier) { CHAIN asm volatile("bar.sync 1, %0;" ::"r"(x)); out[0] = 1; }
KERNEL(counter) { CHAIN
#pragma unroll 1
  do asm volatile("pmevent 0;"); while (--x);
}
KERNEL(through_memory) {
  __shared__ volatile u32 words[64];
  CHAIN words[threadIdx.x] = x; __syncthreads(); out[words[threadIdx.x ^ 1]] = 1;
}
KERNEL(through_a_shuffle) { CHAIN out[__shfl_xor_sync(~0u, x, 1)] = 1; }
KERNEL(next_iteration) {
  START
#pragma unroll 1
  for (volatile u32* left = out; __ldg(in + 1);) { left[x] = 1; TIMED(SQUARE(x) SQUARE(x)) __syncthreads(); }
}
KERNEL(storing) {
  __shared__ volatile u32 words[64];
  START const u32 shared_address = __cvta_generic_to_shared((void*)(words + threadIdx.x));
  asm volatile("st.volatile.shared.u32 [%0+128], %1;" ::"r"(shared_address), "r"(x) : "memory"); __syncthreads();
  TIMED(asm volatile("st.volatile.shared.u32 [%0], %1;" ::"r"(shared_address), "r"(x) : "memory"))
  __syncthreads(); out[words[0]] = 1;
}
KERNEL(long_region) { START TIMED(_Pragma("unroll") for (int i = 0; i < 70; ++i) SQUARE(x)) out[threadIdx.x] = x; }
KERNEL(looping) { START TIMED(_Pragma("unroll 1") for (u32 i = 0; i < in[0]; ++i) SQUARE(x)) out[0] = x; }
KERNEL(waiting) { START TIMED(SQUARE(x) __syncthreads(); SQUARE(x)) out[0] = x; }
KERNEL(untimed) { START out[0] = x; }
KERNEL(loading) { START TIMED(x = *(volatile u32*)(out + x); SQUARE(x)) took[1] = x; }
"""


def compiled(folder, arch=90):
    (folder / "kernels.cu").write_text(SOURCE)
    return build(Cuda(folder / "kernels.cu"), arch).cubin


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return compiled(tmp_path_factory.mktemp("cubin"))


@pytest.fixture(scope="module")
def shared_editor(original):
    """Return one editor for all the edits that are refused at once, and so leave it unchanged."""
    return cubin.Editor(original)


def first_index(editor, kernel, opcode="IMAD"):
    code = editor.instructions(kernel)
    return next(index for index in editor.region(kernel) if code[index].opcode == opcode)


@pytest.mark.parametrize(
    ("kernel", "reached"),
    first_then_slow(
        [
            ("address", "an address"),
            ("predicate", "a predicate"),
            ("barrier", "a barrier"),
            ("counter", "a loop counter"),
            ("through_memory", "an address"),
            ("through_a_shuffle", "an address"),
            ("next_iteration", "an address"),
        ],
        2,
    ),
)
def test_an_edit_whose_effect_could_fault_or_hang_the_kernel_is_refused(original, kernel, reached):
    editor = cubin.Editor(original)
    editor.set_control(kernel, first_index(editor, kernel), stall=1)
    with pytest.raises(MicrobenchError, match=f"edit to {kernel} is refused: its effect reaches .*{reached}"):
        editor.finish()


@pytest.mark.slow
def test_a_store_whose_word_becomes_an_addresscannot_be_removed(original):
    editor = cubin.Editor(original)
    editor.set_control("storing", first_index(editor, "storing", "STS"), stall=3)
    assert editor.finish() != original
    editor.lay_out("storing", "NOP")
    with pytest.raises(MicrobenchError, match="its effect reaches an address"):
        editor.finish()


def test_renumbering_cannot_make_a_scoreboard_overflow(original):
    editor = cubin.Editor(original)
    register = editor.instructions("long_region")[first_index(editor, "long_region")].text.split()[1].strip(",")
    editor.lay_out("long_region", "\n".join(f"POPC {register}, {register} ; write={index % 2}" for index in range(64)))
    assert editor.finish() != original
    for index in editor.region("long_region")[-64:]:
        editor.set_control("long_region", index, write=0)
    with pytest.raises(MicrobenchError, match="set more than 63 times"):
        editor.finish()


def test_a_reuse_flag_needs_a_source_and_a_single_scoreboard_needs_no_tuple(original):
    editor = cubin.Editor(original)
    index = first_index(editor, "harmless")
    with pytest.raises(MicrobenchError, match="has no source for reuse=8"):
        editor.set_control("harmless", index, reuse=8)
    editor.set_control("harmless", index, wait=3)
    assert editor.instructions("harmless")[index].control.wait == (3,)


@pytest.mark.parametrize(
    ("misuse", "complaint"),
    [
        (lambda code: cubin.Edited(cubin.Edited(code, first_index), first_index), "already edited"),
        (lambda code: cubin.Edited(code, functools.partial(first_index)).source_hash(), "cannot be hashed"),
        (lambda code: cubin.Edited(code, first_index, stall=object()).source_hash(), "cannot be hashed"),
        (lambda code: cubin.Bench(["NOP"]).only(3), "no sequence 3"),
        (lambda code: assembly.line("MUFU", 1, 2), "MUFU"),
        (lambda code: assembly.line("FADD", 1, 2), "Give it 3"),
    ],
)
def test_misuse_gets_a_remedy(tmp_path, misuse, complaint):
    (tmp_path / "kernels.cu").write_text(SOURCE)
    with pytest.raises(MicrobenchError, match=complaint):
        misuse(Cuda(tmp_path / "kernels.cu"))


@pytest.mark.slow
def test_the_same_edit_passes_where_the_result_is_only_stored_until_it_is_sent_into_an_address(original):
    editor = cubin.Editor(original)
    index = first_index(editor, "harmless")
    editor.set_control("harmless", index, stall=1)
    assert editor.finish() != original
    code = editor.instructions("harmless")
    early = {
        instruction.text.split()[1].strip(",")
        for instruction in code[:index]
        if instruction.opcode in ("S2R", "LDC", "IMAD")
    }
    stack_pointer_and_data = {"R1", code[index].text.split(", ")[1].removesuffix(".reuse")}
    refusals = []
    for register in sorted(early - stack_pointer_and_data):
        editor.set_register("harmless", index, 0, int(register[1:]))
        try:
            editor.finish()
        except MicrobenchError as error:
            refusals.append(str(error))
    assert any("reaches an address" in refusal for refusal in refusals)


@pytest.mark.parametrize(
    ("kernel", "complaint"),
    [
        ("looping", "not straight-line"),
        ("waiting", "not straight-line .* at BAR"),
        ("untimed", "not have two unpredicated clock reads"),
    ],
)
def test_only_a_straight_line_between_clock_reads_can_be_edited(shared_editor, kernel, complaint):
    with pytest.raises(MicrobenchError, match=complaint):
        shared_editor.lay_out(kernel, "NOP")


@pytest.mark.parametrize(
    ("sequence", "complaint"),
    [
        ("FADD R200, R0, R0", "uses R200, but the kernel's register count is"),
        ("POPC R0, R0", "could finish after the region has ended"),
        ("FADD R0, R0, R0 ; write=1", "would never release a scoreboard"),
        ("LDS R0, [R2] ; write=0", "needs an address"),
        ("FADD R0, R0, 1.5", "encoding is not known"),
        ("NOP ; stall=13", "no encoding unless it yields"),
        ("NOP ; wait=6", "no scoreboard 6"),
        ("BRA `(.L_x_0)", "BRA is not known"),
        ("@P0 FADD R0, R0, R0", "@P0 is not known"),
        ("DADD R1, R2, R4", "R1 cannot begin a register pair"),
        ("NOP\n" * 40, "40 instructions do not fit"),
    ],
)
def test_a_bad_sequence_is_refused_and_changes_nothing(shared_editor, sequence, complaint):
    before = shared_editor.instructions("harmless")
    with pytest.raises(MicrobenchError, match=complaint):
        shared_editor.lay_out("harmless", sequence)
    assert shared_editor.instructions("harmless") == before


def test_the_last_usable_register_is_two_under_the_count(original):
    editor = cubin.Editor(original)
    with pytest.raises(MicrobenchError, match=r"count is (\d+)") as refusal:
        editor.lay_out("harmless", "MOV R254, R0")
    count = int(refusal.value.args[0].split("count is ")[1].split(",")[0])
    editor.lay_out("harmless", f"MOV R{count - 3}, R0")
    for register in (count - 2, count):
        with pytest.raises(MicrobenchError, match="Stay under"):
            editor.lay_out("harmless", f"MOV R{register}, R0")


@pytest.mark.parametrize(
    "sequence", first_then_slow(["MOV R0, R0.reuse ; yield", "FADD R0, -R0, R0", "LOP3.LUT R0, R0, R0, R0, 0xc0, !PT"])
)
def test_an_encoding_that_disassembles_differently_is_refused(original, sequence):
    editor = cubin.Editor(original)
    editor.lay_out("harmless", sequence)
    with pytest.raises(MicrobenchError, match="cannot be confirmed: it disassembles as"):
        editor.finish()


def test_single_edits_stay_inside_the_region_and_cannot_change_addresses_or_scoreboards(shared_editor):
    load = first_index(shared_editor, "loading", "LDG")
    with pytest.raises(MicrobenchError, match="not between the clock reads"):
        shared_editor.set_control("harmless", 0, stall=1)
    with pytest.raises(MicrobenchError, match="gain or lose a scoreboard"):
        shared_editor.set_control("loading", load, write=None)
    with pytest.raises(MicrobenchError, match="is refused"):
        shared_editor.set_register("loading", load, 1, 4)
    with pytest.raises(MicrobenchError, match="Did you mean 'stall'"):
        shared_editor.set_control("loading", load, stal=1)
    with pytest.raises(MicrobenchError, match="Did you mean 'loading'"):
        shared_editor.region("loadin")


@pytest.mark.parametrize("arch", [80, 100])
def test_another_architecture_is_refused(tmp_path, arch):
    with pytest.raises(MicrobenchError, match=f"sm_{arch} code cannot be confirmed"):
        cubin.Editor(compiled(tmp_path, arch))


def test_a_file_that_is_not_a_cubin_is_refused(original):
    for content in (b"", b"PTX", original[:200], original[:18] + b"\x3e\0" + original[20:]):
        with pytest.raises(MicrobenchError, match="cannot be read as a cubin"):
            cubin.Editor(content)
