"""FP32 and FP64 instructions, and the math library."""

from tests.kernels.conformance.integers import comparisons
from tests.kernels.conformance.rows import elementwise, expression, ptx

RELATIONS = "eq|ne|lt|le|gt|ge|num|nan|equ|neu|ltu|leu|gtu|geu"
ROUNDING = "<rn|rz|rm|rp>"

# An opcode and its number of operands.
_SINGLE = [
    *((f"{name}.{ROUNDING}{mode}.f32", 2) for name in ("add", "mul") for mode in ("", ".ftz", ".sat")),
    *((f"fma.{ROUNDING}{mode}.f32", 3) for mode in ("", ".ftz", ".sat", ".ftz.sat")),
    ("sub.<rn|rm><|.ftz>.f32", 2),
    ("<abs|neg><|.ftz>.f32", 1),
    ("<min|max><|.ftz><|.NaN>.f32", 2),
    ("<min|max><|.NaN>.xorsign.abs.f32", 2),
    ("copysign.f32", 2),
    *((f"div.{ROUNDING}{mode}.f32", 2) for mode in ("", ".ftz")),
    ("div.<approx|full><|.ftz>.f32", 2),
    *((f"{name}.{ROUNDING}{mode}.f32", 1) for name in ("rcp", "sqrt") for mode in ("", ".ftz")),
    *((f"{name}.approx<|.ftz>.f32", 1) for name in ("rcp", "sqrt", "rsqrt", "ex2", "lg2", "sin", "cos")),
    ("tanh.approx.f32", 1),
    ("set.<lt|le|eq|gt|gtu|leu|ne|nan>.f32.f32", 2),
    ("set.<ge|neu><|.ftz>.u32.f32", 2),
    ("slct<|.ftz>.f32.f32", 3),
]
_DOUBLE = [
    *((f"{name}.{ROUNDING}.f64", 2) for name in ("add", "mul", "div")),
    (f"fma.{ROUNDING}.f64", 3),
    ("<sub.rn|copysign|min|max>.f64", 2),
    ("<abs|neg>.f64", 1),
    (f"<rcp|sqrt>.{ROUNDING}.f64", 1),
    ("<rcp|rsqrt>.approx.ftz.f64", 1),
    ("rsqrt.approx.f64", 1),
]

# 2, 4 and 8, and their reciprocals, which FMUL applies for free.
_POWERS = {f"{name}_{2**n}": (127 + sign * n) << 23 for name, sign in (("times", 1), ("over", -1)) for n in (1, 2, 3)}
_SINGLE_STATEMENTS = [
    *(
        (f"mul_{name}", f"mul.ftz.f32 t, %1, %2; mul.ftz.f32 %0, t, 0f{power:08X}", 2)
        for name, power in _POWERS.items()
    ),
    ("f32_immediate", "<add.rn|mul.rn|min|max>.f32 %0, %1, 0fBFC00001", 1),
    ("fma_f32_immediate_factor", "fma.rn.f32 %0, %1, <0f3FB8AA3B|0f7F800000|0f00000001>, %2", 2),
    ("fma_f32_immediate_addend", "fma.rn.f32 %0, %1, %2, <0f4B400000|0f80000000>", 2),
    ("mufu_modified", "abs.f32 t, %1; neg.f32 t, t; <ex2|rcp|sin|cos>.approx.ftz.f32 %0, t", 1),
    ("selp_f32", "setp.<gt|leu>.f32 p, %1, %2; <neg|abs>.f32 t, %3; selp.f32 %0, t, %1, p", 3),
]
_DOUBLE_STATEMENTS = [
    ("f64_immediate", "<add|mul>.rn.f64 %0, %1, <0dBFF8000000000000|0d400921FB54442D18>", 1),
    ("fma_f64_immediate", "fma.rn.f64 %0, %1, %2, <0d4338000000000000|0d3FB999999999999A>", 2),
    ("selp_f64", "setp.<gt|leu>.f64 p, %1, %2; selp.f64 %0, %3, %1, p", 3),
]

_UNARY = "exp exp2 expm1 log log2 log1p sin cos tan asin atan sinh tanh erf erfc erfinv lgamma cbrt rsqrt round sinpi"
_BINARY = "pow fmod remainder atan2 hypot nextafter"


def _repeated(kind, count):
    return " ".join([kind] * count)


def _with_modifiers(kind, first, second):
    """Negated and absolute operands. `first` and `second` are temporaries of the right width."""
    modified = f"<neg|abs>.{kind} {first}, %1; abs.{kind} {second}, %2; neg.{kind} {second}, {second}"
    for name, tail in {"add.rn": "", "mul.rn": "", "max": "", "fma.rn": f", {first}"}.items():
        text = f"{modified}; {name}.{kind} %0, {first}, {second}{tail}"
        yield from ptx(text, kind, _repeated(kind, 2), f"{name}_{kind}_modified")


def kernels():
    for kind, opcodes, statements in (("f32", _SINGLE, _SINGLE_STATEMENTS), ("f64", _DOUBLE, _DOUBLE_STATEMENTS)):
        for text, count in opcodes:
            yield from ptx(text, kind, _repeated(kind, count))
        for name, text, count in statements:
            yield from ptx(text, kind, _repeated(kind, count), name)
        yield from comparisons(kind, RELATIONS)
        classes = "finite|infinite|number|notanumber|normal|subnormal"
        yield from ptx(f"testp.<{classes}>.{kind} p, %1; selp.b16 %0, 1, 0, p", "u16", kind, f"testp_{kind}")
        # The product's rounding error shows whether the multiplication and the addition were fused.
        residual = f"mul.rn.{kind} %0, %1, %2; neg.{kind} %0, %0; fma.{ROUNDING}.{kind} %0, %1, %2, %0"
        yield from ptx(residual, kind, _repeated(kind, 2), f"fma_residual_{kind}")
    yield from _with_modifiers("f32", "t", "u")
    yield from _with_modifiers("f64", "w", "z")
    yield from ptx(f"setp.<{RELATIONS}>.ftz.f32 p, %1, %2; selp.b16 %0, 1, 0, p", "u16", "f32 f32", "setp_ftz_f32")


def library_kernels(kind):
    suffix = "f" if kind == "f32" else ""
    for names, arguments in ((_UNARY, "a"), (_BINARY, "a, b")):
        for name in names.split():
            operands = _repeated(kind, len(arguments.split()))
            yield from expression(f"math_{name}{suffix}", kind, operands, f"{name}{suffix}({arguments})")
    frexp = f"int e; x = bits(frexp{suffix}(a, &e)); y = bits(ldexp{suffix}(a, b % 300)) + e;"
    yield elementwise(f"math_frexp_ldexp{suffix}", f"{kind} s32", frexp)
    if kind == "f32":
        yield from expression("fast", kind, "f32", "__<expf|logf|tanf|saturatef>(a)")
        yield from expression("fast", kind, "f32 f32", "__<powf|fdividef>(a, b)")
