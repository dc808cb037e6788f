"""Saved captures: small, the same when opened, and refused with a reason when damaged."""

import json
import zipfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import microbench
from microbench import MicrobenchError

GATHER = """__global__ void gather(float* x, const int* index) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    x[i] += x[(1 << 22) + index[i]];
}"""


@pytest.fixture(scope="module")
def report():
    random = np.random.default_rng(0)
    arguments = random.random(2**23, np.float32), random.integers(0, 2**22, 2**22, np.int32)
    return microbench.explain(GATHER, "gather", 2**22 // 64, 64, arguments, gpu="h200")


@pytest.fixture(scope="module")
def saved(report, tmp_path_factory):
    return report.save(tmp_path_factory.mktemp("captures") / "gather.kernel.zip")


def rewritten(saved, path, edit):
    with zipfile.ZipFile(saved) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    manifest = json.loads(members["capture.json"])
    edit(manifest, members)
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in (members | {"capture.json": json.dumps(manifest)}).items():
            archive.writestr(name, content)
    return path


def test_a_capture_holds_only_what_was_read_and_opens_to_the_same_answer(report, saved, tmp_path):
    assert saved.stat().st_size < 400_000  # of 48 MiB of arrays
    opened = microbench.explain(saved)
    assert opened.summary == report.summary
    assert opened.instructions.equals(report.instructions)
    assert opened.advice == report.advice != []
    assert microbench.explain(opened.save(tmp_path / "again")).summary == report.summary
    assert microbench.explain(str(saved), gpu="h100").summary["roofline_us"] > report.summary["roofline_us"]


def test_saving_replaces_a_capture_but_no_other_file(report, saved, tmp_path):
    report.save(saved)
    (source := tmp_path / "gather.cu").write_text(GATHER)
    with pytest.raises(MicrobenchError, match="is not a capture"):
        report.save(source)
    assert source.read_text() == GATHER


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        (lambda manifest, _: manifest.update(format=2), "format 2.*Upgrade"),
        (lambda manifest, _: manifest.pop("device"), "damaged"),
        (lambda manifest, _: manifest["device"].update(sm_count=0), "damaged"),
        (lambda manifest, _: manifest.update(kernels=[]), "no kernel"),
        (lambda manifest, _: manifest["kernels"][0].update(block=[4096, 1, 1]), "damaged"),
        (lambda manifest, _: manifest["kernels"][0].update(constants={"99": ""}), "damaged"),
        (lambda manifest, _: manifest["kernels"][0]["plan"]["order"].pop(0), "damaged"),
        (lambda manifest, _: manifest["kernels"][0]["plan"]["strata"].pop(), "damaged"),
        (lambda manifest, _: manifest["kernels"][0]["plan"].update(brick=[[7, 0, 0], [2, 1, 1]]), "damaged"),
        (lambda _, members: members.pop("memory0.bin"), "damaged"),
        (lambda _, members: members.update({"memory0.bin": members["memory0.bin"][:-1]}), "damaged"),
    ],
)
def test_a_damaged_capture_is_refused(saved, tmp_path, edit, words):
    with pytest.raises(MicrobenchError, match=words):
        microbench.explain(rewritten(saved, tmp_path / "bad.zip", edit))


def test_memory_that_a_capture_lacks_is_not_made_up(saved, tmp_path):
    path = rewritten(saved, tmp_path / "empty.zip", lambda _, members: members.update({"memory0.bin": b""}))
    assert "does not hold" in microbench.explain(path).summary["reason"]


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.floats(0, 1, exclude_max=True), st.booleans(), st.booleans())
def test_a_cut_or_a_flipped_byte_is_refused_or_harmless(report, saved, place, cut, near_end):
    content = bytearray(saved.read_bytes())
    at = len(content) - 1 - int(200 * place) if near_end else int(place * len(content))
    content[at:] = b"" if cut else bytes([content[at] ^ 0x55]) + content[at + 1 :]
    (path := saved.with_name("damaged.zip")).write_bytes(content)
    try:
        outcome = microbench.explain(path).summary
    except MicrobenchError as error:
        outcome = str(error)
    assert outcome == report.summary or "damaged" in outcome
