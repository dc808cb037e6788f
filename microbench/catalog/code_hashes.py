"""What `microbench check` found each source to compile to, so that judging a recording needs no compiler.

A row of machine_code.csv has the hash of a source, a compiler, and the hash of the machine code for each target. Rows
of earlier sources stay, since stored results were built from them.
"""

import csv
import io
from collections.abc import Iterable
from pathlib import Path

from microbench.catalog.analysis_code import CODE_HASH_FILE
from microbench.core.errors import MicrobenchError
from microbench.core.text import read_text
from microbench.store import files
from microbench.toolchain import cache

_COLUMNS = ["source", "same_as", "compiler"]


def personal_path() -> Path:
    """For what concerns only this user, such as their compiler, and for probe folders that they cannot write."""
    return cache.folder() / CODE_HASH_FILE


class CodeHashTable:
    def __init__(self) -> None:
        self._codes: dict[str, dict[str, dict[int, str]]] = {}  # by source, compiler and architecture
        self._same_as: dict[str, str] = {}  # the hash of a recorded text -> that of the text without its comments

    @classmethod
    def read(cls, *paths: Path) -> "CodeHashTable":
        """A later file overrides an earlier one. A file that is absent is empty, and so is a damaged personal one."""
        note = cls()
        for path in paths:
            try:
                note.update(cls._parse(read_text(path)))
            except FileNotFoundError:
                continue
            except (OSError, ValueError, csv.Error, MicrobenchError) as error:
                if path != personal_path():
                    raise MicrobenchError(
                        f"{path} cannot be read ({error}). Restore it from version control, or delete it and run "
                        "`microbench check`."
                    ) from None
        return note

    @classmethod
    def _parse(cls, text: str) -> "CodeHashTable":
        note, rows = cls(), filter(any, csv.reader(io.StringIO(text)))
        header = next(rows, _COLUMNS)
        if header[:3] != _COLUMNS:
            raise ValueError(f"its first line does not start with {','.join(_COLUMNS)}")
        architectures = [int(column.removeprefix("sm_")) for column in header[3:]]
        for row in rows:
            if len(row) != len(header):
                raise ValueError(f"the line that starts with {row[0]!r} has {len(row)} cells, not {len(header)}")
            source, same_as, compiler, *codes = row
            for arch, code in zip(architectures, codes, strict=True):
                if code:
                    note.add(source, compiler, arch, code, same_as)
        return note

    def codes(self, source: str | None, arch: int) -> dict[str, str]:
        """The machine code that each compiler made of this source."""
        by_compiler = self._codes.get(source or "", {})
        return {compiler: codes[arch] for compiler, codes in by_compiler.items() if arch in codes}

    def same_as(self, source: str) -> str | None:
        return self._same_as.get(source)

    @property
    def compilers(self) -> set[str]:
        return {compiler for by_compiler in self._codes.values() for compiler in by_compiler}

    @property
    def architectures(self) -> set[int]:
        return {arch for _, _, codes in self._rows() for arch in codes}

    def add(self, source: str, compiler: str, arch: int, code: str, same_as: str | None = None) -> None:
        self._codes.setdefault(source, {}).setdefault(compiler, {})[arch] = code
        if same_as:
            self._same_as[source] = same_as

    def update(self, other: "CodeHashTable") -> None:
        for source, compiler, codes in other._rows():
            for arch, code in codes.items():
                self.add(source, compiler, arch, code, other.same_as(source))

    def without(self, known: "CodeHashTable") -> "CodeHashTable":
        """Only what `known` lacks or contradicts."""
        rest = CodeHashTable()
        for source, compiler, codes in self._rows():
            for arch, code in codes.items():
                if known.codes(source, arch).get(compiler) != code:
                    rest.add(source, compiler, arch, code, self.same_as(source))
        return rest

    def add_to(self, path: Path) -> bool:
        """Merges these rows into a file. Returns whether that changed it."""
        merged = CodeHashTable.read(path)
        before = merged._text()
        merged.update(self)
        if changed := merged._text() != before:
            files.write_whole(path, merged._text())
        return changed

    def _rows(self) -> Iterable[tuple[str, str, dict[int, str]]]:
        for source, by_compiler in self._codes.items():
            yield from ((source, compiler, codes) for compiler, codes in by_compiler.items())

    def _text(self) -> str:
        architectures = sorted(self.architectures)
        writer = csv.writer(text := io.StringIO(), lineterminator="\n")
        writer.writerow([*_COLUMNS, *(f"sm_{arch}" for arch in architectures)])
        for source, compiler, codes in sorted(self._rows(), key=lambda row: row[:2]):
            writer.writerow([source, self.same_as(source), compiler, *map(codes.get, architectures)])
        return text.getvalue()
