"""The `microbench` command."""

import io
import os
import signal
import sys
from collections.abc import Sequence

from microbench.core.errors import MicrobenchError


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # handle a scheduler's SIGTERM like Ctrl-C
    # Where JupyterLab is installed, jsonschema would take seconds to build this parser, which no notebook needs.
    sys.modules.setdefault("rfc3987_syntax", None)  # type: ignore[arg-type]
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # an ASCII terminal cannot show µ or a table's rule
            stream.reconfigure(errors="backslashreplace")
    os.environ.pop("MPLBACKEND", None)  # no command opens a window, and Matplotlib refuses an obsolete backend
    execute(sys.argv[1:])


def execute(arguments: Sequence[str]) -> None:
    """Run one command line. It always raises `SystemExit`, with the exit status or the error message."""
    try:
        from microbench.cli.commands import application

        application(arguments)(list(arguments), prog_name="microbench")
    except KeyboardInterrupt:  # while the commands are imported; after that, Typer handles it
        sys.exit(130)
    except MicrobenchError as error:
        sys.exit(f"microbench: {error}")
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        sys.exit(f"microbench: {place}{error.strerror or error}. Check the path, its permissions and the free space.")
