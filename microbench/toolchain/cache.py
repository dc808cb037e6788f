"""The compile cache: one file an entry, written by rename, so that any number of writers may race."""

import contextlib
import hashlib
import json
import os
import tempfile
from collections.abc import Callable
from pathlib import Path


def folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "microbench"


def writable() -> bool:
    try:
        folder().mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder()).close()
    except OSError:
        return False
    return True


def digest(value: object) -> str:
    """SHA-256 of bytes, or of anything that JSON can hold."""
    data = value if isinstance(value, bytes) else json.dumps(value, sort_keys=True).encode()
    return hashlib.sha256(data).hexdigest()


def file_identity(path: Path) -> str:
    """Changes when a tool is replaced, even by a patch release that reports the same version."""
    status = path.stat()
    return f"{path.resolve()}:{status.st_size}:{status.st_mtime_ns}"


def remember(key: object, make: Callable[[], dict[str, str]]) -> dict[str, str]:
    """The stored entry for `key`, or `make()`. A damaged entry or an unwritable folder only costs time."""
    path = folder() / f"{digest(key)}.json"
    with contextlib.suppress(OSError, ValueError, TypeError):
        checksum, stored = json.loads(path.read_bytes())
        if checksum == digest(stored):
            return dict(stored)
    entry = make()
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            draft = Path(scratch, path.name)
            draft.write_text(json.dumps([digest(entry), entry]))
            draft.replace(path)
    return entry
