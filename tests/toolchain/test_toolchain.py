"""Tests compiling, the cache and the contracts, with the real compiler and disassembler."""

import multiprocessing
import shutil
import types
from concurrent.futures import ProcessPoolExecutor
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from microbench import Cuda, MicrobenchError, Numba, SkipError, timed, whole
from microbench.core.device import planning_device
from microbench.toolchain import binary, cache, numba_backend, nvrtc, sass
from microbench.toolchain.sass import Instruction

CLOCK = "CS2R R2, SR_CLOCKLO"


@pytest.fixture
def cold_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache" / "microbench"


def proof_of(code, arch=90):
    ((kernel, contract),) = code.contracts.items()
    return binary.build(code, arch).verify(kernel, contract).proof


def edited(catalog, tmp_path, probe, old, new, **axes):
    """Return a built-in probe's code for one point, with one edit to a copy of its kernel."""
    probe_file = catalog.probe_files[probe]
    point = next(point for point in probe_file.probe.points(planning_device()) if axes.items() <= point.items())
    code = probe_file.code(point)
    assert proof_of(code).outcome == "passed"
    text = code.file.read_text()
    assert text.count(old) == 1
    shutil.copytree(code.file.parent, tmp_path, dirs_exist_ok=True)  # for its headers
    code.file = tmp_path / code.file.name
    code.file.write_text(text.replace(old, new))
    return code


def test_without_its_result_sink_the_read_kernel_fails_its_contract(catalog, tmp_path):
    sink = "deposit(sums, sum);"
    proof = proof_of(edited(catalog, tmp_path, "bandwidth.dram", sink, "", operation="read", width_bytes=16, unroll=2))
    assert (proof.outcome, "2 LDG.128" in proof.reason) == ("failed", True)


def test_wgmma_that_the_assembler_serialises_fails_its_contract(catalog, tmp_path):
    wait, peek = "if (AWAIT_EACH) warpgroup_wait();", "static_cast<u32*>(products)[round] = sums.words[0];"
    proof = proof_of(edited(catalog, tmp_path, "tensor.wgmma", wait, peek))
    assert proof.outcome == "failed"
    assert "the compiler warned" in proof.reason


def test_a_spill_fails_the_contract(tmp_path):
    source = """extern "C" __global__ void k(int* p) { int a[200];
        for (int i = 0; i < 200; ++i) a[i] = i * p[0]; a[p[1]] = 0; p[0] = a[p[2]]; }"""
    (tmp_path / "k.cu").write_text(source)
    proof = proof_of(Cuda(tmp_path / "k.cu").expect(k=whole(STG=1, others=9999)))
    assert (proof.outcome, "spill" in proof.reason) == ("failed", True)


def test_fp8_mma_is_native_on_ada_and_fails_the_same_contract_on_hopper(tmp_path):
    (tmp_path / "k.cu").write_text(
        """extern "C" __global__ void k(float* d, unsigned a) { asm(
        "mma.sync.aligned.m16n8k32.row.col.f32.e4m3.e4m3.f32 {%0,%1,%2,%3}, {%4,%4,%4,%4}, {%4,%4}, {%0,%1,%2,%3};"
        : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]) : "r"(a)); }"""
    )
    code = Cuda(tmp_path / "k.cu").expect(k=whole(QMMA=1, others=99))
    assert [proof_of(code, arch).outcome for arch in (89, 90)] == ["passed", "failed"]


@pytest.mark.parametrize(
    ("lines", "fault"),
    [
        ([CLOCK, "@P0 LDG.E.64 R0, [R0]", "NOP", "IADD3 R1", CLOCK, "LDG.E.64 R0, [R0]"], None),
        ([CLOCK, "LDG.E R0, [R0]", CLOCK], "found 0"),
        ([CLOCK, "@!PT LDG.E.64 R0, [R0]", CLOCK], "found 0"),
        ([CLOCK, "LDG.E.64 R0", "LDG.E.128 R0", CLOCK], "also holds LDG.E.128"),
        ([CLOCK, "LDG.E.64 R0", "NEWOP R1", "NEWOP R1", CLOCK], "2 other instructions"),
        ([CLOCK, "LDG.E.64 R0"], "exactly twice"),
        ([], "unverified"),
    ],
)
def test_a_contract_looks_only_between_the_clock_reads(lines, fault):
    proof = timed({"LDG.64": 1}, others=1).verify([Instruction(16 * i, text) for i, text in enumerate(lines)])
    assert proof.outcome == ("failed" if fault else "passed")
    assert (fault or "1 LDG.64") in proof.reason


@given(st.lists(st.from_regex(r"(@!?P[0-6] )?[A-M][A-Z]{1,5}(\.[A-Z0-9]{1,3}){0,3}( R[0-9], R[0-9])?", fullmatch=True)))
def test_the_parser_returns_what_was_listed(texts):
    body = "".join(f"        /*{16 * i:04x}*/     {text} ;\n" for i, text in enumerate(texts))
    listing = f'\t.section\t.text.k,"ax"\n{body}.L_x_0:\n /*fff0*/ BRA `(.L_x_0);\n /*ffff*/ NOP;\n'
    listing += '\t.section\t.nv.info,""\n /*0000*/ .byte 1;\n'
    assert [instruction.text for instruction in sass.parse(listing)["k"]] == texts


def test_a_missing_disassembler_means_unverified_not_passed(tmp_path, monkeypatch):
    (tmp_path / "k.cu").write_text('extern "C" __global__ void unread() {}')
    monkeypatch.setattr(sass, "find_nvdisasm", mock.Mock(side_effect=MicrobenchError("nvdisasm is missing")))
    proof = proof_of(Cuda(tmp_path / "k.cu").expect(unread=whole()))
    assert (proof.outcome, proof.reason) == ("failed", "unverified: nvdisasm is missing")


def test_every_input_of_a_build_is_in_the_cache_key(tmp_path, cold_cache, monkeypatch):
    (tmp_path / "k.cu").write_text('#include "a.cuh"\nextern "C" __global__ void k(int* p) { *p = INNER + X; }')
    (tmp_path / "a.cuh").write_text('#include "b.cuh"')
    (tmp_path / "b.cuh").write_text("#define INNER 1")

    def entries_after(target="sm_80", **options):
        cubin = nvrtc.compile_cuda(Cuda(tmp_path / "k.cu", **{"X": 1, **options}), target)["cubin"]
        return len(list(cold_cache.iterdir())), cubin

    count, first = entries_after()
    assert entries_after() == (count, first) == (1, first)
    (tmp_path / "b.cuh").write_text("#define INNER 2")
    count, second = entries_after()
    assert count == 2
    assert second != first
    assert [entries_after(X=5)[0], entries_after(flags=["--use_fast_math"])[0], entries_after("sm_86")[0]] == [3, 4, 5]
    monkeypatch.setattr(nvrtc, "library_identity", lambda: "a patch release")
    assert entries_after()[0] == 6


def _race(writer):
    return [cache.get_or_compute(key, lambda key=key: {"cubin": str(key) * 50_000})["cubin"] for key in range(20)]


@pytest.mark.slow
def test_sixteen_writers_share_one_cache(cold_cache):
    with ProcessPoolExecutor(16, multiprocessing.get_context("forkserver")) as pool:
        results = list(pool.map(_race, range(16)))
    assert results == [[str(key) * 50_000 for key in range(20)]] * 16
    assert [path.suffix for path in cold_cache.iterdir()] == [".entry"] * 20


def test_a_damaged_or_unwritable_cache_only_costs_time(cold_cache):
    cache.get_or_compute("key", lambda: {"cubin": "right"})
    (cached,) = cold_cache.iterdir()
    cached.write_text(cached.read_text().replace("right", "wrong"))
    assert cache.get_or_compute("key", lambda: {"cubin": "right"}) == {"cubin": "right"}
    shutil.rmtree(cold_cache)
    cold_cache.write_text("a file in the way")
    assert cache.get_or_compute("key", lambda: {"cubin": "again"}) == {"cubin": "again"}


def test_errors_name_the_line_the_kernel_or_the_remedy(tmp_path):
    (tmp_path / "k.cu").write_text('extern "C" __global__ void chase() {\n MISTAKE; }')
    with pytest.raises(MicrobenchError, match=r"(?s)k.cu does not compile.*k.cu\(2\)"):
        binary.build(Cuda(tmp_path / "k.cu"), 90)
    with pytest.raises(MicrobenchError, match="Did you mean 'chase'"):
        proof_of(Cuda(tmp_path / "k.cu", MISTAKE="").expect(chace=whole()))
    with pytest.raises(MicrobenchError, match="Upgrade nvidia-cuda-nvrtc"):
        nvrtc.target_for(990)


def test_a_later_chip_of_a_known_generation_gets_portable_code():
    assert [nvrtc.target_for(arch) for arch in (80, 90, 95)] == ["sm_80", "sm_90a", "sm_90"]


def nothing(size: np.uint32) -> None:
    pass


def test_numba_with_a_numpy_that_breaks_it_is_skipped_with_the_remedy(monkeypatch):
    monkeypatch.setattr(numba_backend, "installed_versions", lambda: {"numba-cuda": "0.30.4"})
    monkeypatch.delattr(np, "row_stack")
    with pytest.raises(SkipError, match=r"numpy<2\.5"):
        binary.build(Numba(nothing), 90)


def test_a_numba_kernels_hash_follows_its_constants(catalog):
    kernel = catalog.probe_files["latency.numba_chase"].code({}).kernel
    assert len({Numba(kernel).source_hash(), Numba(kernel, LOADS_PER_ITERATION=8).source_hash()}) == 2


SETTINGS = types.ModuleType("settings")


def reads_a_setting(out: np.uint32) -> None:
    out += SETTINGS.STEP


def test_a_numba_kernels_hash_follows_the_constants_of_a_module_too(monkeypatch):
    hashes = set()
    for step in (1, 2):
        monkeypatch.setattr(SETTINGS, "STEP", step, raising=False)
        hashes.add(Numba(reads_a_setting).source_hash())
    assert len(hashes) == 2
