"""Tests labels, units and axes."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from microbench import GiB, MicrobenchError, geometric
from microbench.core.labels import parse_label
from microbench.core.units import format_bytes, format_number, parse_count, unit_of
from microbench.runner.request import Request
from tests.doubles import device


def test_each_product_has_a_distinct_label():
    labels = {
        "NVIDIA H100 80GB HBM3": "h100",
        "NVIDIA H200": "h200",
        "NVIDIA H200 NVL": "h200-nvl",
        "NVIDIA H100 PCIe": "h100-pcie",
        "NVIDIA H100": "h100-94gib",
        "NVIDIA H100 80GB HBM3 MIG 1g.10gb": "h100-80gb-hbm3-mig-1g-10gb",
        "NVIDIA GeForce RTX 4090": "rtx-4090",
        "NVIDIA A100-SXM4-80GB": "a100-sxm4-80gb",
    }
    assert {name: device(name, memory_bytes=94 * GiB).label for name in labels} == labels


@given(st.text(max_size=60))
def test_any_card_name_gives_a_label_that_is_safe_as_a_folder(name):
    assert parse_label(device(name).label) == device(name).label


@pytest.mark.parametrize("text", ["../h100", "/tmp/x", "h100/runs", ".", "", "h100; ls", "-h", "compare", "a\nb"])
def test_a_path_or_a_report_folder_is_refused_as_a_label(text):
    with pytest.raises(MicrobenchError, match="not a GPU label"):
        parse_label(text)


@given(st.integers(1, 999), st.sampled_from([1, 2**10, 2**20, 2**30]))
def test_sizes_read_back_as_they_are_printed(count, scale):
    assert parse_count(format_bytes(count * scale).removesuffix(" B")) == count * scale


@given(st.floats(1e-4, 1e9))
def test_a_printed_number_keeps_four_digits(value):
    assert float(format_number(value)) == pytest.approx(value, rel=5.1e-4)


def test_a_name_must_end_in_a_unit():
    assert unit_of("a.read_bytes_per_cycle_per_sm").symbol == "B/cycle/SM"
    with pytest.raises(MicrobenchError, match="does not end in a unit"):
        unit_of("latency.l1")


@given(st.integers(1, 1000), st.integers(2, 10**6))
def test_a_geometric_axis_rises_from_its_first_value_to_its_last(first, factor):
    values = geometric(first * 128, first * factor * 128, multiple_of=128)
    assert (values[0], values[-1]) == (first * 128, first * factor * 128)
    assert values == sorted(set(values))
    assert all(value % 128 == 0 for value in values)


def test_overrides_replace_an_axis_in_every_grid_once(catalog):
    request = Request.checked(catalog, ["Latency.Chase"], axes={"footprint_bytes": ["4KiB", 4096, 1e6]})
    points = request.probe_files[0].probe.points(device(), "full", request.overrides)
    assert [tuple(point.values()) for point in points] == [
        (order, size) for order in ("random", "sequential") for size in (4096, 1_000_000)
    ]


@pytest.mark.parametrize("value", [0, -4096, 1.5, True, None, "4KB", "many", float("nan"), []])
def test_an_axis_refuses_values_of_the_wrong_kind(catalog, value):
    with pytest.raises(MicrobenchError, match=r"^footprint_bytes (takes|has no)"):
        Request.checked(catalog, ["latency.chase"], axes={"footprint_bytes": value})
