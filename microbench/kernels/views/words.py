"""Writes the counts, names and places that several views show."""

import re
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

from microbench.display.names import printable, short_kernel
from microbench.toolchain.annotated import function_name

Row = Mapping[str, Any]  # a summary, or a row of `lines` or `instructions` with None for a missing value
NO_ADVICE = "Nothing is worth changing."
_PREFIXES = {"T": 1e12, "G": 1e9, "M": 1e6, "k": 1e3}
_WHOLE_BELOW = 100_000
_MAX_NAME, _MAX_SENTENCE = 44, 2000
# PyTorch runs most operators through a few generic kernels, which differ only in a template argument.
_OPERATOR = re.compile(r"\b(\w*Functor\w+|\w+Functor|\w+Ops|\w+_kernel_(?:cuda|impl)|\w+KernelImpl)\b")
_WRAPPER = re.compile(r"gpu_kernel_impl|(AUnary|BUnary|Binary)Functor$")


def count_text(count: float) -> str:
    """Write a small count in full, and a large one with three significant digits."""
    if count < _WHOLE_BELOW:
        return f"{count:,.0f}"
    rounded = float(f"{count:.3g}")
    prefix, size = next((prefix, size) for prefix, size in _PREFIXES.items() if rounded >= size)
    return f"{rounded / size:g} {prefix}"


def counted(count: float, noun: str) -> str:
    return f"{count_text(count)} {noun}{'' if count == 1 else 's'}"


def ratio_text(ratio: float) -> str:
    return f"{ratio:.1f}".removesuffix(".0")


def percent_text(percent: float) -> str:
    """Write a share, and never round one that is there down to zero."""
    return "<1 %" if 0 < percent < 1 else f"{percent:.0f} %"


def sentence(text: object) -> str:
    """Return a message that may quote a user's names, as one line that is safe to print."""
    return printable(" ".join(str(text).split()), _MAX_SENTENCE)


def kernel_name(name: str) -> str:
    """Return a kernel's name without its parameters, and with the operator that a generic kernel of PyTorch runs."""
    whole = function_name(name)
    if len(whole) <= _MAX_NAME:  # its template arguments may be all that tells it from another
        return printable(whole, _MAX_NAME)
    short = short_kernel(name)
    operators = [found for found in _OPERATOR.findall(name.partition("<")[2]) if not _WRAPPER.match(found)]
    if "at::native" not in name or not operators:
        return short
    return printable(f"{operators[0]} in {short.removesuffix('_kernel')}", _MAX_NAME)


def opcode(sass: str) -> str:
    """Return an instruction's opcode with its modifiers, and without its predicate."""
    return sentence(next((word for word in sass.split() if not word.startswith("@")), ""))


def line_label(row: Row) -> str:
    """Name a source line, such as "12" or "norm.cuh:12"."""
    if row["line"] is None:
        return "no line"
    return f"{printable(PurePath(row['file']).name, 30)}:{row['line']}" if row["file"] else str(row["line"])


def access_text(row: Row) -> str:
    """Say what the requests of a line or an instruction cost. Return "" if it makes none."""
    parts = []
    for unit in ("sector", "wavefront"):
        if (actual := row.get(f"{unit}s_per_request")) is None:
            continue
        cost, ideal = ratio_text(actual), ratio_text(row[f"ideal_{unit}s_per_request"])
        parts.append(f"{cost} {unit}{'' if cost == '1' else 's'}" + ("" if cost == ideal else f" (ideal {ideal})"))
    return ", ".join(parts)


def stall_text(row: Row) -> str:
    """Give a row's share of all warps' cycles, and the main cause, or "" if there is no prediction or it is small."""
    if row.get("stall_percent", 0) < 1:
        return ""
    causes = {key: cycles for key, cycles in row.items() if key.startswith("stall_") and key != "stall_percent"}
    cause = max(causes, key=causes.__getitem__).removeprefix("stall_").replace("_", " ")
    return f"{percent_text(row['stall_percent'])}, most in {cause}"
