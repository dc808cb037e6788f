"""The code hash table, machine_code.csv: what each source compiles to, so that checking staleness needs no compiler.

`microbench check` writes it. A row holds the hash of a source, a compiler, and the hash of the machine code for each
target. Rows of earlier sources are kept, since stored results were built from them.
"""

import csv
import io
from collections.abc import Iterator
from pathlib import Path

from microbench.catalog.analysis_code import CODE_HASH_FILE
from microbench.core.errors import MicrobenchError
from microbench.core.text import read_text
from microbench.store import files
from microbench.toolchain import cache

_COLUMNS = ["source", "same_as", "compiler"]


def personal_path() -> Path:
    """Return the path of the user's own table, which covers their compilers and any read-only probe folders."""
    return cache.folder() / CODE_HASH_FILE


class CodeHashTable:
    """The hash of the machine code for each source, compiler and architecture."""

    def __init__(self) -> None:
        self._codes: dict[tuple[str, int], dict[str, str]] = {}  # by source and architecture, and then by compiler
        self.same_as: dict[str, str] = {}  # from the hash of a recorded source to its hash without comments

    @classmethod
    def read(cls, *paths: Path) -> "CodeHashTable":
        """Read and merge files; a later one takes priority. Missing files and a damaged personal one are skipped."""
        table = cls()
        for path in paths:
            try:
                table.update(cls._parse(read_text(path)))
            except FileNotFoundError:
                continue
            except (OSError, ValueError, csv.Error, MicrobenchError) as error:
                if path != personal_path():
                    raise MicrobenchError(
                        f"{path} cannot be read ({error}). Restore it from version control, or delete it and run "
                        "`microbench check`."
                    ) from None
        return table

    @classmethod
    def _parse(cls, text: str) -> "CodeHashTable":
        rows = filter(any, csv.reader(io.StringIO(text)))
        header = next(rows, _COLUMNS)
        if header[:3] != _COLUMNS:
            raise ValueError(f"its first line does not start with {','.join(_COLUMNS)}")
        architectures = [int(column.removeprefix("sm_")) for column in header[3:]]
        table = cls()
        for row in rows:
            if len(row) != len(header):
                raise ValueError(f"the line that starts with {row[0]!r} has {len(row)} cells, not {len(header)}")
            source, same_as, compiler, *codes = row
            for arch, code in zip(architectures, codes, strict=True):
                if code:
                    table.add(source, compiler, arch, code, same_as)
        return table

    def codes(self, source: str | None, arch: int) -> dict[str, str]:
        """Return the hash of the machine code that each compiler produced from this source."""
        return self._codes.get((source or "", arch), {})

    @property
    def compilers(self) -> set[str]:
        return {compiler for codes in self._codes.values() for compiler in codes}

    @property
    def architectures(self) -> set[int]:
        return {arch for _, arch in self._codes}

    def add(self, source: str, compiler: str, arch: int, code: str, same_as: str | None = None) -> None:
        self._codes.setdefault((source, arch), {})[compiler] = code
        if same_as:
            self.same_as[source] = same_as

    def update(self, other: "CodeHashTable", unless_in: "CodeHashTable | None" = None) -> None:
        """Add the hashes of `other`, except those that `unless_in` already has."""
        for source, compiler, arch, code in other._hashes():
            if unless_in is None or unless_in.codes(source, arch).get(compiler) != code:
                self.add(source, compiler, arch, code, other.same_as.get(source))

    def merge_into(self, path: Path) -> bool:
        """Add these hashes to a file, and return whether that changed it."""
        merged = CodeHashTable.read(path)
        before = merged._text()
        merged.update(self)
        if changed := merged._text() != before:
            files.write_atomically(path, merged._text())
        return changed

    def _hashes(self) -> Iterator[tuple[str, str, int, str]]:
        for (source, arch), codes in self._codes.items():
            yield from ((source, compiler, arch, code) for compiler, code in codes.items())

    def _text(self) -> str:
        architectures = sorted(self.architectures)
        text = io.StringIO()
        writer = csv.writer(text, lineterminator="\n")
        writer.writerow([*_COLUMNS, *(f"sm_{arch}" for arch in architectures)])
        for source, compiler in sorted({(source, compiler) for source, compiler, _, _ in self._hashes()}):
            codes = [self.codes(source, arch).get(compiler) for arch in architectures]
            writer.writerow([source, self.same_as.get(source), compiler, *codes])
        return text.getvalue()
