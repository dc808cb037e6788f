"""Writes a paper's output folder, which belongs to one manifest."""

import os
from collections.abc import Mapping
from pathlib import Path

from microbench.core.errors import MicrobenchError
from microbench.store.files import checksum
from microbench.store.output_folder import read_ledger, update_folder

_LEDGER = ".written.json"
_OWNER = ".manifest"  # identifies the manifest that the folder belongs to


def write_files(folder: Path, files: Mapping[str, bytes], manifest: Path | None = None) -> list[str]:
    """Replace the folder's generated files, and return notes on what was removed or was in the way."""

    def refuse_another_manifest(displaced: list[str]) -> None:
        lost = [name for name in displaced if name != _OWNER]
        # If nothing would be lost, it is the same manifest in another place, or one that only adds to it.
        if manifest and _OWNER in displaced and lost:
            owner = (folder / _OWNER).read_text(encoding="utf-8", errors="replace").partition("\n")[0]
            raise MicrobenchError(
                f"{folder} holds the output of another manifest, named {owner}, and {len(lost)} of its files would be "
                f"lost, such as {lost[0]}. Nothing was changed. Name another folder with --out. If you only moved or "
                f"renamed the manifest, delete {folder / _OWNER}."
            )

    if manifest:
        files = {_OWNER: _identity(manifest, folder), **files}
    changes = update_folder(folder, files, ledger_name=_LEDGER, option="--out", guard=refuse_another_manifest)
    notes = list(changes.notes)
    for name in changes.left_edited:
        notes.append(f"{folder / name} is no longer in the manifest. It has your edits, so it stays.")
    if changes.removed:
        notes.append(f"Removed from {folder}, since they are no longer in the manifest: {', '.join(changes.removed)}.")
    return notes


def read_files(folder: Path) -> dict[str, bytes]:
    """Return the files that `write_files` last wrote to the folder."""
    return {name: (folder / name).read_bytes() for name in read_ledger(folder / _LEDGER) if name != _OWNER}


def _identity(manifest: Path, folder: Path) -> bytes:
    """Return the manifest's name and a short hash of its path."""
    manifest, folder = manifest.resolve(), folder.resolve()
    # With a relative path, every clone of a paper's repository has the same identity.
    path = os.path.relpath(manifest, folder) if folder.is_relative_to(manifest.parent) else manifest
    return os.fsencode(f"{manifest.name}\n{checksum(os.fsencode(path))[:6]}\n")
