"""FP16 and BF16 arithmetic, scalar and packed."""

from tests.kernels.conformance.floats import RELATIONS
from tests.kernels.conformance.rows import ptx

# The modifiers of an opcode and its number of operands. BF16 has neither ftz nor sat.
_F16 = [
    ("<add|sub|mul>.rn<|.ftz><|.sat>", 2),
    ("fma.rn<|.sat|.relu>", 3),
    ("fma.rn.ftz<|.sat|.relu>", 3),
    ("<min|max><|.ftz><|.NaN>", 2),
    ("<min|max><|.NaN>.xorsign.abs", 2),
    ("<abs|neg><|.ftz>", 1),
    ("<ex2|tanh>.approx", 1),
]
_BF16 = [
    ("<add|sub|mul>.rn", 2),
    ("fma.rn<|.relu>", 3),
    ("<min|max><|.NaN>", 2),
    ("<min|max><|.NaN>.xorsign.abs", 2),
    ("<abs|neg>", 1),
    ("<ex2.approx.ftz|tanh.approx>", 1),
]


def _statements(scalar):
    """Yield the name, the PTX and the number of operands of each form that takes several packed instructions."""
    pair = f"{scalar}x2"
    split = "mov.b32 {l, h}, %1"
    swizzle = f"{split}; mov.b32 t, {{<l|h>, <l|h>}}"
    both = "selp.b32 t, 1, 0, p; selp.b32 u, 2, 0, q; or.b32 %0, t, u"
    modified = f"<neg|abs>.{pair} t, %1; <neg|abs>.{pair} u, %2"
    yield "add_swizzled", f"{swizzle}; add.rn.{pair} %0, t, %2", 2
    yield "fma_swizzled", f"{swizzle}; fma.rn.{pair} %0, %2, t, %3", 3
    yield "max_swizzled", f"{swizzle}; max.{pair} %0, %2, t", 2
    yield "high_halves", f"{split}; <add|mul|min>.{scalar} l, h, l; mov.b32 %0, {{h, l}}", 1
    yield "add_modified", f"{modified}; add.rn.{pair} %0, t, u", 2
    yield "fma_modified", f"{modified}; fma.rn.{pair} %0, t, %3, u", 3
    yield "immediate", f"mov.b32 t, 0xBE013C80; <add.rn|mul.rn|min|max>.{pair} %0, %1, t", 1
    yield "fma_immediate_factor", f"mov.b32 t, <0xBE013C80|0x00017C00>; fma.rn.{pair} %0, %1, t, %2", 2
    yield "fma_immediate_addend", f"mov.b32 t, <0xBE013C80|0x80000001>; fma.rn.{pair} %0, %1, %2, t", 2
    yield "setp", f"setp.<eq|lt|geu|nan>.{pair} p|q, %1, %2; {both}", 2
    yield "setp_combined", f"setp.lt.s32 r, %3, 0; setp.gt.<and|or|xor>.{pair} p|q, %1, %2, r; {both}", 3
    yield "set", f"set.<le|ne|gtu|num>.{pair}.{pair} %0, %1, %2", 2
    yield "set_mask", f"set.<le|eq|neu|ge>.u32.{pair} %0, %1, %2", 2
    # Independent chains make the compiler spread the work over both pipes, and so emit HFMA2.MMA.
    chains = f"fma.rn.{pair} t, %1, %2, %3; add.rn.{pair} u, %2, %3; mul.rn.{pair} v, %1, %3"
    yield "fma_chains", f"{chains}; fma.rn.{pair} %0, t, u, v", 3


def kernels():
    for scalar, opcodes in (("f16", _F16), ("bf16", _BF16)):
        pair = f"{scalar}x2"
        for kind in (scalar, pair):
            for text, count in opcodes:
                yield from ptx(f"{text}.{kind}", kind, " ".join([kind] * count))
        for name, text, count in _statements(scalar):
            yield from ptx(text, pair, " ".join([pair] * count), f"{pair}_{name}")
        compare = f"setp.<{RELATIONS}>.{scalar} p, %1, %2; selp.b16 %0, 1, 0, p"
        yield from ptx(compare, "u16", f"{scalar} {scalar}", f"setp_{scalar}")
        widen = f"mov.b32 {{l, h}}, %1; <neg|abs>.{scalar} h, h; cvt.f32.{scalar} %0, h"
        yield from ptx(widen, "f32", pair, f"{scalar}_widen_high")
    yield from ptx("set.<eq|lt|gtu|neu><|.ftz>.f16.f16", "f16", "f16 f16")
