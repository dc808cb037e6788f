"""The store, a folder of results laid out as <root>/<gpu>/runs/<run>/<probe>/. A saved result never changes."""

import contextlib
import itertools
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from microbench.core.errors import ExplainedError, MicrobenchError, unknown_name_error
from microbench.core.labels import REPORT_FOLDERS, parse_label
from microbench.core.paths import bundled, user_path
from microbench.core.result import Result, Run
from microbench.store import files
from microbench.store import format as result_format
from microbench.store.format import SHIPPED, StoredResult
from microbench.store.ranking import Ranking

DEFAULT_ROOT = "reports"
_RESULT_NAME = re.compile(r"[a-z][a-z0-9_]*\.[a-z][a-z0-9_]*(-try\d+)?")
_RELATIVE_RUNS = {"latest": 1, "previous": 2}  # counted from the end


class Selection(NamedTuple):
    """The results that a name such as "H100 SXM" or "h100@latest" refers to."""

    gpu: str
    run: str  # a run's id or folder, or "shipped"; empty for all of the GPU's results
    results: list[StoredResult]  # oldest first

    @property
    def name(self) -> str:
        return f"{self.gpu}@{self.run}" if self.run else self.gpu


def _result_folders(runs: Path) -> Iterator[Path]:
    """Yield the result folders of all runs, skipping a user's notes and the empty folders that tools leave behind."""
    for folder in runs.glob("[!.]*/[!.]*"):
        if _RESULT_NAME.fullmatch(folder.name):
            if folder.is_dir() and not _is_empty(folder):
                yield folder
        elif os.path.exists(folder / result_format.RECORD):  # noqa: PTH110 (pathlib raises without permission)
            yield folder


def _is_empty(folder: Path) -> bool:
    try:
        return not any(folder.iterdir())
    except OSError:  # reading its record will say what is wrong
        return False


def _remove_if_empty(folder: Path) -> None:
    with contextlib.suppress(OSError):
        folder.rmdir()


class Store:
    """A results folder, which holds the runs of any number of GPU models."""

    def __init__(self, root: str | Path = DEFAULT_ROOT) -> None:
        self.root = user_path(root)

    def gpus(self) -> list[str]:
        """Return the labels of the GPU models that have results."""
        return [folder for folder, label in self._folders().items() if folder == label]

    def misplaced_folder_notes(self) -> list[str]:
        """Return a note on each folder of results that no command reads, such as a backup."""
        return [
            f"{self.root / folder} is skipped: it holds results of {label}, which belong in {self.root / label}."
            for folder, label in self._folders().items()
            if folder != label
        ]

    def _folders(self) -> dict[str, str]:
        """Map the name of each folder that has results to the label of the card that they were measured on."""
        labels = {}
        for runs in sorted(self.root.glob("*/runs")):
            name = runs.parent.name
            if name in REPORT_FOLDERS:
                continue
            for folder in _result_folders(runs):
                try:
                    labels[name] = StoredResult(folder).run.gpu
                except MicrobenchError:  # the damage is reported when the GPU's results are read
                    if re.fullmatch(r"[a-z0-9][a-z0-9-]*", name):
                        labels[name] = name
                if labels.get(name) == name:
                    break
        return labels

    def label(self, gpu: str) -> str:
        return parse_label(gpu, [*self.gpus(), *self._folders()])  # a subclass may offer GPUs that have no folder

    def require(self, gpu: str) -> str:
        """Return the GPU's label in its stored form, or raise an error if it has no recording."""
        label = self.label(gpu)
        if label not in self.gpus():
            self.results(label)  # raises a more specific error if the folder holds another model's runs
            raise MicrobenchError(self.not_recorded(label))
        return label

    def not_recorded(self, label: str | None) -> str:
        """Return the error message for a GPU that has no recording."""
        cause = f"Nothing is recorded for {label} in {self.root}." if label else "No GPU was named."
        recorded = ", ".join(self.gpus())
        remedy = f"Name one that is recorded ({recorded})" if recorded else "Name the results folder with --store"
        return f"{cause} {remedy}, or measure on that GPU with `microbench run` and add it with `microbench import`."

    def results(self, gpu: str, *, skip_damaged: bool = False) -> list[StoredResult]:
        """Return every stored result of a GPU model, including repeated attempts, oldest first."""
        label = self.label(gpu)
        results = []
        for folder in _result_folders(self.root / label / "runs"):
            try:
                stored = StoredResult(folder)
                if stored.run.gpu != label:
                    cause = f"{folder} was measured on {stored.run.device.name}, which is not {label}."
                    raise ExplainedError(cause, f"Move its run to {self.root / stored.run.gpu / 'runs'}.")
                results.append(stored)
            except MicrobenchError:
                if not skip_damaged:
                    raise
        return sorted(results, key=lambda stored: (stored.started, stored.folder))

    def select(self, name: str, run: str | None = None) -> Selection:
        """Return the results of a GPU, whose name may have any spelling.

        A run's id, `latest`, `previous` or `shipped` selects one run. It follows an `@` in the name, or is `run`.
        """
        gpu, separator, suffix = name.partition("@") if isinstance(name, str) else (name, "", "")
        if separator and run is not None and run != suffix:
            raise MicrobenchError(f"{name} and the run {run} name two runs. Give only one.")
        wanted = suffix.strip() if separator else run
        if wanted is not None and wanted.lower() == SHIPPED:
            return self.shipped(gpu)
        label = self.require(gpu)
        results = self.results(label)
        if wanted is None:
            return Selection(label, "", results)
        # A copy of a run's folder has another name, and the same id inside.
        if chosen := [stored for stored in results if stored.folder.parent.name == wanted]:
            return Selection(label, wanted, chosen)
        run_id = self._run_id(label, wanted, results)
        return Selection(label, run_id, [stored for stored in results if stored.run.id == run_id])

    def shipped(self, gpu: str) -> Selection:
        """Return the recordings that came with microbench: this store's copy of them, or else the installation's."""
        for store in (self, Store(bundled(DEFAULT_ROOT))):
            label = store.label(gpu)
            folders = _result_folders(store.root / label / "runs")
            if results := [StoredResult(folder) for folder in folders if (folder.parent / SHIPPED).exists()]:
                return Selection(label, SHIPPED, sorted(results, key=lambda stored: stored.started))
        models = sorted({marker.parents[2].name for marker in store.root.glob(f"*/runs/*/{SHIPPED}")})
        raise MicrobenchError(f"No recording of {label} ships with microbench, only of {', '.join(models) or 'none'}.")

    def _run_id(self, label: str, wanted: str, results: Sequence[StoredResult]) -> str:
        runs = {stored.run.id: stored.run for stored in results}
        if wanted in runs:
            return wanted
        if wanted.lower() not in _RELATIVE_RUNS:
            folders = (stored.folder.parent.name for stored in results)
            raise unknown_name_error(f"run of {label}:", wanted, {*runs, *folders, *_RELATIVE_RUNS, SHIPPED})
        standard = sorted((run for run in runs.values() if not run.overrides), key=lambda run: (run.started, run.id))
        back = _RELATIVE_RUNS[wanted.lower()]
        if len(standard) < back:
            raise MicrobenchError(
                f"{label} has no {wanted} run: {self.root} holds {len(standard)} over the standard axes. "
                "Measure again with `microbench run`, or add a run with `microbench import`."
            )
        return standard[-back].id

    def current(self, gpu: str, run: str | None = None) -> dict[str, StoredResult]:
        """Return each probe's best result by its record alone. `catalog.selection` also considers the findings."""
        ranking = Ranking(self.select(gpu, run).results)
        return {probe: ranking.best(probe) for probe in ranking.probes}

    def remarks(self, gpu: str) -> list[str]:
        """Return what a reader must be told about where a GPU's results come from. Only subclasses have remarks."""
        return []

    def run_folder(self, run: Run) -> Path:
        return self.root / run.gpu / "runs" / run.id

    @contextlib.contextmanager
    def writing(self, run: Run) -> Iterator[bool]:
        """Lock a run's folder against other processes. Yield False if another process already holds the lock."""
        folder = self.run_folder(run)
        with contextlib.ExitStack() as stack:
            with files.explaining_write_errors(self.root):
                if acquired := stack.enter_context(files.locked(folder, wait=False)):
                    stack.callback(_remove_if_empty, folder)
                files.require_writable(folder)
            yield acquired

    def save(self, result: Result) -> Path:
        """Save a result atomically and return its folder. A repeated attempt is saved as `<probe>-try2`, and so on."""
        folder = self.run_folder(result.run)
        names = itertools.chain([result.probe], (f"{result.probe}-try{number}" for number in itertools.count(2)))
        with files.explaining_write_errors(self.root), files.scratch_folder_in(folder) as scratch:
            draft = scratch / result.probe
            draft.mkdir()
            result_format.write(result, draft)
            return next(folder / name for name in names if files.move_unless_taken(draft, folder / name))
