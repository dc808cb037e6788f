"""The user's cache folder. Each entry is a checksummed file that is written by rename, so that writers may race."""

import contextlib
import functools
import hashlib
import json
import os
import stat
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from microbench.core.paths import user_path
from microbench.core.units import MiB

_MAX_HASHED_BYTES = 16 * MiB
_TIMESTAMP_RESOLUTION_NS = 2 * 10**9  # of the coarsest file systems


def folder() -> Path:
    """Return the cache folder. For a user with no home, as in some containers, it is under /dev/null and unwritable."""
    candidates = (user_path(os.environ.get("XDG_CACHE_HOME", "")), user_path("~/.cache"), Path(os.devnull))
    return next(candidate for candidate in candidates if candidate.is_absolute()) / "microbench"


def writable() -> bool:
    try:
        folder().mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder()).close()
    except OSError:
        return False
    return True


def digest(value: object) -> str:
    """Return the SHA-256 of bytes, or of any value that JSON can hold."""
    data = value if isinstance(value, bytes) else json.dumps(value, sort_keys=True).encode()
    return hashlib.sha256(data).hexdigest()


def file_identity(path: Path) -> str:
    """Return a string that changes when a tool is replaced, even by a patch release that reports the same version."""
    status = path.stat()
    return f"{path.resolve()}:{status.st_size}:{status.st_mtime_ns}"


def content_digest(path: str | Path) -> str:
    """Return the hash of a file's content, or "" if it cannot be read. An unchanged file is read only once."""
    try:
        status = os.stat(path)  # noqa: PTH116 (pathlib would double the time)
        if status.st_size > _MAX_HASHED_BYTES or not stat.S_ISREG(status.st_mode):  # a data set, or a pipe
            return digest([status.st_size, status.st_mtime_ns, status.st_ctime_ns])
        if time.time_ns() - status.st_ctime_ns < _TIMESTAMP_RESOLUTION_NS:  # a second edit could get the same timestamp
            return _content_digest.__wrapped__(path, None)
        return _content_digest(path, (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))
    except OSError:
        return ""


@functools.lru_cache(maxsize=4096)
def _content_digest(path: str | Path, state: object) -> str:
    with Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def read_entry(path: Path) -> bytes | None:
    """Return the content of a cache entry, or None if it is missing or damaged."""
    try:
        checksum, _, content = path.read_bytes().partition(b"\n")
    except OSError:
        return None
    if checksum != _checksum(path, content):
        return None
    with contextlib.suppress(OSError):
        os.utime(path)  # pruning removes the least recently used entries
    return content


def write_entry(path: Path, content: bytes) -> None:
    """Write a cache entry atomically, and ignore any failure."""
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            draft = Path(scratch, path.name)
            draft.write_bytes(_checksum(path, content) + b"\n" + content)
            draft.replace(path)


def _checksum(path: Path, content: bytes) -> bytes:
    return digest(path.name.encode() + content).encode()


def get_or_compute(key: object, make: Callable[[], dict[str, str]]) -> dict[str, str]:
    """Return the cached entry for `key`, or cache `make()`. A damaged entry or an unwritable folder only costs time."""
    path = folder() / f"{digest(key)}.entry"
    if (content := read_entry(path)) is None:
        content = json.dumps(make()).encode()
        write_entry(path, content)
    return dict(json.loads(content))
