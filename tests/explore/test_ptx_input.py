"""Tests that `ptx` takes PTX in the forms that people have it, and shows the SASS of what it cannot time."""

import contextlib
import importlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

import microbench
from microbench import MicrobenchError
from microbench.explore.snippets import inline_asm, parser
from tests.conftest import ROOT
from tests.tiers import first_then_slow

PASTED = ROOT / "tests/fixtures/pasted"


def instructions(text, **values):
    return " ".join(map(str, parser.parse(inline_asm.translate(text, values, 16).text).lines))


@pytest.mark.parametrize(
    ("name", "arch", "mnemonic"),
    first_then_slow([("numbered_operands", 90, "FFMA"), ("byte_register", 100, "E2M1"), ("video", 90, "VABSDIFF4")], 1),
)
def test_pasted_lines_become_loops_that_can_be_timed(name, arch, mnemonic):
    result = microbench.ptx((PASTED / f"ptx_{name}.ptx").read_text(), arch)
    assert mnemonic in result.sass
    assert result.loops.why_untimeable is None


def test_a_lone_conversion_gets_its_sass_and_the_advice_to_convert_back():
    result = microbench.ptx((PASTED / "ptx_lone_conversion.ptx").read_text(), 90)
    assert result.sass.startswith("F2FP.F16.F32")
    assert "converts the result back" in result.reason
    assert "F2FP" in result._repr_html_().partition("// the lines")[2]
    assert (result.ceiling, result.figures, result.notes) == (None, {}, [])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('asm("add.f32 %0, %1, %2;" : "=f"(d) : "f"(a.x), "f"(b[1]));', "add.f32 d, a_x, b_1;"),
        ('"add.f32 %0, %0, %1;\\n\\t" : "+f"(x) : "f"(y)', "add.f32 x, x, y;"),
        ("mov.u32 %0, %%laneid;\\n\\t", "mov.u32 %0, %laneid;"),
        ('__asm__ __volatile__(R"(neg.s32 %0, %1;)" /* ) */ : "=r"(x) : "r"(f(a, ns::b)));', "neg.s32 x, f_a_ns_b;"),
        ('asm("shl.b32 %0, %0, %1;" : "+r"(x) : "n"(3u) : "memory");', "shl.b32 x, x, 3;"),
        ('asm("shl.b32 %0, %0, %1;" : "+r"(x) : "n"(1 | 2));', "shl.b32 x, x, (1|2);"),
        ('asm("shl.b32 %0, %0, %1;" : "+r"(x) : "n"(SHIFT));', "shl.b32 x, x, 5;"),
        ('asm("neg.s32 %0, %1;" : "=r"(x) : "0"(y));', "mov.b32 x, y; neg.s32 x, x;"),
        ('asm("{ .reg .b32 t; not.b32 t, %0; neg.s32 %0, t; }" : "+r"(t));', "not.b32 t, t_; neg.s32 t_, t;"),
        (
            'asm("not.b32 %0, %1; add.s32 %0, %0, %1;" : "=r"(x) : "r"(x));',
            "mov.b32 x_old, x; not.b32 x, x_old; add.s32 x, x, x_old;",
        ),
        (
            'int f() { asm("not.b32 %0, %1;" : "=r"(t) : "r"(x)); asm("neg.s32 %0, %1;" : "=r"(x) : "r"(t)); }',
            "not.b32 t, x; neg.s32 x, t;",
        ),
    ],
)
def test_an_asm_statement_keeps_its_meaning_as_plain_ptx(text, expected):
    assert instructions(text, SHIFT=5) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('asm("add.f32 %0, %0, %2;" : "+f"(x) : "f"(y));', "only 2 operands"),
        ('asm("add." TYPE " %0, %0, %0;" : "+f"(x));', "`TYPE`"),
        ('asm("add.f32 %0, %0, %0;" : "+x"(x));', "not a constraint"),
        ('asm("add.f32 %0, %0, %0;" : "+f"(x)', "closing parenthesis"),
        ('asm("add.f32 %0, %0, %0;" : OUT(x));', "not an operand"),
        (["add.f32 x, x, x;"], "one string"),
    ],
)
def test_a_malformed_statement_is_refused_with_the_cause(text, message):
    with pytest.raises(MicrobenchError, match=message):
        microbench.ptx(text)


def test_a_literal_member_mask_lets_a_shuffle_be_timed():
    statement = 'asm volatile("shfl.sync.bfly.b32 %0, %0, 1, 31, %1;" : "+r"(x) : "r"(0xffffffff));'
    result = microbench.ptx(statement, 90)
    assert (result.sass, result.loops.why_untimeable, result.notes) == ("SHFL.BFLY", None, [])


@pytest.mark.parametrize(
    ("lines", "mnemonic", "reason"),
    first_then_slow(
        [
            ("ld.global.u64 x, [x];", "LDG.E.64", "write a probe"),
            ("shfl.sync.idx.b32 x, x, a, 31, members;", "SHFL.IDX", "could deadlock"),
            ("again: add.f32 x, x, a; setp.lt.f32 p, x, b; @p bra again;", "BRA", "write a probe"),
            ("mov.u32 m, -1; add.u32 m, m, x; shfl.sync.idx.b32 x, x, a, 31, m;", "SHFL.IDX", "could deadlock"),
            ("@p vote.sync.ballot.b32 x, q, -1;", "VOTE", "could deadlock"),
            ("@p trap;", "BPT.TRAP", "write a probe"),
            ("mov.u32 x, %clock;", "CS2R", "reads a timer"),
            ("setp.lt.f32 p, a, b;", "FSETP", "no chain"),
            ("xor.b32 x, x, a;", "LOP3", "removed these lines"),
            ("fma.rn.f32 x, x, a, b;" * 65, "65 FFMA", "At most 64"),
            ("st.shared.v2.f32 [%0+8], {%1, %2};", "STS.64", "write a probe"),
            ("ld.global.u8 %0, [%1]; add.s32 %0, %0, %2;", "LDG.E.U8", "write a probe"),
            (".shared .align 4 .b8 room[64]; atom.shared.add.u32 x, [room], a;", "ATOMS", "write a probe"),
            ("bar.sync %0, %1;", "BAR.SYNC", "write a probe"),
            ("cp.async.cg.shared.global [%0], [%1], 16;", "LDGSTS", "write a probe"),
            ("ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%0, %1}, [%2];", "LDSM", "write a probe"),
            ("mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1;", "SYNCS", "write a probe"),
            (
                "wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%0,%1,%2,%3}, %4, %5, p, 1, 1, 0, 0;",
                "HGMMA",
                "write a probe",
            ),
        ],
        3,
    ),
)
def test_lines_that_cannot_be_timed_get_their_sass_and_never_reach_the_gpu(lines, mnemonic, reason, monkeypatch):
    module = importlib.import_module("microbench.explore.ptx")
    monkeypatch.setattr(module.in_process, "current_device", lambda: pytest.fail("It asked for the GPU."))
    result = microbench.ptx(lines, 90)
    assert mnemonic in result.sass
    assert reason in result.reason
    assert result.latency_cycles is None


@pytest.mark.slow
def test_a_guessed_constant_is_one_that_compiles_and_is_named():
    result = microbench.ptx('asm("bar.sync %0;" :: "n"(ID));', 90)
    assert result.sass.startswith("BAR.SYNC")
    assert "`ID` is taken to be 1." in result.notes[0]


@pytest.mark.slow
def test_an_instruction_of_a_later_chip_is_compiled_for_it_unless_an_architecture_is_named(monkeypatch):
    monkeypatch.setattr(importlib.import_module("microbench.explore.ptx"), "target_arch", lambda given: given or 90)
    lines = (PASTED / "ptx_byte_register.ptx").read_text()
    assert microbench.ptx(lines).target == "sm_100a"
    with pytest.raises(MicrobenchError, match="Name another architecture"):
        microbench.ptx(lines, 90)


PARTS = [*'"():,;%0x[]{}\\@ ', "asm(", '"=r"', '"n"(a)', '"0"(a)', '"r"(a)', "add.s32 ", "ld.shared.b8 ", "mov.b8 "]


@given(st.lists(st.sampled_from(PARTS)))
def test_any_text_is_parsed_or_refused_and_cannot_leave_its_string(parts):
    with contextlib.suppress(MicrobenchError):
        assert not set(instructions("".join(parts))) & set('"\\\n')


@pytest.mark.parametrize(
    "text", ["\ufeffst.global.u32 [p], a;", 'asm("st.global.u32 [%0], %1;" \\\r\n :: "l"(p), "r"(a));']
)
def test_text_from_windows_may_have_a_byte_order_mark_and_continued_lines(text):
    assert microbench.ptx(text, 90).sass == "STG.E"


def test_the_kernels_own_exit_is_not_shown_as_the_snippets():
    wait = """asm volatile("{ .reg .pred p; WAIT: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1;"
        "@p bra DONE; bra WAIT; DONE: }" :: "r"(barrier), "r"(phase));"""
    shown = microbench.ptx(wait, 90).sass
    assert "TRYWAIT" in shown
    assert "EXIT" not in shown
    assert "EXIT" in microbench.ptx("@p exit; st.global.u32 [address], a;", 90).sass
