"""The README's tables quote the shipped recordings."""

import re

import pytest

import microbench
from tests.conftest import ROOT, copy_shipped

pytestmark = pytest.mark.slow

GPUS = ("h100", "h200")
BESIDE_PEERS = [
    *(f"bandwidth.dram_{operation}_gbps" for operation in ("read", "write", "copy", "triad")),
    "bandwidth.l2_read_gbps",
    "bandwidth.l1_read_bytes_per_cycle_per_sm",
    "bandwidth.shared_read_gbps",
    "unified.pinned_h2d_gbps",
    "core.ffma_results_per_cycle_per_sm",
    *(f"tensor.{family}_bf16_fma_per_cycle_per_sm" for family in ("wgmma", "mma")),
    *(f"tensor.wgmma_{form}_{load}_tflops" for form in ("bf16", "fp8") for load in ("burst", "sustained")),
    *(f"latency.{level}_cycles" for level in ("l1", "l2", "dram")),
]
BY_CARD = [
    ["latency.l1_size_bytes", "latency.l2_size_bytes"],
    ["tensor.numerics_match_percent"],
    ["unified.managed_cold_gbps", "unified.managed_prefetched_gbps"],
    [f"launch.{layer}_us" for layer in ("native", "cupy", "numba", "graph_node")],
    ["launch.round_trip_us"],
    ["core.instructions_measured_count"],
    ["tensor.gemm_model_mape_percent", "unified.model_mape_percent", "core.model_mape_percent"],
]
SCALES = {"": 1, "KiB": 2**10, "MiB": 2**20}


@pytest.fixture(scope="module")
def cards(tmp_path_factory):
    store = copy_shipped(tmp_path_factory.mktemp("reports"))
    return [microbench.load(gpu, store=store.root) for gpu in GPUS]


def rows_under(heading):
    """The cells of a table, without its first column."""
    [table] = re.findall(rf"(?m)^\| \| {heading} .*\n.*\n((?:\|.*\n)+)", (ROOT / "README.md").read_text())
    return [[cell.strip() for cell in row.split("|")[2:-1]] for row in table.splitlines()]


def assert_quotes(cell, values):
    """To the digits that the cell shows."""
    for typed, value in zip(re.split(", | / ", cell), values, strict=True):
        number, _, unit = typed.partition(" ")
        assert number == f"{value / SCALES[unit]:.{len(number.partition('.')[2])}f}", cell


def test_the_figures_and_ceilings_beside_the_peers(cards):
    for name, (figures, ceilings, _) in zip(BESIDE_PEERS, rows_under("microbench"), strict=True):
        assert_quotes(figures, [card[name].value for card in cards])
        if ceilings not in ("", "None published"):
            of_each = ceilings if " / " in ceilings else f"{ceilings} / {ceilings}"
            assert_quotes(of_each, [card[name].ceiling for card in cards])


def test_the_figures_of_each_card(cards):
    for names, cells in zip(BY_CARD, rows_under("H100 SXM"), strict=True):
        for card, cell in zip(cards, cells, strict=True):
            assert_quotes(cell, [card[name].value for name in names])
