"""What must hold for every built-in probe, with no GPU."""

import ast
import re
import subprocess
import sys

import pandas as pd
import pytest

from microbench import GiB, MiB, ceilings
from microbench.catalog.contracts import check_contracts
from microbench.catalog.discovery import bundled
from microbench.catalog.published import published_figures
from microbench.core.device import planning_device
from microbench.gpu.card import SUPPORT
from microbench.report.reference import possible_findings
from microbench.toolchain.binary import build
from tests import command
from tests.conftest import ROOT, write_manual_example
from tests.doubles import device

ARCHITECTURES = (75, 80, 86, 89, 90, 100, 120)
CORE_ANYWHERE = {"core.instructions", "core.instruction_cache", "core.instruction_loop", "core.divergence"}


def claimed(catalog, target):
    return [entry for entry in catalog.entries.values() if not entry.probe.lacks(target)]


@pytest.mark.parametrize("arch", ARCHITECTURES)
def test_every_point_compiles_and_keeps_its_contract(catalog, arch):
    checked = list(check_contracts(catalog.select(), arch))
    assert [(item.probe, item.point, item.proof.reason) for item in checked if item.proof.outcome == "failed"] == []
    passed = {item.probe for item in checked if item.proof.outcome == "passed"}
    only_cublas = {"tensor.cublas", "tensor.gemm", "tensor.gemm_model", "tensor.gemm_power"}
    only_the_driver = {"unified.allocation", "unified.blocking", "unified.streams"}
    assert passed == {entry.id for entry in claimed(catalog, planning_device(arch))} - only_cublas - only_the_driver
    assert "gate" in build(SUPPORT, arch).symbols


def test_an_unknown_future_gpu_gets_scaled_sweeps_and_borrows_no_ceiling(catalog):
    future = device("NVIDIA Z900", arch=150, l2_bytes=256 * MiB, memory_bytes=512 * GiB)
    left_out = set(catalog.entries) - {entry.id for entry in claimed(catalog, future)}
    hoppers_core = {entry.id for entry in catalog.select(["core.*"])} - CORE_ANYWHERE
    assert left_out == {"tensor.wgmma", "tensor.wgmma_forms", "bandwidth.tma_multicast", *hoppers_core}
    assert max(point.footprint_bytes for point in catalog.entries["latency.chase"].probe.points(future)) == GiB
    assert min(point.array_bytes for point in catalog.entries["bandwidth.dram"].probe.points(future)) == 10 * GiB
    samples = pd.DataFrame({"clock_mhz": [2000.0]})
    limits = (ceilings.tensor_16bit_tflops, ceilings.dram_pin_rate, ceilings.host_link_rate)
    for ceiling in (*limits, ceilings.l1_gbps, ceilings.fp32_tflops):
        assert ceiling(samples, future).value is None


def test_a_feature_that_the_card_lacks_is_skipped_by_name(catalog):
    lacking = {probe: entry.probe.lacks(planning_device(75)) for probe, entry in catalog.entries.items()}
    assert lacking["latency.tma"] == "TMA needs sm_90; this is sm_75"
    assert lacking["bandwidth.async_copy"] == "cp.async needs sm_80; this is sm_75"
    assert "distributed shared memory" in lacking["bandwidth.histogram"]
    assert lacking["latency.chip_map"] is None


def test_with_no_samples_every_analysis_names_its_findings_and_gives_no_figure(catalog):
    findings = [finding for entry in catalog.entries.values() for finding in possible_findings(entry)]
    assert len({finding.name for finding in findings}) == len(findings) > 0
    assert all(finding.value is None and finding.reason and finding.title for finding in findings)


def test_notebooks_and_published_figures_name_real_findings(catalog):
    names = {finding.name for entry in catalog.entries.values() for finding in possible_findings(entry)}
    used = {figure.finding for figure in published_figures(catalog)}
    for notebook in bundled("notebooks").glob("*.ipynb"):
        text = notebook.read_text()
        fields = re.findall(r"\{([\w.]+)(?:/([\w.]+))?(?::\w+)?\}", text)
        fields += [re.findall(r"\w+", call) for call in re.findall(r"side_by_side\((.*)\)", text)]
        used |= {name if "." in name else f"{notebook.stem}.{name}" for field in fields for name in field if name}
    assert len(used) > 30
    assert used <= names


def test_probes_import_only_public_names_and_their_familys_helpers():
    for path in bundled("probes").glob("*/*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.level:
                assert (node.level, node.module[0]) == (1, "_"), path
            elif isinstance(node, ast.ImportFrom | ast.Import):
                modules = [node.module] if isinstance(node, ast.ImportFrom) else [alias.name for alias in node.names]
                assert not any(module.startswith(("microbench.", "probes", "numba")) for module in modules), path


def test_the_library_never_names_a_probe(catalog):
    sources = "".join(path.read_text() for path in (ROOT / "microbench").rglob("*.py"))
    assert [probe for probe in catalog.entries if re.search(rf"{re.escape(probe)}\b", sources)] == []


def test_no_public_name_and_no_probe_loads_a_cuda_library():
    program = """
import sys, microbench
from microbench.catalog.discovery import Catalog
[getattr(microbench, name) for name in microbench.__all__], Catalog()
print([name for name in ("cupy", "numba", "cuda.bindings", "pynvml") if name in sys.modules])
"""
    assert subprocess.check_output([sys.executable, "-c", program], cwd=ROOT, text=True).strip() == "[]"


def test_the_manuals_example_keeps_its_contract_until_its_sink_is_removed(tmp_path):
    kernel = write_manual_example(tmp_path)
    kept = command.microbench("check", "core.fadd", "--probe-folder", tmp_path, "--sass")
    assert (kept.returncode, kept.stdout.count("passed")) == (0, 3)
    assert "FADD R" in kept.stdout
    kernel.write_text(kernel.read_text().replace("*sum = running;", ""))
    broken = command.microbench("check", "core.fadd", "--probe-folder", tmp_path)
    assert broken.returncode == 1
    assert "expected 64 FADD in the timed region, found 0" in broken.stdout
