"""Caches the findings, derived columns, tables and figures of stored results in the user's cache folder.

If an entry cannot be read or written, the analysis simply runs again.
"""

from __future__ import annotations

import contextlib
import fcntl
import io
import json
import os
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import numpy as np

from microbench.core.finding import Finding, Proof
from microbench.core.units import MiB
from microbench.toolchain import cache

if TYPE_CHECKING:
    import pandas as pd

T = TypeVar("T")
_MAX_BYTES = 512 * MiB
_MAX_ENTRIES = 20_000
_MAX_WAIT_S = 20  # for another process that is computing the same entry, and may have been suspended


@dataclass(frozen=True)
class Encoding(Generic[T]):
    """Converts values to bytes and back. `encode` raises for a value that it cannot store exactly."""

    encode: Callable[[T], bytes]
    decode: Callable[[bytes], T]


def folder() -> Path:
    return cache.folder() / "findings"


def contains(key: str) -> bool:
    return cache.read_entry(folder() / key) is not None


def get_or_compute(
    key: str | None, compute: Callable[[], T], encoding: Encoding[T], still_valid: Callable[[], bool]
) -> T:
    """Return the cached value, or compute and cache it. If several processes ask at once, only one computes it.

    Nothing is cached without a key, or if `still_valid()` reports that the key's inputs changed in the meantime.
    """
    path = folder() / key if key else None
    if path and (content := cache.read_entry(path)) is not None:
        return encoding.decode(content)
    with _locked(path) if path else contextlib.nullcontext():
        if path and (content := cache.read_entry(path)) is not None:
            return encoding.decode(content)
        value = compute()
        try:
            content = encoding.encode(value)
        except Exception:  # a user's probe may return anything
            return value
        if path and still_valid():
            cache.write_entry(path, content)
            if path.name.startswith("00"):  # one write in 256
                prune()
    return encoding.decode(content)  # so that a cache miss returns the same types as a hit


@contextlib.contextmanager
def _locked(path: Path) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            file = stack.enter_context(path.open("ab"))
            deadline = time.monotonic() + _MAX_WAIT_S
            while time.monotonic() < deadline:
                try:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    time.sleep(0.01)
                else:
                    stack.callback(fcntl.flock, file, fcntl.LOCK_UN)  # closing is not enough after a fork
                    break
        yield


def prune(max_bytes: int = _MAX_BYTES, max_entries: int = _MAX_ENTRIES) -> None:
    """Delete the least recently used entries beyond the limits."""
    with contextlib.suppress(OSError):
        entries = [entry for entry in os.scandir(folder()) if entry.is_file()]
        entries.sort(key=lambda entry: -entry.stat().st_mtime_ns)
        total_bytes = 0
        for count, entry in enumerate(entries, 1):
            total_bytes += entry.stat().st_size
            if total_bytes > max_bytes or count > max_entries:
                Path(entry).unlink(missing_ok=True)


def _json_default(value: object) -> object:
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, Finding | Proof):
        return vars(value)
    raise TypeError(f"{type(value).__name__} cannot be stored as JSON")


def _to_json(value: object) -> bytes:
    return json.dumps(value, default=_json_default).encode()


def _findings_from_json(content: bytes) -> list[Finding]:
    findings = []
    for fields in json.loads(content):
        fields["proofs"] = {name: Proof(**proof) for name, proof in fields["proofs"].items()}
        fields["conditions"] = tuple(fields["conditions"])
        findings.append(Finding(**fields))
    return findings


def _to_arrow(frame: pd.DataFrame | None) -> bytes:
    import pyarrow as pa  # type: ignore[import-untyped]

    if frame is None:
        return b""
    table = pa.Table.from_pandas(frame)
    file = io.BytesIO()
    with pa.ipc.new_stream(file, table.schema, options=pa.ipc.IpcWriteOptions(compression="zstd")) as writer:
        writer.write_table(table)
    content = file.getvalue()
    if not _identical(frame, _from_arrow(content)):
        raise ValueError("Arrow would change this table")
    return content


def _from_arrow(content: bytes) -> pd.DataFrame | None:
    import pyarrow as pa

    return pa.ipc.open_stream(content).read_pandas().copy() if content else None


def _identical(first: pd.DataFrame, second: pd.DataFrame) -> bool:
    # Equality is not enough in object columns: Arrow turns 1 into 1.0, and pads decimals to the same number of digits.
    before, after = (frame.loc[:, first.dtypes.to_numpy() == "object"].map(repr) for frame in (first, second))
    return bool(first.equals(second) and before.equals(after) and not first.attrs)


JSON: Encoding[Any] = Encoding(_to_json, json.loads)
FINDINGS: Encoding[list[Finding]] = Encoding(_to_json, _findings_from_json)
FRAME: Encoding[Any] = Encoding(_to_arrow, _from_arrow)
