"""One result as files: record.json, points.json.xz and samples.parquet."""

import dataclasses
import gzip
import hashlib
import io
import json
import lzma
import os
import zlib
from collections.abc import Callable
from datetime import datetime
from pathlib import Path
from typing import Any, TypeVar

import pandas as pd

from microbench.analysis import conditions
from microbench.core.device import Device
from microbench.core.errors import MicrobenchError
from microbench.core.finding import Proof
from microbench.core.probe import Point
from microbench.core.result import Company, Listing, PointRecord, Result, Run
from microbench.store import parquet

FORMAT_VERSION = 5
RECORD = "record.json"
POINTS = "points.json.xz"
SAMPLES = "samples.parquet"
_GZIP_POINTS = "points.json.gz"  # of formats 2 and 3. Format 1 kept the points in the record.
FILES = (RECORD, POINTS, _GZIP_POINTS, SAMPLES)
SHIPPED = "shipped"  # an empty file in a run's folder
_OWN_CHECKSUM = "record_sha256"
_PLAIN_FIELDS = ("probe", "probe_version", "status", "reason", "started", "duration_s", "software")
_DAMAGE = (OSError, EOFError, zlib.error, lzma.LZMAError, ValueError, LookupError, TypeError, AttributeError)
T = TypeVar("T")


def write(result: Result, folder: Path) -> None:
    # Many points share a kernel, so listings are stored once and named by position.
    positions: dict[str, int] = {}
    listings: list[Listing] = []

    def position(listing: Listing) -> int:
        if positions.setdefault(key := repr(listing), len(listings)) == len(listings):
            listings.append(listing)
        return positions[key]

    points = [{**vars(point), "listings": list(map(position, point.listings))} for point in result.points]
    contents = {
        SAMPLES: parquet.pack(result.samples),
        POINTS: lzma.compress(_json({"points": points, "listings": listings}).encode()),
    }
    record = {
        "format_version": FORMAT_VERSION,
        **{name: getattr(result, name) for name in _PLAIN_FIELDS},
        "run": result.run,
        "company": result.company,
        "overhead_s": result.overhead_s,
        "conditions": conditions.summarize(result.samples),
        "compilers": sorted({listing.compiler for listing in listings}),
        "points_sha256": hashlib.sha256(contents[POINTS]).hexdigest(),
        "samples_sha256": hashlib.sha256(contents[SAMPLES]).hexdigest(),
    }
    record[_OWN_CHECKSUM] = _checksum(json.loads(_json(record)))
    lines = ",\n".join(f"{_json(key)}:{_json(value)}" for key, value in record.items())  # a key a line, for diffs
    for name, content in {**contents, RECORD: f"{{\n{lines}\n}}\n".encode()}.items():
        with (folder / name).open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())


def _json(value: object) -> str:
    return json.dumps(value, separators=(",", ":"), default=dataclasses.asdict, allow_nan=False)


def _checksum(record: dict[str, Any]) -> str:
    """Of the values, so that other line ends or spacing do no harm."""
    values = {key: value for key, value in record.items() if key != _OWN_CHECKSUM}
    return hashlib.sha256(json.dumps(values, sort_keys=True, separators=(",", ":")).encode()).hexdigest()


class StoredResult:
    """A result on disk. Its record is read at once, and its points and samples only by `load`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        try:
            record = json.loads((folder / RECORD).read_bytes())
            if record["format_version"] > FORMAT_VERSION:
                raise MicrobenchError(
                    f"{folder} is in format {record['format_version']}, and this microbench reads up to "
                    f"{FORMAT_VERSION}. Upgrade microbench."
                )
            if (record["format_version"] >= 5 or _OWN_CHECKSUM in record) and record[_OWN_CHECKSUM] != _checksum(
                record
            ):
                raise ValueError("it differs from what was measured")
            self.run = Run(**{**record["run"], "device": Device(**record["run"]["device"])})
            self._fields = {name: record[name] for name in _PLAIN_FIELDS}
            self._fields["company"] = Company(**record["company"]) if record.get("company") else None
            self._fields["overhead_s"] = record.get("overhead_s", {})
            datetime.fromisoformat(record["started"])
            self._inline_points = _points(record) if record["format_version"] == 1 else None
            self._checksums = {SAMPLES: record["samples_sha256"]}
            self._points_name = POINTS if record["format_version"] >= 4 else _GZIP_POINTS
            if self._inline_points is None:
                self._checksums[self._points_name] = record["points_sha256"]
        except _DAMAGE as error:
            raise self._damaged(RECORD, f"{type(error).__name__}: {error}") from None
        self.probe: str = record["probe"]
        self.status: str = record["status"]
        self.reason: str = record["reason"]
        self.started: str = record["started"]
        self.duration_s: float = record["duration_s"]

    @property
    def shipped(self) -> bool:
        return (self.folder.parent / SHIPPED).exists()

    @property
    def file_names(self) -> list[str]:
        return [RECORD, *self._checksums]

    def load(self) -> Result:
        samples = self._read(SAMPLES, lambda content: pd.read_parquet(io.BytesIO(content)))
        points = self._inline_points
        if points is None:
            unpack = lzma.decompress if self._points_name == POINTS else gzip.decompress
            points = self._read(self._points_name, lambda content: _points(json.loads(unpack(content))))
        return Result(**self._fields, run=self.run, points=points, samples=samples, shipped=self.shipped)

    def _read(self, name: str, parse: Callable[[bytes], T]) -> T:
        try:
            content = (self.folder / name).read_bytes()
            if hashlib.sha256(content).hexdigest() != self._checksums[name]:
                raise ValueError("it differs from what was measured")
            return parse(content)
        except _DAMAGE as error:
            raise self._damaged(name, str(error)) from None

    def _damaged(self, name: str, cause: str) -> MicrobenchError:
        return MicrobenchError(
            f"{self.folder / name} is damaged ({cause}). Restore it, or move its folder out of the store."
        )


def _points(record: dict[str, Any]) -> list[PointRecord]:
    listings = [Listing(**{**listing, "proof": Proof(**listing["proof"])}) for listing in record["listings"]]
    return [
        PointRecord(
            **{
                **point,
                "axes": Point(point["axes"]),
                "proofs": {name: Proof(**proof) for name, proof in point["proofs"].items()},
                "listings": [listings[index] for index in point["listings"]],
            }
        )
        for point in record["points"]
    ]
