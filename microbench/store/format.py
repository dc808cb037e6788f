"""One result as files: record.json, points.json.xz and samples.parquet."""

import contextlib
import dataclasses
import hashlib
import io
import json
import lzma
import os
from collections.abc import Callable, Iterator
from datetime import datetime
from pathlib import Path
from typing import Any

from microbench.core import conditions
from microbench.core.device import Device
from microbench.core.errors import MicrobenchError
from microbench.core.finding import Proof
from microbench.core.probe import Point
from microbench.core.result import CodeHashes, Contention, Listing, PointRecord, Record, Result, Run

FORMAT_VERSION = 6
FIRST_RELEASED_VERSION = 5  # it lacks only fields of `Device` that are optional
RECORD = "record.json"
POINTS = "points.json.xz"
SAMPLES = "samples.parquet"
FILES = (RECORD, POINTS, SAMPLES)
# Empty files in a run's folder: it came with microbench, or is an import of someone else's card or of an earlier one.
SHIPPED, IMPORTED, ADOPTED = "shipped", "imported", "adopted"
_OWN_CHECKSUM = "record_sha256"
_PLAIN_FIELDS = ("probe", "probe_version", "status", "reason", "started", "duration_s", "software")
_DAMAGE = (OSError, EOFError, lzma.LZMAError, ValueError, LookupError, TypeError, AttributeError)


def write(result: Result, folder: Path) -> None:
    # Many points share a kernel, so listings are stored once and named by position.
    from microbench.store import parquet

    positions: dict[str, int] = {}
    listings: list[Listing] = []

    def position(listing: Listing) -> int:
        if positions.setdefault(key := repr(listing), len(listings)) == len(listings):
            listings.append(listing)
        return positions[key]

    points = [{**vars(point), "listings": list(map(position, point.listings))} for point in result.points]
    # Beside the points and not in them, so that every reader of this format can open the file.
    code_hashes = [point.pop("code_hashes") for point in points]
    contents = {
        SAMPLES: parquet.pack(result.samples),
        POINTS: lzma.compress(_json({"points": points, "listings": listings, "code_hashes": code_hashes}).encode()),
    }
    record = {
        "format_version": FORMAT_VERSION,
        **{name: getattr(result, name) for name in _PLAIN_FIELDS},
        "run": result.run,
        "company": result.contention,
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


def require_readable(version: int, place: object) -> None:
    if version > FORMAT_VERSION:
        raise MicrobenchError(
            f"{place} is in format {version}, and this microbench reads up to {FORMAT_VERSION}. Upgrade microbench."
        )
    if version < FIRST_RELEASED_VERSION:
        raise MicrobenchError(
            f"{place} is in format {version}, which was never released; this microbench reads formats "
            f"{FIRST_RELEASED_VERSION} to {FORMAT_VERSION}. Move it out of the store, and measure again."
        )


class StoredResult:
    """A result on disk. Its record is read at once, and its points and samples only by `load`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        with self._reading(RECORD):
            values = json.loads((folder / RECORD).read_bytes())
            require_readable(values["format_version"], folder)
            self.checksum: str = values[_OWN_CHECKSUM]  # it covers the checksums of the other two files
            if self.checksum != _checksum(values):
                raise ValueError("it differs from what was measured")
            datetime.fromisoformat(values["started"])
            self._checksums = {SAMPLES: values["samples_sha256"], POINTS: values["points_sha256"]}
            self.record = Record(
                **{name: values[name] for name in _PLAIN_FIELDS},
                run=Run(**{**values["run"], "device": Device(**values["run"]["device"])}),
                contention=Contention(**values["company"]) if values["company"] else None,
                overhead_s=values["overhead_s"],
                shipped=(folder.parent / SHIPPED).exists(),
                imported=(folder.parent / IMPORTED).exists(),
            )
        record = self.record
        self.probe, self.run, self.started, self.duration_s = (
            record.probe,
            record.run,
            record.started,
            record.duration_s,
        )
        self.status, self.reason, self.shipped = record.status, record.reason, record.shipped
        self.adopted = (folder.parent / ADOPTED).exists()
        self.imported, self.card = record.imported, record.device.card_id

    def load(self) -> Result:
        return self.loader()()

    def loader(self) -> Callable[[], Result]:
        """Reads and verifies the files now. Parsing takes far longer, and is left to the function that it returns."""
        samples_file, points_file = self._verified(SAMPLES), self._verified(POINTS)

        def parse() -> Result:
            import pandas as pd

            with self._reading(SAMPLES):
                samples = pd.read_parquet(io.BytesIO(samples_file))
            with self._reading(POINTS):
                points = _points(json.loads(lzma.decompress(points_file)))
            return Result(**vars(self.record), points=points, samples=samples)

        return parse

    def _verified(self, name: str) -> bytes:
        with self._reading(name):
            content = (self.folder / name).read_bytes()
            if hashlib.sha256(content).hexdigest() != self._checksums[name]:
                raise ValueError("it differs from what was measured")
            return content

    @contextlib.contextmanager
    def _reading(self, name: str) -> Iterator[None]:
        try:
            yield
        except _DAMAGE as error:
            cause = f"it lacks {error}" if isinstance(error, KeyError) else error
            raise MicrobenchError(
                f"{self.folder / name} is damaged ({cause}). Restore it, or move its folder out of the store."
            ) from None


def _points(values: dict[str, Any]) -> list[PointRecord]:
    listings = [Listing(**{**listing, "proof": Proof(**listing["proof"])}) for listing in values["listings"]]
    code_hashes = values.get("code_hashes", [None] * len(values["points"]))
    return [
        PointRecord(
            **{
                **point,
                "axes": Point(point["axes"]),
                "proofs": {name: Proof(**proof) for name, proof in point["proofs"].items()},
                "listings": [listings[index] for index in point["listings"]],
                "code_hashes": CodeHashes(*hashes) if hashes else None,
            }
        )
        for point, hashes in zip(values["points"], code_hashes, strict=True)
    ]
