"""Integer arithmetic, bit manipulation and comparisons."""

from tests.kernels.conformance.rows import each, elementwise, expression, ptx

TWO, THREE, FOUR = "u32 u32", "u32 u32 u32", "u32 u32 u32 u32"
_LONG_TWO, _LONG_THREE, _LONG_FOUR = "u64 u64", "u64 u64 u64", "u64 u64 u64 u64"

_OPCODES = [
    ("<add|sub><|.sat>.s32", "u32", TWO),
    ("<add|sub>.s64", "u64", _LONG_TWO),
    ("<add|sub|mul.lo|mul.hi|min|max|div|rem>.s16", "u16", "u16 u16"),
    ("<mul.hi|min|max|div|rem>.u16", "u16", "u16 u16"),
    ("mul.<lo|hi>.<s32|u32>", "u32", TWO),
    ("mul.wide.<s16|u16>", "u32", "u16 u16"),
    ("mul.wide.<s32|u32>", "u64", TWO),
    ("mul.<lo.u64|hi.u64|hi.s64>", "u64", _LONG_TWO),
    ("mad.<lo.s32|hi.s32|hi.u32|hi.sat.s32>", "u32", THREE),
    ("mad.wide.<s32|u32>", "u64", "u32 u32 u64"),
    ("mad.<lo.u64|hi.u64|hi.s64>", "u64", _LONG_THREE),
    ("mul24.<lo|hi>.<s32|u32>", "u32", TWO),
    ("mad24.<lo.s32|lo.u32|hi.u32|hi.sat.s32>", "u32", THREE),
    ("<div|rem>.<s32|u32>", "u32", TWO),
    ("<div|rem>.<s64|u64>", "u64", _LONG_TWO),
    ("<abs.s16|neg.s16|not.b16|cnot.b16>", "u16", "u16"),
    ("<abs.s32|neg.s32|not.b32|cnot.b32>", "u32", "u32"),
    ("<abs|neg>.s64", "u64", "u64"),
    ("<min|max>.<s32|u32>", "u32", TWO),
    ("<min|max>.<s64|u64>", "u64", _LONG_TWO),
    ("<min|max>.relu.s32", "u32", TWO),
    ("<min|max>.<s16x2|u16x2>", "u32", "b16x2 b16x2"),
    ("<min.relu.s16x2|max.relu.s16x2|add.s16x2|add.u16x2>", "u32", "b16x2 b16x2"),
    ("sad.<s32|u32>", "u32", THREE),
    ("sad.<s64|u64>", "u64", _LONG_THREE),
    ("dp4a.<s32|u32>.<s32|u32>", "u32", "b8x4 b8x4 u32"),
    ("dp2a.<lo|hi>.<s32|u32>.<s32|u32>", "u32", "b16x2 b8x4 u32"),
    ("<popc|clz|brev>.b32", "u32", "u32"),
    ("<popc|clz>.b64", "u32", "u64"),
    ("brev.b64", "u64", "u64"),
    ("bfind<|.shiftamt>.<s32|u32>", "u32", "u32"),
    ("bfind<|.shiftamt>.<s64|u64>", "u32", "u64"),
    ("bfe.<s32|u32>", "u32", "u32 count count"),
    ("bfe.<s64|u64>", "u64", "u64 count count"),
    ("bfi.b32", "u32", "u32 u32 count count"),
    ("bfi.b64", "u64", "u64 u64 count count"),
    ("bmsk.<clamp|wrap>.b32", "u32", "count count"),
    ("szext.<clamp|wrap>.<s32|u32>", "u32", "u32 count"),
    ("<and|or|xor>.b32", "u32", TWO),
    ("prmt.b32<|.f4e|.b4e|.rc8|.ecl|.ecr|.rc16>", "u32", "b8x4 b8x4 u32"),
    ("<shl.b16|shr.u16|shr.s16>", "u16", "u16 count"),
    ("<shl.b32|shr.u32|shr.s32>", "u32", "u32 count"),
    ("<shl.b64|shr.u64|shr.s64>", "u64", "u64 count"),
    ("shf.<l|r>.<clamp|wrap>.b32", "u32", "u32 u32 count"),
    ("set.<eq|ne|lt|ge>.u32.s32", "u32", TWO),
    ("set.<lo|ls|hi|hs>.f32.u32", "u32", TWO),
    ("slct.b32.s32", "u32", THREE),
]

_STATEMENTS = [
    ("add_carry", "add.cc.u32 t, %1, %2; addc.cc.u32 u, %3, %4; addc.u32 v, 0, 0; mov.b64 %0, {<u|t>, v}", "u64", FOUR),
    (
        "sub_borrow",
        "sub.cc.u32 t, %1, %2; subc.cc.u32 u, %3, %4; subc.u32 v, 0, 0; mov.b64 %0, {<u|t>, v}",
        "u64",
        FOUR,
    ),
    ("add64_carry", "add.cc.u64 w, %1, %2; <addc|subc>.u64 %0, %3, %4", "u64", _LONG_FOUR),
    ("mad_carry_out", "mad.<lo|hi>.cc.<u32|s32> t, %1, %2, %3; addc.u32 %0, t, %4", "u32", FOUR),
    ("mad_carry_in", "add.cc.u32 t, %3, %4; madc.<lo|hi>.<u32|s32> %0, %1, %2, t", "u32", FOUR),
    (
        "mad_carry_chain",
        "mad.lo.cc.u32 t, %1, %2, %3; madc.hi.cc.u32 u, %1, %2, %4; addc.u32 v, 0, 0; mov.b64 %0, {<t|u>, v}",
        "u64",
        FOUR,
    ),
    ("lop3", "lop3.b32 %0, %1, %2, %3, <0x96|0xe8|0xca|0x1b|0x01|0x78|0xd2|0x7f>", "u32", THREE),
    ("prmt_immediate", "prmt.b32 %0, %1, %2, <0x0123|0x7531|0x8880|0xba98>", "u32", "b8x4 b8x4"),
    ("bfe_immediate", "bfe.<s32|u32> %0, %1, <0|13>, 11", "u32", "u32"),
    ("bfi_immediate", "bfi.b32 %0, %1, %2, <0|27>, <8|13>", "u32", TWO),
    ("shift_immediate", "<shl.b32|shr.u32|shr.s32> %0, %1, <1|8|16|31>", "u32", "u32"),
    ("shift64_immediate", "<shl.b64|shr.u64|shr.s64> %0, %1, <5|37>", "u64", "u64"),
    ("shf_immediate", "shf.<l|r>.wrap.b32 %0, %1, %2, <7|31>", "u32", TWO),
    ("fns", "and.b32 t, %2, 31; rem.s32 u, %3, 9; fns.b32 %0, %1, t, u", "u32", "u32 count u32"),
    ("video", "<vadd|vsub|vabsdiff|vmax>.s32.u32.s32.sat %0, %1.b1, %2.h1", "u32", "b8x4 b16x2"),
    ("video_shift", "<vshl|vshr>.u32.u32.u32.<clamp|wrap> %0, %1, %2", "u32", "u32 count"),
    ("video_mad", "vmad.s32.s32.u32<|.sat><|.shr7> %0, %1.h0, %2.b2, %3", "u32", "b16x2 b8x4 u32"),
]

_EXPRESSIONS = [
    ("add_three", "u32", FOUR, "a + <b|-b> + <c|-c>"),
    ("add_three_64", "u64", _LONG_THREE, "a + <b|-b> + <c|-c>"),
    ("add_immediate", "u32", "u32", "<a|-a> + <77u|0x80000001u>"),
    ("add_64_to_32", "u64", "u64 u32", "a + (<s32|u32>)b"),
    ("mad_negated", "u32", THREE, "<a|-a> * <b|1000003u> - c"),
    ("mad_wide_immediate", "u64", "s32 u64", "(s64)(<s32|u32>)a * 1000003 + b"),
    ("div_constant", "u32", "u32", "(<s32|u32>)a / <7|16>"),
    ("rem_constant", "u32", "u32", "(<s32|u32>)a % <10|32>"),
    ("div64_constant", "u64", "u64", "(<s64|u64>)a / <1000003|64>"),
    ("lea", "u32", TWO, "(<a|-a> << <3|21>) + b"),
    ("lea_hi", "u32", TWO, "((<s32|u32>)a >> <5|31>) + b"),
    ("lea_funnel", "u32", THREE, "__funnelshift_<l|r>(a, b, <3|30>) + c"),
    ("lea_index", "u64", "u32 u64", "((u64)(<s32|u32>)a << <2|33>) + b"),
    ("lea_64", "u64", _LONG_TWO, "(<a|-a> << <3|40>) + b"),
    ("lea_sign_extended", "u64", "s32 s32 u64", "(u64)(s64)(s32)((u32)a + b) * <1|8> + c"),
    ("rotate_64", "u64", "u64 count", "a << (b & 63) | a >> (-b & 63)"),
    ("logic_predicate", "u32", FOUR, "(a & <b|0x80000001u>) ? c + (a & b) : <d|-d>"),
    ("add_then_minmax", "u32", THREE, "<min|max>((s32)(a + b), (s32)<c|100>)"),
    ("compare_chain", "u32", "s32 s32 u32 u32", "(a < b) <and|or|xor> (c >= d) ? c + 1 : d"),
    ("compare_chain_64", "u32", "s64 s64 u64 u64", "(a <= b) <and|or|xor> (c != d) ? (u32)c + 1 : (u32)d"),
    ("select_64", "u64", _LONG_FOUR, "(<s64|u64>)a > -5 ? c + b : d"),
    (None, "u32", THREE, "__<vimax3|vimin3|viaddmax|viaddmin>_s32(a, b, c)"),
    (None, "u32", THREE, "__<vimax3|vimin3|viaddmax|viaddmin>_u32(a, b, c)"),
    (None, "u32", THREE, "__<vimax3|vimin3|viaddmax|viaddmin>_s32_relu(a, b, c)"),
    *(
        (None, "u32", "b16x2 b16x2 b16x2", f"__<vimax3|vimin3|viaddmax|viaddmin>_{kind}(a, b, c)")
        for kind in ("s16x2", "u16x2", "s16x2_relu")
    ),
    (None, "u32", TWO, "__<hadd|rhadd|uhadd|urhadd>((s32)a, (s32)b)"),
    (None, "u32", "b8x4 b8x4", "__<vabsdiffu4|vabsdiffs4|vsadu4|vsads4|vadd4|vaddss4|vsubus4|vavgu4>(a, b)"),
    (None, "u32", "b8x4 b8x4", "__<vcmpeq4|vcmplts4|vmaxs4|vminu4>(a, b)"),
    (None, "u32", "b16x2 b16x2", "__<vabsdiffu2|vsads2|vsub2|vaddss2|vsubus2|vavgs2|vcmpgtu2|vmaxs2>(a, b)"),
]

# PTX from the 128-bit operands %3:%2 and %5:%4 to the result %1:%0. NVRTC has no __int128 without a flag.
_WIDE = {
    "add": "add.cc.u64 %0, %2, %4; addc.u64 %1, %3, %5;",
    "sub": "sub.cc.u64 %0, %2, %4; subc.u64 %1, %3, %5;",
    "neg": "sub.cc.u64 %0, 0, %2; subc.u64 %1, 0, %3;",
    "mul": "mul.lo.u64 %0, %2, %4; mul.hi.u64 %1, %2, %4; mad.lo.u64 %1, %2, %5, %1; mad.lo.u64 %1, %3, %4, %1;",
    "mad": "mad.lo.cc.u64 %0, %2, %3, %4; madc.hi.u64 %1, %2, %3, %5;",
    "mad_signed": "mad.lo.cc.s64 %0, %2, %3, %4; madc.hi.s64 %1, %2, %3, %5;",
}

# More conditions stay live across the loop than there are predicate registers, so they are spilled.
_LIVE_PREDICATES = """
bool p[14];
_Pragma("unroll") for (int k = 0; k < 14; ++k) p[k] = a * (2 * k + 1) < b + (c << k);
_Pragma("unroll 1") for (u32 n = 0; n < 2 + (b & 1); ++n) {
    _Pragma("unroll") for (int k = 0; k < 14; ++k) if (p[k]) c += ((const volatile u32*)in)[i + 64 * k + n];
}
x = c;"""
_BITS_TO_PREDICATES = """
_Pragma("unroll") for (int k = 0; k < 23; ++k) if (a & 1 << k) b += ((const volatile u32*)in)[i + 64 * k];
x = b;"""
_PREDICATES_TO_BITS = """
u32 mask = 0;
_Pragma("unroll") for (int k = 0; k < 16; ++k) if (a * (2 * k + 1) < b) mask |= 1 << k;
x = mask;"""


def comparisons(kind, relations):
    """Kernels that compare two values, alone and combined with a third condition."""
    select = "selp.b16 %0, 1, 0, p"
    both = "selp.b16 l, 1, 0, p; selp.b16 h, 2, 0, q; or.b16 %0, l, h"
    two = f"{kind} {kind}"
    combined = f"setp.lt.s32 r, %3, 0; setp.<{relations}>.<and|or|xor>.{kind} p|q, %1, %2, !r; {both}"
    return [
        *ptx(f"setp.<{relations}>.{kind} p, %1, %2; {select}", "u16", two, f"setp_{kind}"),
        *ptx(combined, "u16", f"{two} u32", f"setp_pair_{kind}"),
    ]


def kernels():
    for row in _OPCODES:
        yield from ptx(*row)
    for name, *row in _STATEMENTS:
        yield from ptx(*row, name)
    for row in _EXPRESSIONS:
        yield from expression(*row)
    for name, text in _WIDE.items():
        body = f'asm("{text}" : "=l"(x), "=l"(y) : "l"(a), "l"(b), "l"(c), "l"(d));'
        yield elementwise(f"{name}_128", _LONG_FOUR, body)
    for kind in each("<s|u><32|64>"):
        yield from comparisons(kind, "eq|ne|lt|le|gt|ge")
    conditions = "setp.lt.s32 p, %1, %2; setp.gt.u32 q, %2, %3; setp.ne.u32 r, %1, %3"
    logic = f"{conditions}; <and|or|xor>.pred p, p, q; not.pred p, p; <and|xor>.pred p, p, r; selp.b16 %0, 1, 0, p"
    yield from ptx(logic, "u16", THREE, "predicate_logic")
    yield elementwise("vibmax_s32", TWO, "bool p; x = bits(__vibmax_s32(a, b, &p)); y = p;")
    yield elementwise("vibmin_u16x2", "b16x2 b16x2", "bool p, q; x = __vibmin_u16x2(a, b, &p, &q); y = p + 2 * q;")
    yield elementwise("live_predicates", THREE, _LIVE_PREDICATES)
    yield elementwise("bits_to_predicates", TWO, _BITS_TO_PREDICATES)
    yield elementwise("predicates_to_bits", TWO, _PREDICATES_TO_BITS)
