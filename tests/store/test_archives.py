"""Tests `export` and `import` as people use them: over earlier archives, into folders, and after zipping again."""

import shutil
import zipfile

import pytest

from microbench import MicrobenchError
from microbench.store import archive
from microbench.store.folder import Store
from tests.command import microbench
from tests.comparison.stores import LATER, run_again, small_store, unchanged
from tests.conftest import snapshot

DRAM = "bandwidth.dram"


@pytest.fixture
def store(tmp_path):
    return small_store(tmp_path / "store", [DRAM])


@pytest.fixture
def zipped(tmp_path, store):
    path = tmp_path / "card.zip"
    archive.export(store, "h100", path)
    return path


def refused_export_message(store, gpu, path):
    """Check that an export fails and leaves the existing file unchanged, and return its error message."""
    before = path.read_bytes()
    process = microbench("export", gpu, path, "--store", store.root)
    assert (process.returncode, path.read_bytes()) == (1, before)
    return process.stderr


def runs_in(path):
    with zipfile.ZipFile(path) as packed:
        return {name.split("/")[2] for name in packed.namelist()}


def test_another_models_archive_is_not_replaced(store, zipped):
    assert "results of h100" in refused_export_message(store, "h200", zipped)


def test_an_archive_with_results_that_the_store_lacks_is_replaced_only_once_they_are_imported(tmp_path, store, zipped):
    colleague = small_store(tmp_path / "colleague", [DRAM])
    run_again(colleague, {DRAM: unchanged})
    archive.export(colleague, "h100", zipped, LATER)
    assert runs_in(zipped) == {LATER}  # it replaced a result that the colleague's store has too
    message = refused_export_message(store, "h100", zipped)
    assert LATER in message
    assert "microbench import" in message
    archive.import_(store, zipped)
    assert microbench("export", "h100", zipped, "--store", store.root).returncode == 0


def test_an_archive_with_the_only_intact_copy_of_a_result_is_not_replaced(store, zipped):
    (earlier,) = store.results("h100")
    run_again(store, {DRAM: unchanged})
    (earlier.folder / "samples.parquet").write_bytes(b"")
    with pytest.raises(MicrobenchError, match=earlier.run.id):
        archive.export(store, "h100", zipped, LATER)
    assert runs_in(zipped) == {earlier.run.id}


@pytest.mark.parametrize(("typed", "written"), [("~/x.zip", "x.zip"), ("~/new/", "new/h100.zip"), ("~", "h100.zip")])
def test_a_folder_and_the_home_can_be_named(tmp_path, store, typed, written):
    (home := tmp_path / "home").mkdir()
    process = microbench("export", "H100 SXM", typed, "--store", store.root, env={"HOME": str(home)})
    assert str(home / written) in process.stdout
    process = microbench("import", f"~/{written}", "--store", tmp_path / "laptop", env={"HOME": str(home)})
    assert process.returncode == 0, process.stderr
    assert [stored.probe for stored in Store(tmp_path / "laptop").results("h100")] == [DRAM]


@pytest.mark.parametrize(
    ("top", "slash", "clutter"),
    [
        ("", "/", ["__MACOSX/", "__MACOSX/h100/._runs", "h100/.DS_Store", ".DS_Store", "h100/runs/._a"]),
        ("My results (2)/card/", "/", ["My results (2)/", "My results (2)/.DS_Store", "__MACOSX/._My results (2)"]),
        ("h100/", "\\", ["h100\\h100\\", "h100\\desktop.ini", "h100\\h100\\Thumbs.db"]),
    ],
    ids=["macOS", "a top folder", "Windows"],
)
def test_an_export_that_was_unpacked_and_zipped_again_imports_the_same(tmp_path, zipped, top, slash, clutter):
    with zipfile.ZipFile(zipped) as first, zipfile.ZipFile(tmp_path / "again.zip", "w") as again:
        for name in clutter:
            again.writestr(name, b"" if name.endswith(slash) else b"\0\5")
        for name in first.namelist():
            again.writestr((top + name).replace("/", slash), first.read(name))
    for name in ("card", "again"):
        archive.import_(Store(tmp_path / name), tmp_path / f"{name}.zip")
    assert snapshot(tmp_path / "again") == snapshot(tmp_path / "card") != {}


def test_a_users_file_in_a_top_folder_is_named_and_its_archive_is_not_replaced(tmp_path, store, zipped):
    shutil.unpack_archive(zipped, tmp_path / "top")
    (tmp_path / "top" / "notes.txt").write_text("mine")
    shutil.make_archive(zipped.with_suffix(""), "zip", tmp_path, "top")
    with pytest.raises(MicrobenchError, match=r"top/notes\.txt"):
        archive.import_(Store(tmp_path / "laptop"), zipped)
    refused_export_message(store, "h100", zipped)
