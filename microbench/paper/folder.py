"""Writing the output folder, which may hold the user's own files too. None of those is ever lost."""

import contextlib
import fcntl
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from microbench.core.errors import MicrobenchError
from microbench.store.files import drafts_in, explained, uninterrupted, write_through
from microbench.store.ledger import checksum, read_ledger, set_aside

_LEDGER = ".written.json"  # the checksum of each file that is ours
_OWNER = ".manifest"  # which manifest they are of


def write_files(folder: Path, files: Mapping[str, bytes], manifest: Path | None = None) -> list[str]:
    """Nothing changes until all is written aside. Returns notes on what was removed, or was in the way."""
    if manifest:
        files = {**files, _OWNER: _identity(manifest, folder)}
    for name in files:
        path = folder / name
        if blocked := path if path.is_dir() else next((above for above in path.parents if above.is_file()), None):
            raise MicrobenchError(f"{blocked} is in the way of {name}. Move it, or name another folder with --out.")
    with explained(folder, "name another folder with --out"), _alone_in(folder):
        earlier = read_ledger(folder / _LEDGER)
        ledger = {name: checksum(content) for name, content in files.items()}
        present = {name: _checksum_on_disk(folder / name) for name in sorted(earlier.keys() | ledger.keys())}
        if manifest and present[_OWNER] not in (None, ledger[_OWNER]):
            displaced = [name for name in earlier if name != _OWNER and present[name] not in (None, ledger.get(name))]
            if displaced:  # otherwise it is the same manifest in another place, or one that adds to it
                raise _taken(folder, displaced)
        changed = {name: content for name, content in files.items() if present[name] != ledger[name]}
        new = {**changed, _LEDGER: json.dumps(ledger, indent=0, sort_keys=True).encode()}
        with uninterrupted(), _drafts(folder, new) as drafts:
            notes, removed = [], []
            for name, found in present.items():
                path, foreign = folder / name, found not in (None, earlier.get(name), ledger.get(name))
                if foreign and name in ledger:
                    notes.append(f"{path} was yours, or had your edits. It is kept as {set_aside(path).name}.")
                elif foreign:
                    notes.append(f"{path} is no longer in the manifest. It has your edits, so it stays.")
                elif found and name not in ledger:
                    path.unlink()  # a figure that left the manifest must not live on in the paper
                    removed.append(name)
                if name in changed:
                    drafts[name].replace(path)
            drafts[_LEDGER].replace(folder / _LEDGER)
    if removed:
        notes.append(f"Removed from {folder}, since they left the manifest: {', '.join(removed)}.")
    return notes


def read_files(folder: Path) -> dict[str, bytes]:
    """What `write_files` last wrote there."""
    return {name: (folder / name).read_bytes() for name in json.loads((folder / _LEDGER).read_bytes())}


def _identity(manifest: Path, folder: Path) -> bytes:
    """Its name, and a short hash of its path. Where the output lies beside it, a clone of the paper gives the same."""
    manifest, folder = manifest.resolve(), folder.resolve()
    way = os.path.relpath(manifest, folder) if folder.is_relative_to(manifest.parent) else manifest
    return os.fsencode(f"{manifest.name}\n{checksum(os.fsencode(way))[:6]}\n")


def _taken(folder: Path, displaced: Sequence[str]) -> MicrobenchError:
    owner = (folder / _OWNER).read_text(encoding="utf-8", errors="replace").partition("\n")[0]
    return MicrobenchError(
        f"{folder} holds the output of another manifest, named {owner}, and {len(displaced)} of its files would be "
        f"lost, such as {displaced[0]}. Nothing was changed. Name another folder with --out. If you only moved or "
        f"renamed the manifest, delete {folder / _OWNER}."
    )


@contextlib.contextmanager
def _alone_in(folder: Path) -> Iterator[None]:
    """Waits for any other writer, whose files would otherwise be mixed with ours and pass for the user's."""
    folder.mkdir(parents=True, exist_ok=True)
    handle = os.open(folder, os.O_RDONLY)
    try:
        with contextlib.suppress(OSError):  # some network file systems have no locks
            fcntl.flock(handle, fcntl.LOCK_EX)
        yield
    finally:
        os.close(handle)


@contextlib.contextmanager
def _drafts(folder: Path, files: Mapping[str, bytes]) -> Iterator[dict[str, Path]]:
    """Each lies beside its target, so that a full disk or a locked folder shows before anything is replaced."""
    with contextlib.ExitStack() as stack:
        scratch: dict[Path, Path] = {}
        drafts = {}
        for name, content in files.items():
            if (parent := (folder / name).parent) not in scratch:
                scratch[parent] = stack.enter_context(drafts_in(parent))
            drafts[name] = scratch[parent] / Path(name).name
            write_through(drafts[name], content)
        yield drafts


def _checksum_on_disk(path: Path) -> str | None:
    return checksum(path.read_bytes()) if path.is_file() else None
