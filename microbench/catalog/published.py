"""Other people's figures, from the published.csv of each probe folder."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from microbench.catalog.data_files import Row, architecture, number, one_of, read_rows, whole
from microbench.catalog.discovery import Catalog
from microbench.catalog.finding_names import require_finding
from microbench.catalog.published_units import as_printed, to_finding_unit
from microbench.core.cards import architectures
from microbench.core.labels import OLD_BRANDS, words_of
from microbench.core.units import format_bytes, parse_count, unit_of

MATCHES = ("like", "unlike", "rating")
ARCHITECTURES = architectures()
_COLUMNS = ("finding", "card", "value", "method", "source")
_SIGNED = re.compile(r"_(exponent|percent)$|_(extra|saving|saved|gain|added)_")  # a difference may fall below zero
_NEVER_ZERO = ("rate", "frequency", "ratio", "power reading")


@dataclass(frozen=True)
class Published:
    finding: str  # the nearest of our findings; `method` says how it differs
    card: str
    value: float  # in `unit`
    method: str
    source: str
    unit: str = ""
    printed: str = ""  # the figure as its source gives it
    converted: bool = False
    match: str = "unlike"  # "like" only if the experiment is known to be of our kind; a "rating" is no measurement
    arch: int | None = None
    sms: int | None = None
    at: tuple[str, int] | None = None  # an axis and its value, which place it on the probe's curve


def all_published(catalog: Catalog) -> list[Published]:
    return read_rows(catalog, "published.csv", _COLUMNS, lambda row: _parse(row, catalog))


def published_figures(catalog: Catalog) -> list[Published]:
    """Those that are in their finding's unit."""
    return [figure for figure in all_published(catalog) if figure.unit == unit_of(figure.finding).symbol]


def figures_named(name: str, figures: Sequence[Published]) -> list[Published]:
    """Those of an architecture ("Ampere", "sm_80", "8.0"), or of each card whose name holds the words ("RTX 4090")."""
    words = _model_words(name)
    label = "-".join(words)
    numbered = re.fullmatch(r"(?:sm|compute)-?(\d+)[af]?|(?:sm-?)?(\d\d?-\d)", label)
    if archs := [int((numbered[1] or numbered[2]).replace("-", ""))] if numbered else ARCHITECTURES.get(label):
        return [figure for figure in figures if figure.arch in archs]
    return [figure for figure in figures if words and _names_card(words, _model_words(figure.card))]


def _model_words(name: str) -> list[str]:
    return [word for word in words_of(name) if word not in OLD_BRANDS]


def _names_card(typed: Sequence[str], card: Sequence[str]) -> bool:
    """The words may come in any order, or be run together, as in rtx2080ti."""
    joined = {"".join(card[first:last]) for last in range(len(card) + 1) for first in range(last)}
    # Words such as pcie and 80gb are parts of many names, and name no card.
    has_model = any(re.search(r"\d", word) and not re.fullmatch(r"\d+gb|hbm\de?|sxm\d", word) for word in typed)
    return "".join(typed) == "".join(card) or (has_model and (set(typed) <= joined or "".join(typed) in joined))


def _parse(row: Row, catalog: Catalog) -> Published:
    if blank := [column for column in ("card", "method", "source") if not row[column]]:
        raise ValueError(f"its {blank[0]} is blank")
    axis, _, place = (part.strip() for part in row["at"].partition("="))
    if row.from_user:
        axes = require_finding(row["finding"], catalog.select()).axes
        if row["at"] and not (axis.lower() in axes and place):
            raise ValueError(f"at is {row['at']!r}; write AXIS=VALUE with one of its probe's axes: {', '.join(axes)}")
    ours, given = unit_of(row["finding"]), number(row["value"])
    value, unit = to_finding_unit(given, row["unit"], ours.symbol)
    if (value < 0 and not _SIGNED.search(row["finding"])) or (value == 0 and ours.quantity in _NEVER_ZERO):
        raise ValueError(f"{row['finding']} cannot be {row['value']}; leave out a row whose value is not known")
    return Published(
        row["finding"],
        row["card"],
        value,
        row["method"],
        row["source"],
        unit,
        format_bytes(value) if unit == "bytes" else as_printed(row["value"], row["unit"] or ours.symbol),
        value != given and unit != "bytes",
        one_of(row, "match", MATCHES, "unlike"),
        architecture(row),
        whole(row, "sms"),
        (axis.lower(), parse_count(place)) if axis else None,
    )
