"""`explain` against an H200's outputs and Nsight Compute's counters, on the recorded validation suite."""

import json
import re
from dataclasses import replace

import pytest

import microbench
from microbench.kernels.emulation import emulate_saved
from tests.kernels.suite import recording

# Each language and each kind of memory access, in kernels that are quick to emulate.
QUICK = {"transpose_naive", "transpose_unpadded", "transpose_padded", "histogram_shared", "spmv_ell", "radix_pass"}
QUICK |= {"numba_matmul_tiled", "numba_smooth_series", "triton_matmul", "triton_layer_norm_backward"}
LAUNCHES = [
    pytest.param(part, case, id=case.name, marks=() if case.name in QUICK else pytest.mark.slow)
    for part in recording.PARTS
    for case in recording.cases_of(part)
]
# They store only through atomics, or in the order of their atomics. tests/on_card checks them on a small grid.
ATOMIC_OUTPUT = {"histogram_global", "enqueue_above", "triton_scatter_add_rows", "count_keys"}
# The suite's flaws were model-labelled from the source, before anything was compiled. In these the advice differs.
OTHER_ADVICE = {
    "sum_interleaved": ["integer division"],  # the compiler predicates its branch, and the modulo costs far more
    "layer_norm_half": ["uncoalesced"],  # the compiler splits its 16-byte accesses, as the counters confirm
    "matmul_wmma": ["uncoalesced"],  # staging a tile is the remedy for both
    "numba_coulomb_potential": [],  # a miss: its FP64 sum looks intended
}
MATRIX_PRODUCTS = re.compile("nvjet|gemm|sdpa|fmha")


@pytest.mark.parametrize(("part", "case"), LAUNCHES)
def test_sampled_blocks_store_what_the_card_stored(part, case):
    recorded = recording.committed(part)
    capture, launch = recording.replayed(case, recorded["launches"][case.name])
    assert capture.record.proof.status == ("inconclusive" if case.name in ATOMIC_OUTPUT else "equal")
    emulation = emulate_saved(capture, recording.device_of(recorded), launch)
    assert (emulation.reason, emulation.problems) == ("", [])


def test_changed_inputs_withhold_the_counts():
    recorded = recording.committed("development")
    case = next(case for case in recording.cases_of("development") if case.name == "transpose_padded")
    capture, launch = recording.replayed(case, recorded["launches"][case.name])
    launch.memory.regions[:] = [
        replace(region, read=lambda *part, read=region.read: read(*part) ^ 1) for region in launch.memory.regions
    ]
    emulation = emulate_saved(capture, recording.device_of(recorded), launch)
    assert emulation.counts is None
    assert "differs from the card's output" in emulation.reason


@pytest.mark.parametrize(("part", "case"), LAUNCHES)
def test_counts_agree_with_nsight_compute_and_advice_names_the_flaw(part, case):
    report, counted = recording.explained(part, case), recording.counters_of(part, case)
    summary = report.summary
    for key in ("instructions", "global_load_sectors", "global_store_sectors"):
        assert summary[key] == pytest.approx(counted[key], rel=0.1 if case.data_decides else 0.02), key
    for key in ("shared_load_wavefronts", "shared_store_wavefronts"):
        # The counters also have the conflicts with other traffic through L1, which the instrumented code has not.
        agrees_with_code = summary["shared_wavefronts"] == pytest.approx(counted["shared_wavefronts"], rel=0.1)
        assert summary[key] == pytest.approx(counted[key], rel=0.1) or (
            agrees_with_code and summary[key] < counted[key]
        )
    assert summary["occupancy_percent"] == pytest.approx(counted["occupancy_percent"], abs=0.01)
    assert summary["waves"] == pytest.approx(counted["waves"], abs=0.01)
    kinds = [advice.kind for advice in report.advice]
    if case.name in OTHER_ADVICE:
        assert kinds[:1] == OTHER_ADVICE[case.name]
    else:
        assert not (case.tuned and kinds)
        assert case.flaw in ("", *kinds)


def test_a_transformer_blocks_kernels_were_explained_with_the_cards_output():
    launches = recording.committed("transformer")["launches"].values()
    for launch in launches:
        summary = launch["summary"]
        assert summary.get("output") == "equal" or MATRIX_PRODUCTS.search(summary["kernel"]), summary["kernel"]
        assert summary["status"] == "explained" or summary["reason"]
        assert not launch["problems"]
    assert len(launches) > 150


def test_a_capture_of_format_1_opens_whole():
    then = json.loads((recording.FIXTURES / "format1.json").read_text())
    now = microbench.explain(recording.FIXTURES / "format1.kernel.zip").kernels
    kept = ["kernel", "grid", "block", "measured_us", "output", "output_bytes_compared", "instructions", "flops"]
    kept += ["global_load_sectors", "global_store_sectors", "shared_load_wavefronts", "shared_store_wavefronts"]
    assert [[kernel.summary[key] for key in kept] for kernel in now] == [[old[key] for key in kept] for old in then]
    assert (now[0].advice[0].kind, now[0].advice[0].line) == ("uncoalesced", 9)
