"""The `trace` command."""

import json
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from microbench import api
from microbench.cli import trace_terminal


class TraceFormat(StrEnum):
    table = "table"
    json = "json"


def trace(
    file: Annotated[Path, typer.Argument(help="A PyTorch profiler trace, .json or .json.gz.")],
    form: Annotated[TraceFormat, typer.Option("--format", case_sensitive=False)] = TraceFormat.table,
    gpu: Annotated[
        str | None, typer.Option(help="The recorded GPU whose launch cost to use. Default: the GPU in the trace.")
    ] = None,
    store: Annotated[Path | None, typer.Option(help="The results folder that holds that GPU.")] = None,
) -> None:
    """Find launch overhead, idle time and chains worth fusing in a trace. Needs no PyTorch and no GPU."""
    summary = api.trace(file, gpu=gpu, store=store).summary
    if form is TraceFormat.json:
        print(json.dumps(summary, indent=2, allow_nan=False))
    else:
        trace_terminal.show_trace(summary)
