"""Adds the shipped recordings to the wheel. A file pattern cannot tell them from the builder's own runs beside them."""

from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

_NOT_GPUS = {"fleet", "repeats"}


class ShippedRecordings(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":
            return
        root = Path(self.root)
        for marker in root.glob("reports/*/runs/*/shipped"):
            if marker.parents[2].name not in _NOT_GPUS:
                for file in (marker, *marker.parent.glob("[!.]*/[!.]*")):
                    build_data["force_include"][str(file)] = f"microbench/{file.relative_to(root).as_posix()}"
