"""The names that the docs show, on which programs and scripts may rely. A name may be added, but never removed.

`python -m tests.docs.public_names` pins what is new. It drops nothing: to break a promise, edit the list by hand.
"""

import dataclasses
import enum
import functools
import inspect
import json
import re
import sys
import typing

import typer

import microbench
from microbench.catalog.discovery import Catalog
from microbench.catalog.finding_names import possible_findings
from microbench.cli.commands import application
from tests.conftest import ROOT

LISTS = ROOT / "tests" / "fixtures" / "public"
RESULT_OF = ("ptx", "sass", "open_report", "open_comparison")  # functions whose result has no exported class
EMPTY = inspect.Parameter.empty
PROTOCOLS = {"__call__", "__getitem__", "__iter__", "__len__", "__enter__", "_repr_html_"}
# Classes that the docs show through an object, such as `gpu` or `code`, and never by their own name.
SHOWN_AS_OBJECTS = {
    "Gpu",
    "Module",
    "Results",
    "Comparison",
    "Trace",
    "Bench",
    "Device",
    "Finding",
    "Launcher",
    "Timing",
}
SHOWN_AS_OBJECTS |= {"Gemm", "Placement", "SmCore", "TensorCore", "RandomWords", "Code"}
# The docs have these words as code too, but mean something else, such as a stored key.
NAMESAKES = re.compile(
    r"source_hash|Gpu\.(conditions|gemm|load|other_processes|software)|Module\.proof|Probe\.points|assembly\.Form"
    r"|core_model\.without|arithmetic\.parameters|Bench\.(timer|tolerance)"
)

# Each list has a line for each name: `name`, or `name(a, b=, *, c=)`, where "=" marks what may be left out.


def arguments_of(function):
    plain = [
        parameter.replace(annotation=EMPTY, default=EMPTY if parameter.default is EMPTY else ...)
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name != "self"
    ]
    return str(inspect.Signature(plain)).replace("=Ellipsis", "=")


def is_ours(value):
    return str(getattr(value, "__module__", "")).startswith("microbench.")


def members_of(name, kind):
    fields = [field.name for field in dataclasses.fields(kind)] if dataclasses.is_dataclass(kind) else []
    for member in {*fields, *(member for base in kind.__mro__ if is_ours(base) for member in vars(base))}:
        if not member.startswith("_") or member in PROTOCOLS:
            value = getattr(kind, member, None)
            yield f"{name}.{member}", arguments_of(value) if inspect.isroutine(value) and is_ours(value) else ""


def offered_by(module):
    """Return the names that a package exports, or that a plain module defines."""
    public = {member: value for member, value in vars(module).items() if not member.startswith("_")}
    if hasattr(module, "__path__"):
        return [member for member, value in public.items() if not inspect.ismodule(value)]
    return [member for member, value in public.items() if inspect.getmodule(value) is module]


def names_under(name, value):
    if inspect.ismodule(value):
        yield name, ""
        for member in getattr(value, "__all__", None) or offered_by(value):
            yield from names_under(f"{name}.{member}", getattr(value, member))
    elif inspect.isclass(value) and is_ours(value):
        yield name, arguments_of(value) if inspect.isfunction(value.__init__) and is_ours(value.__init__) else ""
        yield from members_of(name, value)
    elif inspect.isroutine(value) and is_ours(value):
        yield name, arguments_of(value)
    else:
        yield name, ""


@functools.cache
def shown_code():
    """Return everything that the manual formats as code, and the code cells of the tour."""
    pages = "".join(path.read_text() for path in (ROOT / "README.md", *(ROOT / "docs").glob("*.md")))
    cells = json.loads((ROOT / "notebooks" / "explore.ipynb").read_text())["cells"]
    tour = ["".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"]
    return "\n".join([*re.findall(r"(?s)```python.*?```", pages), *re.findall(r"`[^`\n]+`", pages), *tour])


def is_shown(name):
    """Return whether the manual shows a name. A member must follow a dot, or start its own code span."""
    *owners, last = name.split(".")
    if NAMESAKES.search(name):
        return False
    if last in PROTOCOLS or last == "result":
        return is_shown(".".join(owners)) or owners[-1] in SHOWN_AS_OBJECTS
    if owners and (owners[-1][0].isupper() or owners[-1] == "result"):
        owner_shown = owners[-1] in SHOWN_AS_OBJECTS or is_shown(".".join(owners))
        return owner_shown and bool(re.search(rf"[.`]{last}\b(?![./-])", shown_code()))
    return bool(re.search(rf"(?<![\w/-]){last}\b(?![/-])", shown_code()))


def shown_arguments(arguments):
    """Keywords that no page names are dropped. Arguments by position stay, since their order is promised."""
    positional, star, keywords = arguments.strip("()").partition("*, ")
    kept = [
        word
        for word in keywords.split(", ")
        if not word.endswith("=") or re.search(rf"\b{word}|`{word[:-1]}`", shown_code())
    ]
    return f"({positional}*, {', '.join(kept)})".replace(", *, )", ")").replace("(*, )", "()") if star else arguments


def shown_python_names():
    return ((name, shown_arguments(arguments)) for name, arguments in python_names() if is_shown(name))


def python_names():
    yield from names_under("microbench", microbench)
    for function in RESULT_OF:
        yield from members_of(f"microbench.{function}.result", getattr(microbench, function).__annotations__["return"])


def choices_of(command, parameter):
    hint = typing.get_type_hints(inspect.unwrap(command.callback)).get(parameter.name) if command.callback else None
    kinds = (kind for kind in (hint, *typing.get_args(hint)) if isinstance(kind, enum.EnumMeta))
    return [member.value for kind in kinds for member in kind]


def command_names(name="microbench", command=None):
    command = command or typer.main.get_command(application())
    places, flags = [], []
    for parameter in command.params:
        is_argument = parameter.param_type_name == "argument"
        spellings = [parameter.name] if is_argument else [*parameter.opts, *parameter.secondary_opts]
        (places if is_argument else flags).extend(spelling + "=" * (not parameter.required) for spelling in spellings)
        yield from ((f"{name} {spellings[0]} {choice}", "") for choice in choices_of(command, parameter))
    yield name, f"({', '.join([*places, '*', *flags])})"
    for word, inner in getattr(command, "commands", {}).items():
        yield from command_names(f"{name} {word}", inner)


def probe_names():
    return ((probe, "") for probe in Catalog().probe_files)


def finding_names():
    return ((finding.name, "") for entry in Catalog().probe_files.values() for finding in possible_findings(entry))


KINDS = {"python": python_names, "commands": command_names, "probes": probe_names, "findings": finding_names}


def pinned(kind):
    parts = (line.partition("(") for line in (LISTS / f"{kind}.txt").read_text().splitlines())
    return {name: bracket + rest for name, bracket, rest in parts}


def parse(arguments):
    """Return the positional parameters in order, and whether each parameter is optional."""
    words = [word for word in arguments.strip("()").split(", ") if word not in ("", "/")]
    star = next((index for index, word in enumerate(words) if word.startswith("*")), len(words))
    optional = {word.rstrip("="): word.endswith("=") or word.startswith("*") for word in words if word != "*"}
    return [word.rstrip("=") for word in words[:star]], optional


def breaks(promised, present):
    for name, arguments in promised.items():
        if name not in present:
            yield f"{name} is gone or renamed"
        elif arguments:
            (old_order, old), (new_order, new) = parse(arguments), parse(present[name])
            yield from (f"{name} no longer takes {word}" for word in old if word not in new)
            yield from (f"{name} now requires {word}" for word in new if not new[word] and old.get(word, True))
            if old.keys() <= new.keys() and new_order[: len(old_order)] != old_order:
                yield f"{name} no longer takes {', '.join(old_order)} in that order"


def pin():
    for kind, find in KINDS.items():
        present = dict(find())
        if broken := list(breaks(pinned(kind), present)):
            sys.exit("\n".join(broken))
        shown = pinned(kind) | (dict(shown_python_names()) if kind == "python" else present)
        (LISTS / f"{kind}.txt").write_text("".join(f"{name}{shown[name]}\n" for name in sorted(shown)))


if __name__ == "__main__":
    pin()
