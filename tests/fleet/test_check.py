"""The verdicts of `fleet check`, on fleets with planted faults."""

import dataclasses
import json

import numpy as np
import pytest

from microbench.catalog.discovery import Catalog
from microbench.core.errors import MicrobenchError
from microbench.core.result import Contention
from microbench.fleet import summary
from microbench.fleet.folder import NodeStatus, PlannedNode
from microbench.fleet.summary import Attempt
from microbench.store.folder import Store
from tests.fleet.planted import (
    PROBES,
    RATE,
    Planted,
    card,
    copier,
    finding,
    pcie_card,
    rejected,
    shipped_results,
    verdicts,
    with_properties,
    without_value,
)

LIMIT = f"[models.h100.limits]\n{RATE} = {{ min = 3000 }}\n"
ONLY_LIMITS = "[fleet]\nrequire = []\n"


@pytest.fixture
def fleet(tmp_path, catalog):
    return Planted(tmp_path / "fleet", catalog)


def noisy(count, percent, seed=0):
    factors = 1 + np.random.default_rng(seed).normal(0, percent / 100, (count, 2))
    return [card(3200 * rate, 680 * latency) for rate, latency in factors]


def reasons(outcome):
    return " | ".join(f"{row.check}: {row.reason}" for row in outcome.rows if row.notable)


@pytest.mark.parametrize(("count", "percent"), [(5, 0.3), (8, 0.5), (400, 1.2), (64, 0)])
def test_pure_noise_raises_no_alarm(fleet, count, percent):
    outcome = fleet.nodes(noisy(count, percent)).check()
    assert outcome.passed
    assert not any(row.notable for row in outcome.rows)


def test_planted_outliers_are_found_and_no_others(fleet):
    outcome = fleet.nodes([card(rate=3040), card(latency=715), card(rate=3400), *noisy(61, 0.4)]).check()
    assert verdicts(outcome) == ["fail", "fail"] + ["pass"] * 62
    assert [subject.notable[0].unusual for subject in outcome.subjects if subject.notable] == [False, False, True]
    assert outcome.subjects[0].notable[0].from_median_percent == pytest.approx(-5, abs=0.2)
    assert not outcome.passed


@pytest.mark.parametrize("slow", [3, 12, 16, 20])
def test_slow_cards_never_pass_by_being_many(fleet, slow):
    outcome = fleet.nodes([card(rate=2500 + place) for place in range(slow)] + noisy(32 - slow, 0.3)).check()
    assert set(verdicts(outcome)[:slow]) == ({"fail"} if slow < 16 else {"no reference"})


def test_the_scatter_of_a_few_cards_does_not_pass_a_slow_one(fleet):
    outcome = fleet.nodes([card(rate) for rate in (2500, 3110, 3200, 3200, 3290)]).check()
    assert verdicts(outcome) == ["no reference"] + ["pass"] * 4
    assert "21.9 % below" in reasons(outcome)
    assert "scatter" in reasons(outcome)
    outcome = fleet.check(LIMIT.replace("3000", "2400"))
    assert outcome.passed
    assert [row.value for row in outcome.rows if row.unusual] == [2500]


def test_the_measured_spread_between_runs_widens_the_tolerance(tmp_path, lab):
    def verdict_with(spreads):
        (lab.probes / "spreads.csv").write_text(f"gpu,finding,runs,lowest,median,highest\n{spreads}")
        return verdicts(fleet.check())[0]

    lab.add("steady")
    fleet = Planted(tmp_path / "fleet", Catalog(lab.probes)).nodes([card(rate=3040), *[card()] * 7])
    assert verdict_with(f"h100,{RATE},5,3199,3200,3201") == "fail"
    assert verdict_with(f"h100,{RATE},5,3150,3200,3250") == "pass"
    assert verdict_with(f"h200,{RATE},5,3150,3200,3250") == "fail"


def test_headline_findings_that_were_never_measured_are_not_passed(fleet):
    outcome = fleet.nodes(noisy(8, 0.1)).check()
    assert outcome.passed
    assert "tensor.gemm" in outcome.notes[0]
    outcome = fleet.check("[fleet]\nrequire = 'headline'")
    assert not outcome.passed
    assert "tensor.gemm" in reasons(outcome)
    assert "tensor." not in reasons(fleet.check("[fleet]\nrequire = 'headline'\nignore = 'tensor'"))


def test_a_node_with_fewer_cards_than_other_nodes_passes_only_if_the_policy_says_so(fleet):
    fleet.nodes(noisy(15, 0.1)).node("other", *[pcie_card()] * 5)
    assert [(row.node, row.verdict) for row in fleet.check().rows if row.rejects] == [("gpu2", "no GPU")]
    assert fleet.check("[fleet]\ngpus_per_node = 5").passed


def test_a_value_far_off_with_a_wide_interval_is_neither_pass_nor_fail(fleet):
    assert verdicts(fleet.nodes([card(finding(RATE, 2800, half_width=500)), *noisy(7, 0.1)]).check())[0] == "invalid"


def test_only_cards_of_one_peer_group_are_compared(fleet):
    pcie, sliced = pcie_card(), with_properties(card(rate=400), mig=True, sm_count=16)
    fleet.nodes([*noisy(8, 0.1), *[pcie] * 5, sliced, with_properties(card(rate=1600), sm_count=66)])
    assert verdicts(fleet.check()) == ["pass"] * 13 + ["no reference"] * 2
    outcome = fleet.check(LIMIT)
    assert verdicts(outcome) == ["pass"] * 8 + ["no reference"] * 6 + ["fail"]
    assert "Add [models.h100-pcie]" in reasons(outcome)


def test_each_way_of_not_passing_keeps_its_own_name(fleet):
    probe = PROBES[RATE]
    expected = [
        ("pass", card()),
        ("fail", card(rate=2999)),
        ("skipped", card(without_value("skipped", "too little memory"))),
        ("error", card(without_value("failed", "the worker crashed"))),
        ("error", card(None, attempts={probe: Attempt(probe, "failed", "out of memory")})),
        ("invalid", card(without_value("failed", "above the ceiling", disproved=True))),
        ("invalid", card(without_value("inconclusive", "no plateau"))),
        ("invalid", card(finding(RATE, 3200, stale=True))),
        ("invalid", card(finding(RATE, 3200, contended=True))),
        ("invalid", card(profile="full")),
        ("missing", card(None)),
        ("fail", card(failures=[Attempt(probe, "failed", "a bit flipped", has_wrong_output=True)])),
        ("pass", card(failures=[Attempt(probe, "failed", "the worker crashed")])),
    ]
    outcome = fleet.nodes([planted for _, planted in expected]).check(f"{ONLY_LIMITS}peers = false\n{LIMIT}")
    assert verdicts(outcome) == [verdict for verdict, _ in expected]
    assert "an earlier attempt failed" in outcome.subjects[-1].notable[0].reason


def test_nodes_that_lack_something_are_listed(fleet):
    fleet.node("gpu1", card())
    assert fleet.check(ONLY_LIMITS + LIMIT).passed
    assert rejected(fleet.check(f"{ONLY_LIMITS}nodes = 2\n{LIMIT}")) == {("nodes", "missing")}
    assert rejected(fleet.check(f"{ONLY_LIMITS}gpus_per_node = 2\n{LIMIT}")) == {("", "no GPU")}
    fleet.expect("gpu2", PlannedNode(8, "accept", "41"))
    fleet.node("gpu3")
    fleet.node("gpu4", card(), gpus=2)
    fleet.folder.save_status(NodeStatus("gpu5", "started"))
    fleet.node("gpu10", card())
    (fleet.folder.node("gpu10") / "node.json").write_text('{"node": "gpu10", "sta')
    outcome = fleet.check(LIMIT)
    found = [(subject.node, subject.verdict) for subject in outcome.subjects if not subject.card]
    assert found == [
        ("gpu2", "missing"),
        ("gpu3", "no GPU"),
        ("gpu4", "no GPU"),
        ("gpu5", "missing"),
        ("gpu10", "error"),
    ]
    assert not outcome.passed


def test_one_card_cannot_count_for_two_nodes(fleet):
    cards = fleet.node("gpu1", card())
    fleet.folder.save_status(NodeStatus("gpu2", "ended", 1, cards))
    assert verdicts(fleet.check(LIMIT)) == ["invalid"] * 2


@pytest.mark.parametrize(
    ("policy", "reason"),
    [
        ("[fleet]\nrequire = []", "No finding"),
        ("[fleet]\nignore = '*'", "No finding"),
        ("[fleet]\nrequire = ['headline', 'tensor']", "tensor:"),
        (f"{LIMIT}bandwith.dram_read_gbps = {{ min = 1 }}", f"Did you mean {RATE}?"),
        (f"[models.h100.limits]\n{RATE} = {{ min_percent_of_ceiling = 90 }}", "it has none"),
        (f"{LIMIT}[models.h100.card]\npcie_lanes = 16", "pcie_lanes: the driver"),
        (f"{LIMIT}[models.h100.card]\nsm_count = 144", "132, not 144"),
        (LIMIT.replace("h100", "h10"), "The policy covers h10"),
    ],
)
def test_a_requirement_that_nothing_meets_does_not_pass(fleet, policy, reason):
    assert fleet.nodes(noisy(8, 0.1)).check().passed
    outcome = fleet.check(policy)
    assert not outcome.passed
    assert reason in reasons(outcome)


def test_an_empty_fleet_a_lone_card_and_a_probe_that_failed_everywhere_do_not_pass(fleet):
    assert not fleet.check().passed
    assert verdicts(fleet.nodes([card()]).check()) == ["no reference"]
    attempts = {
        "bandwidth.dram": Attempt("bandwidth.dram", "failed", "hung"),
        "latency.chase": Attempt("latency.chase", "ok"),
    }
    assert verdicts(fleet.nodes([card(None, attempts=attempts)] * 8).check()) == ["error"] * 8


def test_a_policy_chooses_what_is_required_and_how_tightly(fleet):
    cards = [card(latency=800), card(rate=3140), card(finding(RATE, 3200, ceiling=4000.0)), *[card()] * 5]
    fleet.nodes([with_properties(planted, driver="580.1") for planted in cards])
    outcome = fleet.check(f"{ONLY_LIMITS}{LIMIT}[models.h100.card]\ndriver = 580")
    assert outcome.passed
    assert [(row.verdict, row.required) for row in outcome.subjects[0].notable] == [("fail", False)]
    assert not fleet.check(f"{ONLY_LIMITS}{LIMIT}[models.h100.card]\ndriver = '58'").passed
    assert verdicts(fleet.check(f"[fleet]\nrequire = 'latency'\n{LIMIT}"))[:2] == ["fail", "pass"]
    assert verdicts(fleet.check(LIMIT.replace("min", "tolerance_percent = 1, min")))[:2] == ["fail", "fail"]
    assert verdicts(fleet.check("[models.h100.limits]\n'*_cycles' = { max = 700 }"))[:2] == ["fail", "pass"]
    assert verdicts(fleet.check(f"{ONLY_LIMITS}{LIMIT}'*_gbps' = {{ min = 3145, max = 3150 }}"))[:3] == [
        "fail",
        "pass",
        "fail",
    ]
    assert verdicts(fleet.check(LIMIT.replace("min = 3000", "min_percent_of_ceiling = 81")))[2] == "fail"
    assert verdicts(fleet.check(LIMIT.replace("min = 3000", "min_percent_of_ceiling = 79")))[2] == "pass"


def test_a_fleet_that_is_uniformly_slow_fails_against_an_earlier_one(fleet, tmp_path, catalog):
    Planted(tmp_path / "before", catalog).nodes(noisy(8, 0.1))
    fleet.nodes([card(rate=2900)] * 8 + [pcie_card()] * 5)
    assert fleet.check().passed
    assert verdicts(fleet.check(references=[str(tmp_path / "before")])) == ["fail"] * 8 + ["no reference"] * 5
    assert (
        verdicts(fleet.check("[models.h100]\nreference = 'before'\n[models.h100-pcie]")) == ["fail"] * 8 + ["pass"] * 5
    )
    with pytest.raises(MicrobenchError, match="has no h100-pcie"):
        fleet.check("[models.h100-pcie]\nreference = 'before'")
    with pytest.raises(MicrobenchError, match="its own reference"):
        fleet.check(references=[str(fleet.folder.root)])


def test_real_samples_are_summarized_once_and_again_whenever_the_cache_key_changes(tmp_path, catalog, monkeypatch):
    results = shipped_results([PROBES[RATE]])
    fleet = Planted(tmp_path / "fleet", catalog, "full", [PROBES[RATE]])
    (measured,) = fleet.node("gpu1", results[0].run.device, fill=copier(results))
    folder = fleet.folder.card("gpu1", measured)
    reference = [f"h100@{results[0].run.id}"]
    assert fleet.check(references=reference).passed
    written = (folder / summary.FILE).stat().st_ino
    assert verdicts(fleet.check(references=["h200"])) == ["no reference"]
    assert (folder / summary.FILE).stat().st_ino == written

    true = summary.load(folder, fleet.code).findings[RATE].value
    (folder / summary.FILE).write_text((folder / summary.FILE).read_text().replace(repr(true), "9999.0"))
    assert next(row.value for row in fleet.check().rows if row.check == RATE) == true
    assert summary.load(folder, fleet.code).findings[RATE].value == true

    monkeypatch.setattr(summary, "code_digest", lambda _: "a newer analysis")
    assert fleet.check(references=reference).passed
    assert summary.load(folder, "a newer analysis").findings[RATE].value == true

    samples = next(folder.rglob("samples.parquet"))
    samples.write_bytes(samples.read_bytes().replace(b"PAR1", b"PAR2"))
    outcome = fleet.check(references=reference)
    assert verdicts(outcome) == ["error"]
    assert "samples.parquet is damaged" in reasons(outcome)


def test_a_summary_that_does_not_state_contention_is_recomputed(tmp_path, catalog):
    (stored,) = shipped_results([PROBES[RATE]])
    fleet = Planted(tmp_path / "fleet", catalog, "full", [stored.probe])
    (measured,) = fleet.node("gpu1", stored.run.device)
    folder = fleet.folder.card("gpu1", measured)
    Store(folder).save(dataclasses.replace(stored.load(), contention=Contention([0.1, 2404.0])))
    assert verdicts(fleet.check()) == ["invalid"]
    assert summary.load(folder, fleet.code).why_incomplete(fleet.plan.probes).verdict == "invalid"

    content = json.loads((folder / summary.FILE).read_bytes())["summary"]
    for cached in content["findings"].values():
        del cached["contended"]
    summary.save(folder, content, fleet.code)  # even with a valid cache key
    assert summary.load(folder, fleet.code) is None
    assert verdicts(fleet.check()) == ["invalid"]

    (folder / summary.FILE).write_text(json.dumps({"seal": "0" * 64, "summary": content}))  # as in earlier versions
    later = Planted(tmp_path / "later", catalog, "full", [stored.probe])
    later.nodes([card(latency=None, profile="full")])
    assert "none of its cards has this finding" in reasons(later.check(references=[str(fleet.folder.root)]))


def test_the_cache_key_follows_a_probes_analysis_but_not_its_tolerances(lab):
    lab.add("steady")
    first = summary.code_digest(Catalog(lab.probes))
    (lab.probes / "tolerances.csv").write_text("probe,finding,percent\n*,*,9\n")
    assert summary.code_digest(Catalog(lab.probes)) == first
    lab.add("steady", title="another")
    assert summary.code_digest(Catalog(lab.probes)) != first
