"""Tests that a trace gives the same results in any form, and that an unreadable one gives a message."""

import gzip
import json
import lzma
import re
import tarfile
import zipfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import microbench
from microbench import MicrobenchError
from tests.traces.planted import as_bytes, call, event, kernel, launched, operator, read, real_document

SMALL = [
    operator("aten::mül", 0, 30, 1),
    call(1, 2.125, external=1),
    kernel(1, 9.5, 4),
    call(2, 12, external=1),
    kernel(2, 20.001, 1.5e1),
    {"ph": "i", "name": "end", "ts": -1e-07, "args": {"flag": True, "none": None}},
]
PLAIN = as_bytes(SMALL)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("traces")


def with_times(events, text_of):
    """Return a trace's bytes with each `ts` formatted by `text_of` from its nanoseconds, so no float rounds it."""
    marked = as_bytes([record | {"ts": f"@{round(record['ts'] * 1000)}"} for record in events]).decode()
    return re.sub(r'"@(-?\d+)"', lambda match: text_of(int(match[1])), marked).encode()


@pytest.mark.parametrize(
    "content",
    [
        gzip.compress(PLAIN),  # under the name .json
        gzip.compress(PLAIN[:100]) + gzip.compress(PLAIN[100:]),
        b"\xef\xbb\xbf" + PLAIN,
        gzip.compress(b"\xef\xbb\xbf" + PLAIN),
        PLAIN.decode().encode("utf-16"),
        json.dumps(SMALL).encode(),
        json.dumps({"traceEvents": SMALL}, indent=2, ensure_ascii=False).replace("\n", "\r\n").encode(),
        PLAIN.replace(b'"end"', b'"frame \xff\x01\n"'),
        PLAIN.replace(b"true", b"N/A").replace(b'"none": null', b'"none": -inf, "more": NaN'),
        re.sub(rb'("(?:ts|dur|correlation|pid|tid|stream|device)": )([\d.]+)', rb'\1"\2"', PLAIN),
        with_times(SMALL, lambda ns: f"{ns}e-3"),
    ],
    ids=["gzip", "members", "bom", "gzip-bom", "utf-16", "list", "crlf", "junk", "bare", "strings", "exponents"],
)
def test_the_form_of_a_file_does_not_matter(folder, content):
    summary = read(folder, content).summary
    assert summary == read(folder, PLAIN).summary
    assert (summary["tklqt_us"], summary["idle_us"]) == (15.376, 6.501)


def test_a_plain_file_named_gz_is_read(tmp_path):
    (tmp_path / "plain.json.gz").write_bytes(PLAIN)
    assert microbench.trace(str(tmp_path / "plain.json.gz"), store=tmp_path).tklqt_us == 15.376


@settings(max_examples=25)
@given(st.integers(1, 2 * 10**18) | st.integers(17 * 10**17, 18 * 10**17), st.sampled_from(["{}.{:03}", '"{}.{:03}"']))
def test_no_nanosecond_is_lost_at_any_offset(folder, offset_ns, form):
    moved = with_times(SMALL, lambda ns: form.format(*divmod(ns + offset_ns, 1000)))
    assert read(folder, moved).summary == read(folder, PLAIN).summary


@settings(max_examples=10)
@given(st.sampled_from(["train", "graph"]), st.randoms(use_true_random=True))
def test_the_order_of_events_does_not_matter(folder, name, random):
    events = real_document(name)["traceEvents"]
    before, after = read(folder, events), read(folder, random.sample(events, len(events)))
    assert after.summary == before.summary
    assert after.kernels.equals(before.kernels)


def is_annotation(record):
    return record.get("cat") == "user_annotation" and not record["name"].startswith("ProfilerStep")


def test_an_old_trace_reads_like_a_new_one(folder):
    old_names = {"kernel": "Kernel", "cuda_runtime": "Runtime", "cuda_driver": "Runtime", "gpu_memcpy": "Memcpy"}
    old_names |= {"cpu_op": "Operator"}
    events, old = [record for record in real_document("train")["traceEvents"] if not is_annotation(record)], []
    for record in events:
        cat, args = old_names.get(record.get("cat")), dict(record.get("args", {}))
        if cat in ("Kernel", "Memcpy"):
            del args["device"], args["stream"]
            old.append(record | {"cat": cat, "tid": f"stream {record['tid']}", "args": args})
        elif cat == "Runtime":  # these had the pthread's id, so only the external id finds their operator
            args["external id"] = args.pop("External id", 0)
            old.append(record | {"cat": cat, "tid": str(record["tid"] + 140_000_000), "args": args})
        elif cat or record["name"].startswith("ProfilerStep"):
            old.append(record | {"cat": "Operator", "tid": str(record["tid"])})
    assert read(folder, old).summary == read(folder, events).summary


@settings(max_examples=300)
@given(
    st.data(), st.sampled_from([PLAIN, gzip.compress(PLAIN, mtime=0), json.dumps(SMALL, ensure_ascii=False).encode()])
)
def test_a_file_truncated_at_any_byte_is_reported_as_cut_off(folder, data, content):
    with pytest.raises(MicrobenchError, match=r"cut off.*again"):
        read(folder, content[: data.draw(st.integers(0, len(content) - 1))])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "empty"),
        (gzip.compress(PLAIN[:-30]), "cut off"),
        (PLAIN[:200] + bytes(500), "cut off"),
        (gzip.compress(PLAIN)[:-8] + bytes(8), "damaged gzip.*again"),
        (PLAIN.replace(b'"end"', rb'"torch\cuda"'), r"damaged.*byte \d+.*with_stack"),
        (PLAIN + b" x", "damaged.*trailing"),
        (b"name,value\n1,2\n", "not a PyTorch profiler trace.*export_chrome_trace"),
        (b"[INFO] starting up\n", "not a PyTorch"),
        (b"\x89PNG\xff\xfe", "not a PyTorch"),
        (b"42", "not a PyTorch"),
        (b'{"cells": []}', "not a PyTorch.*traceEvents"),
        (b'{"traceEvents": 3}', "not a PyTorch"),
        (b"[1, 2]", "not a PyTorch"),
        (b'[{"value": 1}]', "not a PyTorch"),
        (b'{"a":' + b"[" * 100_000, "not a PyTorch"),
        (as_bytes([]), "no GPU kernels.*ProfilerActivity.CUDA"),
        (as_bytes([event("Trace", "PyTorch Profiler (0)", 0, 9)]), "no GPU kernels.*ProfilerActivity.CUDA"),
        (as_bytes(SMALL[:1]), "no GPU kernels.*ProfilerActivity.CUDA"),
        (as_bytes([call(1, 0), kernel(1, 5, cat="gpu_memcpy")]), "no GPU kernels.*CUPTI"),
        (as_bytes([kernel(1, "soon")]), "no GPU kernels.*no valid time"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_cannot_be_analysed_gets_its_cause_and_remedy(folder, content, message):
    with pytest.raises(MicrobenchError, match=f"trace.json .*{message}"):
        read(folder, content)


def test_only_a_fault_that_with_stack_can_cause_is_blamed_on_it(folder):
    with pytest.raises(MicrobenchError, match="damaged") as refusal:
        read(folder, PLAIN.replace(b"true", b"true true"))
    assert "with_stack" not in str(refusal.value)


@pytest.mark.parametrize("name", ["t.zip", "t.tar", "t.tar.gz", "t.tar.bz2", "t.json.xz", "t.json.gz.gz"])
def test_an_archive_is_refused_with_advice_to_unpack_it(tmp_path, name):
    inner, path = tmp_path / "trace.json", tmp_path / name
    inner.write_bytes(PLAIN)
    if name.endswith("zip"):
        with zipfile.ZipFile(path, "w") as archive:
            archive.write(inner, inner.name)
    elif "tar" in name:
        with tarfile.open(path, f"w:{name[6:]}") as archive:
            archive.add(inner, inner.name)
    else:
        path.write_bytes(lzma.compress(PLAIN) if name.endswith("xz") else gzip.compress(gzip.compress(PLAIN)))
    with pytest.raises(MicrobenchError, match="unpack it"):
        microbench.trace(path)


AUTOGRAD = [
    {"name": "mm", "ph": "X", "ts": 1, "dur": 9, "tid": 0, "pid": "CPU functions", "args": {}},
    {"name": "mm", "ph": "s", "ts": 1, "tid": 0, "pid": "CPU functions", "id": 0, "cat": "cpu_to_cuda", "args": {}},
    {"name": "mm", "ph": "X", "ts": 5, "dur": 9, "tid": 0, "pid": "CUDA functions", "args": {}},
]
JAX = [
    {"ph": "M", "pid": 1, "name": "process_name", "args": {"name": "/device:GPU:0"}},
    {"ph": "X", "pid": 1, "tid": 13, "ts": 5.5, "dur": 2, "name": "fusion", "args": {"correlation_id": "4"}},
    {},
]


@pytest.mark.parametrize(("content", "origin"), [(json.dumps(AUTOGRAD).encode(), "autograd"), (as_bytes(JAX), "JAX")])
def test_another_profilers_trace_is_reported_as_such(folder, content, origin):
    with pytest.raises(MicrobenchError, match=rf"not a torch\.profiler trace.*{origin}") as refusal:
        read(folder, content)
    assert "ProfilerActivity" not in str(refusal.value)


def test_the_home_folder_may_be_a_tilde(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "t.json").write_bytes(PLAIN)
    assert microbench.trace("~/t.json", store=tmp_path).tklqt_us == 15.376
    with pytest.raises(MicrobenchError, match="No such file"):
        microbench.trace("~draft.json")


def test_a_path_that_is_not_a_file_gets_a_message(tmp_path):
    for path, message in ((tmp_path / "absent.json", "No such file"), (tmp_path, "a folder"), (7, "not a path")):
        with pytest.raises(MicrobenchError, match=message):
            microbench.trace(path)


@pytest.mark.parametrize("bad", [None, "", "soon", float("nan"), float("inf"), 1e300, -1e300])
def test_an_event_with_no_valid_time_is_counted_and_reported(folder, bad):
    trace = read(folder, [*launched("ab"), kernel(8, bad), call(9, 60), kernel(9, 65, bad)])
    assert [trace.summary[key] for key in ("kernels", "damaged_events", "tklqt_us")] == [3, 2, 15]
    assert any("no valid time: 2" in note for note in trace.notes)


def test_a_kernel_needs_only_its_times(folder):
    bare = {"ph": "X", "cat": "kernel", "ts": 1, "dur": 2}
    trace = read(folder, [bare, event("cuda_runtime", "cudaMalloc", 0, 1)])
    assert (trace.summary["kernels_without_launch"], list(trace.kernels["name"])) == (1, ["(unnamed)"])
