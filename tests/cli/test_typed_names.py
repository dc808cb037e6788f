"""Names and paths are accepted as people type them, and shared pages reveal none of their folders."""

import dataclasses
import shutil

import pytest

import microbench
from microbench import MicrobenchError
from microbench.core.labels import parse_label
from microbench.store.folder import Store
from tests import command
from tests.comparison.stores import small_store

PROBES = ["latency.fences", "tensor.mma_forms"]


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return small_store(tmp_path_factory.mktemp("home") / "reports", PROBES)


@pytest.mark.parametrize(
    ("typed", "label"),
    [
        ("NVIDIA H100 80GB HBM3", "h100"),
        ("H100 SXM", "h100"),
        (" h100-sxm5 ", "h100"),
        ("NVIDIA H200", "h200"),
        ("H100_PCIe", "h100-pcie"),
        ("H100 NVL", "h100-nvl"),
        ("rtx4090", "rtx-4090"),
        ("NVIDIA GeForce RTX 3080 Ti", "rtx-3080-ti"),
        ("rtx3080ti", "rtx-3080-ti"),
        ("T4", "tesla-t4"),
        ("H100 SXM5 80GB", "h100-sxm5-80gb"),
    ],
)
def test_any_spelling_of_a_card_gives_its_label(typed, label):
    assert parse_label(typed, ["tesla-t4", "rtx-3080-ti", "h100-sxm5-80gb", "h100"]) == label


def test_identical_cards_in_one_node_are_not_ambiguous():
    assert parse_label("T4", ["tesla-t4"] * 4) == "tesla-t4"


@pytest.mark.parametrize(("name", "typed"), [("Tesla T4", "T4"), ("NVIDIA H100 PCIe", "h100pcie")])
def test_a_stored_card_is_found_without_its_brand_or_hyphens(store, tmp_path, name, typed):
    result = store.results("h100")[0].load()
    device = dataclasses.replace(result.device, name=name)
    run = dataclasses.replace(result.run, device=device)
    Store(tmp_path).save(dataclasses.replace(result, run=run))
    assert microbench.load(typed, store=tmp_path).device.name == name


@pytest.mark.parametrize("names", [["RTX 4090", "h100"], ["H100 SXM RTX 4090"], ["NVIDIA H100 80GB HBM3, rtx4090"]])
def test_the_words_of_a_cards_name_stay_together_in_a_comparison(store, names):
    cards = set(microbench.compare(*names, store=store.root).findings["gpu"])
    assert "h100" in cards
    assert all("4090" in card for card in cards - {"h100"})


def test_an_unknown_card_is_named_whole(store):
    with pytest.raises(MicrobenchError, match="rtx-9999"):
        microbench.compare("h100 RTX 9999", store=store.root)


def test_a_tilde_is_the_home_folder(store, monkeypatch):
    monkeypatch.setenv("HOME", str(store.root.parent))
    assert command.microbench("new", "mine.first", "--probe-folder=~/probes").returncode == 0
    assert microbench.load("h100", store="~/reports", probe_folders="~/probes").ok
    assert "mine.first" in command.microbench("list", "--store=~/reports", "--probe-folder=~/probes").stdout
    assert command.microbench("reference", "~/pages").returncode == 0
    assert (store.root.parent / "pages" / "README.md").exists()


def test_letter_case_does_not_matter_and_a_probe_without_a_table_says_so(store):
    results = microbench.load("h100", store=store.root)
    assert len(results.table("Tensor.MMA_Forms")) > 50
    assert results["Latency.Fence_GPU_cycles"].value == results["latency.fence_gpu_cycles"].value
    assert command.microbench("table", "H100", "Tensor.MMA_Forms", "--store", store.root).returncode == 0
    with pytest.raises(MicrobenchError, match=r"latency\.fences has no table.*tensor\.mma_forms"):
        results.table("latency.fences")


@pytest.mark.parametrize("name", ["list", "doctor"])
def test_a_store_that_does_not_exist_is_an_error(tmp_path, name):
    done = command.microbench(name, "--store", tmp_path / "nope")
    assert (done.returncode, "nope" in done.stdout + done.stderr) == (1, True)


def test_an_ascii_terminal_gets_no_traceback(store):
    done = command.in_subprocess("findings", "h100", "--store", store.root, env={"PYTHONIOENCODING": "ascii"})
    assert (done.returncode, "latency.fence_gpu_cycles" in done.stdout) == (0, True)


@pytest.mark.slow
def test_a_page_holds_no_folder_of_the_users_but_the_last_name(tmp_path):
    store = small_store(tmp_path / "scratch" / "reports", PROBES[:1])
    (probes := tmp_path / "home" / "jane.doe" / "myprobes").mkdir(parents=True)
    (probes / "published.csv").write_text("finding,card,value,method,source\nlatency.fence_gpu_cycles,X1,9,m,A paper\n")
    for arguments in (["compare", "h100", "x1"], ["report", "h100", "--measure", "no"]):
        done = command.microbench(*arguments, "--store", store.root, "--probe-folder", probes)
        assert done.returncode == 0, done.stderr
    shutil.rmtree(store.root / "h100" / "runs")
    pages = {path: path.read_text() for path in store.root.rglob("*") if path.suffix in (".html", ".ipynb", ".md")}
    assert "A paper" in pages[store.root / "compare" / "index.html"]
    assert [path for path, text in pages.items() if "jane.doe" in text or str(tmp_path) in text] == []
