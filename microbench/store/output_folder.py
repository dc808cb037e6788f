"""Updates a folder of generated files that may also hold the user's files, none of which is ever lost.

A ledger in the folder lists the checksum of each generated file. Any other file or content is the user's.
"""

import itertools
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from microbench.core.errors import MicrobenchError
from microbench.store import files


@dataclass(frozen=True)
class Changes:
    """What an update did to the files that were already in the folder."""

    notes: list[str] = field(default_factory=list)  # one for each file of the user's that was renamed
    removed: list[str] = field(default_factory=list)  # files that are no longer generated
    left_edited: list[str] = field(default_factory=list)  # the same, but left in place because the user edited them


def update_folder(
    folder: Path,
    contents: Mapping[str, bytes],
    *,
    ledger_name: str,
    option: str,
    guard: Callable[[list[str]], None] = lambda displaced: None,
) -> Changes:
    """Replace the previously generated files with `contents`, in order. Nothing changes until all are on disk.

    `option` is the command-line option that names the folder, for error messages. `guard` gets the names of the
    generated files that would be replaced or removed, and may raise to refuse the update.
    """
    for name in contents:
        path = folder / name
        obstacle = path if path.is_dir() else next(filter(Path.is_file, path.parents), None)
        if obstacle:
            raise MicrobenchError(f"{obstacle} is in the way of {name}. Move it, or name another folder with {option}.")
    # Another writer's files would be mistaken for the user's, so this waits for it.
    with files.explaining_write_errors(folder, f"name another folder with {option}"), files.locked(folder, wait=True):
        old = read_ledger(folder / ledger_name)
        new = {name: files.checksum(content) for name, content in contents.items()}
        existing = (name for name in sorted(old | new) if (folder / name).is_file())
        on_disk = {name: files.checksum((folder / name).read_bytes()) for name in existing}
        outdated = [name for name in on_disk if on_disk[name] != new.get(name)]
        guard([name for name in outdated if name in old])
        to_write = {folder / name: content for name, content in contents.items() if on_disk.get(name) != new[name]}
        to_write[folder / ledger_name] = json.dumps(new, indent=0, sort_keys=True).encode()
        changes = Changes()
        with files.deferring_signals(), files.draft_paths(to_write) as drafts:
            for target, draft in drafts.items():
                files.write_and_sync(draft, to_write[target])
            for name in outdated:
                path = folder / name
                is_users = on_disk[name] != old.get(name)
                if is_users and name in new:
                    changes.notes.append(f"{path} was yours, or had your edits. It is kept as {_set_aside(path).name}.")
                elif is_users:
                    changes.left_edited.append(name)
                elif name not in new:
                    path.unlink()
                    changes.removed.append(name)
            for target, draft in drafts.items():
                draft.replace(target)
    return changes


def read_ledger(path: Path) -> dict[str, str]:
    """Return the checksums by file name. An unreadable ledger is empty, so that every file counts as the user's."""
    try:
        checksums = msgspec.json.decode(path.read_bytes(), type=dict[str, str])
    except (OSError, ValueError, msgspec.DecodeError):
        return {}
    return {name: value for name, value in checksums.items() if not {"/", ".."} & set(Path(name).parts)}


def _set_aside(path: Path) -> Path:
    candidates = (path.with_name(f"{path.stem}.kept{number}{path.suffix}") for number in itertools.count(1))
    return path.rename(next(candidate for candidate in candidates if not candidate.exists()))
