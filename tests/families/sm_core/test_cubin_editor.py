"""Tests of the cubin editor's edits and of the SASS parser."""

import collections
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from microbench import Cuda, Library, MicrobenchError, assembly, cubin
from microbench.core.device import planning_device
from microbench.families.sm_core.cubin import encoding
from microbench.families.sm_core.cubin.accesses import accesses
from microbench.gpu.card import SUPPORT
from microbench.toolchain import sass
from microbench.toolchain.binary import build, build_ahead
from microbench.toolchain.control_bits import MASK
from microbench.toolchain.elf import CubinFile
from tests.conftest import ROOT

scoreboards = st.none() | st.integers(0, 5)
controls = st.builds(
    cubin.Control,
    stall=st.integers(0, 15),
    yields=st.booleans(),
    write=scoreboards,
    read=scoreboards,
    wait=st.sets(st.integers(0, 5)).map(lambda chosen: tuple(sorted(chosen))),
    reuse=st.integers(0, 15),
).filter(lambda control: control.yields or 1 <= control.stall <= 11)
CHAIN = Cuda(ROOT / "tests/on_card/chain.cu")
LOADS = """
#include "microbench.cuh"
extern "C" __global__ void loads(u32* out, u64* took) {
  u32 x = threadIdx.x * threadIdx.x;
  __syncthreads();
  const u64 begin = cycles();
  asm volatile("popc.b32 %0, %0;" : "+r"(x) :: "memory");
  asm volatile("mad.lo.u32 %0, %0, %0, %0;" : "+r"(x) :: "memory");
  const u64 end = cycles();
  *took = end - begin;
  out[threadIdx.x] = x;
}
"""


@given(controls, st.integers(0, 2**128 - 1))
def test_control_bits_are_read_back_and_leave_the_rest_of_the_word(control, word):
    encoded = control.encode(word)
    assert (cubin.Control.decode(encoded), encoded & ~MASK) == (control, word & ~MASK)


@given(controls)
def test_a_listings_notation_is_read_back(control):
    assert assembly.parse(f"0a40  NOP  ; {control}  # idle")[0].control == replace(control, reuse=0)


TOKENS = [
    "FADD",
    "LDS",
    "DEPBAR.LE",
    "NOP",
    "R1",
    "R300",
    "RZ",
    ",",
    ",",
    ";",
    "stall=4",
    "wait=9",
    "[*]",
    "SB0",
    "@P0",
]


@given(st.lists(st.sampled_from([*TOKENS, "\n"])))
def test_any_text_is_parsed_or_refused_with_its_line(words):
    try:
        outcome = all(statement.opcode in assembly.FORMS for statement in assembly.parse(" ".join(words)))
    except MicrobenchError as error:
        outcome = str(error).startswith("Line ")
    assert outcome


@pytest.mark.slow
def test_decoding_then_encoding_gives_the_same_bytes_on_every_shipped_kernel(catalog):
    device = planning_device(90)
    codes = [
        probe_file.code(point)
        for probe_file in catalog.probe_files.values()
        for point in probe_file.probe.points(device)
    ]
    distinct = {code.source_key(): code for code in [SUPPORT, *codes] if not isinstance(code, Library)}
    build_ahead(distinct.values(), 90)
    encoded, kernels = collections.Counter(), 0
    for compiled in {build(code, 90).cubin for code in distinct.values()}:
        container, listings = CubinFile(compiled), sass.disassemble(compiled)
        words = {kernel: container.words(kernel) for kernel in container.kernels}
        reencoded = {
            name: [cubin.Control.decode(word).encode(word & ~MASK) for word in code] for name, code in words.items()
        }
        assert container.with_words(reencoded) == compiled
        for kernel, code in words.items():
            kernels += 1
            assert [instruction.word for instruction in listings[kernel]] == code[: len(listings[kernel])]
            if not kernel.startswith("sequence_"):
                encoded.update(filter(None, map(encoded_as_by_the_compiler, listings[kernel])))
    assert kernels > 1000
    assert set(encoded) >= {"FADD", "FMUL", "FFMA", "IMAD", "IADD3", "MOV", "DFMA", "HFMA2", "POPC", "NOP"}


def test_the_three_way_xor_that_no_shipped_kernel_holds_is_encoded_as_by_the_compiler():
    source = 'extern "C" __global__ void mix(int* words) { words[0] = words[1] ^ words[2] ^ words[3]; }'
    assert "LOP3" in map(encoded_as_by_the_compiler, sass.disassemble(build(Cuda.of_text(source), 90).cubin)["mix"])


def encoded_as_by_the_compiler(instruction):
    """If the editor can write this instruction, assert that its encoding matches, and return its opcode."""
    if instruction.opcode not in assembly.FORMS or instruction.opcode in (*assembly.LOADS, "DEPBAR"):
        return None
    try:
        (statement,) = assembly.parse(instruction.text)
        reuse = "".join(position for bit, position in enumerate("abc") if instruction.control.reuse >> bit & 1)
        plain = statement.form.text(*statement.registers, reuse=reuse)
    except (MicrobenchError, ValueError):
        return None
    if plain != instruction.text:
        return None
    assert encoding.encode(replace(statement, control=instruction.control)) == instruction.word, instruction
    return instruction.opcode


@pytest.mark.parametrize("arch", [75, 90, 120])
def test_listings_show_the_control_bits_of_every_architecture(arch):
    additions = [
        instruction
        for instruction in sass.disassemble(build(CHAIN, arch).cubin)["chain"]
        if instruction.opcode == "FADD"
    ]
    assert collections.Counter(instruction.control.stall for instruction in additions).most_common(1)[0][0] == 4
    assert " ; stall=4" in str(additions[20])


def test_with_no_edit_the_bytes_are_unchanged():
    original = build(CHAIN, 90).cubin
    editor = cubin.Editor(original)
    assert len(editor.region("chain")) >= 64
    assert editor.finish() == original


@pytest.mark.slow
def test_a_cubin_of_cuda_12_is_read_and_edited_and_keeps_its_own_header():
    original = (ROOT / "tests/fixtures/chain-nvrtc12.9.cubin").read_bytes()  # CHAIN, for sm_90a
    assert CubinFile(original).arch == 90
    by_text = {access.instruction.text: (access.reads, access.writes) for access in accesses(original)["chain"]}
    assert by_text["FADD R7, R6, R7"] == ({"R6", "R7"}, {"R7"})
    assert by_text["CS2R R4, SR_CLOCKLO"] == (set(), {"R4", "R5"})
    editor = cubin.Editor(original)
    index = editor.region("chain")[10]
    editor.set_control("chain", index, stall=7)
    edited = editor.finish()
    assert sass.disassemble(edited)["chain"][index].control.stall == 7
    assert CubinFile(edited).with_words({"chain": CubinFile(original).words("chain")}) == original


def test_edits_show_in_the_disassembly_and_only_the_clock_reads_change_with_them():
    original = build(CHAIN, 90).cubin
    editor = cubin.Editor(original)
    region = editor.region("chain")
    index = region[10]
    result, step, _ = assembly.parse(editor.instructions("chain")[index].text)[0].registers
    editor.set_control("chain", index, stall=7, yields=False, wait=(1, 4), reuse=0b001)
    editor.set_register("chain", index, 2, step)
    before, after = (sass.disassemble(binary)["chain"] for binary in (original, editor.finish()))
    assert (
        str(after[index]).split(None, 1)[1].split()
        == f"FADD R{result}, R{step}.reuse, R{step} ; stall=7 wait=1,4".split()
    )
    fences = [region.start - 1, region.stop]
    assert [position for position, instruction in enumerate(after) if instruction != before[position]] == sorted(
        [index, *fences]
    )
    assert {(after[position].control.wait, after[position].control.stall) for position in fences} == {
        ((0, 1, 2, 3, 4, 5), 15)
    }


@pytest.mark.slow
def test_a_scoreboard_is_renumbered_and_one_set_last_is_still_drained(tmp_path):
    (tmp_path / "loads.cu").write_text(LOADS)
    editor = cubin.Editor(build(Cuda(tmp_path / "loads.cu"), 90).cubin)
    region, code = editor.region("loads"), editor.instructions("loads")
    index = next(position for position in region if code[position].opcode == "POPC")
    editor.set_control("loads", index, write=5)
    assert sass.disassemble(editor.finish())["loads"][index].control.write == 5

    bench = build(cubin.Bench(["POPC R16, R17 ; stall=2 write=3"]), 90).cubin
    editor = cubin.Editor(bench)
    last = editor.region("sequence_0")[-1]
    editor.set_control("sequence_0", last, stall=1)
    assert sass.disassemble(editor.finish())["sequence_0"][last].control.stall == 2


def test_every_instruction_can_be_laid_out_and_a_wrong_listing_breaks_the_contract():
    lines = []
    for opcode, form in assembly.FORMS.items():
        if opcode != "DEPBAR":
            registers = range(16, 16 + 2 * (form.writes + len(form.positions)), 2)
            control = {"write": 2} if form.variable_latency else {"reuse": form.positions}
            lines.append(assembly.line(opcode, *registers, **control))
    text = "\n".join([*lines, "DEPBAR.LE SB2, 0x11 ; stall=4"])
    code = cubin.Bench([text, text.replace("stall=4", "stall=5")])
    binary = build(code, 90)
    listing = binary.verify("sequence_0", code.contracts["sequence_0"])
    assert listing.proof.outcome == "passed"
    assert [line.split()[1].partition(".")[0] for line in listing.sass] == [
        statement.opcode for statement in assembly.parse(text)
    ]
    assert "sequence_1" not in listing.compiler_log
    assert "stall=5" in binary.verify("sequence_1", code.contracts["sequence_0"]).proof.reason


@pytest.mark.slow
def test_an_edit_is_part_of_the_source_hash():
    def change(editor, stall):
        editor.set_control("chain", editor.region("chain")[5], stall=stall)

    codes = [CHAIN, cubin.Edited(CHAIN, change, stall=5), cubin.Edited(CHAIN, change, stall=6)]
    assert len({code.source_hash() for code in codes}) == len({build(code, 90).cubin for code in codes}) == 3


@pytest.mark.parametrize(
    ("sequences", "complaint"),
    [
        ("NOP", "a list of sequences"),
        ([], "a list of sequences"),
        (["MOV R2, R16"], "Use R16 to R63"),
        ([7], "is text"),
    ],
)
def test_a_bench_refuses_what_it_cannot_hold(sequences, complaint):
    with pytest.raises(MicrobenchError, match=complaint):
        cubin.Bench(sequences)
