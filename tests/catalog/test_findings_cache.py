"""Findings come from the cache when possible, but never after one of their inputs has changed."""

import dataclasses
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pandas as pd
import pytest

import microbench
from microbench import MicrobenchError
from microbench.catalog import findings_cache
from microbench.catalog.recording import Recording
from tests import command
from tests.checkouts import Checkout
from tests.conftest import RECORDED, ROOT, Lab

# Each analysis adds a line to a file outside the probe folder.
COUNTED = """
def counted(samples, device):
    with open(os.environ["ANALYSES"], "a") as log:
        print(__name__.rpartition(".")[2], file=log)
    return analyze(samples, device)

PROBE ="""
SCALED = "derive=lambda samples, device, used: samples.assign(rate_gbps=samples['rate_gbps'] * {})"


class CountingLab(Lab):
    def add(self, name, options=""):
        super().add(name, options=f"analyze=counted, {options}")
        self.edit(f"{name}.py", "PROBE =", COUNTED)

    def edit(self, name, old, new):
        text = (path := self.probes / "demo" / name).read_text()
        assert old in text
        path.write_text(text.replace(old, new))

    def load(self):
        """Return the findings' values, and the probes that had to be analysed to get them."""
        (log := self.folder / "analyses").write_text("")
        findings = microbench.load("test-card", **self.locations).recording.findings
        return [finding.value for finding in findings], sorted(log.read_text().split())


@pytest.fixture(scope="module")
def measured(tmp_path_factory):
    lab = Lab(tmp_path_factory.mktemp("measured"))
    for name in ("base", "model"):
        lab.add(name)
    assert command.microbench("run", "demo", *lab.options, double=True).returncode == 0
    return lab


@pytest.fixture
def lab(measured, tmp_path, monkeypatch):
    """Return a lab with two recorded probes, where `model` multiplies its samples by the finding of `base`."""
    lab = CountingLab(tmp_path / "lab")
    shutil.copytree(measured.store.root, lab.store.root)
    lab.add("base")
    lab.add("model", "uses={'demo.base': ['*']}, " + SCALED.format("used['demo.base_gbps'].value"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("ANALYSES", str(lab.folder / "analyses"))
    assert lab.load() == ([100, 10_000], ["base", "model"])
    return lab


def test_a_second_load_analyses_nothing_even_if_the_store_has_moved(lab):
    assert lab.load() == ([100, 10_000], [])
    lab.store.root = lab.store.root.rename(lab.folder / "moved")
    assert lab.load() == ([100, 10_000], [])


def test_a_new_result_recomputes_its_findings_and_those_that_use_them(lab):
    def measure_again(probe):
        result = lab.store.current("test-card")[probe].load()
        samples = result.samples.assign(rate_gbps=2 * result.samples["rate_gbps"])
        lab.store.save(dataclasses.replace(result, samples=samples, started="2999-01-01T00:00:00+00:00"))

    measure_again("demo.model")
    assert lab.load() == ([100, 20_000], ["model"])
    measure_again("demo.base")
    assert lab.load() == ([200, 40_000], ["base", "model"])


def test_an_edit_to_an_analysis_its_helper_or_its_data_is_never_served_from_the_cache(lab):
    lab.edit("base.py", "size_bytes=1)", "size_bytes=2)")
    assert lab.load()[0] == [200, 20_000]
    (helper := lab.probes / "demo" / "_factor.py").write_text("FACTOR = 3")
    lab.add("base", SCALED.format("FACTOR"))
    lab.edit("base.py", "import os,", "from ._factor import FACTOR\nimport os,")
    assert lab.load()[0] == [300, 30_000]
    (data := lab.probes / "data" / "deep").mkdir(parents=True)
    helper.write_text(f"import pathlib\nFACTOR = int(pathlib.Path({str(data)!r}, 'factor.txt').read_text())")
    for factor in (4, 5):
        (data / "factor.txt").write_text(str(factor))
        assert lab.load()[0] == [100 * factor, 10_000 * factor]


@pytest.mark.slow
def test_an_edit_to_a_module_that_a_probe_imports_invalidates_the_cache(lab, tmp_path):
    (tmp_path / "mylib.py").write_text("def factor():\n    import constants\n    return constants.FACTOR")
    lab.add("base", SCALED.format("mylib.factor()"))
    lab.edit("base.py", "import os,", "import mylib, os,")
    for factor in (3, 4):
        (tmp_path / "constants.py").write_text(f"FACTOR = {factor}")
        elsewhere = {"PYTHONPATH": str(tmp_path), "PYTHONDONTWRITEBYTECODE": "1"}
        assert f"{factor}00.0" in command.in_subprocess("findings", "test-card", *lab.options, env=elsewhere).stdout


@pytest.mark.slow
def test_an_edit_to_the_library_or_a_built_in_probe_invalidates_the_cache_even_mid_process(tmp_path):
    checkout = Checkout(tmp_path, ["latency.dsm"])
    name, first = "latency.dsm_remote_cycles", checkout.findings()
    checkout.edit("probes/latency/dsm.py", "title=", 'title="Edited " + ')
    assert checkout.findings() != first
    # This process analyses with the old code, but the new code is on disk. It must not cache under the new key.
    edit = """import pathlib, microbench.catalog.analyzed
path = pathlib.Path("microbench/catalog/proofs.py")
path.write_text(path.read_text().replace("conditions=(*flags, *run_flags)", "conditions=('edited',)"))
"""
    assert "edited" not in checkout.run("findings", "h100", before=edit).stdout
    assert checkout.findings()[name]["conditions"] == ["edited"]


def test_damaged_samples_are_refused_though_their_findings_are_cached(lab):
    next(lab.store.root.rglob("samples.parquet")).write_bytes(b"")
    with pytest.raises(MicrobenchError, match=r"samples\.parquet is damaged"):
        lab.load()


@pytest.mark.parametrize(
    "damage",
    [
        lambda path, other: path.write_bytes(b""),
        lambda path, other: path.write_bytes(path.read_bytes().replace(b"100.0", b"900.0")[:-1] + b" "),
        lambda path, other: path.write_bytes(other),
        lambda path, other: path.unlink() or path.mkdir(),
    ],
    ids=["emptied", "edited", "another entry's bytes", "a folder in its place"],
)
def test_a_damaged_cache_costs_only_the_analysis(lab, damage):
    entries = {path: path.read_bytes() for path in findings_cache.folder().iterdir()}
    for path, other in zip(entries, [*list(entries.values())[1:], next(iter(entries.values()))], strict=True):
        damage(path, other)
    assert lab.load() == ([100, 10_000], ["base", "model"])


def test_a_cache_that_cannot_be_written_costs_only_the_analysis(lab, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(lab.folder / "analyses" / "under a file"))
    assert lab.load() == lab.load() == ([100, 10_000], ["base", "model"])


def test_a_user_with_no_home_gets_findings_and_no_folder_named_tilde(lab, monkeypatch):
    monkeypatch.chdir(lab.folder)
    for name in ("XDG_CACHE_HOME", "HOME"):
        monkeypatch.delenv(name)
    monkeypatch.setattr("pwd.getpwuid", lambda uid: {}[uid])
    assert lab.load()[0] == [100, 10_000]
    assert not (lab.folder / "~").exists()


def test_only_one_of_several_simultaneous_callers_computes(lab):
    computed = []

    def ask(_):
        return findings_cache.get_or_compute(
            "key", lambda: computed.append(1) or [7], findings_cache.JSON, lambda: True
        )

    with ThreadPoolExecutor(8) as pool:
        assert (list(pool.map(ask, range(8))), computed) == ([[7]] * 8, [1])


def test_pruning_keeps_what_was_used_last(lab):
    for path in findings_cache.folder().iterdir():
        os.utime(path, (0, 0))
    findings_cache.get_or_compute("unused", lambda: 1, findings_cache.JSON, lambda: True)
    os.utime(findings_cache.folder() / "unused", (1, 1))
    lab.load()
    used = {path for path in findings_cache.folder().iterdir() if path.stat().st_mtime > 1}
    findings_cache.prune(max_entries=len(used))
    assert set(findings_cache.folder().iterdir()) == used
    findings_cache.prune(max_bytes=0)
    assert not list(findings_cache.folder().iterdir())


@pytest.mark.parametrize("cells", [[1, 2.5], [Decimal("1.0"), Decimal("2.25")], [1, "a"], [(1,), (2,)], ["a", None]])
def test_a_table_comes_back_exactly_or_is_not_cached(lab, cells):
    table = pd.DataFrame({"odd": pd.Series(cells, dtype=object), "rate": [0.1, float("nan")]}).set_axis([5, 3])
    for _ in range(2):
        cached = findings_cache.get_or_compute("table", lambda: table, findings_cache.FRAME, lambda: True)
        pd.testing.assert_frame_equal(cached, table, check_exact=True)
        assert list(map(repr, cached["odd"])) == list(map(repr, cells))


@pytest.mark.slow
@pytest.mark.parametrize("gpu", RECORDED)
def test_a_cards_cached_findings_tables_and_samples_are_those_of_a_fresh_analysis(catalog, gpu, tmp_path, monkeypatch):
    # The usual cache may have been filled with more BLAS threads, which changes the last bits of a fit.
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))

    def read():
        return microbench.load(gpu, store=ROOT / "reports").recording

    def unmarked(finding):
        """Choosing among runs marks the findings of another card, after their analysis."""
        if not finding.other_card:
            return finding
        return dataclasses.replace(finding, other_card="", conditions=finding.conditions[:-1])

    fresh = Recording.of([analyzed.result for analyzed in read().analyzed.values()], catalog)
    for cached in (read(), read()):
        assert list(map(unmarked, cached.findings)) == list(fresh.findings)
        for probe, analyzed in cached.analyzed.items():
            pd.testing.assert_frame_equal(analyzed.samples, fresh.analyzed[probe].samples, check_exact=True)
            assert analyzed.table is None or analyzed.table.equals(fresh.analyzed[probe].table)
    assert any((tmp_path / "microbench" / "findings").iterdir())


def test_a_second_command_prints_the_same_bytes_and_imports_no_probe_and_no_slow_package(tmp_path):
    checkout = Checkout(tmp_path, ["core.pipes", "core.instructions", "unified.kernels"])
    loaded = "any('_probes_' in n or n in ('pandas', 'matplotlib', 'scipy.special', 'papermill') for n in sys.modules)"
    no_probes = f"import atexit, sys; atexit.register(lambda: print({loaded})); "
    first, second = (checkout.run("findings", "h100", before=no_probes) for _ in range(2))
    assert (first.stdout.removesuffix("True\n"), first.stderr) == (second.stdout.removesuffix("False\n"), second.stderr)
    searched = checkout.run("findings", "h100", "core", "--search", "single precision", "--headline", before=no_probes)
    assert "core.ffma_latency_cycles" in searched.stdout
    assert searched.stdout.endswith("False\n")
