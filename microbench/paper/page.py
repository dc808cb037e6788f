"""The object that the paper's notebook calls."""

import base64
import contextlib
import functools
import textwrap
from collections.abc import Iterator
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path

from markupsafe import Markup
from pandas import DataFrame

from microbench.catalog.discovery import Folders
from microbench.catalog.recording import Recording
from microbench.core.errors import MicrobenchError
from microbench.core.paths import user_path
from microbench.display import tables
from microbench.display.markup import Html, fragment
from microbench.paper import latex, methods, numbers, sample, workers
from microbench.paper.booktabs import Table
from microbench.paper.figures import Drawn
from microbench.paper.folder import write_files
from microbench.paper.manifest import read_manifest
from microbench.paper.numbers import Quote
from microbench.paper.sources import Sources
from microbench.store.folder import DEFAULT_ROOT, Store


def open_paper(manifest: str | Path, *, store: str | Path = DEFAULT_ROOT, probe_folders: Folders = ()) -> "Paper":
    """Reads a manifest, and starts to draw its figures in the background."""
    folders = [probe_folders] if isinstance(probe_folders, str | Path) else probe_folders
    return Paper(user_path(manifest), Store(store), list(map(user_path, folders)))


class Paper:
    def __init__(self, path: Path, store: Store, probe_folders: list[Path]) -> None:
        self._path = path
        self._manifest = read_manifest(path, store)
        self._sources = Sources(self._manifest.runs, store, probe_folders)
        for name, entry in self._manifest.figures.items():
            with self._entry("figures", name):
                for gpu in entry.gpus:
                    self._sources.reading(gpu, entry.probe)
        self._jobs = workers.start(self._manifest.figures, self._sources)

    def __repr__(self) -> str:
        return "\n".join(f"{gpu}: {', '.join(runs)}" for gpu, runs in self._manifest.runs.items())

    def numbers(self) -> Html:
        rows = [(f"\\{one.macro}", one.text, one.flag, one.source, one.conditions) for one in self._quotes]
        return fragment("table", DataFrame(rows, columns=["Macro", "Reads", "Flag", "From", "Conditions"]))

    def tables(self) -> Html:
        columns = ["gpu", "title", "value", "low", "high", "unit", "status", "stale"]
        return Html("".join(fragment("table", table.frame()[columns]).text for table in self._tables))

    def methods(self) -> Html:
        return Html(Markup("<p>{}</p>").format(self._methods))

    def figures(self) -> Html:
        """Each in both widths."""
        picture = Markup('<img alt="{}" src="data:image/svg+xml;base64,{}"> ')
        blocks = []
        for name, drawn in self._drawn.items():
            blocks.append(Markup("<h3>{}</h3>").format(name))
            svgs = {path: content for path, content in drawn.files.items() if path.endswith(".svg")}
            blocks += [picture.format(path, base64.b64encode(content).decode()) for path, content in svgs.items()]
        return Html("".join(blocks))

    def write(self, out: str | Path) -> None:
        """Writes every file, or none, and prints what the author must know."""
        questions = {
            name: self._sources.reading(entry.gpus[0], entry.probe).probe_file.question.replace("`", "")
            for name, entry in self._manifest.figures.items()
        }
        paragraph = textwrap.fill(latex.text(self._methods), 110, break_long_words=False, break_on_hyphens=False)
        texts = {
            "numbers.tex": numbers.macros(self._quotes),
            "methods.tex": f"{latex.HEADER}{paragraph}\n",
            "sample.tex": sample.document(questions, self._manifest.tables, self._manifest.numbers),
        }
        for table in self._tables:
            texts[f"tables/single/{table.name}.tex"] = table.tabular(intervals=False)
            texts[f"tables/double/{table.name}.tex"] = table.tabular(intervals=True)
            texts[f"tables/{table.name}.csv"] = tables.frame_csv(table.frame())
        files = {path: content for drawn in self._drawn.values() for path, content in drawn.files.items()}
        notes = list(self._notes())
        files |= {path: text.encode() for path, text in texts.items()}
        notes += write_files(user_path(out), files, self._path)
        counts = f"figures: {len(self._drawn)}, tables: {len(self._tables)}, numbers: {len(self._quotes)}"
        print(f"Wrote {out} ({counts})", *(f"Note: {note}" for note in notes), sep="\n")

    @contextlib.contextmanager
    def _entry(self, section: str, name: str) -> Iterator[None]:
        """Says which line of the manifest an error is about."""
        try:
            yield
        except MicrobenchError as error:
            raise MicrobenchError(f"{self._path}: {section}.{name}: {error}") from error
        except BrokenProcessPool:
            raise MicrobenchError("A process that drew figures died, perhaps for want of memory. Try again.") from None

    @functools.cached_property
    def _quotes(self) -> list[Quote]:
        quotes = []
        for macro, entry in self._manifest.numbers.items():
            with self._entry("numbers", macro):
                quotes.append(numbers.quote(macro, entry, self._sources))
        return quotes

    @functools.cached_property
    def _tables(self) -> list[Table]:
        made = []
        for name, entry in self._manifest.tables.items():
            with self._entry("tables", name):
                made.append(Table.of(name, entry, self._sources))
        return made

    @functools.cached_property
    def _drawn(self) -> dict[str, Drawn]:
        drawn = {}
        for name, job in self._jobs.items():
            with self._entry("figures", name):
                drawn[name] = job.result()
        return drawn

    @functools.cached_property
    def _methods(self) -> str:
        _ = self._quotes, self._tables  # it covers the results behind these too
        return methods.paragraph(self._sources)

    def _notes(self) -> Iterator[str]:
        for gpu in self._sources.gpus:
            if used := self._sources.used(gpu):
                device = next(iter(used.values())).record.device
                yield from (f"{gpu}: {note}" for note in Recording(device, used, ([], [])).notes)
        yield from (note for quote in self._quotes for note in quote.notes())
        yield from (note for table in self._tables for note in table.notes())
        yield from (note for drawn in self._drawn.values() for note in drawn.notes)
