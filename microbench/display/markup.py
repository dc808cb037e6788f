"""Renders the Jinja templates for HTML and Markdown. Every value is escaped unless it is marked as `Markup`."""

import functools
import inspect
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2
from markdown_it import MarkdownIt
from markupsafe import Markup

from microbench.core import conditions, contention
from microbench.core.finding import PROOF_NAMES
from microbench.display import tables
from microbench.stats import estimates

# Each package keeps its own templates. They include one another by file name.
TEMPLATE_FOLDERS = sorted(Path(__file__).parents[1].glob("*/templates"))
_MARKDOWN = MarkdownIt("commonmark", {"html": False})
_FILTERS = (contention.card_sharing, conditions.summarize, estimates.one_row_per_sample)


@dataclass(frozen=True)
class Html:
    """An HTML fragment that displays itself in a notebook, and as plain text in a terminal."""

    text: str

    def _repr_html_(self) -> str:
        return f'<div class="mb">{self.text}</div>'

    def __repr__(self) -> str:
        return Markup(re.sub(r"<style>.*?</style>", "", self.text, flags=re.DOTALL)).striptags()


def prose(markdown: str) -> Markup:
    return Markup(_MARKDOWN.render(markdown))


def inline_prose(markdown: str) -> Markup:
    return Markup(_MARKDOWN.renderInline(markdown))


def _escape_markdown(value: object) -> str:
    if isinstance(value, Markup):
        return value
    return re.sub(r"([\\`*_\[\]<>|&$~])", r"\\\1", " ".join(str(value).split()))


@functools.cache
def _environment(for_html: bool) -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(TEMPLATE_FOLDERS),
        autoescape=for_html,
        finalize=None if for_html else _escape_markdown,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= inspect.getmembers(tables, inspect.isfunction)  # such as value_text and format_bytes
    environment.filters |= {function.__name__: function for function in (*_FILTERS, prose, inline_prose)}
    environment.globals["proof_names"] = PROOF_NAMES
    return environment


def fragment(macro: str, *arguments: Any) -> Html:
    """Render a macro of fragments.html, which holds the macros that several products share."""
    return render_macro("fragments.html", macro, *arguments)


def render_macro(template: str, macro: str, *arguments: Any) -> Html:
    """Render a macro of the named template."""
    return Html(str(getattr(_environment(True).get_template(template).module, macro)(*arguments)))


def standalone(template: str, macro: str, *arguments: Any) -> Html:
    """Render a macro together with the style sheet, for output that is not part of a report page."""
    # These classes keep Jupyter from typesetting text that holds dollar signs, such as kernel names.
    body = f'<div class="tex2jax_ignore mathjax_ignore">{render_macro(template, macro, *arguments).text}</div>'
    return Html(fragment("style").text + body)


def render(template: str, **values: Any) -> str:
    """Render a whole template. Its file extension decides whether values are escaped for HTML or for Markdown."""
    return _environment(template.endswith(".html")).get_template(template).render(**values)


def show(*blocks: object) -> None:
    """Display each block in the notebook, skipping any that is None."""
    from IPython.display import display

    display(*(block for block in blocks if block is not None))  # type: ignore[no-untyped-call]
