"""Turns the driver's name for a card, or a user's spelling of it, into the label that its results are stored under."""

import re
from collections.abc import Iterable

from microbench.core.errors import MicrobenchError

REPORT_FOLDERS = ("compare", "fleet", "paper", "repeats")
# Only these exact products get the bare model name. Every other variant keeps its whole name.
SHORT_LABELS = {"NVIDIA H100 80GB HBM3": "h100"}
_TRADE_NAMES = {
    "h100": re.compile(r"h100(80gbhbm3|(80gb)?sxm5?(80gb)?)"),
    "h200": re.compile(r"h200(141gb(hbm3e)?|(141gb)?sxm5?(141gb)?)"),
}
BRANDS = ("nvidia", "geforce")
OLD_BRANDS = ("tesla", "quadro")  # these stay in the label, but users seldom type them
_SPELLING = re.compile(r"[A-Za-z0-9][A-Za-z0-9 ._()-]{0,99}")


def name_words(name: str) -> list[str]:
    """Return the lower-case words of a card's name, without its brand."""
    return [word for word in re.findall(r"[a-z0-9]+", name.lower()) if word not in BRANDS]


def parse_label(text: str, known: Iterable[str] = ()) -> str:
    """Return the label of the card that `text` names, such as "NVIDIA H200", "H100 SXM", "rtx4090" or "h100-pcie".

    One of the `known` labels is preferred if it differs only in hyphens or a brand, as "tesla-t4" does from "T4".
    Labels become folder names, so a path is refused.
    """
    spelling = text.strip() if isinstance(text, str) else ""
    typed = "-".join(name_words(spelling)) if _SPELLING.fullmatch(spelling) else ""
    if not typed or typed in REPORT_FOLDERS:
        raise MicrobenchError(
            f"{text!r} is not a GPU label. Name a model, such as h100, h100-pcie or 'RTX 4090', never a path. "
            "To use another results folder, pass --store."
        )
    known = set(known)  # a node may have several cards of one model
    if typed in known:
        return typed
    similar = [label for label in known if _normalized(label) == _normalized(typed)]
    if len(similar) == 1:
        return similar[0]
    for label, trade_names in _TRADE_NAMES.items():
        if trade_names.fullmatch(_normalized(typed)):
            return label
    return re.sub(r"\b([gr]tx)(?=\d|a\d)", r"\1-", typed)  # rtx4090 becomes rtx-4090


def _normalized(label: str) -> str:
    """Return the label without its hyphens and without an old brand."""
    first, _, rest = label.partition("-")
    return (rest if rest and first in OLD_BRANDS else label).replace("-", "")
