"""Findings are found by the words that people use, from the command line and from Python."""

import fnmatch
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import microbench
from microbench.catalog import search
from microbench.catalog.discovery import Catalog
from microbench.catalog.finding_names import possible_findings
from microbench.cli.findings import findings
from microbench.core.finding import Finding
from tests import command

BEST_ANSWERS = {
    "HBM": "bandwidth.dram_read_gbps",
    "memory bandwidth": "bandwidth.dram_read_gbps",
    "bandwidth of the memory": "bandwidth.dram_read_gbps",
    "What is the latency of global memory?": "latency.dram_cycles",
    "shared memory bandwidth": "bandwidth.shared_read_gbps",
    "L2 cache size": "latency.l2_size_bytes",
    "L2 latency": "latency.l2_cycles",
    "tensor cores": "tensor.wgmma_bf16_sustained_tflops",
    "throughput": "tensor.wgmma_bf16_sustained_tflops",
    "fp8 TFLOP/s": "tensor.wgmma_fp8_sustained_tflops",
    "mma.sync throughput": "tensor.mma_bf16_tflops",
    "double precision": "core.dfma_results_per_cycle_per_sm",
    "launch overhead": "launch.native_us",
    "Numba launch overhead": "launch.numba_us",
    "launch latency": "launch.round_trip_us",
    "CUDA graphs": "launch.graph_node_us",
    "PCIe bandwidth": "unified.pinned_h2d_gbps",
    "host to device": "unified.pinned_h2d_gbps",
    "device-to-host": "unified.pinned_d2h_gbps",
    "__syncthreads()": "latency.barrier_block_cycles",
    "cp.async": "bandwidth.async_tile8_blocks1_ratio",
    "cudaDeviceSynchronize": "launch.wait_context_sync_us",
    "DGEMM": "tensor.gemm_fp64_tflops",
    "pinned vs pageable": "unified.pinned_h2d_gbps",
    "bank conflicts": "bandwidth.shared_conflict_cycles",
    "memory bandw": "bandwidth.dram_read_gbps",
    " Latency.L2_ns ": "latency.l2_ns",
}


@pytest.fixture(scope="module")
def results():
    return microbench.load("h100@shipped")


def printed(*arguments):
    done = command.microbench("findings", "h100@shipped", *arguments, "--format", "json")
    assert done.returncode == 0, done.stderr
    return [record["name"] for record in json.loads(done.stdout)]


@pytest.mark.parametrize(("words", "best"), BEST_ANSWERS.items())
def test_the_best_answer_comes_first(results, words, best):
    assert results.search(words)["name"][0] == best


def test_a_search_leaves_out_what_only_sounds_alike(results):
    assert set(results.search("L2 latency")["unit"]) == {"cycles", "ns"}
    assert not results.search("TMA")["name"].str.contains("stmatrix").any()
    assert results.search("NVLink").empty
    assert list(results.search("NVLink").columns) == list(results.findings.columns)


def test_a_word_of_a_method_is_found_if_nothing_else_is(results):
    assert results.search("bootstrap")["method"].str.contains("bootstrap").value_counts().keys().tolist() == [True]


def test_every_pattern_of_the_vocabulary_matches_a_finding(results):
    unrecorded = [file for probe, file in Catalog().probe_files.items() if probe not in results.recording.analyzed]
    names = [*results.findings["name"], *(finding.name for file in unrecorded for finding in possible_findings(file))]
    patterns = {pattern for topic in search.vocabulary(Catalog()) for pattern in topic.best + topic.findings}
    assert len(patterns) > 100
    assert [pattern for pattern in patterns if not fnmatch.filter(names, pattern)] == []


def test_a_finding_with_a_value_comes_before_a_better_one_without():
    topics = [search.Topic(["hbm"], ["demo.best_gbps"], ["demo.*"])]
    withheld, other = Finding("demo.best_gbps", status="failed", reason="wrong"), Finding("demo.other_gbps", 1, 1, 1)
    assert search.search([withheld, other], "HBM", topics) == [other, withheld]


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.text(max_size=30))
def test_any_title_finds_its_finding_or_has_no_word(title):
    finding = Finding("demo.mine_gbps", 1, 1, 1, title=title)
    try:
        assert search.search([finding], title, []) == [finding]
    except microbench.MicrobenchError as error:
        assert "no word" in str(error)  # noqa: PT017


def test_the_command_filters_by_pattern_words_and_headline_together(results):
    assert printed("--search", "memory bandwidth") == list(results.search("memory bandwidth")["name"])
    assert printed("--headline") == list(results.findings.query("headline")["name"])
    assert printed("Latency.Chase") == list(results.findings.query("probe == 'latency.chase'")["name"])
    assert printed("latency.l1_ns,latency.l2_?s") == ["latency.l1_ns", "latency.l2_ns"]
    assert printed("latency", "--search", "HBM", "--headline") == ["latency.dram_cycles"]


def test_a_filtered_table_has_titles_and_only_the_notes_that_concern_it():
    done = command.microbench("findings", "h100@shipped", "latency.l2_cycles")
    assert "L2 latency" in done.stdout
    assert "unified.kernels" not in done.stderr
    assert "unified.kernels" in command.microbench("findings", "h100@shipped", "unified.kernels").stderr


def test_a_terminal_gets_the_best_matches_in_80_columns(results, monkeypatch, capsys):
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    matches = list(results.search("tensor core")["name"])
    findings("h100@shipped", words="tensor core")
    lines = capsys.readouterr().out.splitlines()
    rows = [line for line in lines if line.startswith("tensor.")]
    assert [row.split()[0] for row in rows] == matches[:10]
    assert max(map(len, rows)) <= 80
    assert any("power_cap" in line for line in lines)
    assert f"of {len(matches)} matches" in lines[-1]


@pytest.mark.parametrize(
    ("arguments", "remedy"),
    [
        (["latency.l1_cycle"], "Did you mean 'latency.l1_cycles'"),
        (["hbm"], "--search"),
        (["--search", "launch", "overhead"], "quotes"),
        (["--search", "L2 latnecy"], "Did you mean 'latency'"),
        (["--search", "PCIe wgmma"], "Leave out a word"),
        (["--search", " "], "no word"),
        (["latency", "--search", "tflops"], "Leave out the pattern"),
        (["latency.tlb", "--headline"], "Leave out --headline"),
    ],
)
def test_a_search_that_finds_nothing_says_what_to_change(arguments, remedy):
    done = command.microbench("findings", "h100@shipped", *arguments)
    assert (done.returncode, done.stdout) == (1, "")
    assert remedy in done.stderr
    assert len(done.stderr) < 500


def test_a_probe_that_is_taken_for_a_finding_leads_to_its_findings(results):
    with pytest.raises(microbench.MicrobenchError, match=r"is a probe.*search\('latency.chase'\)"):
        results["Latency.chase"]
    assert "latency.l1_cycles" in set(results.search("latency.chase")["name"])


def test_list_leads_from_a_finding_to_its_probe_and_method(results):
    finding = results["latency.l2_cycles"]
    done = command.microbench("list", "Latency.L2_cycles")
    for expected in (finding.method, f"{finding.value:.1f} cycles", Catalog().probe_files["latency.chase"].method):
        assert expected in done.stdout
    assert "Did you mean 'latency.l2_cycles'" in command.microbench("list", "latency.l2_cyles").stderr


def test_list_knows_a_finding_that_is_not_recorded(lab):
    lab.add("mine")
    lab.store.root.mkdir(exist_ok=True)
    done = command.microbench("list", "latency.tlb_reach_bytes", *lab.options)
    assert "What is the TLB reach" in done.stdout


def test_a_probe_folder_adds_its_own_words_and_a_misspelt_finding_is_refused(lab):
    lab.add("mine")
    assert command.microbench("run", "demo", *lab.options, double=True).returncode == 0
    table = lab.probes / "vocabulary.csv"
    table.write_text("words,findings\nzippiness; pep,demo.mine_*\n")
    results = microbench.load("test-card", store=lab.store.root, probe_folders=lab.probes)
    assert [list(results.search(words)["name"]) for words in ("PEP", "demo throughput")] == [["demo.mine_gbps"]] * 2
    table.write_text("words,findings\npep,demo.mien_gbps\n")
    with pytest.raises(microbench.MicrobenchError, match=r"vocabulary\.csv.*line 2.*demo\.mine_gbps"):
        results.search("pep")
