"""The macros of explore.html."""

from typing import Any

from markupsafe import Markup

from microbench.display import markup


def html(macro: str, *arguments: Any) -> str:
    # These classes keep Jupyter from typesetting text that holds dollar signs.
    inner = markup.macro_of("explore.html", macro, *arguments).text
    return f'<div class="mb tex2jax_ignore mathjax_ignore">{markup.fragment("style").text}{inner}</div>'


class Shown:
    """A macro's output, as a cell's result."""

    def __init__(self, macro: str, *arguments: Any) -> None:
        self._html = html(macro, *arguments)

    def _repr_html_(self) -> str:
        return self._html

    def __repr__(self) -> str:
        return Markup(self._html.rpartition("</style>")[2]).striptags()
