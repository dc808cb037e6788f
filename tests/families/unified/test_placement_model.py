"""The placement model, on a planted machine whose every cost is known."""

import dataclasses
import itertools
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from microbench import Finding, GiB, MiB, MicrobenchError
from microbench.families.unified import placement_model as model
from microbench.families.unified.workload import STRATEGIES
from microbench.models import Placement, Workload
from tests.doubles import device

CARD = device(memory_bytes=80 * GiB)
WAIT_US, LAUNCH_US, TFLOPS, CPU_GBPS = 10, 5, 50, 200
PASS_GBPS = {"device": 2000, "host_mapped": 40}
MOVE_GBPS = {"pinned_copy": 50, "pageable_copy": 8, "managed": 10, "managed_prefetch": 25}


def us(size, gbps):
    return size / gbps / 1000


def phase_us(strategy, phase, size):
    if phase == "round":
        return sum(phase_us(strategy, part, size) for part in ("gpu", "fetch", "cpu"))
    if phase == "fetch":
        return us(size, MOVE_GBPS[strategy]) if STRATEGIES[strategy].is_explicit else 0
    if phase == "cpu":
        return us(size, 4 if strategy == "managed" else CPU_GBPS)
    if strategy == "host_mapped":
        return WAIT_US + us(size, PASS_GBPS[strategy])
    return WAIT_US + us(size, MOVE_GBPS[strategy]) + us(size, PASS_GBPS["device"])


def planted(**more):
    """Return a model in which a scattered page migrates as slowly as 16 sequential ones.

    A sparse access to a resident page costs a tenth as much as reading the whole page.
    """
    values = {model.WAIT: WAIT_US, model.LAUNCH: LAUNCH_US, model.COMPUTE_RATE: TFLOPS}
    for strategy in STRATEGIES:
        for phase in ("first", "gpu", "fetch", "cpu", "round"):
            values |= {
                model.phase_name(strategy, phase, size): phase_us(strategy, phase, size) for size in model.PHASE_SIZES
            }
            for one_in, array_bytes in itertools.product(model.ONE_PAGE_IN, model.PATTERN_SIZES):
                name = model.pattern_name(strategy, phase, "random", one_in, array_bytes)
                values[name] = phase_us(strategy, phase, array_bytes * min(1, 16 / one_in))
    for memory, writes in itertools.product(model.PASS_SIZES, (False, True)):
        values |= {model.pass_name(memory, writes, n): us(n, PASS_GBPS[memory]) for n in model.PASS_SIZES[memory]}
        sparse = model.pass_name(memory, writes, model.SPARSE_BYTES, sparse=True)
        values[sparse] = us(model.SPARSE_BYTES / 10, PASS_GBPS[memory])
    values |= more
    return model.CostModel({name: Finding(name, value, value, value) for name, value in values.items()}, CARD)


def public(cost_model):
    return Placement("planted", "planted costs", 0, cost_model)


MODEL = planted()
PLACEMENT = public(MODEL)


@pytest.mark.parametrize("size", [40 * MiB, 3 * GiB])
@pytest.mark.parametrize("strategy", MOVE_GBPS)
def test_each_term_comes_back_as_planted_inside_the_curves_and_beyond(strategy, size):
    costs = MODEL.costs(Workload(size, passes=7, handoffs=3), strategy)
    assert costs._asdict() == pytest.approx(
        {
            "compute_us": 0,
            "access_us": 14 * us(size, 2000),
            "migration_us": 2 * us(size, MOVE_GBPS[strategy]),
            "synchronisation_us": 2 * WAIT_US,
            "handoff_us": 2 * (phase_us(strategy, "fetch", size) + phase_us(strategy, "cpu", size)),
            "eviction_us": 0,
        },
        rel=0.01,
    )


def test_much_arithmetic_hides_the_link_and_many_tiny_passes_wait_for_their_launches():
    computing = MODEL.costs(Workload(32 * MiB, flops_per_byte=20_000), "host_mapped")
    assert computing.time_us == pytest.approx(32 * MiB * 20_000 / TFLOPS / 1e6, rel=0.01)
    assert MODEL.costs(Workload(4096, passes=1001), "host_mapped").time_us == pytest.approx(1000 * LAUNCH_US, rel=0.01)


def test_a_copy_moves_everything_a_fault_moves_a_granule_and_read_only_data_is_not_copied_back():
    work = Workload(256 * MiB, handoffs=1, writes=False, pattern="random", share=1 / 64)
    copied, faulted = MODEL.costs(work, "pinned_copy"), MODEL.costs(work, "managed")
    assert copied.migration_us == pytest.approx(us(256 * MiB, 50), rel=0.01)
    assert copied.handoff_us == pytest.approx(us(4 * MiB, CPU_GBPS))
    assert faulted.migration_us == pytest.approx(us(64 * MiB, 10), rel=0.01)
    assert PLACEMENT.rank(work)["strategy"][0] == "host_mapped"


def test_a_sparse_pass_costs_the_same_per_page_however_few_are_touched():
    for share in (1, 1 / 256):
        costs = MODEL.costs(Workload(GiB, pattern="sparse", share=share), "host_mapped")
        assert costs.access_us == pytest.approx(us(share * GiB / 10, 40))


def test_scattered_faults_follow_their_own_curve_over_size():
    name = model.pattern_name("managed", "first", "random", 16, 4 * MiB)
    cheaper = planted(**{name: phase_us("managed", "first", 2 * MiB)})
    works = (Workload(4 * MiB, pattern="random", share=share) for share in (1 / 16, 1))
    assert [cheaper.costs(work, "managed").migration_us for work in works] == pytest.approx(
        [us(2 * MiB, 10), us(4 * MiB, 10)], rel=0.01
    )


def test_a_platform_without_migration_still_ranks_the_other_strategies():
    known = {name: finding for name, finding in MODEL.findings.items() if "managed" not in name}
    limited = model.CostModel(known, dataclasses.replace(CARD, concurrent_managed_access=False))
    ranking = public(limited).rank(Workload(MiB, handoffs=9))
    assert set(ranking["strategy"]) == {"pinned_copy", "pageable_copy", "host_mapped"}


def test_thrashing_is_charged_only_after_the_first_rounds():
    name = model.phase_name("managed", "round", MiB)
    thrashing = planted(**{name: MODEL.findings[name].value + 500})
    works = (Workload(MiB, handoffs=2 * rounds) for rounds in (2, 5))
    extra = [thrashing.costs(work, "managed").time_us - MODEL.costs(work, "managed").time_us for work in works]
    assert extra == pytest.approx([0, 1500])


@pytest.mark.parametrize("strategy", MOVE_GBPS)
def test_the_break_even_is_where_the_saved_passes_pay_for_the_move(strategy):
    expected = math.floor((1 / MOVE_GBPS[strategy]) / (1 / 40 - 1 / 2000)) + 1
    assert PLACEMENT.break_even_passes(Workload(48 * MiB), strategy) == expected
    assert PLACEMENT.break_even_passes(Workload(48 * MiB), "host_mapped") is None


@given(st.integers(1, 60 * GiB), st.integers(1, 999), st.integers(0, 30), st.floats(1e-4, 1), st.booleans())
def test_a_ranking_is_sorted_adds_up_and_never_falls_with_more_work(size, passes, handoffs, share, scattered):
    pattern = "random" if scattered else "sequential"
    less, more = (Workload(size, passes + n, handoffs + n, pattern=pattern, share=share) for n in (0, 1))
    ranking = PLACEMENT.rank(less).set_index("strategy").drop(columns=["extrapolated", "note"])
    assert ranking["time_us"].is_monotonic_increasing
    assert (ranking >= 0).all().all()
    assert np.allclose(ranking.drop(columns="time_us").sum(axis=1), ranking["time_us"])
    assert all(MODEL.costs(more, strategy).time_us > time for strategy, time in ranking["time_us"].items())


@pytest.mark.parametrize("described", [{}, {"pattern": "random", "share": 0.001}])
def test_oversubscription_is_refused_while_eviction_is_uncalibrated(described):
    work = Workload(100 * GiB, **described)
    assert PLACEMENT.terms.set_index("term")["state"].to_dict()["eviction"] == "uncalibrated"
    for predict in (
        lambda workload: PLACEMENT.rank(workload, ["managed"]),
        lambda workload: MODEL.costs(workload, "managed"),
        lambda workload: PLACEMENT.break_even_passes(workload, "managed"),
    ):
        with pytest.raises(MicrobenchError, match=r"125 %.*uncalibrated.*--allow-oversubscription"):
            predict(work)
    with pytest.raises(MicrobenchError, match="cannot be copied whole"):
        MODEL.costs(work, "pinned_copy")
    with pytest.warns(UserWarning, match="leaves out"):
        assert PLACEMENT.rank(work)[["strategy", "eviction_us"]].to_numpy().tolist() == [["host_mapped", 0]]


def test_a_calibrated_eviction_term_is_used_as_far_as_it_was_measured():
    rates = dict(zip(map(model.capacity_name, model.OVERSUBSCRIPTION_PERCENTS), (4000, 400, 40, 20), strict=True))
    calibrated = planted(**rates)
    assert set(public(calibrated).terms["state"]) == {"calibrated"}
    costs = calibrated.costs(Workload(100 * GiB, passes=3), "managed")
    assert costs.access_us + costs.eviction_us == pytest.approx(3 * us(2 * 100 * GiB, 20))
    with pytest.warns(UserWarning, match="leaves out pinned_copy, pageable_copy"):
        ranking = public(calibrated).rank(Workload(90 * GiB))
    assert set(ranking["strategy"]) == {"host_mapped", "managed", "managed_prefetch"}
    with pytest.raises(MicrobenchError, match="calibrated up to 125 %"):
        calibrated.costs(Workload(101 * GiB), "managed")


@pytest.mark.parametrize(
    ("described", "message"),
    [
        ({"size_bytes": 0}, "size_bytes.*from 1"),
        ({"size_bytes": "1GiB"}, "size_bytes must be"),
        ({"passes": 1.5}, "passes must be"),
        ({"handoffs": -1}, "handoffs must be"),
        ({"share": 25}, r"share.*0\.25"),
        ({"flops_per_byte": math.nan}, "flops_per_byte must be"),
        ({"writes": "no"}, "True or False"),
        ({"pattern": "randon"}, "Did you mean 'random'"),
    ],
)
def test_a_bad_description_is_refused_with_the_cause(described, message):
    with pytest.raises(MicrobenchError, match=message):
        Workload(**{"size_bytes": MiB, **described})


def test_a_ranking_takes_one_name_or_several_and_lists_the_choices_for_anything_else():
    assert PLACEMENT.rank(Workload(MiB), ["Managed", "managed"])["strategy"].tolist() == ["managed"]
    for strategies in ([], 3, "manged"):
        with pytest.raises(MicrobenchError, match="host_mapped"):
            PLACEMENT.rank(Workload(MiB), strategies)


def test_a_missing_cost_or_an_unknown_strategy_is_named():
    with pytest.raises(MicrobenchError, match=r"needs unified\.touch_managed_first_sparse.*unified family"):
        MODEL.costs(Workload(MiB, pattern="sparse"), "managed")
    with pytest.raises(MicrobenchError, match="Did you mean 'managed'"):
        MODEL.costs(Workload(MiB), "manged")


@pytest.mark.parametrize(
    ("work", "strategy", "sources"),
    [
        (Workload(64 * MiB, passes=100, handoffs=4, pattern="Random", share=1 / 256), "MANAGED", []),
        (Workload(40 * GiB), "host_mapped", ["64 MiB"]),
        (Workload(32 * MiB, handoffs=5), "Managed", ["16 MiB"]),
        (Workload(32 * MiB, handoffs=5), "managed_prefetch", []),
        (Workload(GiB, pattern="random", share=1e-3), "managed", ["64 MiB", "256"]),
        (Workload(MiB, pattern="random"), "managed", ["4 MiB"]),
    ],
)
def test_an_extrapolation_names_the_edge_of_the_curve_that_it_starts_from(work, strategy, sources):
    assert MODEL.costs(work, strategy) == MODEL.costs(work, strategy.lower())
    phrases = model.extrapolations(work, strategy)
    assert all(source in text for source, text in zip(sources, phrases, strict=True))
