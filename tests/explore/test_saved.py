"""Tests saved benchmarks, and the verdicts between two of them, on planted changes and on noise."""

import dataclasses
import functools
import json
import sys
import types

import numpy as np
import pytest
from msgspec.structs import replace

import microbench
from microbench import MicrobenchError, compare_benchmarks
from microbench.explore.benchmarks.changes import judge
from microbench.explore.benchmarks.saved import Case, Saved
from tests.conftest import ROOT
from tests.doubles import device
from tests.on_card import between_processes

bench = functools.partial(microbench.bench, seconds=1e-6)


def case(us, rng=None, name="k", **fields):
    means = tuple(rng.normal(us, 0.005 * us, 12).tolist()) if rng else (us,) * 12
    return Case(name, "ok", block_means_us=means, block_counts=(9,) * 12, launch_us=0.7, clock_mhz=1500, **fields)


def test_a_saved_bench_compares_with_a_live_one(card, tmp_path, monkeypatch):
    def run(**times):
        return bench({name: card.kernel(us) for name, us in times.items()})

    monkeypatch.setitem(sys.modules, "triton", types.SimpleNamespace(__version__="3.5"))
    path = run(same=100, up=100, down=100, tiny=0, gone=5).save(tmp_path / "new folder" / "old.json")
    sys.modules["triton"].__version__ = "3.6"
    changes = compare_benchmarks(path, run(same=100.5, up=103, down=90, tiny=30, **{"<b>": 5}))
    assert list(changes.table["verdict"]) == ["same", "slower", "faster", "slower", "new", "lost"]
    assert changes.table["ratio"][1] == pytest.approx(1.03, abs=0.001)
    assert (bool(changes), changes.differences) == (False, {"triton": ("3.5", "3.6")})
    assert ("&lt;b&gt;" in changes._repr_html_(), "up: slower" in repr(changes)) == (True, True)
    assert compare_benchmarks(path, path).ok


def test_a_process_with_slower_launches_does_not_make_a_call_of_many_launches_slower():
    old = replace(case(66, gaps=31), launch_us=1.46)
    new = replace(case(70.5, gaps=31), launch_us=1.59)
    assert judge(old, new, None).verdict == "same"
    assert judge(old, replace(new, launch_us=1.46), None).verdict == "slower"


def test_sweeps_match_by_point_and_store_no_folder(card, tmp_path):
    def kernel(n, block, broken=False):
        if broken and n == 20:
            raise OSError(f"cannot open {tmp_path}/kernel.cubin")
        card.kernel(n)()

    old = microbench.sweep({"k": kernel}, {"n": [10, 20], "block": [(8, 8)]}, seconds=1e-6).save(tmp_path / "old.json")
    broken = {"k": functools.partial(kernel, broken=True)}
    new = microbench.sweep(broken, {"block": [(8, 8)], "n": [20, 10]}, seconds=1e-6).save(tmp_path / "new.json")
    assert list(compare_benchmarks(old, new).table["verdict"]) == ["broken", "same"]
    assert ("kernel.cubin" in new.read_text(), str(tmp_path) in new.read_text()) == (True, False)


@pytest.mark.parametrize("differing", ["GPU", "Cache", "Timer"])
def test_another_model_cache_or_timer_is_not_compared(card, differing):
    old = bench(card.kernel(50))
    if differing == "GPU":
        card.device = dataclasses.replace(card.device, name="NVIDIA Other")
    options = {"Cache": {"cache": "cold"}, "Timer": {"timer": "host"}}.get(differing, {})
    changes = compare_benchmarks(old, bench(card.kernel(50), **options))
    assert (changes.ok, changes.changes[0].verdict, list(changes.differences)) == (False, "not compared", [differing])


@pytest.mark.parametrize(
    ("new", "tolerance", "verdict"),
    [
        (replace(case(110), clock_mhz=1360), None, "inconclusive"),
        (replace(case(150), clock_mhz=1360), None, "slower"),
        (replace(case(100), clock_mhz=1800), None, "inconclusive"),
        (case(102.5, card_id="another"), None, "same"),
        (case(100, contended=True), None, "not compared"),
        (case(104), 0.05, "same"),
    ],
)
def test_what_differs_between_runs_is_allowed_for(new, tolerance, verdict):
    assert judge(case(100), new, tolerance).verdict == verdict


def test_offsets_between_processes_raise_no_alarm_and_three_percent_is_caught(tmp_path):
    rng = np.random.default_rng(0)
    for process in range(12):
        us = rng.normal(100, 0.4)
        for variant, factor in between_processes.VARIANTS.items():
            Saved.of(device(), [case(us * factor, rng)]).write(tmp_path / f"{process}-{variant}.json")
    rates = between_processes.rates(tmp_path).loc["k"]
    assert (rates["false_alarms"] < 0.05, rates["caught"] > 0.9) == (True, True)


def test_the_recording_from_an_h200_gives_the_rates_in_the_manual():
    rates = between_processes.rates(ROOT / "tests/fixtures/between_processes_h200")
    caught = rates["caught"].round(2).to_dict()
    assert round(100 * rates["false_alarms"].mean(), 1) == 0.6
    assert [caught.pop(name) for name in ("tiny kernel", "elementwise in L2", "several launches")] == [0, 0, 0.61]
    assert list(caught.values()) == [1] * 5


def test_bad_files_are_explained_and_never_overwritten(card, tmp_path):
    result = bench(card.kernel(5))
    content = json.loads(result.save(tmp_path / "good.json").read_text())
    no_blocks = content | {"cases": [{"candidate": "A", "status": "ok"}]}
    texts = {"damaged": "{", "Upgrade": json.dumps(content | {"version": 99}), "block means": json.dumps(no_blocks)}
    for message, text in texts.items():
        (tmp_path / "bad.json").write_text(text)
        with pytest.raises(MicrobenchError, match=message):
            compare_benchmarks(tmp_path / "bad.json", result)
    with pytest.raises(MicrobenchError, match="cannot be read"):
        compare_benchmarks(tmp_path / "absent.json", result)
    (tmp_path / "kernel.py").write_text("precious")
    for target in (tmp_path / "kernel.py", tmp_path):
        with pytest.raises(MicrobenchError, match=r"[Nn]ame a"):
            result.save(target)
    assert (tmp_path / "kernel.py").read_text() == "precious"


def test_a_file_with_a_byte_order_mark_and_crlf_is_read_and_replaced(card, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    result = bench(card.kernel(5))
    path = result.save("~/old.json")
    path.write_text(path.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert compare_benchmarks("~/old.json", result).ok
    assert result.save("~/old.json") == tmp_path / "old.json"
