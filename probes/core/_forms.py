"""The rows of the instruction table. `_form.py` explains the operands, and `_lowering.csv` holds each row's SASS."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from ._form import TYPES, Array, Form
from ._ptx_reference import (
    LANE,
    ballot,
    bit_length,
    broadcast,
    dot,
    fma,
    join_words,
    mul_hi,
    narrowed_bits,
    prmt,
    reversed_bits,
    rounded,
    saturated,
    upper_word,
    via_fp64,
    widened,
)

MIN_MAX: dict[str, Callable[..., Array]] = {"min": np.minimum, "max": np.maximum}
NEAR_ONE = {"a": (1.0001, 1.001)}
CHAOTIC = {"x": (-1, 1), "a": (-1.9, -1.6)}  # x * x + a stays bounded but never converges, so every step matters
SPLIT_64 = ".reg .b32 lo, hi; mov.b64 {lo, hi}, x;"
SPLIT_32 = ".reg .b16 lo, hi; mov.b32 {lo, hi}, x;"


def _integer() -> Iterator[Form]:
    for ptx_type in ("s16", "s32", "s64", "u16x2"):
        yield Form(f"add.{ptx_type}", lambda x, y: x + y)
    for ptx_type in ("s32", "s64"):
        yield Form(f"sub.{ptx_type}", lambda y, x: y - x)
    yield Form("add.sat.s32", lambda x, y: saturated(widened(x) + y, x.dtype))
    for ptx_type in ("s16", "s32", "s64"):
        yield Form(f"mul.lo.{ptx_type}", lambda x, a: x * a)
        yield Form(f"mad.lo.{ptx_type}", lambda x, a, b: x * a + b)
    yield Form("mul.hi.s32", lambda x, a: mul_hi(x, a))
    for bits in (32, 64):
        yield Form(f"mul.hi.u{bits}", lambda x, a: mul_hi(x, a), ranges={"a": (0.999 * 2**bits, 2**bits - 1)})
    yield Form("mad.hi.u32", lambda x, a, b: mul_hi(x, a) + b)
    yield Form(
        "mad.wide.u32",
        lambda x, b: (x & 0xFFFFFFFF) * (x >> 32) + b,
        code=f"{SPLIT_64} mad.wide.u32 d, lo, hi, b;",
        operand_type="u64",
    )
    yield Form(
        "mul.wide.u32",
        lambda x: (x & 0xFFFFFFFF) * (x >> 32),
        code=f"{SPLIT_64} mul.wide.u32 d, lo, hi;",
        operand_type="u64",
    )
    yield Form("mul24.lo.u32", lambda x, a: (x & 0xFFFFFF) * (a & 0xFFFFFF))
    yield Form("mad24.lo.u32", lambda x, a, b: (x & 0xFFFFFF) * (a & 0xFFFFFF) + b)
    for ptx_type in ("s32", "u32"):
        yield Form(f"sad.{ptx_type}", lambda x, a, b: np.maximum(x, a) - np.minimum(x, a) + b)
    yield Form("dp4a.u32.u32", lambda x, a, y: dot(x, a, y, "u1"))
    yield Form("dp4a.s32.s32", lambda x, a, y: dot(x, a, y, "i1"))
    yield Form("dp2a.lo.u32.u32", lambda x, a, y: dot(x, a, y, "u2"))
    yield Form("dp2a.lo.s32.s32", lambda x, a, y: dot(x, a, y, "i2"))
    yield from _min_max("s32", "u32", "s64", "s16x2", "u16x2")
    yield Form("abs.s32", lambda x, a: np.abs(x) ^ a, code="abs.s32 d, x; xor.b32 d, d, a;", partner="xor.b32")
    yield Form("neg.s32", lambda x, a: -x ^ a, code="neg.s32 d, x; xor.b32 d, d, a;", partner="xor.b32")
    yield Form("div.u32", lambda a, x: a // x, ranges={"x": (1, 2**15), "a": (2**20, 2**32 - 1)})
    yield _setp("s32")
    yield _setp("u64")


def _min_max(*ptx_types: str) -> Iterator[Form]:
    for ptx_type in ptx_types:
        yield Form(f"min.{ptx_type}", lambda x, y: np.minimum(x, y))
        yield Form(f"max.{ptx_type}", lambda x, y: np.maximum(x, y))


def _setp(ptx_type: str) -> Form:
    code = f".reg .pred p; setp.lt.{ptx_type} p, x, a; selp.b{ptx_type[1:]} d, b, y, p;"
    return Form(f"setp.lt.{ptx_type}", lambda x, a, b, y: np.where(x < a, b, y), code=code, partner="selp")


def _logic() -> Iterator[Form]:
    yield Form("and.b32", lambda x, a, b: (x & a) * b, code="and.b32 d, x, a; mul.lo.u32 d, d, b;", partner="mul.lo")
    yield Form("or.b32", lambda x, a, b: (x | a) * b, code="or.b32 d, x, a; mul.lo.u32 d, d, b;", partner="mul.lo")
    yield Form("xor.b32", lambda x, a, b: (x ^ a) * b, code="xor.b32 d, x, a; mul.lo.u32 d, d, b;", partner="mul.lo")
    yield Form("not.b32", lambda x, b: ~x * b, code="not.b32 d, x; mul.lo.u32 d, d, b;", partner="mul.lo")
    yield Form("lop3.b32", lambda x, y, a: (x & a) ^ y, code="lop3.b32 d, x, y, a, 0x6c;")
    for ptx_type in ("b32", "b64"):
        code = f".reg .b32 n; cvt.u32.u{ptx_type[1:]} n, a; shl.{ptx_type} d, x, n;"
        yield Form(f"shl.{ptx_type}", lambda x, a: x << a, code=code, ranges={"a": (0, 3)})
    for ptx_type in ("u32", "s32", "u64"):
        code = f".reg .b32 n; cvt.u32.u{ptx_type[1:]} n, a; shr.{ptx_type} d, x, n;"
        yield Form(f"shr.{ptx_type}", lambda x, a: x >> a, code=code, ranges={"a": (0, 3)})
    yield Form("shf.l.wrap.b32", lambda a, x, y: upper_word(join_words(a, x) << (y & 31)))
    yield Form("shf.r.wrap.b32", lambda x, y, a: (join_words(x, y) >> (a & 31)).astype(np.uint32))
    yield Form("shf.r.clamp.b32", lambda x, y, a: (join_words(x, y) >> a).astype(np.uint32), ranges={"a": (0, 33)})
    yield Form("prmt.b32", lambda x, y: prmt(x, y, 0x4261), code="prmt.b32 d, x, y, 0x4261;")
    yield Form("bfe.u32", lambda a, x: a >> x & 31, code="bfe.u32 d, a, x, 5;", ranges={"x": (0, 32)})
    yield Form("bfi.b32", lambda x, y: y & 0xFF0000FF | (x & 0xFFFF) << 8, code="bfi.b32 d, x, y, 8, 16;")
    yield Form("bmsk.wrap.b32", lambda x, a: ((np.uint32(1) << a) - 1) << (x & 31), ranges={"a": (1, 31)})
    yield Form("szext.wrap.s32", lambda x, a: x << (32 - a) >> (32 - a), ranges={"a": (1, 31)})
    yield Form("popc.b32", lambda x: np.bitwise_count(x).astype(x.dtype))
    yield Form("clz.b32", lambda x: 32 - bit_length(x))
    yield Form("bfind.u32", lambda x: bit_length(x) - 1)
    yield Form("bfind.shiftamt.u32", lambda x: np.where(x, 32 - bit_length(x), ~x))
    yield Form("brev.b32", lambda x: reversed_bits(x))
    code = ".reg .pred p; setp.lt.s32 p, a, 0; selp.b32 d, x, b, p; mad.lo.s32 d, d, a, b;"
    yield Form("selp.s32", lambda x, a, b: np.where(a < 0, x, b) * a + b, code=code, partner="mad.lo")


def _add_and_mul(ptx_type: str, mode: str, tolerance: float) -> Iterator[Form]:
    yield Form(f"add.{mode}.{ptx_type}", lambda x, a: rounded(widened(x) + a, x.dtype, mode), tolerance=tolerance)
    yield Form(
        f"mul.{mode}.{ptx_type}",
        lambda x, a: rounded(widened(x) * a, x.dtype, mode),
        ranges=NEAR_ONE,
        tolerance=tolerance,
    )


def _fma_form(name: str, mode: str, tolerance: float) -> Form:
    # One factor is uniform, because three register operands would make the register file the bottleneck.
    # The CPU reference rounds twice, so it needs a tolerance.
    return Form(name, lambda a, u, x: fma(a, u, x, mode), tolerance=tolerance)


def _fp32() -> Iterator[Form]:
    for mode in ("rn", "rz", "rm", "rp"):
        yield _fma_form(f"fma.{mode}.f32", mode, 1e-6)
    yield _fma_form("fma.rn.ftz.f32", "rn", 1e-6)
    yield from _add_and_mul("f32", "rn", 0)
    yield from _add_and_mul("f32", "rz", 0)
    yield Form("sub.rn.f32", lambda x, a: x - a)
    yield Form("add.rn.sat.f32", lambda x, a: np.clip(x + a, 0, 1), ranges={"x": (0, 0.5), "a": (1e-5, 2e-4)})
    yield from _min_max("f32", "NaN.f32")
    yield Form("copysign.f32", lambda x, y: np.copysign(y, x), ranges={"x": (-1, 1)})
    yield Form(
        "abs.f32",
        lambda x, a: np.abs(x) * a,
        code="abs.f32 d, x; mul.rn.f32 d, d, a;",
        partner="mul.rn",
        ranges=NEAR_ONE,
    )
    yield Form("set.lt.f32.f32", lambda x, a: (x < a).astype(x.dtype))
    yield _setp("f32")
    yield Form("div.approx.ftz.f32", lambda a, x: a / x, tolerance=1e-3)
    yield Form("div.full.f32", lambda a, x: a / x, tolerance=1e-3)
    yield Form("div.rn.f32", lambda a, x: a / x)


def _fp64() -> Iterator[Form]:
    for mode in ("rn", "rz"):
        yield _fma_form(f"fma.{mode}.f64", mode, 1e-11)
        yield from _add_and_mul("f64", mode, 1e-11)
    yield Form("sub.rn.f64", lambda x, a: x - a)
    yield from _min_max("f64")
    yield _setp("f64")


def _half_precision(scalar: str) -> Iterator[Form]:
    factors = {"a": (1.001, 1.004) if scalar == "f16" else (1.008, 1.02)}
    for ptx_type in (scalar, f"{scalar}x2"):
        yield Form(f"add.rn.{ptx_type}", lambda x, a: x + a, ranges={"x": (-200, -100), "a": (0.5, 1)})
        yield Form(f"sub.rn.{ptx_type}", lambda x, a: x - a, ranges={"x": (100, 200), "a": (0.5, 1)})
        yield Form(f"mul.rn.{ptx_type}", lambda x, a: x * a, ranges=factors)
        code = f"fma.rn.{ptx_type} d, x, x, a;"
        yield Form(f"fma.rn.{ptx_type}", lambda x, a: fma(x, widened(x), widened(a)), code=code, ranges=CHAOTIC)
        yield from _min_max(ptx_type)
    yield Form(
        f"fma.rn.relu.{scalar}x2",
        lambda x, a: np.maximum(widened(x) ** 2 + widened(a), 0).astype(x.dtype),
        code=f"fma.rn.relu.{scalar}x2 d, x, x, a;",
        ranges={"x": (-0.5, 0.5), "a": (-0.2, 0.2)},
    )
    yield Form(f"set.lt.{scalar}x2.{scalar}x2", lambda x, a: (x < a).astype(x.dtype))


def _special() -> Iterator[Form]:
    functions: dict[str, Callable[[Array], Array]] = {"rcp": np.reciprocal, "sqrt": np.sqrt, "rsqrt": lambda x: x**-0.5}

    def plain(name: str, function: Callable[[Array], Array], tolerance: float) -> Form:
        return Form(name, lambda x: via_fp64(function, x), tolerance=tolerance)

    def shifted(name: str, function: Callable[[Array], Array], tolerance: float, low: float, high: float) -> Form:
        """Add an offset at each step, for a function whose chain would diverge or be lost in rounding error."""
        return Form(
            name,
            lambda x, a: via_fp64(function, x + a),
            code=f"add.rn.{name.rpartition('.')[2]} d, x, a; {name} d, d;",
            partner="add.rn",
            ranges={"a": (low, high)},
            tolerance=tolerance,
        )

    for name, function in functions.items():
        yield plain(f"{name}.approx.f32", function, 1e-3)
    yield shifted("rcp.approx.ftz.f32", np.reciprocal, 1e-5, 0.5, 2)  # ptxas cancels two consecutive reciprocals
    yield plain("sqrt.approx.ftz.f32", np.sqrt, 1e-5)
    yield plain("rsqrt.approx.ftz.f32", functions["rsqrt"], 1e-5)
    yield plain("rcp.rn.f32", np.reciprocal, 0)
    yield plain("sqrt.rn.f32", np.sqrt, 0)
    yield plain("rcp.approx.ftz.f64", np.reciprocal, 1e-2)
    yield plain("rsqrt.approx.ftz.f64", functions["rsqrt"], 1e-4)
    yield plain("sqrt.rn.f64", np.sqrt, 0)
    yield plain("cos.approx.ftz.f32", np.cos, 1e-4)
    yield plain("sin.approx.ftz.f32", np.sin, 3e-2)
    ex2_tolerances = {"ftz.f32": 1e-5, "f16": 4e-3, "f16x2": 4e-3, "ftz.bf16": 3e-2, "ftz.bf16x2": 3e-2}
    for ptx_type, tolerance in ex2_tolerances.items():
        code = f"neg.{ptx_type.removeprefix('ftz.')} d, x; ex2.approx.{ptx_type} d, d;"
        yield Form(f"ex2.approx.{ptx_type}", lambda x: via_fp64(np.exp2, -x), code=code, tolerance=tolerance)
    yield shifted("lg2.approx.ftz.f32", np.log2, 1e-5, 2, 9)
    yield shifted("tanh.approx.f32", np.tanh, 3e-3, 0.3, 1)
    yield shifted("tanh.approx.f16", np.tanh, 6e-3, 0.3, 1)
    yield shifted("tanh.approx.bf16", np.tanh, 3e-2, 0.3, 1)


def _conversions() -> Iterator[Form]:
    """Yield the conversions. Each result's bits are reinterpreted as the source type, so most need no partner."""
    wide_range = {"x": (-1e6, 1e6)}
    yield Form("cvt.rn.f32.s32", lambda x: x.astype(np.float32))
    yield Form("cvt.rn.f32.u32", lambda x: x.astype(np.float32))
    yield Form("cvt.rz.f32.s32", lambda x: rounded(x.astype(float), np.float32, "rz"))
    yield Form("cvt.rp.f32.u32", lambda x: rounded(x.astype(float), np.float32, "rp"))
    yield Form("cvt.rn.f64.s64", lambda x: x.astype(np.float64))
    yield Form("cvt.rn.f64.u64", lambda x: x.astype(np.float64))

    def integral(mode: str, function: Callable[[Array], Array], bits: int) -> Iterator[Form]:
        name = f"cvt.{mode}.s{bits}.f{bits}"
        yield Form(name, lambda x: function(x).astype(f"i{bits // 8}"), ranges={"x": (0, 1e6)})
        yield Form(f"cvt.{mode}.f{bits}.f{bits}", lambda x: function(x), ranges=wide_range)

    for mode, function in (("rni", np.rint), ("rzi", np.trunc), ("rmi", np.floor)):
        yield from integral(mode, function, 32)
    yield from integral("rni", np.rint, 64)
    yield Form("cvt.rzi.u32.f32", lambda x: x.astype(np.uint32), ranges={"x": (0, 1e6)})

    def widening(name: str, source: str) -> Form:
        code = f".reg .b64 w; .reg .b32 lo; {name} w, x; mov.b64 {{lo, d}}, w;"
        return Form(name, lambda x: upper_word(x.astype(np.float64)), code=code, operand_type=source)

    yield widening("cvt.f64.f32", "f32")
    yield widening("cvt.rn.f64.s32", "s32")
    for name, target in (("cvt.rn.f32.f64", "f4"), ("cvt.rzi.s32.f64", "i4")):
        yield _narrowing(name, target)

    def packed(scalar: str, relu: str) -> Form:
        def reference(x: Array, a: Array) -> Array:
            upper, low = (np.maximum(value, 0) if relu else value for value in (x, a))
            return np.asarray(narrowed_bits(upper, TYPES[scalar]) << 16 | narrowed_bits(low, TYPES[scalar]))

        return Form(f"cvt.rn{relu}.{scalar}x2.f32", reference, ranges={"x": (-2, 2)})

    for scalar in ("f16", "bf16"):
        yield packed(scalar, "")
        yield packed(scalar, ".relu")
        yield _round_trip(scalar)
    yield Form(
        "cvt.f32.f16",
        lambda x: (x >> 16).astype(np.uint16).view(np.float16).astype(np.float32),
        code=f"{SPLIT_32} cvt.f32.f16 d, hi;",
        operand_type="u32",
        ranges={"x": (0x30000000, 0x70000000)},
    )
    yield Form("cvt.rna.tf32.f32", lambda x: (x.view(np.uint32) + 0x1000) & 0xFFFFE000)
    yield Form("cvt.rn.f16.s16", lambda x: x.astype(np.float16))
    yield Form("cvt.rni.s16.f16", lambda x: np.rint(x).astype(np.int16), ranges={"x": (0, 1000)})
    yield Form("cvt.sat.s8.s32", lambda x: np.clip(x, -128, 127), ranges={"x": (-300, 300)})
    yield Form(
        "cvt.pack.sat.s16.s32",
        lambda x, a: np.clip(x, -32768, 32767) << 16 | np.clip(a, -32768, 32767) & 0xFFFF,
        ranges={"x": (-50000, 50000), "a": (-50000, 50000)},
    )
    yield from map(_through_fp8, ("e4m3", "e5m2"))


def _narrowing(name: str, target: str) -> Form:
    return Form(
        name,
        lambda x: join_words(x.view(np.uint64).astype(np.uint32), x.astype(target).view(np.uint32)),
        code=f"{SPLIT_64} {name} hi, x; mov.b64 d, {{lo, hi}};",
        ranges={"x": (1, 1e3 if target == "i4" else 1.9)},
    )


def _round_trip(scalar: str) -> Form:
    return Form(
        f"cvt.rn.{scalar}.f32",
        lambda x: x.astype(TYPES[scalar]).astype(np.float32),
        code=f".reg .b16 h; cvt.rn.{scalar}.f32 h, x; cvt.f32.{scalar} d, h;",
        partner="cvt back",
        packs=scalar == "f16",
    )


def _through_fp8(ptx_type: str) -> Form:
    name, back = f"cvt.rn.satfinite.{ptx_type}x2.f16x2", f"cvt.rn.f16x2.{ptx_type}x2"
    code = f".reg .b16 h; {name} h, x; {back} d, h;"
    return Form(name, lambda x: x.astype(TYPES[ptx_type]).astype(np.float16), code=code, partner="cvt back")


def _warp() -> Iterator[Form]:
    def shuffle(mode: str, operand: str, source: Callable[[Array], Array]) -> Form:
        code = f"shfl.sync.{mode}.b32 d, x, {operand}, {0 if mode == 'up' else 31}, -1;"
        return Form(f"shfl.sync.{mode}.b32", lambda x, a: x[..., source(a)], code=code)

    yield shuffle("idx", "a", lambda a: a & 31)
    yield shuffle("bfly", "a", lambda a: LANE ^ a & 31)
    yield shuffle("up", "1", lambda a: np.maximum(LANE, 1) - 1)
    yield shuffle("down", "1", lambda a: np.minimum(LANE + 1, 31))
    test = ".reg .pred p; setp.lt.u32 p, x, a;"
    yield Form(
        "vote.sync.ballot.b32",
        lambda x, a: broadcast(x, ballot(x < a)),
        code=f"{test} vote.sync.ballot.b32 d, p, -1;",
        partner="setp",
    )

    def vote(mode: str, decide: Callable[[Array], Any]) -> Form:
        return Form(
            f"vote.sync.{mode}.pred",
            lambda x, y, a, b: np.where(decide(x < a)[..., None], b, y),
            code=f"{test} vote.sync.{mode}.pred p, p, -1; selp.b32 d, b, y, p;",
            operand_type="u32",
            partner="setp, selp",
        )

    yield vote("all", lambda predicates: predicates.all(-1))
    yield vote("any", lambda predicates: predicates.any(-1))
    yield vote("uni", lambda predicates: predicates.all(-1) | ~predicates.any(-1))
    yield Form(
        "match.any.sync.b32",
        lambda x: ballot(x[..., None] == x[..., None, :]),
        code="match.any.sync.b32 d, x, -1;",
        ranges={"x": (0, 4)},
    )

    def reduction(name: str, function: np.ufunc) -> Form:
        return Form(
            f"redux.sync.{name}",
            lambda x, a: broadcast(x, function.reduce(x ^ a, -1)),
            code=f"xor.b32 d, x, a; redux.sync.{name} d, d, -1;",
            partner="xor.b32",
            ranges={"x": (0, 2**20), "a": (0, 2**20)} if name == "or.b32" else {},  # or every bit would be set
        )

    functions = {"add.u32": np.add, "min.u32": np.minimum, "max.s32": np.maximum}
    bitwise = {"and.b32": np.bitwise_and, "or.b32": np.bitwise_or, "xor.b32": np.bitwise_xor}
    yield from (reduction(name, function) for name, function in {**functions, **bitwise}.items())


def _dpx() -> Iterator[Form]:
    for ptx_type in ("s32", "u32", "s16x2", "u16x2"):
        for operation in MIN_MAX:
            yield from _dpx_intrinsics(operation, ptx_type)


def _dpx_intrinsics(operation: str, ptx_type: str) -> Iterator[Form]:
    function = MIN_MAX[operation]
    signed = ptx_type.startswith("s")
    # Where the type allows, `b` is out of the running sum's reach, so that the chain does not converge to it.
    bounds = {"a": (-9, 9), "x": (-999, 999)} if signed else {"a": (0, 9), "x": (0, 999)}
    if operation == "min":
        bounds["b"] = 9000, 30000
    else:
        bounds["b"] = (-30000, -9000) if signed else (0, 999)
    yield Form(f"__vi{operation}3_{ptx_type}", lambda x, y, a: function(function(x, y), a))
    yield Form(f"__viadd{operation}_{ptx_type}", lambda x, a, b: function(x + a, b), ranges=bounds)
    if signed:
        yield Form(f"__vi{operation}_{ptx_type}_relu", lambda x, y: np.maximum(function(x, y), 0))
        yield Form(f"__vi{operation}3_{ptx_type}_relu", lambda x, y, a: np.maximum(function(function(x, y), a), 0))
        yield Form(
            f"__viadd{operation}_{ptx_type}_relu", lambda x, a, b: np.maximum(function(x + a, b), 0), ranges=bounds
        )

    def with_predicates(x: Array, a: Array, b: Array) -> Array:
        best = function(x, a)
        first_won = (best == x).reshape(*x.shape[:-1], len(LANE), -1).all(-1)
        return np.where(np.repeat(first_won, x.shape[-1] // len(LANE), -1), b, best)

    # With its predicates unused, this would be a plain minimum or maximum.
    name = f"__vib{operation}_{ptx_type}"
    predicates = "&p, &q" if ptx_type.endswith("x2") else "&p"
    code = f"bool p, q = true; const Word best = {name}(x, a, {predicates}); return p && q ? b : best;"
    yield Form(name, with_predicates, code=code, partner="selp")


_GROUPS: dict[str, Iterable[Form]] = {
    "Integer": _integer(),
    "Logic and shifts": _logic(),
    "FP16": _half_precision("f16"),
    "BF16": _half_precision("bf16"),
    "FP32": _fp32(),
    "FP64": _fp64(),
    "Special functions": _special(),
    "Conversions": _conversions(),
    "Warp": _warp(),
    "DPX": _dpx(),
}
FORMS = {form.name: replace(form, group=group) for group, forms in _GROUPS.items() for form in forms}
