"""Writes the reference of probes and findings as Markdown. It reads no recording, so a new one never changes it."""

import os
from pathlib import Path
from typing import Any
from urllib.parse import quote

from microbench.catalog.discovery import Catalog, ProbeFile
from microbench.catalog.finding_names import axis_names, possible_findings
from microbench.core.device import COMPILED_ARCHITECTURES, planning_device
from microbench.display import markup

_HEADER = "<!-- Written by `microbench reference`. Do not edit. -->\n"


def pages(catalog: Catalog, folder: Path) -> dict[Path, str]:
    """Return the text of the index and of each family's page, by its path in `folder`."""
    families: dict[str, list[dict[str, Any]]] = {}
    for probe_file in catalog.probe_files.values():
        families.setdefault(probe_file.family, []).append(_describe(probe_file, folder))
    texts = {"README": markup.render("reference_index.md", families=families)}
    for family, probes in families.items():
        texts[family] = markup.render("reference_family.md", family=family, probes=probes)
    return {folder / f"{name}.md": _HEADER + text for name, text in texts.items()}


def is_generated(path: Path) -> bool:
    return path.read_bytes().startswith(_HEADER.strip().encode())


def _describe(probe_file: ProbeFile, folder: Path) -> dict[str, Any]:
    return {
        "file": probe_file,
        "link": quote(os.path.relpath(probe_file.path.resolve(), folder.resolve())),
        "axes": axis_names(probe_file),
        "runs_on": _runs_on(probe_file),
        "findings": possible_findings(probe_file),
    }


def _runs_on(probe_file: ProbeFile) -> str:
    supported = tuple(
        arch for arch in COMPILED_ARCHITECTURES if not probe_file.probe.missing_feature(planning_device(arch))
    )
    if supported and supported == COMPILED_ARCHITECTURES[-len(supported) :]:
        return f"sm_{supported[0]} and later"
    return ", ".join(f"sm_{arch}" for arch in supported) or "only some cards"
