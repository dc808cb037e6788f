"""Writes docs/api from the docstrings. Run it with `make docs`.

Each group of microbench/__init__.pyi becomes a page. A class shows the members that the manual promises, so that the
methods which only the runner calls stay out of it.
"""

import inspect
import re
from typing import NamedTuple

import griffe

import microbench
from tests.conftest import ROOT
from tests.docs.public_names import RESULT_OF, is_ours, offered_by, pinned

FOLDER = ROOT / "docs" / "api"
STUB = ROOT / "microbench" / "__init__.pyi"
MARK = "<!-- Written by `make docs` from the docstrings. Do not edit. -->"
_LIST_TITLES = {"parameters": "Parameter", "attributes": "Attribute", "raises": "Raises", "warns": "Warns"}


class Group(NamedTuple):
    title: str
    summary: str
    names: list[str]

    @property
    def file(self):
        return re.sub(r"\W+", "-", self.title.lower()) + ".md"


def groups():
    """Return the stub's groups. Each starts with a comment of the form `# Title: summary`."""
    blocks = re.findall(r"(?m)^# ([^:\n]+): (.*)\n((?:from .*\n)+)", STUB.read_text())
    return [Group(title, summary, re.findall(r"import \w+ as (\w+)", imports)) for title, summary, imports in blocks]


def members(name, value):
    """Return the qualified name and the value of each member that the reference shows."""
    if inspect.ismodule(value):
        exported = {member: getattr(value, member) for member in offered_by(value)}
        return [(f"{name}.{member}", each) for member, each in exported.items() if has_docstring(each)]
    if name in RESULT_OF:
        return members(f"{name}.result", value.__annotations__["return"])
    if not (inspect.isclass(value) and is_ours(value)):
        return []
    promised = {full.rpartition(".")[2] for full in pinned("python") if full.rpartition(".")[0] == f"microbench.{name}"}
    defined = {member: each for base in reversed(value.__mro__) if is_ours(base) for member, each in vars(base).items()}
    shown = [member for member in defined if member in promised or not (promised or issubclass(value, Exception))]
    return [
        (f"{name}.{member}", defined[member])
        for member in shown
        if not member.startswith("_") and (is_function(defined[member]) or is_property(defined[member]))
    ]


def entries(names):
    """Yield the qualified name and the value of everything that is shown for these top-level names."""

    def with_members(name, value):
        yield name, value
        for member in members(name, value):
            yield from with_members(*member)

    for name in names:
        yield from with_members(name, getattr(microbench, name))


def is_function(value):
    return inspect.isfunction(inspect.unwrap(getattr(value, "__func__", value)))


def is_property(value):
    return type(value).__name__ in ("property", "cached_property")


def has_docstring(value):
    """Return whether the docstring describes this value. That of a constant or a type alias describes its type."""
    return (
        is_property(value)
        or inspect.ismodule(value)
        or is_function(value)
        or (inspect.isclass(value) and is_ours(value))
    )


def parameters(value):
    signature = inspect.signature(getattr(value, "__func__", value))
    return [parameter for parameter in signature.parameters.values() if parameter.name not in ("self", "cls")]


def sections(value):
    return griffe.Docstring(inspect.getdoc(value) or "").parse("google", warnings=False)


def _heading(name, value):
    return f"{'###' if '.' in name else '##'} {name}"


def _signature(name, value):
    is_constructible = inspect.isclass(value) and is_ours(value) and not issubclass(value, Exception | dict)
    if not (is_function(value) or is_constructible):
        return ""
    plain = [
        parameter.replace(annotation=parameter.empty, default=_shown_default(parameter.default))
        for parameter in parameters(value)
    ]
    return f"`{name.rpartition('.')[2]}{inspect.Signature(plain)}`".replace("=Ellipsis", "=...")


def _shown_default(default):
    """Hide a default whose repr is long or holds an address."""
    is_simple = isinstance(default, int | float | str | tuple | None) and len(repr(default)) < 30
    return default if is_simple or default is inspect.Parameter.empty else ...


def _one_line(text):
    return " ".join(text.split()).replace("|", r"\|")


def _markdown(section):
    kind = section.kind.value
    if kind == "text":
        return section.value
    if kind in _LIST_TITLES:
        rows = (
            f"| `{getattr(item, 'name', item.annotation)}` | {_one_line(item.description)} |" for item in section.value
        )
        return "\n".join([f"| {_LIST_TITLES[kind]} | |", "| --- | --- |", *rows])
    if kind in ("returns", "yields"):
        return f"**{kind.capitalize()}:** " + " ".join(_one_line(item.description) for item in section.value)
    if kind == "admonition" and section.title == "Example":
        return f"```python\n{section.value.description}\n```"
    raise ValueError(f"A docstring has a section of the unknown kind {section.title or kind!r}.")


def description(name, value):
    """Return the docstring as Markdown, or else the comment beside the name in the stub."""
    if has_docstring(value):
        return "\n\n".join(map(_markdown, sections(value)))
    return "".join(re.findall(rf" as {name}  # (.*)", STUB.read_text()))


def _entry(name, value):
    return "\n\n".join(filter(None, [_heading(name, value), _signature(name, value), description(name, value)]))


def pages():
    """Return the text of each page by its file name."""
    rows = [
        f"| [{group.title}]({group.file}) | {', '.join(f'`{name}`' for name in group.names)} |" for group in groups()
    ]
    index = [
        f"{MARK}\n# Python API",
        "Import every name from `microbench`. `help()` shows the same text as these pages. "
        "In the examples, `np` is NumPy and `pd` is pandas.",
        "\n".join(["| Page | Names |", "| --- | --- |", *rows]),
    ]
    texts = {"README.md": index}
    for group in groups():
        texts[group.file] = [
            f"{MARK}\n# {group.title}",
            group.summary,
            *(_entry(*entry) for entry in entries(group.names)),
        ]
    return {file: "\n\n".join(blocks) + "\n" for file, blocks in texts.items()}


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for file, text in pages().items():
        (FOLDER / file).write_text(text)
