"""The `new` command."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from microbench.catalog import user_probes
from microbench.core.paths import user_path

_FOLDER = Path(user_probes.DEFAULT_FOLDER)


def new(
    probe: Annotated[str, typer.Argument(help="The new probe's id, such as core.fadd.")],
    folder: Annotated[Path, typer.Option("--probe-folder", help="The folder of your own probes.")] = _FOLDER,
) -> None:
    """Write a working probe to start from."""
    folder = user_path(folder)
    for path in user_probes.write_starter(probe, folder):
        print(f"Wrote {path}")
    arguments = f"{probe} --probe-folder={shlex.quote(str(folder))}"
    print(f"Check it with no GPU:  microbench check {arguments} --sass")
    print(f"Measure it:            microbench run {arguments}")
