"""Writing the output folder, which may hold the user's own files too. None of those is ever lost."""

import hashlib
import itertools
import json
import tempfile
from collections.abc import Mapping
from pathlib import Path

from microbench.core.errors import MicrobenchError

_LEDGER = ".written.json"  # the checksum of each file that is ours


def write_files(folder: Path, files: Mapping[str, bytes]) -> list[str]:
    """Nothing changes until all is written aside. Returns notes on the user's files that were in the way."""
    for name in files:
        path = folder / name
        if blocked := path if path.is_dir() else next((above for above in path.parents if above.is_file()), None):
            raise MicrobenchError(f"{blocked} is in the way of {name}. Move it, or name another folder with --out.")
    earlier = _read_ledger(folder)
    ledger = {name: _checksum(content) for name, content in files.items()}
    notes = []
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=folder) as scratch:
        drafts = {}
        for name, content in {**files, _LEDGER: json.dumps(ledger, indent=0, sort_keys=True).encode()}.items():
            drafts[name] = Path(scratch, str(len(drafts)))
            drafts[name].write_bytes(content)
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
        for name in sorted(earlier.keys() | ledger.keys()):
            path = folder / name
            present = _checksum(path.read_bytes()) if path.is_file() else None
            if present not in (None, earlier.get(name), ledger.get(name)):
                if name in ledger:
                    notes.append(f"{path} was yours, or had your edits. It is kept as {_set_aside(path).name}.")
                else:
                    notes.append(f"{path} is no longer in the manifest. It has your edits, so it stays.")
            elif present and name not in ledger:
                path.unlink()  # a figure that left the manifest must not live on in the paper
            if name in ledger and present != ledger[name]:
                drafts[name].replace(path)
        drafts[_LEDGER].replace(folder / _LEDGER)
    return notes


def _checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _read_ledger(folder: Path) -> dict[str, str]:
    """Without one, every file counts as the user's."""
    try:
        entries = json.loads((folder / _LEDGER).read_bytes()).items()
        return {name: own for name, own in entries if (folder / name).resolve().is_relative_to(folder.resolve())}
    except (OSError, ValueError, AttributeError):
        return {}


def _set_aside(path: Path) -> Path:
    names = (path.with_name(f"{path.stem}.kept{number}{path.suffix}") for number in itertools.count(1))
    return path.rename(next(name for name in names if not name.exists()))
