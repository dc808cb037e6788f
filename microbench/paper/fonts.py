"""The figures' font is STIX, which ships with Matplotlib, is narrow, and suits papers that are set in Times."""

import base64
import functools
import html
import io
import re
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import matplotlib
from fontTools import subset, ttLib
from matplotlib import font_manager

FAMILY = "microbench STIX"
FALLBACK = "DejaVu Sans"
_FONT_FILES = {FAMILY: "STIXGeneral.ttf", FALLBACK: "DejaVuSans.ttf"}
_COMMON_CHARACTERS = frozenset([*range(0x20, 0x7F), *map(ord, "µ°±²·\u00d7\u2212\u2013≤≥")])


@functools.cache
def install() -> object:
    """Register a subset of the font, since subsetting the whole font for each PDF takes longer than drawing it.

    The cache holds on to the returned temporary folder, so the font file lasts as long as the process.
    """
    folder = tempfile.TemporaryDirectory()
    path = Path(folder.name, "paper.ttf")
    path.write_bytes(_subset(FAMILY, _COMMON_CHARACTERS))
    font_manager.fontManager.addfont(path)
    return folder


def embed(svg: str) -> str:
    """Embed the fonts in an SVG whose text has not been converted to paths."""
    used = set(map(ord, html.unescape("".join(re.findall(r">([^<]*)</(?:text|tspan)>", svg)))))
    faces = {FAMILY: _COMMON_CHARACTERS, FALLBACK: frozenset(used - _COMMON_CHARACTERS)}
    # Drawing programs ignore embedded fonts. Times is about as narrow as STIX, so the layout still fits.
    svg = re.sub(f"(<(?:text|tspan) [^>]*'{FAMILY}', )", r"\1'Times New Roman', 'Liberation Serif', ", svg)
    rules = "".join(
        f"@font-face{{font-family:'{family}';"
        f"src:url(data:font/ttf;base64,{base64.b64encode(_subset(family, characters)).decode()})}}"
        for family, characters in faces.items()
        if characters
    )
    return svg.replace('<style type="text/css">', f'<style type="text/css">{rules}', 1)


@functools.cache
def _subset(family: str, characters: Iterable[int]) -> bytes:
    path = Path(matplotlib.get_data_path(), "fonts", "ttf", _FONT_FILES[family])
    font: Any = ttLib.TTFont(path, recalcTimestamp=False)
    options = subset.Options(hinting=False, layout_features=[], notdef_outline=True, name_IDs=[0, 1, 2, 4, 6, 13])
    options.drop_tables += ["FFTM", "GSUB", "GPOS", "GDEF", "MATH", "kern"]
    subsetter = subset.Subsetter(options)
    subsetter.populate(unicodes=characters)
    subsetter.subset(font)
    for record in font["name"].names:
        if record.nameID in (1, 4, 6):  # the family, full and PostScript names
            record.string = family.replace(" ", "-") if record.nameID == 6 else family
    content = io.BytesIO()
    font.save(content)
    return content.getvalue()
