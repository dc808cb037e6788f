"""Tests of the instruction table's rows, its contracts, and the CPU references that check its output."""

import dataclasses
import re

import numpy as np
import pandas as pd
import pytest

from microbench import Cuda, MicrobenchError, Point, ceilings, looped
from microbench.core.device import planning_device
from microbench.core.errors import ProofError
from microbench.core.result import Listing
from microbench.toolchain.binary import build
from microbench.toolchain.sass import Instruction
from probes.core import _loops, instructions
from probes.core._alignment import SCORING, best_scores, related_sequences
from probes.core._form import Form
from probes.core._forms import FORMS
from probes.core._lowering import Lowering, lowerings, step_sass
from tests.conftest import ROOT

CLOCK = "CS2R R2, SR_CLOCKLO"


def verdict(contract, body, before=()):
    lines = [CLOCK, *before, *body, "@P6 BRA `(.L_x_1)", CLOCK]
    top = 1 + len(before)
    return contract.verify(
        [Instruction(16 * index, text, ".L_x_1" * (index == top)) for index, text in enumerate(lines)]
    )


def test_every_form_has_a_contract_and_the_dpx_family_is_complete():
    assert list(lowerings()) == list(FORMS)
    assert len({form.key.lower() for form in FORMS.values()}) == len(FORMS) > 200
    signed = [f"{stem}_{ptx_type}" for ptx_type in ("s32", "s16x2") for stem in ("{}", "{}3", "add{}")]
    shapes = [f"{stem}_{ptx_type}" for ptx_type in ("s32", "u32", "s16x2", "u16x2") for stem in ("{}3", "add{}", "b{}")]
    shapes += [f"{shape}_relu" for shape in signed]
    family = {f"__vi{shape.format(operation)}" for shape in shapes for operation in ("min", "max")}
    assert {name for name, form in FORMS.items() if form.group == "DPX"} == family
    assert len(family) == 36


def test_a_loops_contract_refuses_work_that_was_hoisted_thinned_or_made_independent():
    contract, step = looped({"FADD": 4}, others=2, depth=4), "FADD R0, R0, R1"
    assert verdict(contract, [step] * 4).outcome == "passed"
    assert "found 1" in verdict(contract, [step], before=[step] * 3).reason
    assert "found 3" in verdict(contract, [step] * 3 + ["FADD.SAT R0, R0, R1"]).reason
    assert "3 other instructions" in verdict(contract, [step] * 6).reason
    assert "chain has 2 instructions" in verdict(contract, [step, "FADD R3, R3, R1"] * 2).reason
    assert "no loop" in contract.verify([Instruction(0, text) for text in (CLOCK, *[step] * 4, CLOCK)]).reason
    with pytest.raises(MicrobenchError, match="names no instruction"):
        looped({})


@pytest.mark.parametrize(
    "step",
    [
        ["ISETP.GE.AND P0, PT, R0, R1, PT", "VOTE.ANY P0, !P0", "SEL R0, R4, R5, P0"],
        ["F2F.F64.F32 R4, R0", "SHFL.IDX PT, R6, R5, R1, 0x1f", "MOV R0, R6"],
        ["IADD3 R4, P0, R0, R1, RZ", "IADD3.X R5, RZ, R1, RZ, P0, !PT", "REDUX UR4, R5", "MOV R0, UR4"],
    ],
)
def test_a_chain_is_followed_through_predicates_pairs_and_uniform_registers(step):
    def outcome(depth):
        return verdict(looped({step[0].split()[0]: 2}, depth=depth), step * 2).outcome

    assert (outcome(2 * len(step)), outcome(2 * len(step) + 1)) == ("passed", "failed")


def test_chains_that_the_compiler_really_folds_fail_their_contracts(monkeypatch):
    naive = {
        Form("add.u32", lambda x, a: x + a): "IADD3|IMAD.IADD|VIADD",
        Form("xor.b32", lambda x, a: x ^ a): "LOP3.LUT",
        Form("rcp.approx.ftz.f32", lambda x: 1 / x): "MUFU.RCP",
        Form("popc.b32", lambda a: a): "POPC",
    }
    claimed = {form.name: Lowering({sass: 1}, 0, False) for form, sass in naive.items()}
    monkeypatch.setattr(_loops, "lowerings", lambda: claimed)
    loops = tuple(_loops.Loop((form,), 1, 16, 8, 32) for form in naive)
    code: Cuda = _loops.code_for(loops, loops).with_probe_path(ROOT / "probes/core/instructions.py")
    binary = build(code, 90)
    assert {binary.verify(kernel, contract).proof.outcome for kernel, contract in code.contracts.items()} == {"failed"}


def test_every_cpu_reference_stays_finite_and_its_check_refuses_poison_and_untouched_operands():
    for name, form in FORMS.items():
        depth = max(loop.depth for loop in instructions.loops(name))
        first, last = form.words_after(1), form.words_after(depth)
        _loops.check_results(form, last[:, None], depth)
        if form.dtype.kind not in "iu" and not name.startswith("cvt"):
            assert np.isfinite(last.view(form.dtype).astype(float)).all(), name
        for wrong in (~np.zeros_like(first), form.words_after(0)):
            with pytest.raises(ProofError, match=re.escape(name)):
                _loops.check_results(form, wrong[:, None], 1)


@pytest.mark.parametrize("name", ["fma.rn.f32", "fma.rn.f64", "fma.rn.f16x2", "mad.lo.s32", "__viaddmax_s16x2"])
def test_the_headline_forms_results_alone_would_show_a_skipped_iteration(name):
    for loop in instructions.loops(name):
        with pytest.raises(ProofError):
            _loops.check_results(
                FORMS[name], FORMS[name].words_after(loop.depth - loop.steps)[: loop.chains, None], loop.depth
            )


def test_a_steps_sass_is_read_from_stored_lines_without_their_control_bits_or_the_loop_overhead():
    body = ["0010  @!P0 FMUL.RZ R1, R2, R3 ; stall=4 yield", "0020  IADD3 R1, R1, R2, RZ", "0030  IADD3 R1, R1, R2, RZ"]
    lines = [".L_x_1:", *body * 16, "0040  FADD R4, R4, 1", "0050  @P0 BRA `(.L_x_1) ; stall=5"]
    listing = Listing(**{field.name: "" for field in dataclasses.fields(Listing)} | {"sass": lines})
    assert step_sass(listing, 16) == "FMUL.RZ + 2 IADD3"


def test_a_value_that_includes_a_partner_is_never_shown_as_the_forms_own():
    rows = {"form": ["fma.rn.f32", "xor.b32"], "latency_cycles": [4.0, 9.0], _loops.RATE: [127.0, 60.0]}
    table = instructions.tabulate(pd.DataFrame(rows).assign(sass="", pipe="ALU"), {}).set_index("Form")
    assert table.loc["fma.rn.f32"].dropna().to_dict().items() >= {"Latency, cycles": 4, "Partner": ""}.items()
    assert table.loc["xor.b32", ["Latency, cycles", "Results a cycle an SM"]].isna().all()
    assert list(table.loc["xor.b32", ["Joint latency", "Joint rate", "Pipe"]]) == [9, 60, ""]
    assert not any(FORMS[name].partner for name in instructions.NAMED_FORMS.values())


def test_ceilings_follow_the_lanes_or_the_issue_width_and_are_not_borrowed():
    def ceiling(name, arch=90):
        card = dataclasses.replace(planning_device(arch), name="NVIDIA H200" if arch == 90 else "any card")
        return instructions.rate_ceiling(pd.DataFrame({"form": [name]}), card).value

    assert [ceiling(name) for name in ("fma.rn.f32", "fma.rn.f64", "fma.rn.f16x2", "add.s64")] == [128, 64, 256, 64]
    assert (ceiling("fma.rn.f32", 80), ceiling("fma.rn.f64", 86)) == (64, 2)
    assert ceilings.issue_rate(planning_device(150), instructions=2).value is ceiling("fma.rn.f32", 150) is None


def test_only_packed_forms_count_two_results():
    packed = {
        name: FORMS[name].results_per_instruction
        for name in ("ex2.approx.f16", "ex2.approx.f16x2", "cvt.rn.bf16x2.f32")
    }
    assert list(packed.values()) == [1, 2, 2]


def test_a_form_that_is_not_in_the_table_is_refused_by_name():
    with pytest.raises(MicrobenchError, match=r"no form 'fma\.f32'"):
        instructions.build(Point(form="fma.f32"))


def slow_score(query, subject):
    """Score an alignment from the definition, which tries a gap of every length at its full cost."""
    match, mismatch, opening, extension = SCORING.values()
    best = np.zeros((len(subject) + 1, len(query) + 1), int)
    for i, j in np.ndindex(len(subject), len(query)):
        gaps = [best[i - n, j + 1] - opening - n * extension for n in range(i + 1)]
        gaps += [best[i + 1, j - n] - opening - n * extension for n in range(j + 1)]
        best[i + 1, j + 1] = max(0, best[i, j] + (match if subject[i] == query[j] else mismatch), *gaps)
    return best.max()


def test_the_cpu_alignment_matches_the_definition_and_depends_on_gaps_and_the_last_row(monkeypatch):
    queries, subjects = related_sequences(np.random.default_rng(0), 16, 24, 40)
    scores = best_scores(queries, subjects)
    assert list(scores) == [slow_score(*pair) for pair in zip(queries.T, subjects.T, strict=True)]
    assert (best_scores(queries, subjects[:-1]) != scores).any()
    monkeypatch.setitem(SCORING, "EXTEND", SCORING["EXTEND"] + 1)
    assert (best_scores(queries, subjects) != scores).any()
