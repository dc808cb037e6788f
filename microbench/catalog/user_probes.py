"""Writes a starter probe, or the text of a notebook cell, into a user's folder. It never overwrites their edits."""

import string
from pathlib import Path

from microbench.catalog.discovery import PROBE_ID, Catalog, ProbeFile, register_folder
from microbench.core.errors import MicrobenchError
from microbench.core.paths import bundled, user_path
from microbench.store.files import checksum

DEFAULT_FOLDER = "myprobes"
_STARTER = Path(__file__).with_name("starter")


def path_of(probe: str, folder: Path) -> Path:
    """Return the path of a user's probe's Python file."""
    if not PROBE_ID.fullmatch(probe):
        raise MicrobenchError(f"{probe!r} is not a probe id. Write family.name in a-z, 0-9 and _, as in core.fadd.")
    relative = Path(*probe.split(".")).with_suffix(".py")
    if (bundled("probes") / relative).exists():
        raise MicrobenchError(f"{probe} is a built-in probe. Choose another name.")
    return user_path(folder) / relative


def write_starter(probe: str, folder: Path) -> list[Path]:
    python = path_of(probe, folder)
    texts = {
        python.with_suffix(".cu"): (_STARTER / "probe.cu").read_text(),
        python: string.Template((_STARTER / "probe.py.in").read_text()).substitute(id=probe),
    }
    if existing := [path for path in texts if path.exists()]:
        raise MicrobenchError(f"{existing[0]} exists already. Choose another name, or move that file away.")
    python.parent.mkdir(parents=True, exist_ok=True)
    for path, text in texts.items():
        path.write_text(text, encoding="utf-8")
    return list(texts)


def write_cell(probe: str, folder: Path, suffix: str, text: str) -> ProbeFile | None:
    """Write a cell to a file, and return the probe if its Python file exists. If it fails to load, undo the write."""
    python = path_of(probe, folder)
    folder = python.parents[1]
    path = python.with_suffix(suffix)
    new = text.encode()
    hash_file = path.with_name(f".{path.name}.cell")  # the hash of what a cell last wrote to the file
    old = path.read_bytes() if path.exists() else None
    if old is not None and old != new and not (hash_file.exists() and hash_file.read_text() == checksum(old)):
        raise MicrobenchError(
            f"{path} holds text that no cell wrote, so it is left unchanged. Move it away, or choose another name."
        )
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(new)
    try:
        probe_file = Catalog([folder], with_registered=False).probe_files[probe] if python.exists() else None
    except MicrobenchError:
        if old is None:
            path.unlink()
        else:
            path.write_bytes(old)
        raise
    hash_file.write_text(checksum(new))
    if probe_file:
        register_folder(folder)
    return probe_file


def load_saved(probe: str, folder: Path) -> ProbeFile | None:
    """Return the probe as it is saved in the folder, or None if it is missing or fails to load."""
    try:
        return ProbeFile(path_of(probe, folder)).load()
    except (MicrobenchError, OSError):
        return None
