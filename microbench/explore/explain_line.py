"""Reads the first line of `%%explain`, which is the rest of a call of `explain`, written in Python."""

import inspect
import re
from collections.abc import Callable
from typing import Any

from microbench.core.errors import MicrobenchError

USAGE = '%%explain name, (128, 128), (32, 8), (out, x, np.int32(4096)), gpu="h200"'
# A C++ name such as ops::scale<float, 4> is not Python, so it is taken off the line first.
_BARE_NAME = re.compile(r"\s*(?!None\b)([A-Za-z_][\w:]*(?:<[\w\s:,<>*+-]*>)?)\s*(?:,|(?=#)|$)")
_COLLECT = "(lambda *arguments, **keywords: (arguments, keywords))"


def parse_line(
    line: str, namespace: dict[str, Any], explain: Callable[..., object]
) -> tuple[list[Any], dict[str, Any]]:
    """Evaluate the line in the user's namespace. Return the arguments and the keywords that follow `explain`'s code."""
    name = _BARE_NAME.match(line)
    rest = line[name.end() :] if name else line
    try:
        # The newline ends a comment.
        call = compile(f"{_COLLECT}({rest}\n)", "<the first line of %%explain>", "eval")
    except SyntaxError as error:
        raise MicrobenchError(f"The first line is not Python ({error.msg}). Write the line as: {USAGE}") from None
    try:
        values, keywords = eval(call, namespace)
    except NameError as error:
        raise MicrobenchError(f"On the first line, {error}. Define or import it in an earlier cell.") from None
    arguments = [name[1], *values] if name else list(values)
    try:
        given = inspect.signature(explain).bind("the cell", *arguments, **keywords).arguments
    except TypeError as error:
        raise MicrobenchError(f"The first line does not fit `explain` ({error}). Write the line as: {USAGE}") from None
    if (arguments or given.keys() & {"grid", "block", "args"}) and not given.keys() >= {"grid", "block"}:
        raise MicrobenchError(
            f"CUDA C++ needs a name, a grid and a block. Write the line as: {USAGE}. "
            'To choose among the kernels of a Python cell, write %%explain kernel="name".'
        )
    return arguments, keywords
