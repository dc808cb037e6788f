"""Tests what an explanation shows: its summary, its page, its pictures of accesses and its plain data."""

import base64
import functools
import json
import re

import msgspec
import numpy as np
import pytest
from bs4 import BeautifulSoup

import microbench
from microbench import MicrobenchError
from microbench.kernels import capture
from microbench.kernels.explanation import Explanation
from microbench.kernels.views import facts, requests, words
from microbench.kernels.views.roofline_chart import roofline_chart
from tests.browser import PHONE, browser, visiting  # noqa: F401
from tests.kernels.small_kernels import (
    CONFLICTING,
    NAIVE,
    PADDED,
    PYTORCH_NAME,
    RACING,
    SIZE,
    as_if_captured,
    mixed_call,
    not_captured,
    transpose,
)

PATTERNS = """\
__global__ void patterns(float4* out, const char* bytes, int* counts) {
    __shared__ float4 wide[256]; __shared__ int bins[64];
    int t = threadIdx.x;
    for (int i = t; i < 256; i += 32) wide[i] = make_float4(t, t, t, i);
    bins[t] = bins[t + 32] = 0; __syncthreads();
    out[t] = wide[2 * t];
    out[t + 32] = wide[t / 2];
    ((float2*)out)[t + 128] = ((float2*)wide)[16 * (t % 4)];
    if (t < 8) counts[t] = bins[32 * (t % 2)];
    counts[t + 32] = bytes[3 * t];
    counts[t + 64] = atomicAdd(&bins[t % 4], t);
    unsigned a, b; asm volatile("ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%0, %1}, [%2];" : "=r"(a), "=r"(b)
        : "r"((unsigned)__cvta_generic_to_shared(&wide[t / 2 * 8])));
    counts[t + 96] = a + b;
}"""


@functools.cache
def patterns():
    arguments = np.zeros(512, np.float32).view("V16"), np.zeros(96, np.int8), np.zeros(128, np.int32)
    return microbench.explain(PATTERNS, "patterns", 1, 32, arguments, gpu="h200")


def printed(report):
    """Return the text after each label of a terminal summary."""
    return {line[:16].strip(): line[16:] for line in reversed(repr(report).splitlines())}


def page_of(report):
    return BeautifulSoup(report._repr_html_(), "html.parser")


def test_the_summary_fits_one_screen_and_has_the_counts_and_the_advice():
    report = transpose(NAIVE)
    shown = printed(report)
    assert len(repr(report).splitlines()) <= 24
    assert "loads 4 (ideal 4), stores 32 (ideal 4)" in shown["Global memory"]
    assert re.search(r"L1 36 MiB.*estimated from an empty cache.*DRAM 8 MiB", shown["Bytes"])
    assert shown["FLOPs"] == "1.05 M FP32"
    assert "2 blocks per SM, limited by threads" in shown["Occupancy"]
    assert "Line 4 stores 32 sectors" in shown["Advice"]
    assert not shown.keys() & {"Time", "Output", "Problem"}
    assert "\x1b" not in repr(report)


def test_only_a_kernel_with_no_advice_and_no_problem_is_called_good():
    assert printed(transpose(PADDED))["Advice"] == words.NO_ADVICE
    racing = transpose(RACING)
    assert re.match(r"Problem .*race.*__syncthreads", repr(racing).splitlines()[1])
    assert words.NO_ADVICE not in repr(racing) + racing._repr_html_()


def test_a_kernel_that_is_not_explained_shows_its_reason_and_no_zeros():
    report = Explanation([not_captured("gemm", "It runs HGMMA.")])
    assert list(printed(report))[:2] == ["Measured time", "Not explained"]
    assert [cell.text for cell in page_of(report).select(".facts th")] == ["Measured time"]
    assert report.to_dict()["kernels"][0]["instructions"] == []
    with pytest.raises(MicrobenchError, match=r"not explained.*HGMMA"):
        report.access()


def test_a_kernel_that_stops_at_an_assertion_still_lists_its_code():
    report = microbench.explain("__global__ void stops() { assert(threadIdx.x); }", "stops", 1, 32, gpu="h200")
    page = page_of(report)
    assert "assertion" in printed(report)["Not explained"]
    assert "Instructions" not in printed(report)
    assert "assert(threadIdx.x)" in page.select_one(".listing").text
    assert "%" not in page.select_one(".listing").text


def test_an_interval_is_shown_only_if_blocks_differ():
    summary = transpose(NAIVE).summary
    assert " to " not in dict(facts.facts(summary))["Instructions"]
    spread = {"instructions": 2_000_000, "instructions_low": 1_900_000, "instructions_high": 2_100_000}
    assert "(1.9 M to 2.1 M)" in dict(facts.facts(summary | spread))["Instructions"]


@pytest.mark.parametrize(
    ("count", "text"), [(0, "0"), (99_999, "99,999"), (999_999, "1 M"), (17_179_869_184, "17.2 G")]
)
def test_counts_are_short(count, text):
    assert words.count_text(count) == text


def test_a_measured_kernel_is_a_point_on_the_roofline_and_any_other_is_an_intensity():
    measured = as_if_captured(NAIVE, 50.0)
    shown = printed(Explanation([measured]))
    assert "50.00 µs" in shown["Measured time"]
    assert f"{measured.summary['roofline_percent']:.0f} % of the DRAM roof" in shown["Roofline"]
    assert "bit for bit" in shown["Output"]
    point, _ = roofline_chart(measured).figure.axes[0].lines
    assert point.get_xydata().tolist() == [pytest.approx([1 / 4, SIZE**2 / 50e6])]
    assert "Intensity only" in roofline_chart(transpose(NAIVE).reports[0]).description
    assert roofline_chart(transpose(PADDED).reports[0]) is None  # it does no arithmetic


def test_several_kernels_get_a_row_each_and_the_longest_ones_advice_comes_first():
    text = repr(mixed_call())
    rows = [re.split(r"\s{2,}", line) for line in text.splitlines()[2:7]]
    assert "5 kernels on h200, 4 explained, 125.0 µs" in text
    assert rows[0][1] == "CUDAFunctor_add in vectorized_elementwise"
    assert rows[1][1] == CONFLICTING
    assert rows[2][2:] == ["7.000", "-", "-", "-", "-", "-", "not explained"]
    assert [row[-1] for row in rows[3:]] == ["uncoalesced", "problem: race"]
    assert re.findall(r"Advice +(#\d)", text) == ["#3", "#1"]
    assert re.search(r"Not explained +#2 .*CUDA graph", text)
    assert "\x1b" not in text


def test_the_page_sets_each_line_beside_its_sass_and_shades_the_costliest_most():
    page = page_of(transpose(NAIVE))
    (darkest,) = page.select('.passage:has(.line[style="--shade: 1.0"])')
    assert "out[column * n + row]" in darkest.select_one(".line").text
    assert re.search(r"STG.*32 sectors \(ideal 4\)", darkest.select_one('.instruction[style="--shade: 1.0"]').text)
    access, roofline = page.select("img")
    assert "Line 4: STG" in access["alt"]
    assert "Intensity only" in base64.b64decode(roofline["src"].partition(",")[2]).decode()
    assert page_of(transpose(PADDED)).select("img") == []


def test_a_kernel_without_line_information_is_shown_by_address(tmp_path):
    path = transpose(NAIVE).save(tmp_path / "naive.zip")
    (saved,), device = capture.load(path)
    code = saved.record.code.instructions
    code[:] = [msgspec.structs.replace(line, line=None, source="") for line in code]
    report = microbench.explain(capture.save(path, [saved], device))
    assert re.search(r"0x0\w\w0 .*32 sectors.*STG", repr(report))
    assert len(page_of(report).select(".passage:not(.head) .instruction")) == len(code)
    with pytest.raises(MicrobenchError, match=r"no line information.*address=.*0x00"):
        report.access(4)


def test_the_page_of_a_long_call_stays_light_and_says_a_repeated_message_once():
    report = Explanation([as_if_captured(NAIVE, 50.0), not_captured(PYTORCH_NAME, "It is too late.")] * 50)
    page = page_of(report)
    assert len(report._repr_html_()) < 250_000
    assert len(page.select_one("table").select("tbody tr")) == 100
    assert page.text.count("It is too late.") == repr(report).count("It is too late.") == 1


@pytest.mark.slow
def test_the_page_of_a_long_kernel_stays_light():
    steps = "".join(f"for (int i = 0; i < 20; ++i) v = v * v + {step}.5f;\n" for step in range(500))
    source = f"__global__ void chain(float* x) {{ float v = x[threadIdx.x];\n{steps} x[threadIdx.x] = v; }}"
    report = microbench.explain(source, "chain", 1, 32, (np.zeros(32, np.float32),), gpu="h200")
    assert len(report.instructions) > 10_000
    assert len(report._repr_html_()) < 250_000
    assert re.search(r"(?s)more, with \d+ FFMA.*\.instructions has them all", page_of(report).text)


def test_in_a_browser_users_text_stays_text_and_nothing_is_fetched(browser, tmp_path):  # noqa: F811
    (tmp_path / "page.html").write_text(
        f'<meta charset="utf-8">{transpose(NAIVE)._repr_html_()}{mixed_call()._repr_html_()}', encoding="utf-8"
    )
    with visiting(browser, tmp_path / "page.html", PHONE) as visit:
        text = visit.page.inner_text("body")
        assert "<script>alert(1)</script>" in text
        assert "<img src=x" in text
        assert (visit.errors, visit.requests, visit.overflow()) == ([], [], 0)


@pytest.mark.parametrize(
    ("kernel", "line", "expected"),
    [
        (NAIVE, None, "32 sectors in 32 cache lines, where 4 would do. It uses 128 of 1,024 bytes"),
        (NAIVE, 3, "4 sectors in 1 cache line, which is ideal. It uses 128 of 128 bytes"),
        (CONFLICTING, None, "32 wavefronts, where 1 would do. It uses 128 of 4,096 bytes"),
        (PADDED, 11, "1 wavefront, which is ideal"),
    ],
)
def test_an_access_is_drawn_with_its_used_and_moved_bytes(kernel, line, expected):
    assert expected in transpose(kernel).access(line).description


def test_the_picture_puts_each_lane_in_its_bank_and_can_be_saved(tmp_path):
    def banks(kernel):
        texts = transpose(kernel).access(11).figure.axes[0].texts
        return {int(text.get_text()): (text.get_position()[0] // 4, text.get_position()[1]) for text in texts}

    conflicting, padded = banks(CONFLICTING), banks(PADDED)
    assert conflicting == {lane: (conflicting[0][0], lane) for lane in range(32)}
    assert padded == {lane: ((padded[0][0] + lane) % 32, 0) for lane in range(32)}
    chart = transpose(PADDED).access()
    chart.figure.savefig(tmp_path / "access.png")
    assert (tmp_path / "access.png").read_bytes().startswith(b"\x89PNG")
    assert chart._repr_svg_()[1]["alt"] == chart.description


def test_the_rows_of_every_picture_are_what_the_emulator_counted():
    (report,) = patterns().reports
    addresses = {16 * index for index, _ in report.emulation.counts.examples}
    drawn = [requests.choose(report, None, address) for address in addresses]
    for request in drawn:
        sectors = {address // 32 for row in request.rows for address in row.values()}
        assert len(request.rows if request.is_shared else sectors) == request.cost, request.opcode
    shared = {(request.opcode.split(".")[0], request.width, request.cost) for request in drawn if request.is_shared}
    assert shared >= {("LDS", 16, 8), ("LDS", 16, 2), ("LDS", 8, 8), ("LDS", 4, 2), ("ATOMS", 4, 8), ("LDSM", 16, 8)}
    assert "It uses 32 of 96 bytes" in patterns().access(10).description


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"line": 2}, "Line 2 accesses no.*lines have accesses: 3, 4"),
        ({"address": 1}, "0x0001.*3, 4.*addresses are: 0x00"),
        ({"line": "4"}, "whole number"),
        ({"line": 4, "address": 16}, "only one"),
    ],
)
def test_a_wrong_choice_of_access_names_the_right_ones(arguments, message):
    with pytest.raises(MicrobenchError, match=message):
        transpose(NAIVE).access(**arguments)


def test_an_access_needs_one_kernel():
    with pytest.raises(MicrobenchError, match=r"5 kernels.*kernels\[0\]"):
        mixed_call().access()
    assert "32 wavefronts" in mixed_call().kernels[1].access().description


def test_plain_data_survives_json_and_a_missing_number_is_none():
    data = mixed_call().to_dict()
    assert json.loads(json.dumps(data, allow_nan=False)) == data
    assert (data["summary"]["kernels"], "instructions" in data["summary"]) == (5, False)
    naive, racing = data["kernels"][3:]
    assert [(advice["kind"], advice["line"]) for advice in naive["advice"]] == [("uncoalesced", 4)]
    per_request = {row["line"]: row["sectors_per_request"] for row in naive["lines"]}
    assert (per_request[2], per_request[3], per_request[4]) == (None, 4, 32)
    assert sum(row["instructions"] for row in naive["instructions"]) == naive["summary"]["instructions"]
    assert racing["problems"][0]["kind"] == "race"
