"""Tests of the core family on the real recordings."""

import re
import shutil

import pytest

import microbench
from microbench import assembly
from microbench.families.sm_core.timing import sm_core_of
from probes.core import model
from tests.conftest import RECORDED, ROOT, copy_shipped
from tests.tiers import first_then_slow


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return copy_shipped(tmp_path_factory.mktemp("core") / "reports").root


@pytest.fixture(scope="module", params=first_then_slow(RECORDED))
def results(store, request):
    return microbench.load(request.param, store=store)


@pytest.fixture
def value(results):
    return lambda name: results[f"core.{name}"].value


def test_every_core_finding_has_its_machine_code_and_its_output_proved(results):
    findings = results.recording.findings_of("core").values()
    assert all(finding.status == "ok" or finding.name.startswith("core.pipe_of_") for finding in findings)
    proofs = [finding.proofs for finding in findings if finding.status == "ok"]
    assert {by_name[name].outcome for by_name in proofs for name in ("machine_code", "output")} == {"passed"}


def test_compiled_chains_and_custom_sequences_agree(results, value):
    for opcode in ("ffma", "dfma", "imad", "lop3"):
        assert value(f"{opcode}_latency_cycles") == pytest.approx(value(f"{opcode}_min_correct_stall_cycles"), abs=0.05)
    half_rate = 32 * value("sub_cores_count") / value("pipe_busy_cycles")
    for opcode in ("dfma", "imad", "lop3"):
        assert value(f"{opcode}_results_per_cycle_per_sm") == pytest.approx(half_rate, rel=0.02)
    assert value("lds_result_cycles") == pytest.approx(results["latency.shared_cycles"].value, abs=0.5)


def test_the_table_has_a_row_with_sass_and_values_for_every_form(results, value):
    table = results.table("core.instructions")
    assert table["Form"].nunique() == len(table) == value("instructions_measured_count") >= 150
    assert table["SASS of a step"].str.contains("[A-Z]").all()
    assert (table["Latency, cycles"].notna() != table["Joint latency"].notna()).all()


def test_the_validation_programs_exercise_every_mechanism(results):
    points = results.recording.analyzed["core.model"].result.points
    programs = [assembly.parse("\n".join(point.listings[0].sass)) for point in points]
    assert len({tuple(program) for program in programs}) >= 200
    assert {statement.opcode for program in programs for statement in program} == set(assembly.FORMS) - {"DEPBAR"}
    for field in ("reuse", "wait"):
        assert sum(any(getattr(statement.control, field) for statement in program) for program in programs) > 50


def test_the_model_beats_the_stall_counts_and_needs_its_main_mechanisms(results, value):
    error = results["core.model_mape_percent"]
    assert error.value < 5 < value("stall_sum_one_warp_mape_percent")
    for mechanism in ("banks", "reuse", "pipes", "counters", "sharing"):
        assert results[f"core.model_without_{mechanism}_mape_percent"].low > error.high


def test_the_public_model_gives_the_validations_prediction_for_a_pasted_listing(results):
    analyzed = results.recording.analyzed["core.model"]
    alone = next(point for point in analyzed.result.points if model.warps_of(point.axes.program) == (0,))
    issues = sm_core_of(results.recording).predict("\n".join(alone.listings[0].sass)).issues
    _, begin, end = issues[issues["instruction"].str.startswith("CS2R")]["cycle"]
    assert set(analyzed.samples.query(f"program == {alone.axes.program}")["model"]) == {end - begin}


def test_the_manuals_example_waits_for_its_load(store, monkeypatch):
    monkeypatch.chdir(store.parent)
    example = re.search(r"(?s)```python\n(.*?)```", (ROOT / "docs" / "sm-core.md").read_text())[1]
    names = {}
    exec(example, names)
    assert names["timing"].waits.keys() >= {"bank_conflict", "dependence_counter", "other_warps"}


@pytest.mark.parametrize(
    ("sequence", "cycles"),
    [
        ("LDG.E R4, [R2.64]\nFADD R5, R4, R7", 32),
        ("LDG.E R4, [R2.64] ; write=0\nFADD R5, R4, R7 ; wait=0", 32),
        ("FADD R0, R0, R1\n" * 10, 37),
        ("FADD R0, R0, R1 ; stall=1\n" * 10, 10),
        ("FFMA R0, R1, R2, R5\nIADD3 R4, R0, R3, RZ", 6),
        ("DADD R0, R0, R2\n" * 3, 17),
    ],
)
def test_lines_without_control_bits_wait_for_the_measured_latencies(results, sequence, cycles):
    assert sm_core_of(results.recording).predict(sequence).cycles == cycles


def test_code_that_the_card_fetches_slowly_is_refused(results):
    with pytest.raises(microbench.MicrobenchError, match=r"32 KiB.*instruction cache"):
        sm_core_of(results.recording).predict("FADD R0, R2, R3\n" * 20_000)


@pytest.mark.slow
def test_with_no_recorded_cache_size_only_code_as_short_as_the_validated_is_timed(shipped):
    shutil.rmtree(shipped.current("h100")["core.instruction_cache"].folder)
    core = microbench.models.sm_core("h100", store=shipped.root)
    assert core.predict("NOP\n" * 50).cycles == 50
    with pytest.raises(microbench.MicrobenchError, match=r"instruction cache"):
        core.predict("NOP\n" * 300)
