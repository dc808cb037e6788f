"""Writes the reference of probes and findings as Markdown. It reads no recording, so a new one never changes it."""

import functools
import os
from pathlib import Path
from urllib.parse import quote

from microbench.catalog.discovery import Catalog, ProbeFile
from microbench.catalog.finding_names import axis_names, possible_findings
from microbench.core.device import COMPILED_ARCHITECTURES, planning_device
from microbench.display import markup

_HEADER = "<!-- Written by `microbench reference`. Do not edit. -->\n"


def pages(catalog: Catalog, folder: Path) -> dict[Path, str]:
    """Return the text of the index and of each family's page, by its path in `folder`."""
    probe_files = catalog.probe_files.values()
    findings = {probe_file.id: possible_findings(probe_file) for probe_file in probe_files}

    def link_to(probe_file: ProbeFile) -> str:
        return quote(os.path.relpath(probe_file.path.resolve(), folder.resolve()))

    render = functools.partial(markup.render, probe_files=probe_files, findings=findings)
    texts = {"README": render("reference_index.md")}
    for family in dict.fromkeys(probe_file.family for probe_file in probe_files):
        texts[family] = render("reference_family.md", family=family, link_to=link_to, axes=axis_names, runs_on=_runs_on)
    return {folder / f"{name}.md": _HEADER + text for name, text in texts.items()}


def is_generated(path: Path) -> bool:
    return path.read_bytes().startswith(_HEADER.strip().encode())


def _runs_on(probe_file: ProbeFile) -> str:
    missing_feature = probe_file.probe.missing_feature
    supported = tuple(arch for arch in COMPILED_ARCHITECTURES if not missing_feature(planning_device(arch)))
    if supported and supported == COMPILED_ARCHITECTURES[-len(supported) :]:
        return f"sm_{supported[0]} and later"
    return ", ".join(f"sm_{arch}" for arch in supported) or "only some cards"
