"""Writing the output folder, which may hold the user's own files too. None of those is ever lost."""

import contextlib
import hashlib
import itertools
import json
import tempfile
from collections.abc import Iterator, Mapping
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
    try:
        present = {name: _checksum_on_disk(folder / name) for name in sorted(earlier.keys() | ledger.keys())}
        changed = {name: content for name, content in files.items() if present[name] != ledger[name]}
        with _drafts(folder, {**changed, _LEDGER: json.dumps(ledger, indent=0, sort_keys=True).encode()}) as drafts:
            notes = []
            for name, found in present.items():
                path, foreign = folder / name, found not in (None, earlier.get(name), ledger.get(name))
                if foreign and name in ledger:
                    notes.append(f"{path} was yours, or had your edits. It is kept as {_set_aside(path).name}.")
                elif foreign:
                    notes.append(f"{path} is no longer in the manifest. It has your edits, so it stays.")
                elif found and name not in ledger:
                    path.unlink()  # a figure that left the manifest must not live on in the paper
                if name in changed:
                    drafts[name].replace(path)
            drafts[_LEDGER].replace(folder / _LEDGER)
    except OSError as error:
        raise MicrobenchError(
            f"{folder} cannot be written ({error}). Check its permissions and the free space, or use --out."
        ) from error
    return notes


@contextlib.contextmanager
def _drafts(folder: Path, files: Mapping[str, bytes]) -> Iterator[dict[str, Path]]:
    """Each lies beside its target, so that a full disk or a locked folder shows before anything is replaced."""
    with contextlib.ExitStack() as stack:
        scratch: dict[Path, str] = {}
        drafts = {}
        for name, content in files.items():
            if (parent := (folder / name).parent) not in scratch:
                parent.mkdir(parents=True, exist_ok=True)
                scratch[parent] = stack.enter_context(tempfile.TemporaryDirectory(prefix=".partial-", dir=parent))
            drafts[name] = Path(scratch[parent], Path(name).name)
            drafts[name].write_bytes(content)
        yield drafts


def _checksum_on_disk(path: Path) -> str | None:
    return _checksum(path.read_bytes()) if path.is_file() else None


def _checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _read_ledger(folder: Path) -> dict[str, str]:
    """Without one, every file counts as the user's."""
    try:
        entries = json.loads((folder / _LEDGER).read_bytes()).items()
        return {name: own for name, own in entries if not Path(name).is_absolute() and ".." not in Path(name).parts}
    except (OSError, ValueError, AttributeError):
        return {}


def _set_aside(path: Path) -> Path:
    names = (path.with_name(f"{path.stem}.kept{number}{path.suffix}") for number in itertools.count(1))
    return path.rename(next(name for name in names if not name.exists()))
