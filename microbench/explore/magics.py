"""The cell magics that `%load_ext microbench` adds."""

import argparse
import ast
import shlex
from pathlib import Path
from typing import Any, NoReturn

from microbench.catalog import user_probes
from microbench.catalog.contracts import check_contracts
from microbench.core.errors import MicrobenchError, NoCardError
from microbench.explore import functions
from microbench.explore.display import Shown
from microbench.explore.listings import Ptx, Sass
from microbench.gpu import in_process
from microbench.runner.request import standard_axes
from microbench.runner.sweep import explain


class _Options(argparse.ArgumentParser):
    def __init__(self, usage: str) -> None:
        super().__init__(usage=usage, add_help=False, allow_abbrev=False)

    def error(self, message: str) -> NoReturn:
        raise MicrobenchError(f"{message[:1].upper()}{message[1:]}. Write the line as: {self.usage}") from None

    def words(self, line: str) -> list[str]:
        try:
            return shlex.split(line, comments=True)
        except ValueError as error:
            self.error(str(error))


def sass(line: str, cell: str) -> Sass:
    """%%sass [--arch 80,90] [compiler options]

    Compiles the cell's CUDA C++, and shows the machine code beside its source lines. Needs no GPU.
    """
    options = _Options("%%sass [--arch 80,90] [compiler options, such as -DN=4]")
    options.add_argument("--arch", "-arch")
    given, flags = options.parse_known_args(options.words(line))
    return functions.sass(f"\n{cell}", given.arch and given.arch.split(","), flags=flags)  # numbered as in the cell


def ptx(line: str, cell: str) -> Ptx:
    """%%ptx [--arch 90] [register=value ...]

    Measures the latency and throughput of the cell's PTX, and shows the machine code that was timed.
    """
    options = _Options("%%ptx [--arch 90] [register=value ...]")
    options.add_argument("--arch", "-arch")
    options.add_argument("values", nargs="*")
    given = options.parse_intermixed_args(options.words(line))
    if bare := [word for word in given.values if "=" not in word]:
        options.error(f"{bare[0]!r} gives no value, and the PTX goes on the next line")
    return functions.ptx(cell, given.arch, values=dict(word.split("=", 1) for word in given.values))


def probe(line: str, cell: str) -> Shown:
    """%%probe family.name [--cuda] [--folder myprobes]

    Saves the cell as a probe's Python, or with --cuda as its kernel, and checks its contracts.
    """
    options = _Options("%%probe family.name [--cuda] [--folder myprobes]")
    options.add_argument("id")
    options.add_argument("--cuda", action="store_true")
    options.add_argument("--folder", type=Path, default=Path(user_probes.DEFAULT_FOLDER))
    given = options.parse_args(options.words(line))
    suffix = ".cu" if given.cuda else ".py"
    before = user_probes.saved(given.id, given.folder)
    try:
        entry = user_probes.write_cell(given.id, given.folder, suffix, cell)
    except OSError as error:
        raise MicrobenchError(f"The cell cannot be saved ({error}). Name another folder with --folder.") from None
    outcomes, remarks = [], []
    edited = before and entry and before.probe is not entry.probe and not given.cuda  # a kernel's edit is noticed
    if before and entry and edited and before.probe.version == entry.probe.version:
        remarks.append("Results stored before this edit still count as current. If they should not, raise `version`.")
    if entry is None:
        remarks.append(f"Its Python goes into a cell that starts with `%%probe {given.id}`.")
    else:
        try:
            standard_axes(entry)
            outcomes = list(check_contracts([entry], functions.default_arch()))
        except Exception as error:
            remarks.append(f"It cannot be checked yet: {explain(error, entry.path)}")
    path = user_probes.path_of(given.id, given.folder).with_suffix(suffix)
    return Shown("checked", given.id, path, outcomes, remarks)


def _on_a_card(shell: Any, line: str, cell: str) -> object:
    options = _Options("%%gpu")
    options.parse_args(options.words(line))
    try:
        in_process.current_device()
    except NoCardError as error:
        return Shown("message", [f"This cell needs a GPU, so it did not run. {error.cause}"])
    source = shell.transform_cell(cell)
    name, tree = shell.compile.cache(source), ast.parse(source)
    last = tree.body.pop() if tree.body and isinstance(tree.body[-1], ast.Expr) else None
    exec(compile(tree, name, "exec"), shell.user_ns)
    if isinstance(last, ast.Expr):
        return eval(compile(ast.Expression(last.value), name, "eval"), shell.user_ns)
    return None


def load_ipython_extension(shell: Any) -> None:
    def gpu(line: str, cell: str) -> object:
        """%%gpu

        Runs the cell's Python if a GPU is visible, and otherwise says that it needs one.
        """
        return _on_a_card(shell, line, cell)

    for magic in (sass, ptx, probe, gpu):
        shell.register_magic_function(magic, "cell")
