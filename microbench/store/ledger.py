"""The ledger of an output folder holds the checksum of each file that microbench wrote. Other files are the user's."""

import hashlib
import itertools
from pathlib import Path

import msgspec


def checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def read_ledger(path: Path) -> dict[str, str]:
    """Return the checksum of each file by its relative path. If the ledger is unreadable, all files are the user's."""
    try:
        checksums = msgspec.json.decode(path.read_bytes(), type=dict[str, str])
    except (OSError, ValueError, msgspec.DecodeError):
        return {}
    return {name: value for name, value in checksums.items() if not {"/", ".."} & set(Path(name).parts)}


def set_aside(path: Path) -> Path:
    """Rename a user's file that is in the way, and return its new path."""
    names = (path.with_name(f"{path.stem}.kept{number}{path.suffix}") for number in itertools.count(1))
    return path.rename(next(name for name in names if not name.exists()))
