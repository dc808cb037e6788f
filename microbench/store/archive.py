"""A GPU's current results as one zip file, laid out as in the store."""

import filecmp
import re
import shutil
import tempfile
import zipfile
import zlib
from pathlib import Path

from microbench.core.errors import MicrobenchError
from microbench.core.units import GiB, format_bytes
from microbench.store.folder import Store
from microbench.store.format import FILES, SHIPPED

UNPACKED_LIMIT_BYTES = 1 * GiB
_NAME = r"[A-Za-z0-9][\w.-]{0,99}"
_MEMBER = re.compile(rf"{_NAME}/runs/{_NAME}/(?:{SHIPPED}|{_NAME}/(?:{'|'.join(map(re.escape, FILES))}))", re.A)


def export(store: Store, gpu: str, path: Path, run: str | None = None) -> int:
    """Returns the number of results written."""
    current = store.current(gpu, run).values()
    results = [stored for item in current for stored in (item.stored, item.later_try) if stored]
    for stored in results:
        stored.load()  # a damaged result is named here, not on the other machine
    if path.exists() and not _is_export(path):
        raise MicrobenchError(f"{path} exists and is not an earlier export. Choose another name.")
    files = {stored.folder / name for stored in results for name in stored.file_names}
    files |= {stored.folder.parent / SHIPPED for stored in results if stored.shipped}
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=path.parent) as scratch:
        draft = Path(scratch, path.name)
        with zipfile.ZipFile(draft, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
            for file in sorted(files):
                archive.write(file, file.relative_to(store.root).as_posix())
        draft.replace(path)
    return len(results)


def import_(store: Store, path: Path) -> tuple[int, int]:
    """Checks the whole archive before it adds anything. Returns how many results were new, and how many it held."""
    with tempfile.TemporaryDirectory() as scratch:
        unpacked = Store(scratch)
        try:
            _unpack(path, unpacked.root)
            results = [stored for gpu in unpacked.gpus() for stored in unpacked.results(gpu)]
            for stored in results:
                stored.load()
            if not results:
                raise MicrobenchError("it holds no results")
        except MicrobenchError as error:
            cause = str(error).replace(f"{scratch}/", "").partition(". Restore")[0].partition(". Move")[0].rstrip(".")
            raise MicrobenchError(
                f"Cannot import {path}: {cause}. Nothing was changed. Archives are made by `microbench export`."
            ) from None
        targets = {stored: store.root / stored.folder.relative_to(scratch) for stored in results}
        for stored, target in targets.items():
            if target.exists() and filecmp.cmpfiles(stored.folder, target, stored.file_names, False)[1:] != ([], []):
                raise MicrobenchError(
                    f"{target} differs from the result of the same name in {path}. Nothing was changed. "
                    "If it is damaged, move it out of the store and import again; if not, use another --store."
                )
        new = {stored: target for stored, target in targets.items() if not target.exists()}
        for stored, target in new.items():
            target.parent.mkdir(parents=True, exist_ok=True)
            if stored.shipped:
                (target.parent / SHIPPED).touch()
            with tempfile.TemporaryDirectory(prefix=".partial-", dir=target.parent) as beside:
                shutil.copytree(stored.folder, Path(beside, target.name)).rename(target)
    return len(new), len(results)


def _is_export(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return all(map(_MEMBER.fullmatch, archive.namelist()))
    except zipfile.BadZipFile:
        return path.stat().st_size == 0


def _unpack(path: Path, folder: Path) -> None:
    try:
        with zipfile.ZipFile(path) as archive:
            members = [member for member in archive.infolist() if not member.is_dir()]
            if stray := [member.filename for member in members if not _MEMBER.fullmatch(member.filename)]:
                raise MicrobenchError(f"{stray[0]!r} is not part of a result")
            if sum(member.file_size for member in members) > UNPACKED_LIMIT_BYTES:
                raise MicrobenchError(f"it unpacks to more than {format_bytes(UNPACKED_LIMIT_BYTES)}")
            archive.extractall(folder, members)
    except OSError as error:
        raise MicrobenchError(error.strerror or str(error)) from None
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise MicrobenchError(f"it is not a whole zip file ({error})") from None
