"""The cell magics that `%load_ext microbench` adds."""

import argparse
import ast
import shlex
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

from microbench.catalog import user_probes
from microbench.catalog.contracts import check_contracts
from microbench.core.errors import MicrobenchError, NoCardError
from microbench.display.markup import Html, standalone
from microbench.explore.explain_line import USAGE, parse_line
from microbench.explore.ptx import Ptx, ptx
from microbench.explore.sass import Sass, sass, target_arch
from microbench.gpu import in_process
from microbench.runner.request import standard_axes
from microbench.runner.sweep import explain

_PYTHON_LONG_QUOTES = ('"""', "'''")  # around the CUDA C++ that a Python cell may hold


class _LineParser(argparse.ArgumentParser):
    """Parses a magic's first line, and raises an error where argparse would exit."""

    def __init__(self, usage: str) -> None:
        super().__init__(usage=usage, add_help=False, allow_abbrev=False)

    def error(self, message: str) -> NoReturn:
        raise MicrobenchError(f"{message[:1].upper()}{message[1:]}. Write the line as: {self.usage}") from None

    def split(self, line: str) -> list[str]:
        try:
            return shlex.split(line, comments=True)
        except ValueError as error:
            self.error(str(error))


def _is_unclosed(name: str) -> bool:
    return name.count("<") > name.count(">")


def _sass_magic(line: str, cell: str) -> Sass:
    """%%sass [--arch 80,90] [--kernel name] [compiler options]

    Compiles the cell's CUDA C++, and shows the machine code beside its source lines. Needs no GPU.
    """
    parser = _LineParser("%%sass [--arch 80,90] [--kernel name] [compiler options, such as -DN=4]")
    parser.add_argument("--arch", "-arch")
    parser.add_argument("--kernel", action="append", default=[])
    words: list[str] = []
    for word in parser.split(line):
        # The spaces in an unquoted name such as scale<float, 4> do not end it.
        if words and "--kernel" in (words[-1].partition("=")[0], *words[-2:-1]) and _is_unclosed(words[-1]):
            words[-1] += f" {word}"
        else:
            words.append(word)
    arguments, flags = parser.parse_known_args(words)
    arches = arguments.arch and arguments.arch.split(",")
    # The newline keeps the cell's line numbers.
    return sass(f"\n{cell}", arches, flags=flags, kernel=arguments.kernel)


def _ptx_magic(line: str, cell: str) -> Ptx:
    """%%ptx [--arch 90] [register=value ...]

    Measures the latency and throughput of the cell's PTX, and shows the machine code that was timed.
    """
    parser = _LineParser("%%ptx [--arch 90] [register=value ...]")
    parser.add_argument("--arch", "-arch")
    parser.add_argument("values", nargs="*")
    arguments = parser.parse_intermixed_args(parser.split(line))
    if malformed := [word for word in arguments.values if "=" not in word]:
        parser.error(f"{malformed[0]!r} is not of the form register=value. The PTX goes on the next line")
    return ptx(cell, arguments.arch, values=dict(word.split("=", 1) for word in arguments.values))


def _probe_magic(line: str, cell: str) -> Html:
    """%%probe family.name [--cuda] [--folder myprobes]

    Saves the cell as a probe's Python, or with --cuda as its kernel, and checks its contracts.
    """
    parser = _LineParser("%%probe family.name [--cuda] [--folder myprobes]")
    parser.add_argument("id")
    parser.add_argument("--cuda", action="store_true")
    parser.add_argument("--folder", type=Path, default=Path(user_probes.DEFAULT_FOLDER))
    arguments = parser.parse_args(parser.split(line))
    suffix = ".cu" if arguments.cuda else ".py"
    previous = user_probes.load_saved(arguments.id, arguments.folder)
    try:
        probe_file = user_probes.write_cell(arguments.id, arguments.folder, suffix, cell)
    except OSError as error:
        raise MicrobenchError(f"The cell cannot be saved ({error}). Name another folder with --folder.") from None
    outcomes, notes = [], []
    # An edit to the kernel changes the machine code, which makes stored results stale. An edit to the Python does not.
    edited = previous and probe_file and previous.probe is not probe_file.probe and not arguments.cuda
    if previous and probe_file and edited and previous.probe.version == probe_file.probe.version:
        notes.append("Results stored before this edit still count as current. If they should not, raise `version`.")
    if probe_file is None:
        notes.append(f"Put the probe's Python in a cell that starts with `%%probe {arguments.id}`.")
    else:
        try:
            standard_axes(probe_file)
            outcomes = list(check_contracts([probe_file], target_arch()))
        except Exception as error:
            notes.append(f"The probe cannot be checked yet: {explain(error, probe_file.path)}")
    path = user_probes.path_of(arguments.id, arguments.folder).with_suffix(suffix)
    return standalone("explore.html", "saved_probe", arguments.id, path, outcomes, notes)


def _skipped_without_gpu(remedy: str = "") -> Html | None:
    """Return the note that a cell shows in place of its output, or None if a GPU is visible."""
    try:
        in_process.current_device()
    except NoCardError as error:
        note = f"This cell needs a GPU, so it did not run. {error.cause} {remedy}"
        return standalone("explore.html", "warnings", [note.strip()])
    return None


def _python_cell(shell: Any, cell: str) -> Callable[[], object]:
    """Return a function that runs the cell in the user's namespace, and returns the value of its last expression."""
    # IPython drops leading blank lines. Those and the magic's own line are put back, to keep the cell's line numbers.
    blank_lines = cell[: len(cell) - len(cell.lstrip())].count("\n")
    source = "\n" * (1 + blank_lines) + shell.transform_cell(cell).lstrip("\n")
    name = shell.compile.cache(source)
    tree = ast.parse(source, name)
    last = tree.body.pop() if tree.body and isinstance(tree.body[-1], ast.Expr) else None

    def run() -> object:
        exec(compile(tree, name, "exec"), shell.user_ns)
        if isinstance(last, ast.Expr):
            return eval(compile(ast.Expression(last.value), name, "eval"), shell.user_ns)
        return None

    return run


def _explain_cell(shell: Any, line: str, cell: str) -> object:
    # This loads Numba, which the other magics do not need.
    from microbench.explore.explain import explain as explain_code

    arguments, keywords = parse_line(line, shell.user_ns, explain_code)
    if arguments or "grid" in keywords or "block" in keywords:
        # The newline keeps the cell's line numbers.
        return explain_code(f"\n{cell}", *arguments, **keywords)
    try:
        run = _python_cell(shell, cell)
    except SyntaxError:
        if "__global__" in cell and not any(quotes in cell for quotes in _PYTHON_LONG_QUOTES):
            raise MicrobenchError(f"CUDA C++ needs a launch. Write the line as: {USAGE}") from None
        raise
    remedy = f"Without one, put CUDA C++ in the cell, and its launch on the first line: `{USAGE}`."
    return _skipped_without_gpu(remedy) or explain_code(run, **keywords)


def load_ipython_extension(shell: Any) -> None:
    """Add the cell magics `%%sass`, `%%ptx`, `%%explain`, `%%probe` and `%%gpu`, for `%load_ext microbench`.

    Args:
        shell: The IPython shell.

    Example:
        %load_ext microbench
    """
    from IPython.core.magic import no_var_expand

    def gpu_magic(line: str, cell: str) -> object:
        """%%gpu

        Runs the cell's Python if a GPU is visible, and otherwise says that it needs one.
        """
        parser = _LineParser("%%gpu")
        parser.parse_args(parser.split(line))
        return _skipped_without_gpu() or _python_cell(shell, cell)()

    @no_var_expand  # the line is Python, in which braces and dollar signs are not IPython's
    def explain_magic(line: str, cell: str) -> object:
        """%%explain [name, grid, block, args] [, keyword=value ...]

        With a launch, the cell is CUDA C++, and the line is the rest of a call of `explain`. This needs no GPU.
        Without one, the cell's Python runs once on the GPU, and each kernel that it launches is explained.
        """
        return _explain_cell(shell, line, cell)

    magics = {"sass": _sass_magic, "ptx": _ptx_magic, "probe": _probe_magic, "gpu": gpu_magic, "explain": explain_magic}
    for name, magic in magics.items():
        shell.register_magic_function(magic, "cell", name)
