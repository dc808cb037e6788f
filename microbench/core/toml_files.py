"""TOML that people write by hand."""

import re
import tomllib
from pathlib import Path
from typing import Any

from microbench.core.errors import MicrobenchError
from microbench.core.text import read_text


def read_toml(path: Path) -> dict[str, Any]:
    text = read_text(path)
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise MicrobenchError(f"{path} is not valid TOML: {error}.{_advice(text, str(error))}") from None


def _advice(text: str, complaint: str) -> str:
    """Shows the line with its odd characters escaped, since a curly quote or a no-break space is hard to see."""
    if not (place := re.search(r"at line (\d+)", complaint)):
        return " Close the last quote or bracket."
    line = text.split("\n")[int(place[1]) - 1]
    if "overwrite" in complaint or "twice" in complaint:
        return f" The name in {line!a} is used twice. Rename or remove one."
    odd = "" if line.partition("#")[0].isascii() else " Retype it with straight quotes and plain spaces."
    return f" The line reads {line!a}.{odd or ' Write name = value, with any text in straight quotes.'}"
