"""Probe folders. `<folder>/<family>/<name>.py` is the probe `family.name`; names that start with `_` are helpers."""

import contextlib
import fnmatch
import functools
import importlib
import inspect
import re
import sys
import types
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from microbench.catalog.analysis_code import AnalysisCode, folder_digest
from microbench.core.errors import MicrobenchError, unknown
from microbench.core.paths import bundled, user_path
from microbench.core.probe import Point, Probe
from microbench.core.text import read_text
from microbench.toolchain.cache import digest
from microbench.toolchain.source import Code

Folders = str | Path | Iterable[str | Path]
FAMILIES = ("latency", "bandwidth", "tensor", "unified", "launch", "core")
PROBE_ID = re.compile(r"[a-z][a-z0-9_]*\.[a-z][a-z0-9_]*")
_PROBE_FILES = "[!_.]*/[!_.]*.py"
_adopted: dict[Path, None] = {}


class ProbeFile:
    """A probe's file. It is imported on first use, since cached findings need none of the built-in ones."""

    def __init__(self, path: Path, analysis_code: AnalysisCode | None = None) -> None:
        self.path = path.absolute()
        self.folder, self.family = self.path.parents[1], self.path.parent.name
        self.id = f"{self.family}.{self.path.stem}"
        if not PROBE_ID.fullmatch(self.id):
            raise MicrobenchError(f"{path} cannot be a probe. Name it and its folder in a-z, 0-9 and underscores.")
        self.built_in = self.folder == bundled("probes")
        self.analysis_code = analysis_code or AnalysisCode(self.path.parent, built_in=self.built_in)

    def load(self) -> "ProbeFile":
        """Imports the file now, so that a fault in it is raised here."""
        _ = self._module
        return self

    @functools.cached_property
    def _module(self) -> types.ModuleType:
        if not self.built_in:
            _ = self.analysis_code.key  # of the files as they are imported, not as they may be later
        return _import_probe(self)

    @functools.cached_property
    def probe(self) -> Probe:
        probe: Probe = self._module.PROBE
        return probe

    @property
    def doc(self) -> str:
        return inspect.cleandoc(self._module.__doc__ or "")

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


def load_probe_file(path: Path) -> ProbeFile:
    return ProbeFile(path).load()


def _import_probe(entry: ProbeFile) -> types.ModuleType:
    # Each probe folder becomes a private package, so that a probe can import its family's helpers.
    # A user's gets a new name whenever it is edited, and so is loaded anew.
    path, edition = entry.path, "" if entry.built_in else folder_digest(entry.folder)
    package = f"microbench_probes_{digest([str(entry.folder), edition])[:8]}"
    sys.modules.setdefault(package, types.ModuleType(package)).__path__ = [str(entry.folder)]
    importlib.invalidate_caches()
    try:
        with contextlib.nullcontext() if entry.built_in else _without_bytecode():
            module = importlib.import_module(f"{package}.{entry.id}")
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
    return module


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
        self.own_folders = list(dict.fromkeys([*(user_path(folder).resolve() for folder in folders), *adopted]))
        self.folders = list(dict.fromkeys([bundled("probes"), *self.own_folders]))
        entries: dict[str, ProbeFile] = {}
        for folder in self.folders:
            paths = sorted(folder.glob(_PROBE_FILES))
            if not paths and not any(folder.glob("*.[cC][sS][vV]")):  # tables alone will do
                raise MicrobenchError(f"{folder} holds no probes. Lay them out as <folder>/<family>/<name>.py.")
            built_in = folder == self.folders[0]
            codes = {family: AnalysisCode(family, built_in=built_in) for family in {path.parent for path in paths}}
            for entry in (ProbeFile(path, codes[path.parent]) for path in paths):
                if not built_in:
                    entry.load()
                if entries.setdefault(entry.id, entry) is not entry:
                    raise MicrobenchError(f"{entry.path} and {entries[entry.id].path} are both {entry.id}. Rename one.")
        self.probe_files = {probe: entries[probe] for probe in sorted(entries, key=report_order)}

    def select(self, patterns: Sequence[str] = ()) -> list[ProbeFile]:
        """Probes by id, family or wildcard, separated by commas or spaces. No pattern means all."""
        if not patterns:
            return list(self.probe_files.values())
        chosen: set[str] = set()
        for pattern in " ".join(patterns).replace(",", " ").lower().split() or [""]:
            matches = fnmatch.filter(self.probe_files, pattern) or fnmatch.filter(self.probe_files, f"{pattern}.*")
            if not matches:
                raise unknown(
                    "probe", pattern, {*self.probe_files, *(entry.family for entry in self.probe_files.values())}
                )
            chosen.update(matches)
        return [entry for entry in self.probe_files.values() if entry.id in chosen]

    def for_headlines(self) -> list[ProbeFile]:
        """The probes behind the datasheet, with those whose findings they use, and all of a user's own."""
        wanted = [e.id for e in self.probe_files.values() if e.probe.headline or not e.built_in]
        for probe in wanted:  # grows as it goes
            wanted += [
                used for used in self.probe_files[probe].probe.uses if used in self.probe_files and used not in wanted
            ]
        return [entry for entry in self.probe_files.values() if entry.id in wanted]


def report_order(name: str) -> tuple[int, str]:
    family = name.partition(".")[0]
    return FAMILIES.index(family) if family in FAMILIES else len(FAMILIES), name
