"""The opening of a comparison: what a quick reader concludes, and what each ratio is said to rest on."""

import dataclasses
import itertools
import json
import re

import pytest

import microbench
from microbench import MicrobenchError
from microbench.catalog.finding_names import possible_findings
from microbench.catalog.published import ARCHITECTURES, all_published, model_of
from microbench.comparison import features
from microbench.comparison.steps import QUANTITIES
from microbench.comparison.values import Basis, Value, basis_of
from microbench.core import cards
from microbench.core.result import Contention
from tests import command
from tests.comparison.stores import run_again, scaled, small_store, unchanged

DRAM, CHASE = "bandwidth.dram", "latency.chase"
PROBES = (CHASE, DRAM, "bandwidth.tma", "tensor.mma", "tensor.cublas", "tensor.wgmma")


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return small_store(tmp_path_factory.mktemp("reports"), PROBES).root


def summary(names, store, **options):
    return microbench.compare(names, store=store, **options).table("summary").set_index("quantity")


def flowing(text):
    return " ".join(text.split())


def test_hopper_is_nowhere_behind_ampere_and_its_tensor_gain_leads(store):
    table = summary("h100 a100", store)
    assert set(zip(table["old"], table["new"], strict=True)) == {("A100", "H100")}
    assert "worse" not in set(table["verdict"])
    tensor = table.loc["16-bit tensor rate"]
    assert (tensor["ratio"], tensor["old_kind"], tensor["new_kind"]) == (pytest.approx(989.4 / 312), "rating", "rating")
    gains = [max(ratio, 1 / ratio) for ratio in table.query("verdict == 'better'")["ratio"]]
    assert all(later < 1.01 * earlier for earlier, later in itertools.pairwise(gains))

    text = flowing(microbench.compare("h100 a100", store=store).summary)
    assert text.startswith("From the A100 (Ampere, sm_80) to the H100 (Hopper, sm_90)")
    assert re.search(r"16-bit tensor rate is 3.2 times as high: 989.4 against 312 TFLOP/s \([^)]*ratings", text)
    assert re.search(r"mma.sync rate [ |~]+about 2.1 times as high \[other method\]", text)
    assert re.search("New since the A100: FP8, .*TMA, thread block clusters", text)


@pytest.mark.parametrize(("name", "shown"), [("a100-pcie", "A100 PCIe"), ("A100 80GB", "A100 80GB")])
def test_a_variant_keeps_its_name_and_has_its_models_ratings(store, name, shown):
    tensor = summary(f"h100, {name}", store).loc["16-bit tensor rate"]
    assert (tensor["old"], tensor["old_value"], tensor["old_kind"]) == (shown, 312, "rating")


def test_a_variant_takes_no_measurement_and_no_rating_of_another_variant(store):
    table = summary("h100 v100-pcie", store)
    assert table.loc["16-bit tensor rate", "old_value"] == 112  # the V100 SXM has 125
    assert table.loc["DRAM bandwidth", "old_card"] == "Tesla V100-PCIE-16GB"


@pytest.mark.parametrize("names", ["h200 h100 h100-pcie", "h200 h100 H100 PCIe", "h200 H100 PCIe h100"])
def test_a_card_and_its_variant_are_two_names(store, names):
    assert set(summary(names, store)["new"]) == {"H100", "H100 PCIe"}


def test_two_cards_of_one_chip_have_the_same_l1_whatever_a_third_party_estimates(store):
    assert summary("h100 h100-nvl", store).loc["L1 size", "verdict"] == "level"


def test_the_page_says_which_cards_a_figure_shows_if_it_lacks_one(tmp_path, monkeypatch):
    small_store(tmp_path, [DRAM])
    store = small_store(tmp_path, [CHASE], ["h200"])
    shown = []
    monkeypatch.setattr("microbench.comparison.page.show", lambda *blocks: shown.append(blocks))
    microbench.open_comparison(["h100", "h200"], store=store.root).probes()
    chase_note, dram_note = (blocks[1] for blocks in shown[1:])
    assert ("only on the H200" in chase_note._repr_html_(), dram_note) == (True, None)


def test_a_latency_is_compared_in_time_and_never_in_cycles_of_an_unknown_clock(store):
    compared = microbench.compare("h100 a100", store=store)
    l2 = compared.table("summary").set_index("quantity").loc["L2 latency"]
    assert (l2["unit"], l2["verdict"], l2["old_value"]) == ("ns", "level", pytest.approx(145.4, abs=0.05))
    assert l2["new_value"] == compared.recordings[0].finding("latency.l2_ns").value
    l2_cycles = 202.8  # as published for the A100 PCIe
    more_percent = 100 * (compared.recordings[0].finding("latency.l2_cycles").value / l2_cycles - 1)
    assert f"L2 latency takes {more_percent:.0f} % more cycles, but is level in time" in flowing(compared.summary)
    row = compared.findings.query("name == 'latency.dram_cycles' and gpu == 'A100 PCIe' and kind == 'like'").iloc[0]
    assert row["ratio"] < 1 < row["time_ratio"]
    assert row["better"] == "lower"

    unknown = summary("h100 rtx4090", store).loc["DRAM latency"]
    assert (unknown["verdict"], "clock" in unknown["reason"]) == ("not compared", True)


def test_two_recorded_cards_with_other_clocks_are_compared_in_time(tmp_path):
    def at_half_the_clock(result):
        samples = result.samples.assign(latency_cycles=0.8 * result.samples["latency_cycles"])
        halved = samples.assign(latency_ns=1.6 * samples["latency_ns"], clock_mhz=samples["clock_mhz"] / 2)
        return dataclasses.replace(result, samples=halved)

    store = small_store(tmp_path, [CHASE])
    run_again(store, {CHASE: at_half_the_clock}, gpu="h200")
    l2 = summary("h100 h200@latest", store.root).loc["L2 latency"]
    assert (l2["verdict"], l2["ratio"]) == ("worse", pytest.approx(1.6, rel=0.03))


@pytest.mark.parametrize(("card", "old", "new"), [("v100", "V100", "H100"), ("b200", "H100", "B200")])
def test_a_step_leads_to_the_newer_card_in_whichever_order_they_are_named(store, card, old, new):
    table = summary(f"{card} h100", store)
    assert table.equals(summary(f"h100 {card}", store))
    assert tuple(table.loc["16-bit tensor rate", ["old", "new", "verdict"]]) == (old, new, "better")


def test_two_published_cards_are_compared_with_each_other(store):
    rate = summary("a100 v100", store).loc["DRAM bandwidth"]
    assert (rate["old"], rate["new"], rate["ratio"]) == ("V100", "A100", pytest.approx(1776 / 867))


@pytest.mark.slow
def test_the_page_of_two_published_cards_opens_like_the_terminal(tmp_path):
    root = small_store(tmp_path, [DRAM], ["h100"]).root
    heading = command.microbench("compare", "a100 v100", "--store", root).stdout.splitlines()[0]
    assert heading.startswith("From the V100")
    assert f"<h3>{heading}</h3>" in (root / "compare" / "index.html").read_text()


def test_a_loss_is_put_in_words_and_a_lost_feature_is_named(store):
    assert re.search(r"DRAM latency is \d+ % higher", flowing(microbench.compare("h100 v100", store=store).summary))
    assert "not on the B200: wgmma" in flowing(microbench.compare("h100 b200", store=store).summary)


def test_two_recorded_cards_differ_only_where_they_were_measured_to(store):
    compared = microbench.compare("h100 h200", store=store)
    table = compared.table("summary").set_index("quantity")
    h100, h200 = (recording.finding("bandwidth.dram_read_gbps").value for recording in compared.recordings)
    assert list(table.query("verdict in ('better', 'worse')").index) == ["DRAM bandwidth"]
    assert table.loc["DRAM bandwidth", "ratio"] == h200 / h100
    assert tuple(table.loc["16-bit tensor rate", ["verdict", "old_kind", "new_kind"]]) == ("level", *["measured"] * 2)
    assert summary("h200 h100", store).loc["DRAM bandwidth", "verdict"] == "worse"


def test_an_absent_feature_differs_from_an_absent_figure(store):
    assert summary("h100 a100", store).loc["FP8 tensor rate", "verdict"] == "new"
    assert summary("h100 l40", store).loc["FP8 tensor rate", "verdict"] == "not compared"
    assert summary("h100 t1000", store).loc["16-bit tensor rate", "verdict"] == "new"  # other Turing cards have them
    assert summary("a100 a40", store).loc["FP64 tensor rate", "verdict"] == "absent"
    has = microbench.compare("h100 a100", store=store).table("features").set_index(["feature", "gpu"])["has"]
    assert (has["TMA", "H100"], has["TMA", "A100"], has["cp.async", "A100"]) == (True, False, True)


def test_a_measurement_that_contradicts_the_ratings_gives_no_verdict(store):
    """The published read kernel reaches 2775 GB/s on a GH200, less than our H100, though it is rated a fifth higher."""
    rate = summary("h100 gh200", store).loc["DRAM bandwidth"]
    assert (rate["verdict"], "conflicts" in rate["reason"]) == ("not compared", True)


def test_every_published_card_has_a_summary_whose_unlike_pairs_are_marked(store, catalog):
    models = {model_of(value.card) for value in all_published(catalog) if value.arch and not value.any_card}
    names = [*ARCHITECTURES, *(model for model in models - {"H100", "H200"} if re.search(r"\d", model))]
    unlike = 0
    for name in names:
        compared = microbench.compare("h200", name, store=store)
        pairs = compared.table("summary").dropna(subset="ratio")
        assert len(pairs), name
        for pair in pairs.itertuples():
            kinds = {pair.old_kind, pair.new_kind}
            same_method = (pair.old_method, pair.old_finding) == (pair.new_method, pair.new_finding)
            alike = kinds == {"rating"} or ("rating" not in kinds and ("unlike" not in kinds or same_method))
            assert pair.like_for_like <= alike, (name, pair)
            assert pair.unit != "cycles"
        marked = len(re.findall(r"about .*\[(other method|rating vs measured)\]", compared.summary))
        assert marked == len(pairs.query("verdict != 'level' and not like_for_like")), name
        unlike += marked
    assert unlike > 5


@pytest.mark.parametrize(
    ("first", "second", "basis"),
    [
        (("like", "m", "a"), ("measured", "ours", ""), Basis.PUBLISHED),
        (("unlike", "m", "a"), ("measured", "ours", ""), Basis.METHODS),
        (("rating", "m", "a"), ("measured", "ours", ""), Basis.MIXED),
        (("rating", "m", "a"), ("like", "m", "a"), Basis.MIXED),
        (("unlike", "m", "x/y@1 a.txt"), ("unlike", "m", "x/y@1 b.txt"), Basis.ONE_SOURCE),
        (("unlike", "m", "x/y@1 a.txt"), ("unlike", "n", "x/y@1 b.txt"), Basis.METHODS),
        (("unlike", "m", "arXiv 1"), ("unlike", "m", "arXiv 2"), Basis.METHODS),
    ],
)
def test_two_values_are_alike_only_by_their_kinds_methods_and_sources(first, second, basis):
    values = [Value("a.b_gbps", "X", kind, 1, "GB/s", "1", method, source) for kind, method, source in (first, second)]
    assert basis_of(*values) is basis_of(*reversed(values)) is basis


@pytest.mark.parametrize("device", [{"name": "NVIDIA H100 NVL"}, {"mig": True}], ids=["another variant", "a MIG slice"])
def test_a_card_never_takes_the_rating_of_another_product(tmp_path, device):
    store = small_store(tmp_path, ["tensor.cublas"], ["h100"])
    run_again(store, {"tensor.cublas": unchanged}, **device)
    label = next((gpu for gpu in store.gpus() if gpu != "h100"), "h100@latest")
    rate = summary(f"{label} a100", store.root).loc["16-bit tensor rate"]
    assert (rate["old_kind"], rate["new_kind"], rate["like_for_like"]) == ("rating", "measured", False)


def test_a_value_that_was_measured_under_contention_is_not_a_change(tmp_path):
    def contended(result):
        return dataclasses.replace(scaled("bandwidth_gbps", 0.5)(result), contention=Contention([2400.0]))

    store = small_store(tmp_path, [DRAM])
    run_again(store, {DRAM: contended}, gpu="h200")
    assert summary("h100 h200@latest", store.root).loc["DRAM bandwidth", "new_kind"] == "rating"


def test_two_runs_open_with_their_losses_before_any_larger_gain(tmp_path):
    store = small_store(tmp_path, [DRAM, CHASE], ["h100"])
    run_again(store, {DRAM: scaled("bandwidth_gbps", 0.9), CHASE: scaled("latency_cycles", 0.5)})
    compared = microbench.compare("h100@previous h100@latest", store=store.root)
    table = compared.table("summary")
    assert list(table["verdict"]) == ["worse"] * 4 + ["better"] * 4
    assert list(table["ratio"]) == pytest.approx([0.9] * 4 + [0.5] * 4)
    assert "DRAM read is 10 % lower, which is worse" in flowing(compared.summary)
    assert [bar.get_width() < 0 for bar in compared.figure("summary").figure.axes[0].patches] == [True] * 4 + [
        False
    ] * 4


def test_two_equal_runs_say_so_and_have_no_chart(tmp_path):
    store = small_store(tmp_path, [DRAM], ["h100"])
    run_again(store, {DRAM: unchanged})
    compared = microbench.compare("h100@previous h100@latest", store=store.root)
    assert "None of the 4 findings compared changed" in compared.summary
    with pytest.raises(MicrobenchError, match="no chart"):
        compared.figure("summary")


def test_the_terminal_and_python_open_with_the_summary(store):
    printed = command.microbench("compare", "h100 a100", "--format", "table", "--store", store).stdout
    assert printed.startswith("From the A100 (Ampere")
    assert printed.index("New since") < printed.index("latency.l1_cycles")
    compared = microbench.compare("h100 a100", store=store)
    assert repr(compared).startswith(compared.summary)
    shown = compared._repr_html_()
    assert shown.index("From the A100 (Ampere") < shown.index('class="gain ') < shown.index('class="group"')
    document = json.loads(command.microbench("compare", "h100 a100", "--format", "json", "--store", store).stdout)
    assert [row["quantity"] for row in document["summary"]] == list(compared.table("summary")["quantity"])


def test_a_users_card_with_a_clock_and_no_architecture_is_compared_in_time_and_lacks_nothing(store, lab):
    (lab.probes / "published.csv").write_text(
        "finding,card,value,method,source,match,clock_mhz\nlatency.l1_cycles,X1\x1b[2J,16,m,s,like,500\n"
    )
    table = summary("h100 x1", store, probe_folders=lab.probes)
    assert tuple(table.loc["L1 latency", ["new_value", "verdict"]]) == (32, "worse")
    assert not {"new", "absent"} & set(table["verdict"])
    done = command.microbench("compare", "h100 x1", "--format", "table", "--store", store, "--probe-folder", lab.probes)
    assert (done.returncode, "\x1b" in done.stdout) == (0, False)


def test_the_tables_name_real_findings_and_agree_with_the_ceilings(catalog):
    names = {finding.name for file in catalog.probe_files.values() for finding in possible_findings(file)}
    assert {name for quantity in QUANTITIES for name in quantity.findings} <= names
    assert {feature for name in names for feature in features.needed_by(name)} == {
        feature for feature in features.FEATURES if feature.findings
    }
    keys = {"tensor_fp8": "FP8", "tensor_tf32": "TF32", "tensor_int8": "INT8", "tensor_fp64": "FP64 tensor cores"}
    for chip in cards.table().chips:
        for key in {key for product in chip.products for key in product.rates} & set(keys):
            assert chip.arch in features.BY_NAME[keys[key]].archs, (chip.arch, key)


def test_the_tensor_ratings_of_a_card_are_in_the_proportions_of_its_rates_per_cycle(catalog):
    """A sparse rating, or one for FP16 accumulation, would be off by a factor of two."""
    keys = {
        "wgmma_bf16": "fp16",
        "wgmma_fp8_burst": "fp8",
        "gemm_tf32": "tf32",
        "gemm_int8": "int8",
        "gemm_fp64": "fp64",
    }
    findings = {f"tensor.{stem}_tflops": f"tensor_{key}" for stem, key in keys.items()} | {
        "unified.compute_tflops": "fp32"
    }
    sm_gigahertz = {}
    for row in (row for row in all_published(catalog) if row.match == "rating" and row.finding in findings):
        product = cards.product_of(row.arch, row.card) or cards.product_of(row.arch, f"GeForce {row.card}")
        rates = cards.chip_of(row.arch).rates | (product.rates if product else {})
        sm_gigahertz.setdefault(row.card, []).append(row.value / rates[findings[row.finding]])
    assert len(sm_gigahertz) > 10
    for card, values in sm_gigahertz.items():
        assert max(values) < 1.1 * min(values), card  # Hopper's tensor ratings assume a clock that is 8 % lower
