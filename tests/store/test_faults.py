"""Tests every kind of write when it is stopped at any line, when the disk is full, and when several run at once."""

import contextlib
import dataclasses
import errno
import functools
import itertools
import lzma
import os
import random
import shutil
import signal
import sys
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from microbench import MiB, MicrobenchError
from microbench.paper import folder as paper_folder
from microbench.store import archive, files
from microbench.store.folder import Store
from tests.comparison.stores import small_store
from tests.conftest import ROOT, snapshot

OLD_PAPER = {"single/a.pdf": b"old", "double/a.pdf": b"old", "dropped.tex": b"old"}
NEW_PAPER = {"single/a.pdf": b"new", "double/a.pdf": b"new", "added.tex": b"new"}


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    """Return a real result, truncated so that it is saved quickly."""
    (stored, *_) = small_store(tmp_path_factory.mktemp("real"), ["tensor.mma"], ["h100"]).results("h100")
    intact = stored.load()
    return dataclasses.replace(intact, points=intact.points[:1], samples=intact.samples.head(4), shipped=False)


@pytest.fixture(scope="module")
def source(tmp_path_factory, result):
    store = Store(tmp_path_factory.mktemp("source"))
    store.save(result)
    store.save(dataclasses.replace(result, probe="tensor.other"))
    return store


@pytest.fixture(scope="module")
def zipped(tmp_path_factory, source):
    archive.export(source, "h100", path := tmp_path_factory.mktemp("zip") / "h100.zip")
    return path


@pytest.fixture(params=["save", "export", "import", "page", "paper"])
def write(request, tmp_path, result, source, zipped):
    """Return a function that writes into a given folder. `tmp_path / "before"` holds that folder's earlier content."""
    (before := tmp_path / "before").mkdir()
    if request.param == "export":
        (earlier := Store(tmp_path / "earlier")).save(result)
        archive.export(earlier, "h100", before / "h100.zip")
    elif request.param == "page":
        (before / "index.html").write_text("old")
    elif request.param == "paper":
        paper_folder.write_files(before, OLD_PAPER)
    return {
        "save": lambda folder: Store(folder).save(result),
        "export": lambda folder: archive.export(source, "h100", folder / "h100.zip"),
        "import": lambda folder: archive.import_(Store(folder), zipped),
        "page": lambda folder: files.write_atomically(folder / "index.html", "new"),
        "paper": lambda folder: paper_folder.write_files(folder, NEW_PAPER),
    }[request.param]


@pytest.fixture
def fresh_folder(tmp_path, write):
    numbers = itertools.count()
    return lambda: shutil.copytree(tmp_path / "before", tmp_path / f"try{next(numbers)}")


@pytest.fixture
def before_and_after(write, fresh_folder):
    """Return the files before the write and the files after it."""
    after = fresh_folder()
    write(after)
    return visible(fresh_folder()), visible(after)


def visible(folder):
    return {path: content for path, content in contents(folder).items() if ".partial-" not in str(path)}


def contents(folder):
    return {path: content for path, content in snapshot(folder).items() if content is not False}


@contextlib.contextmanager
def at_each_line(callback):
    """Call `callback` before each line that the writing code runs."""
    watched = (str(ROOT / "microbench" / "store"), paper_folder.__file__)

    def trace(frame, event, _):
        if event == "line":
            callback()
        return trace if frame.f_code.co_filename.startswith(watched) else None

    before = sys.gettrace()
    sys.settrace(trace)
    try:
        yield
    finally:
        sys.settrace(before)


@pytest.fixture
def interruptible():
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
    yield
    signal.signal(signal.SIGINT, before)


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_ctrl_c_at_any_line_leaves_all_of_the_old_or_all_of_the_new(
    write, fresh_folder, before_and_after, interruptible
):
    lines = []
    with at_each_line(lambda: lines.append(None)):
        write(fresh_folder())
    outcomes = []
    for last in (*range(0, len(lines), 1 + len(lines) // 150), len(lines) - 1):
        folder, reached = fresh_folder(), itertools.count()

        def interrupt(reached=reached, last=last):
            if next(reached) == last:
                signal.raise_signal(signal.SIGINT)

        with contextlib.suppress(KeyboardInterrupt), at_each_line(interrupt):
            write(folder)
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
        outcomes.append(before_and_after.index(visible(folder)))
    assert set(outcomes) == {0, 1}


def test_a_kill_at_any_line_leaves_whole_files_and_the_same_write_then_succeeds(write, fresh_folder, before_and_after):
    """A kill between two lines would leave what is on disk at that moment, so each such state is recreated."""
    folder, states = fresh_folder(), []

    def record_state():
        state = contents(folder)
        if state not in states:
            states.append(state)

    with at_each_line(record_state):
        write(folder)
    assert len(states) > 2
    for state in states:
        left = fresh_folder()
        shutil.rmtree(left)
        for path, content in state.items():
            (left / path).parent.mkdir(parents=True, exist_ok=True)
            (left / path).write_bytes(content)
        assert visible(left).items() <= before_and_after[0].items() | before_and_after[1].items()
        for gpu in Store(left).gpus():
            assert all(len(stored.load().samples) for stored in Store(left).results(gpu))
        if visible(left) != before_and_after[1]:
            write(left)
        assert visible(left) == before_and_after[1]


def test_a_disk_that_fills_at_any_file_is_named_and_nothing_changes(write, fresh_folder, before_and_after, monkeypatch):
    for files_that_fit in itertools.count():
        folder, written = fresh_folder(), itertools.count()

        def fsync(handle, written=written, files_that_fit=files_that_fit):
            if next(written) >= files_that_fit:
                raise OSError(errno.ENOSPC, "No space left on device")

        monkeypatch.setattr(os, "fsync", fsync)
        try:
            write(folder)
            break
        except MicrobenchError as error:
            message = str(error)
        assert f"{folder}" in message
        assert "No space left on device" in message
        assert contents(folder) == before_and_after[0]
    assert files_that_fit > 0
    assert contents(folder) == before_and_after[1]


def run_concurrently(works):
    gate = threading.Barrier(len(works))
    with ThreadPoolExecutor(len(works)) as pool:
        return list(pool.map(lambda work: (gate.wait(), work())[1], works))


def test_results_of_one_name_that_are_saved_at_once_are_all_kept(tmp_path, result):
    store = Store(tmp_path)
    run_concurrently([functools.partial(store.save, dataclasses.replace(result, duration_s=n)) for n in range(8)])
    assert sorted(stored.load().duration_s for stored in store.results("h100")) == list(range(8))


def test_imports_at_once_all_succeed_and_add_each_result_once(tmp_path, source, zipped):
    counts = run_concurrently([lambda: archive.import_(Store(tmp_path), zipped)] * 8)
    assert sum(new for new, _ in counts) == 2
    assert snapshot(tmp_path) == snapshot(source.root)


def test_papers_that_are_written_at_once_are_not_mixed(tmp_path):
    papers = [{f"{n}.tex": b"distinct", **dict.fromkeys(OLD_PAPER, b"%d" % n)} for n in range(8)]
    notes = run_concurrently([functools.partial(paper_folder.write_files, tmp_path, paper) for paper in papers])
    assert sum(map(len, notes)) == 7  # each but the first removes one file
    assert not list(tmp_path.rglob("*.kept*"))
    assert {str(path): content for path, content in contents(tmp_path).items() if path.name[0] != "."} in papers


def test_a_killed_writers_draft_is_removed_after_a_day_and_a_live_writers_draft_stays(tmp_path):
    for name in ("old", "live"):
        (tmp_path / f".partial-{name}").mkdir()
    os.utime(tmp_path / ".partial-old", (0, 0))
    files.write_atomically(tmp_path / "page", "text")
    assert set(snapshot(tmp_path)) == {Path("page"), Path(".partial-live")}


def test_a_second_import_touches_nothing(tmp_path, zipped):
    archive.import_(Store(tmp_path), zipped)
    for path in (paths := [tmp_path, *tmp_path.rglob("*")]):
        os.utime(path, (0, 0))
    assert archive.import_(Store(tmp_path), zipped) == (0, 2)
    assert {path.stat().st_mtime for path in paths} == {0}


@pytest.mark.parametrize("name", ["record.json", "points.json.xz", "samples.parquet"])
def test_a_result_file_that_is_cut_off_changed_or_gone_is_named_and_never_exported(tmp_path, result, name):
    store = Store(tmp_path / "store")
    path = store.save(result) / name
    intact = path.read_bytes()
    digit = intact.index(b"1", len(intact) // 2) if name == "record.json" else len(intact) // 2
    changed = intact[:digit] + bytes([intact[digit] ^ 2]) + intact[digit + 1 :]
    for content in (b"", intact[: len(intact) // 2], intact[:-2], bytes(len(intact)), b"[]", changed, None):
        path.unlink() if content is None else path.write_bytes(content)
        with pytest.raises(MicrobenchError, match=f"{name} is damaged.*Restore it"):
            archive.export(store, "h100", tmp_path / "out.zip")
    assert not (tmp_path / "out.zip").exists()


def test_an_archive_that_is_damaged_anywhere_is_refused_or_gives_the_same_results(tmp_path, source, zipped):
    intact = zipped.read_bytes()
    rng = random.Random(0)
    directory = intact.index(b"PK\x01\x02")
    offsets = [*rng.sample(range(directory), 100), *range(directory, len(intact), 2)]
    corrupted = [
        intact[:offset] + bytes([intact[offset] ^ 1 << rng.randrange(8)]) + intact[offset + 1 :] for offset in offsets
    ]
    refusals = []
    for number, content in enumerate([*corrupted, *(intact[:offset] for offset in offsets[::10])]):
        (tmp_path / "bad.zip").write_bytes(content)
        store = Store(tmp_path / str(number))
        try:
            archive.import_(store, tmp_path / "bad.zip")
            assert snapshot(store.root) == snapshot(source.root), number
        except MicrobenchError as error:
            refusals.append(str(error))
            assert not store.root.exists()
    assert len(refusals) > 100
    assert all("Nothing was changed" in refusal for refusal in refusals)


def refusal_of(path):
    before = snapshot(path.parent)
    with pytest.raises(MicrobenchError, match="Nothing was changed") as refusal:
        archive.import_(Store(path.parent / "store"), path)
    assert snapshot(path.parent) == before
    return str(refusal.value)


@pytest.mark.parametrize(
    "name", ["{}/outside", "h100/runs/../../../shipped", "h100/runs/../shipped", "..\\outside", "h100/index.html"]
)
def test_an_archive_with_a_path_outside_its_results_is_refused(tmp_path, zipped, name):
    with zipfile.ZipFile(shutil.copy(zipped, tmp_path), "a") as bad:
        bad.writestr(name.format(tmp_path), "")
    assert "is not part of a result" in refusal_of(tmp_path / zipped.name)


def test_an_archive_that_holds_a_file_twice_is_refused(tmp_path, zipped):
    with zipfile.ZipFile(shutil.copy(zipped, tmp_path), "a") as bad, pytest.warns(UserWarning, match="Duplicate"):
        bad.writestr(bad.namelist()[0], "")
    assert "clashes" in refusal_of(tmp_path / zipped.name)


def test_a_run_whose_id_is_a_path_is_not_imported(tmp_path, result):
    store = Store(tmp_path / "source")
    folder = store.save(dataclasses.replace(result, run=dataclasses.replace(result.run, id="../runs/a")))
    assert folder.is_dir()
    archive.export(store, "h100", tmp_path / "bad.zip")
    assert "cannot be the name of a run" in refusal_of(tmp_path / "bad.zip")


@pytest.mark.parametrize("large", ["zip", "points", "samples"])
def test_an_archive_that_is_too_large_once_unpacked_is_refused_at_any_depth(tmp_path, result, monkeypatch, large):
    monkeypatch.setattr(archive, "UNPACKED_LIMIT_BYTES", MiB)
    store = Store(tmp_path / "source")
    rows = [0] * (20_000 if large == "samples" else 1)
    folder = store.save(dataclasses.replace(result, samples=result.samples.iloc[rows]))
    if large != "samples":
        zeros = bytes(2 * MiB)
        (folder / "points.json.xz").write_bytes(zeros if large == "zip" else lzma.compress(zeros))
    path = Path(shutil.make_archive(tmp_path / "bad", "zip", store.root))
    assert path.stat().st_size < MiB / 10
    assert "unpacks to more than 1 MiB" in refusal_of(path)


def test_an_archive_of_a_newer_format_asks_for_an_upgrade(tmp_path, result, monkeypatch):
    with monkeypatch.context() as later:
        later.setattr("microbench.store.format.FORMAT_VERSION", 99)
        (store := Store(tmp_path / "source")).save(result)
        archive.export(store, "h100", tmp_path / "new.zip")
    assert "Upgrade microbench" in refusal_of(tmp_path / "new.zip")


def test_what_could_not_be_imported_is_not_exported(tmp_path, result):
    store = Store(tmp_path)
    run = store.save(result).parent
    run.rename(run.with_name("my run (copy)"))
    with pytest.raises(MicrobenchError, match=r"my run \(copy\).*cannot be exported"):
        archive.export(store, "h100", tmp_path / "out.zip")


def test_the_empty_folders_of_a_removed_run_are_not_results(tmp_path, result):
    store = Store(tmp_path)
    store.save(result)
    for gpu in (result.run.gpu, "a100"):
        (tmp_path / gpu / "runs" / "removed" / result.probe).mkdir(parents=True)
    assert store.gpus() == [result.run.gpu]
    assert [stored.run.id for stored in store.results(result.run.gpu)] == [result.run.id]


def test_a_result_folder_that_may_not_be_listed_is_not_taken_for_an_empty_one(tmp_path, result, monkeypatch):
    def refused(folder):
        raise PermissionError(errno.EACCES, "Permission denied", str(folder))

    store = Store(tmp_path)
    store.save(result)
    monkeypatch.setattr(Path, "iterdir", refused)
    assert [stored.probe for stored in store.results(result.run.gpu)] == [result.probe]
