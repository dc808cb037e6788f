"""The forms of cvt."""

from tests.kernels.conformance.floats import ROUNDING
from tests.kernels.conformance.rows import each, ptx

_INTEGERS = each("<s|u><8|16|32|64>")
_FLOATS = ("f16", "bf16", "f32", "f64")
_TO_INTEGER = "<rni|rzi|rmi|rpi>"

_OPCODES = [
    (f"cvt.{ROUNDING}<|.ftz>.f16.f32", "f16", "f32"),
    (f"cvt.{ROUNDING}.sat.f16.f32", "f16", "f32"),
    (f"cvt.{ROUNDING}.bf16.f32", "bf16", "f32"),
    *((f"cvt.<rn|rz><|.relu><|.satfinite>.{kind}.f32", kind, "f32") for kind in ("f16", "bf16")),
    *((f"cvt.<rn|rz><|.relu><|.satfinite>.{kind}.f32", kind, "f32 f32") for kind in ("f16x2", "bf16x2")),
    (f"cvt.{ROUNDING}.<f16|bf16>.f64", "f16", "f64"),
    *((f"cvt.{ROUNDING}{mode}.f32.f64", "f32", "f64") for mode in ("", ".ftz", ".sat")),
    ("cvt<|.ftz><|.sat>.f32.f16", "f32", "f16"),
    ("cvt<|.ftz>.f32.bf16", "f32", "bf16"),
    ("cvt<|.ftz>.f64.f32", "f64", "f32"),
    ("cvt.f64.f16", "f64", "f16"),
    ("cvt.f64.bf16", "f64", "bf16"),
    (f"cvt.{ROUNDING}.bf16.f16", "bf16", "f16"),
    (f"cvt.{ROUNDING}.f16.bf16", "f16", "bf16"),
    ("cvt<.ftz|.sat|.ftz.sat>.f32.f32", "f32", "f32"),
    ("cvt.sat.f64.f64", "f64", "f64"),
    ("cvt.rna<|.satfinite>.tf32.f32", "f32", "f32"),
    ("cvt.<rn|rz><|.relu>.tf32.f32", "f32", "f32"),
    ("cvt.rn.satfinite<|.relu>.<e4m3x2|e5m2x2>.f32", "u16", "f32 f32"),
    ("cvt.rn.satfinite<|.relu>.<e4m3x2|e5m2x2>.f16x2", "u16", "f16x2"),
    *((f"cvt.rn<|.relu>.f16x2.{kind}", "f16x2", kind) for kind in ("e4m3x2", "e5m2x2")),
    ("cvt.pack.sat.<u16|s16>.s32", "u32", "s32 s32"),
    ("cvt.pack.sat.<u8|s8|u4|s4|u2|s2>.s32.b32", "u32", "s32 s32 u32"),
    *((f"cvt.{_TO_INTEGER}.{kind}.{kind}", kind, kind) for kind in _FLOATS),
    *((f"cvt.{_TO_INTEGER}.ftz.{kind}.f32", kind, "f32") for kind in ("f32", "s32", "u32")),
]
_STATEMENTS = [
    (
        "cvt_round_trip",
        "cvt.rn.bf16.f32 l, %1; cvt.f32.bf16 t, l; cvt.rn.f16.f32 h, t; mov.b32 %0, {l, h}",
        "u32",
        "f32",
    ),
    ("cvt_bf16_from_integer", "cvt.rn.f32.s32 t, %1; cvt.rn.<bf16|f16>.f32 %0, t", "u16", "s32"),
    ("cvt_f32_from_byte", "shr.u32 t, %1, <8|16|24|0>; cvt.rn.f32.s8 %0, t", "f32", "b8x4"),
    ("cvt_f32_from_unsigned_byte", "shr.u32 t, %1, <8|16|24|0>; cvt.rn.f32.u8 %0, t", "f32", "b8x4"),
    ("cvt_f32_from_high_half", "mov.b32 {l, h}, %1; cvt.rn.f32.<s16|u16> %0, h", "f32", "b16x2"),
    ("cvt_s32_modified", "<neg|abs>.f32 t, %1; cvt.<rmi|rzi>.s32.f32 %0, t", "s32", "f32"),
    ("cvt_f32_modified", "<neg|abs>.f64 w, %1; cvt.<rm|rn>.f32.f64 %0, w", "f32", "f64"),
    ("cvt_round_modified", "<neg|abs>.f32 t, %1; cvt.<rmi|rni>.f32.f32 %0, t", "f32", "f32"),
]


def _saturates(target, source):
    """PTX rejects .sat where the target holds every value of the source."""
    if target[0] == source[0]:
        return int(target[1:]) < int(source[1:])
    return target[0] == "u" or int(target[1:]) <= int(source[1:])


def _between_integers(source):
    # The results of 8 and 16 bits go to 32-bit registers, which shows how they are extended.
    for result, targets in (("u32", each("<s|u><8|16|32>")), ("u64", ["s64", "u64"])):
        forms = [target for target in targets if target != source and int(target[1:]) != int(source[1:])]
        forms += [f"sat.{target}" for target in targets if _saturates(target, source)]
        if forms:
            yield from ptx(
                f"cvt.<{'|'.join(forms)}>.{source}" if forms[1:] else f"cvt.{forms[0]}.{source}", result, source
            )


def kernels():
    for row in _OPCODES:
        yield from ptx(*row)
    for name, *row in _STATEMENTS:
        yield from ptx(*row, name)


def integer_kernels():
    for integer in _INTEGERS:
        yield from _between_integers(integer)
        for real in _FLOATS:
            if real == "bf16" and integer[1:] == "8":  # PTX has no such conversion
                continue
            exact = int(integer[1:]) < {"f16": 11, "bf16": 8, "f32": 24, "f64": 53}[real]
            yield from ptx(f"cvt.{'<rn|rz>' if exact else ROUNDING}.{real}.{integer}", real, integer)
            yield from ptx(f"cvt.{_TO_INTEGER}.{integer}.{real}", integer, real)
