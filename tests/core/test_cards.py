"""Tests the ceilings and the probes' plans on the attributes of cards other than the recorded ones."""

import dataclasses
import re
from types import SimpleNamespace

import pandas as pd
import pytest

import microbench
from microbench import GiB, MiB, Module, ceilings
from microbench.catalog.published import ARCHITECTURES
from microbench.core import cards
from microbench.display.tables import device_facts
from microbench.paper import methods
from microbench.runner.stopping import wake
from microbench.store.folder import Store
from tests.comparison.stores import small_store
from tests.conftest import ROOT
from tests.doubles import device
from tests.real_cards import CARDS, card, refusals
from tests.tiers import slow

OPERAND_TYPES = ("fp16", "bf16", "fp16acc16", "tf32", "e4m3", "e5m2", "int8", "fp64")
SIMILAR_TO_ANOTHER = (
    "RTX 2080 Ti",
    "RTX 3090",
    "A10",
    "RTX 4090",
    "L40S",
    "GH200 480GB",
    "B300 SXM6 AC",
    "RTX 5070 Ti",
)
each_card = pytest.mark.parametrize(
    "real_card",
    [slow(real_card) if real_card.name.endswith(SIMILAR_TO_ANOTHER) else real_card for real_card in CARDS],
    ids=lambda real_card: f"{real_card.label}-{real_card.sm_count}sm",
)


def in_format_5(real_card):
    """Return the card as format 5 stored it: its typical clock as the maximum, and a coherent link as PCIe 1 x1."""
    link = {"pcie_generation": 1, "pcie_lanes": 1} if real_card.coherent_host_link else {}
    stored = {"integrated": None, "typical_clock_mhz": None, "max_clock_mhz": real_card.typical_clock_mhz}
    return dataclasses.replace(real_card, **stored, **link)


def test_each_entry_of_the_table_has_sources_and_only_rates_that_are_read():
    table = cards.table()
    rows = [*table.chips, *(product for chip in table.chips for product in chip.products)]
    assert all(row.sources for row in rows)
    assert {source for row in rows for source in row.sources} == set(table.sources)
    tensor = {f"tensor_{operand_type}" for operand_type in ("fp16", "fp16acc16", "tf32", "fp8", "int8", "fp64")}
    assert {key for row in rows for key in row.rates} == {"fp32", "fp64", "issue", "l1", *tensor}
    assert (ARCHITECTURES["ampere"], ARCHITECTURES["blackwell"]) == ((80, 86, 87), (100, 103, 110, 120, 121))


def test_the_manual_lists_every_product_with_its_rates():
    page = (ROOT / "docs/cards.md").read_text()
    keys = ("fp16", "tf32", "fp8", "int8")
    for chip in cards.table().chips:
        for product in (product for product in chip.products if product.tensor_cores):
            rates = " | ".join(str(product.rates.get(f"tensor_{key}", "-")) for key in keys)
            assert f"| sm_{chip.arch} | {product.name} | {rates} |" in page


@pytest.mark.parametrize(
    ("name", "clock_mhz", "ratings"),
    [  # dense TFLOP/s at the rated clock, from the sources of cards.toml
        ("T4", 1590, {"fp16": 65, "int8": 130}),
        ("RTX 2080 Ti", 1545, {"fp16": 53.8, "fp16acc16": 107.6, "int8": 215.2}),
        ("A100-PCIE-40GB", 1410, {"bf16": 312, "tf32": 156, "int8": 624, "fp64": 19.5}),
        ("RTX 3080", 1710, {"bf16": 59.5, "tf32": 29.8, "int8": 238}),
        ("RTX 3090", 1695, {"fp16": 71, "tf32": 35.6, "int8": 284}),
        ("A10", 1695, {"bf16": 125, "tf32": 62.5, "int8": 250}),
        ("Orin", 1300, {"fp16": 42.5, "int8": 85}),
        ("RTX 4090", 2520, {"bf16": 165.2, "fp16acc16": 330.3, "tf32": 82.6, "e4m3": 330.3, "int8": 660.6}),
        ("L40S", 2520, {"bf16": 366, "tf32": 183, "e5m2": 733, "int8": 733}),
        ("L40", 2490, {"bf16": 181, "tf32": 90.5, "e4m3": 362, "int8": 362}),
        ("H20", 1830, {"bf16": 148, "tf32": 74, "e4m3": 296, "int8": 296}),
        ("GH200 480GB", 1830, {"bf16": 989.4, "tf32": 494.7, "e4m3": 1978.9}),
        ("B200", 1856, {"bf16": 2250, "tf32": 1125, "e4m3": 4500, "int8": 4500}),
        ("Thor", 1575, {"fp16": 258.5, "e4m3": 517}),
        ("RTX 5090", 2407, {"bf16": 209.5, "fp16acc16": 419, "tf32": 104.8, "int8": 838}),
    ],
)
def test_tensor_ceilings_give_the_products_ratings(name, clock_mhz, ratings):
    samples = pd.DataFrame({"clock_mhz": [clock_mhz]})
    assert {
        operand_type: ceilings.tensor_tflops(operand_type, samples, card(name)).value for operand_type in ratings
    } == pytest.approx(ratings, rel=0.015)


@pytest.mark.parametrize(
    ("name", "rating"),
    [("T4", 320), ("A10", 600), ("RTX 4090", 1008), ("L40S", 864), ("H20", 4022), ("RTX 5090", 1792), ("GB10", 273)],
)
def test_dram_ceilings_give_the_products_ratings_in_either_format(name, rating):
    for real_card in (card(name), in_format_5(card(name))):
        assert ceilings.dram_pin_rate(None, real_card).value == pytest.approx(rating, rel=0.002)


@each_card
def test_every_ceiling_that_follows_from_the_chip_is_known_and_is_the_same_in_format_5(real_card):
    samples = pd.DataFrame({"clock_mhz": [real_card.typical_clock_mhz]})

    def known(card):
        chip_ceilings = (ceilings.fp32_rate, ceilings.l1_rate, ceilings.dram_pin_rate, ceilings.host_link_rate)
        tensor = [ceilings.tensor_rate(operand_type, card).value for operand_type in OPERAND_TYPES]
        return [*(limit(samples, card).value for limit in chip_ceilings), ceilings.issue_rate(card).value, *tensor]

    fp32, l1, dram, link, issue, fp16, *_ = known(real_card)
    assert known(in_format_5(real_card)) == known(real_card)
    assert fp32 <= issue == 128
    assert l1 in (64, 128)
    assert link is None
    assert (fp16 is None) == ("GTX" in real_card.name)
    assert (dram is None) == (real_card.name in ("Orin", "NVIDIA Thor"))
    assert dram is None or 100 < dram < ceilings.l1_gbps(samples, real_card).value


@pytest.mark.parametrize(
    ("name", "arch"),
    [
        ("NVIDIA T1000", 75),
        ("NVIDIA CMP 170HX", 80),
        ("NVIDIA A10G", 86),
        ("NVIDIA L2", 89),
        ("NVIDIA Graphics Device", 90),
        ("NVIDIA GeForce RTX 5090 D", 120),
        ("NVIDIA H200", 150),
    ],
)
def test_an_unlisted_product_borrows_no_tensor_ceiling(name, arch):
    limits = [ceilings.tensor_rate(operand_type, device(name, arch=arch)) for operand_type in OPERAND_TYPES]
    assert all(limit.value is None and name in limit.basis for limit in limits)


def test_a_product_is_matched_by_whole_words_and_a_cut_down_one_borrows_no_fp64_rate():
    names = ("NVIDIA H20-3e", "NVIDIA H200 NVL", "NVIDIA H100 80GB HBM3 MIG 1g.10gb", "NVIDIA H800 PCIe")
    hoppers = [device(name) for name in names]
    assert [ceilings.tensor_rate("bf16", hopper).value for hopper in hoppers] == [512, 2048, 2048, 2048]
    assert [ceilings.fp64_rate(None, hopper).value for hopper in hoppers] == [None, 64, 64, None]
    assert ceilings.fp64_rate(None, card("B300 SXM6 AC")).value is None
    assert "no tensor cores" in ceilings.tensor_rate("fp16", card("GTX 1650")).basis


@pytest.mark.parametrize(("trained", "gbps"), [((None, None), 63.0), ((5, 16), 63.0), ((5, 8), 31.5), ((1, 16), 4.0)])
def test_the_links_ceiling_and_name_follow_the_link_as_trained(trained, gbps):
    link = dict(zip(("pcie_current_generation", "pcie_current_lanes"), trained, strict=True))
    real_card = dataclasses.replace(card("H20"), pcie_generation=5, pcie_lanes=16, **link)
    assert ceilings.host_link_one_way(None, real_card).value == pytest.approx(gbps, abs=0.05)
    named = [tuple(map(int, link)) for link in re.findall(r"(\d) x(\d+)", device_facts(real_card)["Host link"])]
    assert named == ([(5, 16)] if gbps == 63 else [trained, (5, 16)])


def load_as_result_of(real_card, probe, root, change):
    """Store the H100's result as this card's, after applying `change` to its samples, and load it."""
    (stored,) = small_store(root / "real", [probe], ["h100"]).results("h100")
    result = stored.load()
    run = dataclasses.replace(result.run, device=real_card)
    store = Store(root / "other")
    store.save(dataclasses.replace(result, run=run, samples=change(result.samples)))
    return microbench.load(real_card.label, store=store.root)


def test_a_healthy_orin_in_format_5_keeps_its_dram_rate(tmp_path):
    def slower(samples):
        return samples.assign(bandwidth_gbps=samples["bandwidth_gbps"] * 170 / 3228)

    results = load_as_result_of(in_format_5(card("Orin")), "bandwidth.dram", tmp_path, slower)
    finding = results["bandwidth.dram_read_gbps"]
    assert (finding.status, finding.ceiling, finding.value) == ("ok", None, pytest.approx(170, rel=0.01))


@pytest.mark.parametrize("name", ["GB10", "GH200 480GB"])
def test_a_coherent_link_is_nowhere_called_pcie(catalog, name):
    stored = in_format_5(card(name))
    assert "PCIe" not in " ".join(device_facts(stored).values())
    samples = pd.DataFrame({"time_us": [9.0], "link_generation": [1], "link_lanes": [1]})
    assert list(catalog.probe_files["unified.transfers"].probe.derive(samples, stored, {})) == ["time_us"]


def test_a_papers_methods_name_the_link_that_the_results_ran_over(tmp_path):
    (stored,) = small_store(tmp_path / "real", ["latency.dsm"], ["h100"]).results("h100")
    narrow = dataclasses.replace(stored.run.device, pcie_current_generation=5, pcie_current_lanes=8)
    texts = []
    for real_card in (narrow, in_format_5(card("GB10"))):
        store = Store(tmp_path / real_card.label)
        store.save(dataclasses.replace(stored.load(), run=dataclasses.replace(stored.run, device=real_card)))
        analyzed_results = microbench.load(real_card.label, store=store.root).recording.analyzed
        texts.append(
            methods.paragraph(
                SimpleNamespace(gpus=[real_card.label], used=lambda gpu, analyzed=analyzed_results: analyzed)
            )
        )
    assert ("PCIe 5 x8" in texts[0], "GB10" in texts[1], "PCIe" in texts[1]) == (True, True, False)


def test_warm_up_of_a_geforce_card_continues_past_its_typical_clock():
    stored = in_format_5(card("RTX 3090"))
    assert (stored.highest_clock_mhz, stored.rated_clock_mhz) == (None, 1695)
    assert not device_facts(stored)["Highest SM clock"].startswith("1695")
    clocks = iter([1695, 1740, 1800, 1905, *[1950] * 5])
    measured = dataclasses.replace(card("RTX 3090"), max_clock_mhz=2100.0)
    assert wake(lambda seconds: next(clocks), limit_s=600, top_mhz=measured.highest_clock_mhz)
    assert not list(clocks)


@each_card
def test_every_probes_plan_fits_the_card_and_no_point_is_refused(catalog, real_card):
    for probe_file in (
        probe_file for probe_file in catalog.probe_files.values() if not probe_file.probe.missing_feature(real_card)
    ):
        for profile in ("quick", "full"):
            points = probe_file.probe.points(real_card, profile)
            assert points, probe_file.id
            for point in points:
                sizes = [size for axis, size in point.items() if axis.endswith("_bytes") and isinstance(size, int)]
                assert all(0 <= size <= real_card.memory_bytes / 2 for size in sizes), (probe_file.id, point)
                assert point.get("shared_bytes", 0) <= real_card.shared_bytes_per_sm, (probe_file.id, point)
                sms = point.get("sms", 1)
                assert sms in ("one", "all") or 0 < sms <= real_card.sm_count, (probe_file.id, point)
        # Where pages cannot migrate, the report shows that reason in place of those placements.
        refused = refusals(probe_file.probe, real_card)
        assert {point: reason for point, reason in refused.items() if "do not migrate" not in reason} == {}, (
            probe_file.id
        )


@each_card
def test_the_l2_sweeps_stay_inside_l2_and_give_their_findings(catalog, real_card):
    candidates = catalog.probe_files["bandwidth.l2"].probe.points(real_card, "quick")
    assert len(candidates) >= 7
    for point in candidates:
        assert real_card.sm_count * point.threads * point.loads * 16 <= real_card.l2_bytes / 2 >= point.footprint_bytes

    # Planted: an SM reads at most 60 GB/s, which takes 160 threads, and L2 serves half of the SMs at that rate.
    scaling = catalog.probe_files["bandwidth.scaling"].probe
    points = pd.DataFrame(map(dict, scaling.points(real_card))).rename_axis("point").reset_index()
    demand = points["sms"] * (points["threads"] / 160).clip(upper=1)
    rates = 60 * demand.clip(upper=real_card.sm_count / 2)
    samples = pd.concat([points.assign(bandwidth_gbps=rates, sample=index) for index in range(8)])
    values = {finding.name: finding.value for finding in scaling.analyze(samples.reset_index(drop=True), real_card)}
    assert values["bandwidth.l2_one_sm_gbps"] == 60
    assert values["bandwidth.l2_saturating_threads_count"] == pytest.approx(80, abs=30)
    if real_card.sm_count > 4:
        assert values["bandwidth.l2_saturating_sms_count"] == pytest.approx(0.45 * real_card.sm_count, rel=0.1, abs=1)


def test_the_tlb_sweep_leaves_an_integrated_gpus_memory_to_the_host(catalog):
    def largest(name):
        return max(point.footprint_bytes for point in catalog.probe_files["latency.tlb"].probe.points(card(name)))

    assert 8 * GiB < largest("GB10") < card("GB10").memory_bytes / 8
    assert largest("B200") > 0.48 * card("B200").memory_bytes - 32 * MiB


@pytest.mark.slow
@pytest.mark.parametrize("name", ["RTX 3080", "GB10"])
def test_the_l2_kernels_keep_their_contracts_at_the_cards_thread_counts(catalog, name):
    real_card = card(name)
    for probe_file in catalog.select(["bandwidth.l2", "bandwidth.scaling"]):
        for point in probe_file.probe.points(real_card):
            assert Module(probe_file.code(point), real_card.arch).proof(after_measuring=False).outcome == "passed", (
                point
            )
