"""Writes a user's probe into their folder: a starter, or the text of a notebook cell. No edit of theirs is lost."""

import hashlib
import string
from pathlib import Path

from microbench.catalog.discovery import PROBE_ID, Catalog, ProbeFile, adopt, load_probe_file
from microbench.core.errors import MicrobenchError
from microbench.core.paths import bundled, user_path

DEFAULT_FOLDER = "myprobes"
_STARTER = Path(__file__).with_name("starter")


def path_of(probe: str, folder: Path) -> Path:
    """Of its `.py` file."""
    if not PROBE_ID.fullmatch(probe):
        raise MicrobenchError(f"{probe!r} is no probe id. Write family.name in a-z, 0-9 and underscores: core.fadd.")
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
    if taken := [path for path in texts if path.exists()]:
        raise MicrobenchError(f"{taken[0]} exists already. Choose another name, or move that file away.")
    python.parent.mkdir(parents=True, exist_ok=True)
    for path, text in texts.items():
        path.write_text(text, encoding="utf-8")
    return list(texts)


def write_cell(probe: str, folder: Path, suffix: str, text: str) -> ProbeFile | None:
    """Returns the probe, if it has its Python part by now. Python that does not load leaves the folder as it was."""
    python = path_of(probe, folder)
    folder = python.parents[1]
    path, new = python.with_suffix(suffix), text.encode()
    receipt = path.with_name(f".{path.name}.cell")  # the hash of what a cell last wrote there
    old = path.read_bytes() if path.exists() else None
    if old not in (None, new) and not (receipt.exists() and receipt.read_text() == _hash(old or b"")):
        raise MicrobenchError(
            f"{path} holds text that no cell wrote, and is left as it is. Move it away, or choose another name."
        )
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(new)
    try:
        entry = Catalog([folder], with_adopted=False).probe_files[probe] if python.exists() else None
    except MicrobenchError:
        path.unlink() if old is None else path.write_bytes(old)
        raise
    receipt.write_text(_hash(new))
    if entry:
        adopt(folder)
    return entry


def saved(probe: str, folder: Path) -> ProbeFile | None:
    try:
        return load_probe_file(path_of(probe, folder))
    except (MicrobenchError, OSError):
        return None


def _hash(text: bytes) -> str:
    return hashlib.sha256(text).hexdigest()
