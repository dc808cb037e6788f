"""An instruction is either understood in full, or named as unknown."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from microbench.kernels.emulator import ops, state
from microbench.kernels.program import decode_one
from microbench.kernels.sm90.opcodes import OPCODES


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("BGMMA.64x8x256.AND.POPC R24, gdesc[UR8], R24", "BGMMA (wgmma on single bits)"),
        ("FFMA.FMZ R0, R1, R2, R3", "the modifier .FMZ of FFMA"),
        ("HMMA.SP.16832.F32 R0, R4, R8, R0, R2, 0x0", "the modifier .SP of HMMA"),
        ("IADD3 R0, R1, R2, R3, R4", "the operand R4 of IADD3"),
        ("FADD R0, R1.B7, R2", "the operand R1.B7 of FADD"),
        ("LDS R0, [R1.X16]", "the operand [R1.X16] of LDS"),
        ("MOV R300, R1", "the register R300"),
    ],
)
def test_what_is_not_known_is_named(text, named):
    record, _, unknown = decode_one(text)
    assert (record["op"], unknown) == (ops.UNKNOWN, named)


MODIFIERS = [
    "X",
    "HI",
    "WIDE",
    "U32",
    "64",
    "128",
    "E",
    "F32",
    "F16",
    "F64",
    "S8",
    "U8",
    "16816",
    "884",
    "AND",
    "LT",
    "ADD",
    "CAS",
    "16",
    "M88",
    "4",
    "L",
    "R",
    "SYNC",
    "ANY",
    "IDX",
    "PACK_AB",
]
OPERANDS = [
    "R0",
    "R254",
    "RZ",
    "UR62",
    "-R2",
    "|R3|",
    "P0",
    "!PT",
    "UP1",
    "0x1",
    "-0x80000000",
    "0xffffffffffffffffff",
    "1.5",
    "[R2]",
    "[R2.64+0x4]",
    "c[0x40][R1]",
    "B1",
    "PR",
    ",",
]


@settings(max_examples=1500, derandomize=True, deadline=None)
@given(
    st.sampled_from(sorted(OPCODES)),
    st.lists(st.sampled_from(MODIFIERS), max_size=3),
    st.lists(st.sampled_from(OPERANDS), max_size=5),
)
def test_any_text_decodes_within_the_register_file_or_is_unknown(opcode, modifiers, operands):
    record, _, unknown = decode_one(f"{'.'.join([opcode, *modifiers])} {', '.join(operands)}", 0, 0)
    assert bool(unknown) == (record["op"] == ops.UNKNOWN)
    rows = state.WARP["registers"].shape[0]
    assert record["result"] + record["words"] <= rows
    assert (record["sources"][:, [state.ROW, state.UPPER_ROW]] < rows).all()
    assert (record["writes"] < state.NEGATED).all()
