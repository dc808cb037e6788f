"""A report as files: executed notebooks, their pages, and a README with figures."""

import base64
import functools
import os
import re
import threading
from collections import ChainMap, deque
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from microbench.catalog.discovery import Catalog
from microbench.catalog.recording import Recording
from microbench.core.environment import usable_cores
from microbench.core.paths import bundled
from microbench.display import markup, tables
from microbench.report import rendering
from microbench.report.execute import Kernel, on_kernels
from microbench.report.pages import OVERVIEW, families_with_notebooks
from microbench.store.files import write_whole
from microbench.store.folder import Store

_TEMPLATES = Path(__file__).with_name("templates")
_SVG = "image/svg+xml"
_EXPORTING = threading.Lock()


def render_report(name: str, recording: Recording, store: Store, catalog: Catalog) -> Path:
    """Of the recording that `name` selects, such as "h100" or "h100@RUN". Returns the index page."""
    folder = store.root / recording.gpu
    families = families_with_notebooks(recording.families)
    pages = {OVERVIEW: "index.html", **{family: f"{family}.html" for family in families}}
    parameters = {"gpu": name, **rendering.shown_locations(catalog, folder)}
    # The families that took longest to measure start first. The overview comes last, when their findings are known.
    readings = recording.analyzed.values()
    took = {
        family: sum(own.record.duration_s for own in readings if own.probe_file.family == family) for family in families
    }
    waiting = deque([*sorted(families, key=lambda family: -took[family]), OVERVIEW])

    def work_off(kernel: Kernel) -> dict[str, str]:
        """Takes notebooks until none waits, and returns their figures."""
        figures: dict[str, str] = {}
        while page := _next_of(waiting):
            notebook = kernel.execute(*notebook_paths(page, folder), parameters)
            write_page(notebook, folder / pages[page], recording.device.name, pages)
            figures |= _figures(notebook)
        return figures

    kernels = min(len(pages), usable_cores())
    drawn = on_kernels(kernels, folder, work_off, rendering.environment(store, catalog))
    for probe in catalog.probe_files.keys() - recording.analyzed.keys():  # left by a report of the shipped sample
        (folder / tables.csv_path(probe)).unlink(missing_ok=True)
        (folder / "figures" / f"{probe}.svg").unlink(missing_ok=True)
    _write_readme(recording, folder, ChainMap(*drawn))
    _write_tables(recording, folder)
    return folder / pages[OVERVIEW]


def notebook_paths(name: str, folder: Path) -> tuple[Path, Path]:
    """Of a notebook, and of its executed copy."""
    return bundled("notebooks") / f"{name}.ipynb", folder / f"{name}.ipynb"


def _next_of(waiting: deque[str]) -> str | None:
    try:
        return waiting.popleft()
    except IndexError:
        return None


@functools.cache
def _exporter() -> Any:
    """Our template stands alone: it fetches nothing, and needs none of nbconvert's own on the Jupyter path."""
    from nbconvert import TemplateExporter  # slow to import, and no kernel need wait for it
    from nbconvert.filters.highlight import Highlight2HTML
    from nbconvert.filters.markdown_mistune import markdown2html_mistune

    exporter: Any = TemplateExporter(  # type: ignore[no-untyped-call]
        template_name=_TEMPLATES.name,
        extra_template_basedirs=[os.fspath(_TEMPLATES.parent)],
        extra_loaders=[jinja2.FileSystemLoader(markup.TEMPLATE_FOLDERS)],
        template_file="page.html",
        default_preprocessors=[],  # none is needed, and the notebook is validated again after each
    )
    exporter.register_filter("markdown2html", markdown2html_mistune)
    exporter.register_filter("highlight_code", Highlight2HTML(pygments_lexer="python"))  # type: ignore[no-untyped-call]
    exporter.register_filter("sections", _sections)
    exporter.register_filter("base64", lambda text: base64.b64encode(text.encode()).decode())
    return exporter


def _sections(body: str) -> list[tuple[str, str]]:
    """Each heading's anchor and words, both still escaped."""
    headings = re.findall(r'<h2 id="([^"]*)">(.*?)</h2>', body, re.DOTALL)
    return [(anchor, re.sub(r'<a class="anchor-link".*?</a>|<[^>]*>', "", words)) for anchor, words in headings]


def write_page(notebook: Any, path: Path, subject: str, pages: Mapping[str, str]) -> None:
    resources = {"subject": subject, "pages": pages, "page": path.name}
    with _EXPORTING:
        page = _exporter().from_notebook_node(notebook, resources)[0]
    write_whole(path, page)


def _figures(notebook: Any) -> dict[str, str]:
    """Each SVG that a notebook drew, by its description."""
    drawn = (output for cell in notebook.cells for output in cell.get("outputs", ()) if _SVG in output.get("data", ()))
    return {output.metadata.get(_SVG, {}).get("alt", ""): output.data[_SVG] for output in drawn}


def _write_tables(recording: Recording, folder: Path) -> None:
    for probe, reading in recording.analyzed.items():
        path = folder / tables.csv_path(probe)
        if reading.table is not None and len(reading.table):
            write_whole(path, tables.frame_csv(reading.table))
        else:
            path.unlink(missing_ok=True)  # an earlier report's figures must not stand in for withheld ones


def _write_readme(recording: Recording, folder: Path, figures: Mapping[str, str]) -> None:
    sections = []
    for probe, reading in recording.analyzed.items():
        if any(finding.headline for finding in reading.findings) and reading.probe_file.question in figures:
            write_whole(folder / "figures" / f"{probe}.svg", figures[reading.probe_file.question])
            # Both come from the probe's own file: a docstring that is Markdown already, and a checked name.
            sections.append((Markup(reading.probe_file.question), Markup(f"figures/{probe}.svg"), reading.other_card))
    text = markup.render("README.md", recording=recording, sections=sections)
    write_whole(folder / "README.md", text)
