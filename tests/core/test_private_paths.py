"""Tests that none of the user's folder names reach stored text."""

import os
from pathlib import Path

import pytest

from microbench import Cuda, MicrobenchError, timed
from microbench.runner.sweep import explain
from microbench.toolchain.binary import build


@pytest.fixture
def home(tmp_path, monkeypatch):
    folder = tmp_path / "O'Brien, Ann (lab)"
    folder.mkdir()
    (folder / "my old data, v1.2 (copy)").mkdir()
    monkeypatch.setenv("HOME", str(folder))
    return folder


@pytest.mark.parametrize(
    ("text", "stored"),
    [
        ("No such file: '/home/first last/my data/w.bin'", "No such file: 'w.bin'"),
        ('File "/home/first last/a (b), c/k.py", line 3', 'File "k.py", line 3'),
        ("/home/first last/my data/w.bin not found.", "w.bin not found."),
        ("/home/first last/k.cu(3): error in /opt/my cuda/b.h", "k.cu(3): error in b.h"),
        ("{home}/my old data, v1.2 (copy)/w.bin is empty", "w.bin is empty"),
        ("~/my old data, v1.2 (copy)/w.bin and ../../ann/x.bin", "w.bin and x.bin"),
        ("cannot write to {home}. Try again", "cannot write to ~. Try again"),
        ("-I/scratch/ann/include file:///scratch/ann/a.txt lib={home}/a.so", "-Iinclude a.txt lib=a.so"),
        ("/data/w.bin gave 3 GB/s", "w.bin gave 3 GB/s"),
        ("/data/disk gave 3 GB/s", "disk gave 3 GB/s"),
        *((text, text) for text in ("3 GB/s / 2 B/cycle/SM", "/*0010*/ LDG /* a */", "see https://example.com/a/b")),
    ],
)
def test_a_reason_keeps_only_the_last_component_of_each_path(home, text, stored):
    assert explain(MicrobenchError(text.format(home=home))) == stored


@pytest.mark.parametrize("path", ["{home}/gone, too/w.bin", "/home/first last/my data/w.bin", "first last/w.bin"])
def test_a_file_that_cannot_be_opened_is_named_without_its_folders(home, path):
    with pytest.raises(OSError, match=r"w\.bin") as caught:
        os.open(path.format(home=home), os.O_RDONLY)
    assert explain(caught.value).replace('"', "'").endswith("directory: 'w.bin'")


def test_a_compilers_warning_on_a_header_in_the_home_is_stored_without_its_folder(home):
    header = Path(home, "mine.h")
    header.write_text("__device__ void f() { int unused; }\n")
    code = Cuda.of_text(f'#include "{header}"\nextern "C" __global__ void k() {{ f(); }}\n')
    log = build(code, 90).verify("k", timed(EXIT=1)).compiler_log
    assert "mine.h(1)" in log
    assert "Ann" not in log
