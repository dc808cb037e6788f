"""A recording is stale when its machine code or its probe's version has changed, and only then."""

import dataclasses
import re
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

import microbench
from microbench import Cuda, MicrobenchError
from microbench.catalog.code_hashes import personal_path
from microbench.store.folder import Store
from microbench.toolchain.binary import build
from microbench.toolchain.comments import cuda_without_comments, python_without_comments
from tests import command
from tests.checkouts import Checkout
from tests.conftest import STEADY, Lab, snapshot

KERNELS = """#include "step.cuh"
__constant__ int table[2] = {3, 4};
extern "C" __global__ void fill(int* out) { *out = table[*out]; }
extern "C" __global__ void __launch_bounds__(128) put(int* out) {
  __shared__ int tile[64];
  tile[threadIdx.x] = STEP;
  __syncthreads();
  *out = tile[*out];
}
"""
FILL = KERNELS.splitlines()[2]
BUILD = 'build=lambda point: Cuda("kernels.cu").expect(put=whole(STG=1, others=99))'
SAME_CODE = {
    "a comment": [("kernels.cu", "__syncthreads();", "__syncthreads();  // wait\n\n/* for\nall */")],
    "a variable's name": [("kernels.cu", "tile", "staged"), ("kernels.cu", "table", "lookup")],
    "a macro's name": [("kernels.cu", "STEP", "STRIDE"), ("step.cuh", "STEP", "STRIDE")],
    "the kernels' names": [("kernels.cu", "put(", "a("), ("kernels.cu", "fill(", "z("), ("rate.py", "put=", "a=")],
    "the kernels' order": [("kernels.cu", FILL, ""), ("kernels.cu", "*out];\n}\n", f"*out];\n}}\n{FILL}")],
    "line tables": [("rate.py", '"kernels.cu"', '"kernels.cu", flags=["--generate-line-info"]')],
}
OTHER_CODE = {
    "an immediate in a header": [("step.cuh", "7", "8")],
    "an instruction of a kernel with no contract": [("kernels.cu", "= table[*out]", "= table[*out] + 1")],
    "a constant's value": [("kernels.cu", "{3, 4}", "{3, 5}")],
    "the size of shared memory": [("kernels.cu", "tile[64]", "tile[4096]")],
    "launch bounds": [("kernels.cu", "(128)", "(256)")],
    "the contract moves to another kernel": [("rate.py", "put=", "fill=")],
    "two kernels swap names": [
        ("kernels.cu", old, new) for old, new in (("put(", "x("), ("fill(", "put("), ("x(", "fill("))
    ],
}


class RecordedLab(Lab):
    """A lab with a user's probe that has a real kernel, and a run of it on the test double."""

    def edit(self, *edits):
        for name, old, new in edits:
            text = (path := self.probes / "demo" / name).read_text()
            assert old in text
            path.write_text(text.replace(old, new))

    def check(self):
        done = command.microbench("check", "demo", *self.options)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stderr

    @property
    def results(self):
        return microbench.load("test-card", **self.locations)

    @property
    def stale(self):
        assert self.results["demo.rate_gbps"].value == 100
        return self.results["demo.rate_gbps"].stale

    def record_again(self, change):
        """Replace the result by one with `change` applied to each point."""
        result = self.store.results("test-card")[0].load()
        shutil.rmtree(self.store.root)
        self.store.save(dataclasses.replace(result, points=list(map(change, result.points))))


@pytest.fixture(scope="module")
def measured(tmp_path_factory):
    lab = Lab(tmp_path_factory.mktemp("measured"))
    lab.add("rate", f'code.cupy_kernel("put")\n{STEADY}', BUILD)
    (lab.probes / "demo" / "kernels.cu").write_text(KERNELS)
    (lab.probes / "demo" / "step.cuh").write_text("#define STEP 7\n")
    done = command.microbench("run", "demo", *lab.options, double=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return lab


@pytest.fixture
def lab(measured, tmp_path):
    copy = RecordedLab(tmp_path / "lab")
    shutil.copytree(measured.folder, copy.folder, dirs_exist_ok=True)
    return copy


def as_released(point):
    return dataclasses.replace(point, code_hashes=None)


def by_another_compiler(point):
    listings = [dataclasses.replace(listing, compiler="NVRTC 1.0", cubin_hash="other") for listing in point.listings]
    return dataclasses.replace(point, listings=listings, code_hashes=point.code_hashes._replace(machine_code="other"))


@pytest.mark.parametrize("edit", SAME_CODE)
def test_an_edit_that_leaves_the_instructions_keeps_a_recording_current(lab, edit):
    lab.edit(*SAME_CODE[edit])
    assert "stale" not in lab.check()
    assert not lab.stale


@pytest.mark.parametrize("edit", OTHER_CODE)
def test_other_machine_code_makes_it_stale_before_and_after_a_check_until_the_edit_is_undone(lab, edit):
    before = snapshot(lab.probes / "demo")
    lab.edit(*OTHER_CODE[edit])
    assert lab.stale
    assert "demo.rate is stale" in lab.check()
    assert lab.stale
    assert "machine code" in lab.results.notes[0]
    for name, content in before.items():
        (lab.probes / "demo" / name).write_bytes(content)
    assert not lab.stale


def test_a_comment_or_a_moved_file_needs_no_check_and_a_rename_asks_for_one(lab):
    (lab.probes / "demo" / "kernels.cu").rename(lab.probes / "demo" / "moved.cu")
    lab.edit(("rate.py", "kernels.cu", "moved.cu"), ("step.cuh", "7", "7  // seven"))
    assert not lab.stale
    lab.edit(("moved.cu", "tile", "staged"))
    assert lab.stale
    assert "microbench check demo.rate" in lab.results.notes[0]


def test_a_new_version_is_stale_whatever_a_check_finds(lab):
    lab.edit(("rate.py", "version=1", "version=2"))
    assert "version" in lab.check()
    assert lab.results["demo.rate_gbps"].stale


def test_a_result_of_the_released_version_is_updated_by_a_check_too(lab):
    lab.record_again(as_released)
    assert not lab.stale
    lab.edit(*SAME_CODE["a comment"])
    lab.check()
    assert not lab.stale
    lab.edit(*SAME_CODE["the kernels' names"])
    lab.check()
    assert not lab.stale
    lab.edit(*OTHER_CODE["an immediate in a header"])
    lab.check()
    assert lab.stale


@pytest.mark.parametrize("released", [False, True])
def test_another_compiler_makes_nothing_stale_and_still_judges_an_edit(lab, released):
    lab.record_again(lambda point: as_released(by_another_compiler(point)) if released else by_another_compiler(point))
    assert "stale" not in lab.check()
    lab.edit(*SAME_CODE["a variable's name"])
    assert "stale" not in lab.check()
    assert not lab.stale
    lab.edit(*OTHER_CODE["an immediate in a header"])
    lab.check()
    assert lab.stale


@pytest.mark.parametrize("released", [False, True])
def test_other_instructions_from_the_same_source_and_compiler_are_stale_once_checked(lab, released):
    """This happens after a change to the cubin editor, or to the options that every kernel is compiled with."""

    def built_differently(point):
        listings = [dataclasses.replace(listing, cubin_hash="other") for listing in point.listings]
        hashes = None if released else point.code_hashes._replace(machine_code="other")
        return dataclasses.replace(point, listings=listings, code_hashes=hashes)

    lab.record_again(built_differently)
    lab.check()
    assert lab.stale


def test_a_check_compiles_for_the_recorded_target(lab):
    result = lab.store.results("test-card")[0].load()
    code = Cuda(lab.probes / "demo" / "kernels.cu")
    ampere = dataclasses.replace(result.run, device=dataclasses.replace(result.device, name="Ampere Card", arch=80))
    points = [dataclasses.replace(point, code_hashes=build(code, 80).hashes(["put"])) for point in result.points]
    lab.store.save(dataclasses.replace(result, run=ampere, points=points))
    lab.edit(("step.cuh", "#define STEP 7", "#if __CUDA_ARCH__ < 900\n#define STEP 8\n#else\n#define STEP 7\n#endif"))
    assert "ampere-card: demo.rate is stale" in lab.check()
    assert not lab.stale
    assert "machine code" in microbench.load("ampere-card", **lab.locations).notes[0]


def test_a_users_code_hash_table_is_in_their_probe_folder_and_a_damaged_one_is_reported(lab):
    lab.edit(*SAME_CODE["a variable's name"])
    table = lab.probes / "machine_code.csv"
    assert str(table) in lab.check()
    assert lab.check() == ""
    table.write_text(table.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert not lab.stale
    table.write_text(table.read_text(encoding="utf-8-sig") + "<<<<<<< HEAD\n")
    with pytest.raises(MicrobenchError, match=r"machine_code\.csv.*microbench check"):
        _ = lab.stale


def test_the_hashes_of_a_read_only_probe_folder_go_to_the_personal_table(lab, monkeypatch, tmp_path):
    def refuse(path, text, write=microbench.store.files.write_atomically):
        if lab.probes in path.parents:
            raise microbench.store.files.WriteError("read-only")
        write(path, text)

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr("microbench.store.files.write_atomically", refuse)
    lab.edit(*SAME_CODE["a variable's name"])
    assert str(personal_path()) in lab.check()
    assert not lab.stale
    personal_path().write_bytes(b"\xff damaged")
    assert lab.stale


@pytest.mark.slow
def test_the_tracked_code_hash_table_serves_a_fresh_clone_and_a_users_earlier_results(tmp_path):
    checkout = Checkout(tmp_path, ["latency.fences", "latency.tma"])
    if (checkout.cache / "microbench").exists():
        pytest.skip("a shipped recording is stale already")
    table, fresh = checkout.root / "probes" / "machine_code.csv", tmp_path / "another user's cache"
    header, tracked = "microbench/toolchain/include/microbench.cuh", table.read_bytes()
    result = Store(checkout.root / "reports").results("h100")[0].load()
    values = {name: record["value"] for name, record in checkout.findings().items()}

    checkout.edit(header, "#pragma once", "// A comment.\n#pragma once")
    assert checkout.stale() == set()
    checkout.run("check", "latency.fences", "--arch", 87)
    assert table.read_bytes() == tracked  # a target of the user's own leaves the checkout clean

    checkout.edit(header, "#pragma once", "#pragma once\nusing UnusedName = int;")
    opening = re.search(r"__global__[^{]*\{", (checkout.root / "probes/latency/tma.cu").read_text())[0]
    checkout.edit("probes/latency/tma.cu", opening, f'{opening} asm volatile("pmevent 1;");')
    checkout.run("check", "latency.fences", "latency.tma")
    assert checkout.stale(fresh) == {"latency.tma"}
    assert {name: record["value"] for name, record in checkout.findings(fresh).items()} == values

    shutil.rmtree(checkout.root / "reports")
    Store(checkout.root / "reports").save(dataclasses.replace(result, run=dataclasses.replace(result.run, id="mine")))
    assert (result.probe, checkout.stale(fresh)) == ("latency.fences", set())


CODE = st.lists(st.sampled_from(["x", "1'000", "+", "/", "*", '"// a  b"', "'\"'", '"\\"/*"', "\n#define A 1\n"]))
NOISE = st.sampled_from([" ", " \t ", " /* 'a\n\"b */ ", " /**/ "])


@given(CODE, st.data())
def test_comments_and_spacing_drop_out_and_every_token_stays(tokens, data):
    noisy = "// it's a comment\n\n" + "".join(token + data.draw(NOISE) for token in tokens) + '// "another'
    assert cuda_without_comments(noisy) == cuda_without_comments(" ".join(tokens))
    assert cuda_without_comments(noisy).split() == " ".join(tokens).split()


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ('asm("add  a");', 'asm("add a");'),
        ("#define A 1\nx", "#define A 1 x"),
        ("#define F(x) x", "#define F (x) x"),
        ("// a\nx;", "// a\\\nx;"),
        ("int line = __LINE__;", "\nint line = __LINE__;"),
        ("assert(x);", "// a\nassert(x);"),
        ('R"(" // a)"', 'R"(" // b)"'),
    ],
)
def test_what_only_looks_like_a_comment_or_spacing_counts(first, second):
    assert Cuda.of_text(first).source_hash(comments=False) != Cuda.of_text(second).source_hash(comments=False)


def test_comments_drop_out_of_python_and_strings_stay():
    assert python_without_comments('def f():  # a\n\n    # b\n    return "# c"\n') == 'def f():\n    return "# c"'
