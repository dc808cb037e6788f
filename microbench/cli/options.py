"""Arguments and options that several commands share."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from microbench.store.folder import DEFAULT_ROOT


class Format(StrEnum):
    table = "table"
    csv = "csv"
    json = "json"


class SummaryFormat(StrEnum):
    """The formats of a result that is more than one table."""

    table = "table"
    json = "json"


ROOT = Path(DEFAULT_ROOT)
GpuArgument = Annotated[
    str, typer.Argument(help="A recorded GPU, such as h100. h100@RUN, h100@latest and h100@shipped choose its results.")
]
ProbesArgument = Annotated[list[str] | None, typer.Argument(help="Probe ids, families or wildcards. Default: all.")]
StoreOption = Annotated[Path, typer.Option("--store", help="The results folder.")]
ProbeFoldersOption = Annotated[list[Path] | None, typer.Option("--probe-folder", help="A folder of your own probes.")]
RunOption = Annotated[str | None, typer.Option("--run", help="Use only this run: its id, latest, previous or shipped.")]
FormatOption = Annotated[Format, typer.Option("--format", case_sensitive=False)]
