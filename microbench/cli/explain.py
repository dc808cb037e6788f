"""The `explain` command."""

import functools
from pathlib import Path
from typing import Annotated, Any

import typer

from microbench.cli import terminal
from microbench.cli.kernel_arguments import parse_arguments, parse_shape
from microbench.cli.options import SummaryFormat
from microbench.cli.script import printing_to_stderr, run_script
from microbench.core.errors import MicrobenchError
from microbench.core.paths import user_path
from microbench.core.units import parse_count

_EXIT_PROBLEM = 3  # 1 is any error, and 2 is a usage error
_CODE_SUFFIXES = (".cu", ".cuh", ".ptx", ".cubin")
_ARG_HELP = (
    "The kernel's next argument: x.npy; float32[64,64] for seeded random data (0 to 1, or 0 to 99 for integers); "
    "float32[64]:0 for one value throughout; int32[64]:0..10 for random values from 0 to 9; int32[64]:arange; "
    "int32:64 for a scalar; or null."
)


def explain(
    file: Annotated[Path, typer.Argument(help="A saved capture, a .cu, .ptx or .cubin file, or a Python script.")],
    script_arguments: Annotated[list[str] | None, typer.Argument(help="The script's own arguments, after --.")] = None,
    kernel: Annotated[
        str | None, typer.Option(help="The kernel's name. For a script or a capture, a part of the names to explain.")
    ] = None,
    grid: Annotated[str | None, typer.Option(help="The number of blocks, such as 128,128.")] = None,
    block: Annotated[str | None, typer.Option(help="The number of threads in a block, such as 32,8.")] = None,
    arg: Annotated[list[str] | None, typer.Option(help=_ARG_HELP)] = None,
    shared_bytes: Annotated[str | None, typer.Option(help="A block's dynamic shared memory, such as 48KiB.")] = None,
    flags: Annotated[list[str] | None, typer.Option(help='Options for the compiler, such as "-DTILE=32".')] = None,
    gpu: Annotated[
        str | None,
        typer.Option(help="The recorded GPU to answer for. Default: the capture's, the visible one, or h200."),
    ] = None,
    cache: Annotated[
        str, typer.Option(help="What L2 holds for the prediction: warm, as between launches, or cold.")
    ] = "warm",
    store: Annotated[Path | None, typer.Option(help="The results folder that holds that GPU.")] = None,
    all_blocks: Annotated[bool, typer.Option("--all-blocks", help="Emulate every block instead of a sample.")] = False,
    limit: Annotated[float, typer.Option(help="How long one block may be, as a multiple of the default.")] = 1,
    save: Annotated[Path | None, typer.Option(help="Save the capture, which holds some of the kernel's data.")] = None,
    form: Annotated[SummaryFormat, typer.Option("--format", case_sensitive=False)] = SummaryFormat.table,
) -> None:
    """Count what a kernel does, predict its time, find its faults, and say what to change. Needs no counters.

    Only a script needs a GPU. It runs once, and its prints go to standard error. The exit status is 3 if a kernel has
    a problem, such as a race or an access out of bounds.
    """
    path = user_path(file)
    if not path.is_file():
        raise MicrobenchError(f"There is no file {path}. Name a capture, a .cu, .ptx or .cubin file, or a script.")
    is_script = path.suffix.lower() == ".py"
    if script_arguments and not is_script:
        raise MicrobenchError(
            f"Only a Python script takes {script_arguments[0]!r}. Pass a kernel's arguments with --arg."
        )
    launch = {"--grid": grid, "--block": block, "--arg": arg, "--shared-bytes": shared_bytes, "--flags": flags}
    given = [option for option, value in launch.items() if value]
    if given and (is_script or path.suffix.lower() == ".zip"):
        raise MicrobenchError(f"{path} has its own launches. Leave out {', '.join(given)}.")
    if (given or path.suffix.lower() in _CODE_SUFFIXES) and not (grid and block):
        raise MicrobenchError(f"{path} needs a launch shape. Pass both, as in --grid 128,128 --block 32,8.")

    # This loads Numba, which only this command needs, and which would slow down the list of commands.
    from microbench.explore.explain import explain as explain_code

    options: dict[str, Any] = {"gpu": gpu, "cache": cache, "store": store, "all_blocks": all_blocks, "limit": limit}
    if grid and block:
        options["grid"], options["block"] = parse_shape("--grid", grid), parse_shape("--block", block)
        options["args"] = parse_arguments(arg or [])
        options["shared_bytes"] = parse_count(shared_bytes or "0")
        options["flags"] = " ".join(flags or [])
    if is_script:
        try:
            with printing_to_stderr():
                report = explain_code(functools.partial(run_script, path, script_arguments or []), kernel, **options)
        except MicrobenchError as error:
            terminal.show_notes(getattr(error, "__notes__", ()))  # the kernels' problems, which may be why it failed
            raise
    else:
        report = explain_code(path, kernel, **options)
    if form is SummaryFormat.json:
        terminal.show_json(report.to_dict())
    else:
        print(report)
    if save:
        terminal.show_notes([f"The capture is saved as {report.save(save)}."])
    if report.problems:
        raise typer.Exit(_EXIT_PROBLEM)
