"""The tables of the README, docs/recorded-cards.md and docs/energy.md quote the shipped recordings."""

import re

import pytest

import microbench
from tests.conftest import ROOT, copy_shipped

pytestmark = pytest.mark.slow

GPUS = ("h100", "h200")
LATENCIES = [f"latency.{level}_cycles" for level in ("l1", "l2", "dram")]
BESIDE_OTHER_TOOLS = [
    *(f"bandwidth.dram_{operation}_gbps" for operation in ("read", "write", "copy", "triad")),
    "bandwidth.l2_read_gbps",
    "bandwidth.l1_read_bytes_per_cycle_per_sm",
    "bandwidth.shared_read_gbps",
    "unified.pinned_h2d_gbps",
    "core.ffma_results_per_cycle_per_sm",
    *(f"tensor.{family}_bf16_fma_per_cycle_per_sm" for family in ("wgmma", "mma")),
    *(f"tensor.wgmma_{form}_{load}_tflops" for form in ("bf16", "fp8") for load in ("burst", "sustained")),
    *LATENCIES,
]
# For each page with a column for each card, the findings in each row of that table.
BY_CARD = {
    "README.md": [
        ["bandwidth.dram_read_gbps"],
        ["bandwidth.l2_read_gbps"],
        LATENCIES,
        ["tensor.wgmma_bf16_burst_tflops", "tensor.wgmma_bf16_sustained_tflops"],
        ["launch.round_trip_us"],
    ],
    "docs/recorded-cards.md": [
        ["latency.l1_size_bytes", "latency.l2_size_bytes"],
        ["tensor.numerics_match_percent"],
        ["unified.managed_cold_gbps", "unified.managed_prefetched_gbps"],
        [f"launch.{layer}_us" for layer in ("native", "cupy", "numba", "graph_node")],
        ["launch.round_trip_us"],
        ["core.instructions_measured_count"],
        ["tensor.gemm_model_mape_percent", "unified.model_mape_percent", "core.model_mape_percent"],
    ],
}
SCALES = {"": 1, "KiB": 2**10, "MiB": 2**20}


@pytest.fixture(scope="module")
def cards(tmp_path_factory):
    store = copy_shipped(tmp_path_factory.mktemp("reports"))
    return [microbench.load(gpu, store=store.root) for gpu in GPUS]


def rows_under(page, heading):
    """Return the cells of the table whose second column has this heading, without the first column."""
    [table] = re.findall(rf"(?m)^\| \| \[?{heading}.*\n.*\n((?:\|.*\n)+)", (ROOT / page).read_text())
    return [[cell.strip() for cell in row.split("|")[2:-1]] for row in table.splitlines()]


def assert_quotes(cell, values):
    """Check that a cell gives these values, to as many digits as it shows."""
    for typed, value in zip(re.split(", | / ", cell), values, strict=True):
        number, _, unit = typed.partition(" ")
        decimals = len(number.partition(".")[2])
        assert number == f"{value / SCALES[unit]:.{decimals}f}", cell


def test_the_values_and_ceilings_beside_other_tools(cards):
    rows = rows_under("docs/recorded-cards.md", "microbench")
    for name, (values, ceilings, _) in zip(BESIDE_OTHER_TOOLS, rows, strict=True):
        assert_quotes(values, [card[name].value for card in cards])
        if ceilings not in ("", "None published"):
            both_ceilings = ceilings if " / " in ceilings else f"{ceilings} / {ceilings}"
            assert_quotes(both_ceilings, [card[name].ceiling for card in cards])


@pytest.mark.parametrize("page", BY_CARD)
def test_the_values_of_each_card(cards, page):
    for names, cells in zip(BY_CARD[page], rows_under(page, "H100 SXM"), strict=True):
        for card, cell in zip(cards, cells, strict=True):
            assert_quotes(cell, [card[name].value for name in names])


def test_the_energy_of_each_load(cards):
    loads = ["fadd", "ffma", "hfma2", "dfma", "imad", "lop3", "mma_bf16", "wgmma_bf16", "wgmma_fp8"]
    loads += ["shared_word_load", "l1_word_load", "l2_load", "dram_load"]
    for load, cells in zip(loads, rows_under("docs/energy.md", "Random data"), strict=True):
        for fill, cell in zip(("", "_zeros"), cells, strict=True):
            assert_quotes(cell, [card[f"energy.{load}{fill}_pj"].value for card in cards])


def test_the_errors_of_the_energy_model(cards):
    names = ["mape_percent", "low_power_launches_count", "low_power_mape_percent", "p90_percent", "worst_percent"]
    names = [*(f"model_{name}" for name in names), "one_power_mape_percent", "model_clock_worst_percent"]
    for name, cells in zip(names, rows_under("docs/energy.md", "H100 SXM"), strict=True):
        for card, cell in zip(cards, cells, strict=True):
            finding = card[f"energy.{name}"]
            numbers = re.findall(r"[\d.]+", cell)
            assert_quotes(", ".join(numbers), [finding.value, finding.low, finding.high][: len(numbers)])
