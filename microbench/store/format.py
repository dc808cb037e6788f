"""One result as files: record.json, points.json.gz and samples.parquet. Format 1 kept the points in the record."""

import dataclasses
import gzip
import hashlib
import io
import json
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
from microbench.core.result import Listing, PointRecord, Result, Run

FORMAT_VERSION = 3
RECORD = "record.json"
POINTS = "points.json.gz"
SAMPLES = "samples.parquet"
FILES = (RECORD, POINTS, SAMPLES)
SHIPPED = "shipped"  # an empty file in a run's folder
_PLAIN_FIELDS = ("probe", "probe_version", "status", "reason", "started", "duration_s", "software")
_DAMAGE = (OSError, EOFError, zlib.error, ValueError, LookupError, TypeError, AttributeError)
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
        SAMPLES: _parquet(result.samples),
        POINTS: gzip.compress(_json({"points": points, "listings": listings}), mtime=0),
    }
    record = {
        "format_version": FORMAT_VERSION,
        **{name: getattr(result, name) for name in _PLAIN_FIELDS},
        "run": result.run,
        "conditions": conditions.summarize(result.samples),
        "compilers": sorted({listing.compiler for listing in listings}),
        "points_sha256": hashlib.sha256(contents[POINTS]).hexdigest(),
        "samples_sha256": hashlib.sha256(contents[SAMPLES]).hexdigest(),
    }
    for name, content in {**contents, RECORD: _json(record, indent=1)}.items():
        with (folder / name).open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())


def _json(value: object, indent: int | None = None) -> bytes:
    return f"{json.dumps(value, indent=indent, default=dataclasses.asdict, allow_nan=False)}\n".encode()


def _parquet(samples: pd.DataFrame) -> bytes:
    # A dictionary only adds to the size of a column whose values seldom repeat.
    varied = [name for name in samples.select_dtypes(float) if samples[name].nunique() > len(samples) / 16]
    packed: bytes = samples.to_parquet(
        index=False,
        compression="zstd",
        compression_level=12,
        write_statistics=False,
        use_dictionary=[name for name in samples if name not in varied],
        use_byte_stream_split=varied,
    )
    return packed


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
            self.run = Run(**{**record["run"], "device": Device(**record["run"]["device"])})
            self._fields = {name: record[name] for name in _PLAIN_FIELDS}
            datetime.fromisoformat(record["started"])
            self._inline_points = _points(record) if record["format_version"] == 1 else None
            self._checksums = {SAMPLES: record["samples_sha256"]}
            if self._inline_points is None:
                self._checksums[POINTS] = record["points_sha256"]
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
            points = self._read(POINTS, lambda content: _points(json.loads(gzip.decompress(content))))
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
