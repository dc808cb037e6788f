"""Tests the parts of `ptx` and `sass` that need no GPU."""

import contextlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pandas import DataFrame

import microbench
from microbench import MicrobenchError
from microbench.explore.ptx import Ptx
from microbench.explore.snippets import loops, parser, values
from tests.doubles import device
from tests.tiers import first_then_slow

MMA = "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {d0,d1,d2,d3}, {a0,a1,a2,a3}, {b0,b1}, {c0,c1,c2,c3};"


def loops_of(lines, arch=90):
    return loops.build_loops(parser.read(lines), arch)


@pytest.mark.parametrize(
    ("lines", "arch", "mnemonics"),
    first_then_slow(
        [
            ("fma.rn.f32 %f1, %f1, %f2, %f3;", 75, "FFMA"),
            ("add.f64 d, a, b", 120, "DADD"),
            ("mul.f32 t, x, a; // fused\nadd.f32 x, t, b;", 90, "FFMA"),
            ("setp.lt.f32 p, x, a; selp.f32 x, b, c, p;", 90, "FSETP.GEU.AND + FSEL"),
            ("cvt.f64.f32 w, x; cvt.rn.f32.f64 x, w;", 90, "F2F.F64.F32 + F2F.F32.F64"),
            ("// as nvcc prints it\n.loc 1 7 3\n{ .reg .b32 %t; add.f32 %t, %f1, %f2; mov.b32 %f1, %t; }", 90, "FADD"),
            (
                MMA.replace("mma.sync", "mma.sp::ordered_metadata.sync")
                .replace("k16", "k32")
                .replace("b1}", "b1,b2,b3}")
                .replace(";", ", e, 0;"),
                90,
                "HMMA.SP.16832.F32.BF16",
            ),
            (MMA, 90, "HMMA.16816.F32.BF16"),
        ],
        2,
    ),
)
def test_the_sass_of_one_pass_is_what_the_long_loop_adds(lines, arch, mnemonics):
    result = Ptx(loops_of(lines, arch))
    assert (result.sass, result.loops.why_untimeable, result.loops.warnings) == (mnemonics, None, [])


@pytest.mark.parametrize(
    ("lines", "cause"),
    first_then_slow(
        [
            ("xor.b32 x, x, a;", "removed these lines"),
            ("add.s32 x, x, a;", "merged these lines: a pass adds only 0.5"),
            (MMA.replace("k16", "k32").replace("bf16", "e4m3"), "removed the HMMA of these lines from the loop"),
            ("div.approx.f32 x, x, y;", "removed the MUFU"),
            ("mad.wide.u32 s, a, b, s;", "broke the chain"),
            ("add.f32 x, x, a; sin.approx.f32 t, x;", "removes `sin.approx.f32 t, x;`"),
        ],
        2,
    ),
)
def test_lines_that_the_compiler_removed_get_a_reason_and_no_value(lines, cause):
    result = microbench.ptx(lines)
    assert cause in result.reason
    assert (result.latency_cycles, result.passes_per_cycle_per_sm) == (None, None)
    assert "Latency" not in result._repr_html_()


@pytest.mark.parametrize(
    ("lines", "warning"),
    first_then_slow(
        [
            ("add.f32 y, y, a; xor.b32 x, x, b;", "only to the SASS shown"),
            ("mov.u32 lane, %laneid; mad.lo.u32 x, x, x, lane;", "`mov.u32 lane, %laneid;` is loop-invariant"),
            ("@p ex2.approx.ftz.f32 d, a;", "feeds back d as a"),
            ("setp.gt.f32 p, x, y; @p ex2.approx.ftz.f32 x, x;", "predicate is false does no work"),
            ("mov.u32 %r3, -1; shfl.sync.down.b32 %r5|%p1, %r1, 1, 31, %r3;", "feeds back %r5 as %r1"),
            ("add.f16 x, x, a;", "several chains with one instruction"),
            ("div.rn.f32 x, x, a;", "may depend on the values"),
        ],
        2,
    ),
)
def test_a_note_says_where_the_timed_code_differs_from_the_lines(lines, warning):
    result = Ptx(loops_of(lines))
    assert not result.reason
    assert warning in " ".join(result.notes)


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("", "no instructions"),
        ("fmaa.rn.f32 x, x, a, b;", "Did you mean 'fma'"),
        ("add.f32 x, x, a\nadd.f32 x, x, b;", "semicolon"),
        ('add.f32 x, x, a"); evil("', "semicolon"),
        ("add.f32 x, x, a; add.f64 x, x, b;", "x is used as .f32, and as .f64"),
        ("add x, x, a;", "has no type"),
        ("fma.f32 x, x, a, b;", "Rounding modifier required"),
    ],
)
def test_lines_that_are_not_ptx_are_refused_with_the_cause(lines, message):
    with pytest.raises(MicrobenchError, match=message):
        microbench.ptx(lines)


@given(st.lists(st.sampled_from([*"xp%@!{},;| \n-1_", "add.f32 ", "mov.b64 ", "mma.f16 ", ".reg .b32 ", "//", "é"])))
def test_any_text_is_parsed_into_a_chain_or_refused(parts):
    with contextlib.suppress(MicrobenchError):
        snippet = parser.read("add.f32 " + "".join(parts))
        assert snippet.carried
        assert set(snippet.inputs) <= set(snippet.types)


def test_initial_values_are_encoded_in_their_registers_types():
    snippet = parser.read("add.f16x2 h, h, h; add.f64 %x, %x, %x; add.s32 n, n, n; @p add.s16 m, m, m;")
    words = values.operands(snippet, {"h": 2, "x": "0dBFF8000000000000", "n": "-1", "p": 0})[:: loops.LANES]
    assert words[:5].tolist() == [0x40004000, int(np.float64(-1.5).view(np.uint64)), 2**32 - 1, 3, 0]
    for given_values, message in [
        ({"n": 1.5}, "cannot hold"),
        ({"m": 2**16}, "cannot hold"),
        ({"z": 1}, "Choose from"),
    ]:
        with pytest.raises(MicrobenchError, match=message):
            values.operands(snippet, given_values)


@pytest.mark.parametrize(("rate", "shown"), [(127.0, True), (129.0, False)])
def test_a_rate_above_the_issue_limit_withholds_both_metrics(rate, shown):
    planted = DataFrame({"latency_cycles": [4.0] * 6, "passes_per_cycle_per_sm": rate})
    result = Ptx(loops_of("fma.rn.f32 x, x, a, b;"), device(), planted)
    assert ("4.000 cycles" in result._repr_html_(), "withheld" not in repr(result)) == (shown, shown)


SAXPY = """#include <cuda_fp16.h>
__global__ void saxpy(float a, const half* x, float* y) {
  __shared__ float staged[COUNT];
  staged[threadIdx.x] = __half2float(x[threadIdx.x]);  // <b>&_% $1$
  __syncthreads();
  y[threadIdx.x] += a * staged[threadIdx.x ^ 1];
}"""


def test_each_instruction_is_listed_under_its_source_line_for_each_architecture():
    listing = microbench.sass(SAXPY, [75, "sm_90a", "12.0"], flags=["-DCOUNT=64"])
    assert [build.target for build in listing.compiled] == ["sm_75", "sm_90a", "sm_120a"]
    for (kernel,) in (build.kernels for build in listing.compiled):
        lines = {instruction.opcode: passage.line for passage in kernel.blocks for instruction in passage.code}
        assert (lines["STS"], lines["BAR"], lines["FFMA"]) == (4, 5, 6)
        assert kernel.resources["bytes of shared memory"] == 256
    assert "&lt;b&gt;&amp;_%" in listing._repr_html_()
    assert "stall=" in repr(listing)


def test_a_pasted_kernel_compiles_with_its_usual_headers_and_a_subroutine_is_listed_separately():
    source = "".join(f"#include <{name}>\n" for name in ("cstdint", "stdio.h", "math.h", "float.h", "mma.h"))
    source += "__global__ void k(float* x, uint32_t i, std::int64_t j) { x[i] = fminf(x[i] / x[j], FLT_MAX); }"
    listing = microbench.sass(source, 90, flags="-O3")
    (kernel,) = listing.compiled[0].kernels
    assert "slowpath" in kernel.blocks[-1].routine
    assert (kernel.opcodes["MUFU"], kernel.opcodes["RET"]) == (1, 0)


@pytest.mark.parametrize(
    ("source", "arch", "message"),
    [
        (" \n", 90, "no source"),
        ("__device__ int twice(int x) { return 2 * x; }", 90, "no kernel"),
        ("\n__global__ void k() { oops; }", 90, r'cell.cu\(2\): error: identifier "oops"'),
        ("__global__ void k() {}", "hopper", "like 90 or sm_90"),
        ("__global__ void k() {}", 35, "cannot compile for sm_35"),
    ],
)
def test_source_that_gives_no_machine_code_says_why(source, arch, message):
    with pytest.raises(MicrobenchError, match=message):
        microbench.sass(source, arch)
