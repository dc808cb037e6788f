"""Escapes text for LaTeX, so that no character of a label is read as a command."""

import re
from pathlib import Path

HEADER = "% Written by `microbench figures`. Edit the manifest, not this file.\n"
_NAMED = {
    "\\": "textbackslash",
    "~": "textasciitilde",
    "^": "textasciicircum",
    "<": "textless",
    ">": "textgreater",
    "|": "textbar",
    "`": "textasciigrave",
}
_MATH = {"µ": "mu", "\u03bc": "mu", "\u00d7": "times", "≤": "le", "≥": "ge", "≈": "approx", "→": "to"}
_REPLACEMENTS = str.maketrans(
    {
        **{character: f"\\{character}" for character in "&%$#_{}"},
        **{character: f"{{{character}}}" for character in "[]*"},  # the previous row's \\ would take them as arguments
        **{character: f"\\{name}{{}}" for character, name in _NAMED.items()},
        **{character: f"\\ensuremath{{\\{name}}}" for character, name in _MATH.items()},
        '"': "''",
        "\u2212": r"\ensuremath{-}",
    }
)


def is_defined(macro: str) -> bool:
    r"""Whether LaTeX or a common package has a command of this name, so that \newcommand would fail."""
    lines = Path(__file__).with_name("latex_commands.txt").read_text(encoding="utf-8").splitlines()
    return any(macro in line.split() for line in lines if not line.startswith("#"))


def one_line(value: object) -> str:
    return " ".join("".join(character if character.isprintable() else " " for character in str(value)).split())


def text(value: object) -> str:
    return re.sub(r"-(?=-)", "-{}", one_line(value).translate(_REPLACEMENTS))


def quantity(value: str) -> str:
    """Escape a formatted value or interval, with true minus signs and a thin space before each unit."""
    signed = re.sub(r"(?<!\S)-(?=\d)", "\u2212", value)
    return re.sub(r"(?<=\d) (?!to )", r"\\,", text(signed))
