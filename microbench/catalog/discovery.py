"""Probe folders. `<folder>/<family>/<name>.py` is the probe `family.name`; names that start with `_` are helpers."""

import contextlib
import fnmatch
import hashlib
import importlib
import inspect
import os
import re
import sys
import types
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from microbench.core.errors import MicrobenchError, unknown
from microbench.core.probe import Point, Probe
from microbench.core.text import read_text
from microbench.toolchain.source import Code

Folders = str | Path | Iterable[str | Path]
FAMILIES = ("latency", "bandwidth", "tensor", "unified", "launch", "core")
PROBE_ID = re.compile(r"[a-z][a-z0-9_]*\.[a-z][a-z0-9_]*")
_PROBE_FILES = "[!_.]*/[!_.]*.py"
_adopted: dict[Path, None] = {}


def bundled(name: str) -> Path:
    """`probes` or `notebooks`: inside the package in a wheel, beside it in a checkout."""
    package = Path(__file__).resolve().parents[1]
    return package / name if (package / name).is_dir() else package.parent / name


@dataclass(frozen=True)
class Entry:
    id: str
    path: Path
    probe: Probe
    doc: str

    @property
    def family(self) -> str:
        return self.id.partition(".")[0]

    @property
    def question(self) -> str:
        return " ".join(self.doc.partition("\n\n")[0].split())

    @property
    def method(self) -> str:
        return self.doc.partition("\n\n")[2]

    def fault(self, part: str, error: Exception) -> MicrobenchError:
        cause = f"{type(error).__name__}: {error}"
        return MicrobenchError(f"{part}() of {self.id} failed ({cause}). Mend the probe; no stored result is lost.")

    def code(self, point: Point) -> Code:
        code = self.probe.build(point)
        if not isinstance(code, Code):
            raise MicrobenchError(f"build() of {self.id} must return Cuda(...), Numba(...) or Library(...).")
        return code.beside(self.path)


def load_entry(path: Path) -> Entry:
    path = path.absolute()
    family, name = path.parent.name, path.stem
    if not PROBE_ID.fullmatch(f"{family}.{name}"):
        raise MicrobenchError(f"{path} cannot be a probe. Name it and its folder in a-z, 0-9 and underscores.")
    # Each probe folder becomes a private package, so that a probe can import its family's helpers.
    own = path.parents[1] != bundled("probes")
    identity = [bytes(path.parents[1]), *(_texts_beside(path) if own else ())]  # an edited probe is loaded anew
    package = f"microbench_probes_{hashlib.sha256(b''.join(identity)).hexdigest()[:8]}"
    sys.modules.setdefault(package, types.ModuleType(package)).__path__ = [str(path.parents[1])]
    importlib.invalidate_caches()
    try:
        with _without_bytecode() if own else contextlib.nullcontext():
            module = importlib.import_module(f"{package}.{family}.{name}")
    except (Exception, SystemExit) as error:
        if isinstance(error, SyntaxError | ValueError) and path.is_file():
            read_text(path)  # names a wrong encoding more plainly than Python does
        raise MicrobenchError(f"The probe {path} fails to load ({type(error).__name__}: {error}). Mend it.") from error
    probe = getattr(module, "PROBE", None)
    if not isinstance(probe, Probe) or not module.__doc__:
        raise MicrobenchError(
            f"{path} needs a docstring that asks its question, and PROBE = Probe(...). "
            "If it is a helper, start its name with an underscore."
        )
    return Entry(f"{family}.{name}", path, probe, inspect.cleandoc(module.__doc__))


def _texts_beside(path: Path) -> list[bytes]:
    return [each.read_bytes() for each in sorted(path.parent.glob("[!.]*.py")) if os.access(each, os.R_OK)]


@contextlib.contextmanager
def _without_bytecode() -> Iterator[None]:
    """Python would take its cached copy for a file that was edited within a second, to the same length."""
    before, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        yield
    finally:
        sys.dont_write_bytecode = before


def adopt(folder: Path) -> None:
    """From now on this process finds the folder's probes without being told."""
    _adopted[folder.resolve()] = None


class Catalog:
    """The built-in probes and those of any other folders, in the order of the report."""

    def __init__(self, folders: Folders = (), *, with_adopted: bool = True) -> None:
        folders = [folders] if isinstance(folders, str | Path) else folders
        adopted = (folder for folder in _adopted if with_adopted and any(folder.glob(_PROBE_FILES)))
        self.own_folders = list(dict.fromkeys([*(Path(folder).resolve() for folder in folders), *adopted]))
        self.folders = list(dict.fromkeys([bundled("probes"), *self.own_folders]))
        entries: dict[str, Entry] = {}
        for folder in self.folders:
            paths = sorted(folder.glob(_PROBE_FILES))
            if not paths and not any(folder.glob("*.[cC][sS][vV]")):  # tables alone will do
                raise MicrobenchError(f"{folder} holds no probes. Lay them out as <folder>/<family>/<name>.py.")
            for entry in map(load_entry, paths):
                if entries.setdefault(entry.id, entry) is not entry:
                    raise MicrobenchError(f"{entry.path} and {entries[entry.id].path} are both {entry.id}. Rename one.")
        self.entries = {probe: entries[probe] for probe in sorted(entries, key=report_order)}

    def select(self, patterns: Sequence[str] = ()) -> list[Entry]:
        """Probes by id, family or wildcard, separated by commas or spaces. No pattern means all."""
        if not patterns:
            return list(self.entries.values())
        chosen: set[str] = set()
        for pattern in " ".join(patterns).replace(",", " ").lower().split() or [""]:
            matches = fnmatch.filter(self.entries, pattern) or fnmatch.filter(self.entries, f"{pattern}.*")
            if not matches:
                raise unknown("probe", pattern, {*self.entries, *(entry.family for entry in self.entries.values())})
            chosen.update(matches)
        return [entry for entry in self.entries.values() if entry.id in chosen]

    def for_headlines(self) -> list[Entry]:
        """The probes behind the datasheet, with those whose findings they use, and all of a user's own."""
        wanted = [e.id for e in self.entries.values() if e.probe.headline or e.path.parents[1] != self.folders[0]]
        for probe in wanted:  # grows as it goes
            wanted += [used for used in self.entries[probe].probe.uses if used in self.entries and used not in wanted]
        return [entry for entry in self.entries.values() if entry.id in wanted]


def report_order(name: str) -> tuple[int, str]:
    family = name.partition(".")[0]
    return FAMILIES.index(family) if family in FAMILIES else len(FAMILIES), name
