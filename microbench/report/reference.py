"""The reference of probes and findings, as Markdown. It reads no recording, so that a new one does not change it."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from markupsafe import Markup

from microbench.catalog.discovery import Catalog, ProbeFile
from microbench.catalog.finding_names import axis_names, possible_findings
from microbench.core.device import COMPILED_ARCHITECTURES, planning_device
from microbench.core.finding import Finding
from microbench.display import markup

_MARK = "<!-- Written by `microbench reference`. Do not edit. -->\n"


class _Probe(NamedTuple):
    id: Markup
    question: Markup  # a docstring, which is Markdown already
    source: Markup
    axes: list[str]
    runs_on: str
    quick: bool
    uses: Sequence[str]
    findings: list[Finding]


def pages(catalog: Catalog, folder: Path) -> dict[Path, str]:
    """An index, and then a page for each family."""
    families: dict[str, list[_Probe]] = {}
    for entry in catalog.probe_files.values():
        families.setdefault(entry.family, []).append(_described(entry, folder))
    texts = {"README": markup.render("reference_index.md", families=families)}
    texts |= {name: markup.render("reference_family.md", family=name, probes=own) for name, own in families.items()}
    return {folder / f"{name}.md": _MARK + text for name, text in texts.items()}


def is_generated(path: Path) -> bool:
    return path.read_bytes().startswith(_MARK.strip().encode())


def _described(entry: ProbeFile, folder: Path) -> _Probe:
    source = quote(os.path.relpath(entry.path.resolve(), folder.resolve()))
    return _Probe(
        Markup(entry.id),
        Markup(entry.question),
        Markup(source),
        axis_names(entry),
        _runs_on(entry),
        entry.probe.headline,
        list(entry.probe.uses),
        possible_findings(entry),
    )


def _runs_on(entry: ProbeFile) -> str:
    able = tuple(arch for arch in COMPILED_ARCHITECTURES if not entry.probe.lacks(planning_device(arch)))
    if able and able == COMPILED_ARCHITECTURES[-len(able) :]:
        return f"sm_{able[0]} and later"
    return ", ".join(f"sm_{arch}" for arch in able) or "only some cards"
