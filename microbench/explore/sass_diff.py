"""Compares the machine code of two kernels."""

import difflib
import functools
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from microbench.display.markup import standalone
from microbench.toolchain.annotated import Kernel

_CONTEXT = 2
# These change throughout a kernel after any small edit.
_INCIDENTAL = (
    (re.compile(r"\b(U?[RP]|B)\d+\b"), r"\1"),
    (re.compile(r"\.reuse\b"), ""),
    (re.compile(r"`\(\.L\w+\)"), "label"),
    (re.compile(r"`\(\$\S*\$(\w+)\)"), r"\1"),
    (re.compile(r"(RET\S* R) .*"), r"\1"),
)
_RETURN_ADDRESS = re.compile(r"(MOV R, )0x[0-9a-f]+")


class Row(NamedTuple):
    mark: str  # "-" or "+" if only one kernel has the instruction, and "@" between runs of changes
    text: str
    heading: str = ""  # the source line


@dataclass(frozen=True, repr=False)
class SassDiff:
    """The difference between two kernels' machine code. It displays itself in a notebook."""

    before: Kernel
    after: Kernel
    before_target: str
    after_target: str

    @property
    def opcodes(self) -> dict[str, tuple[int, int]]:
        """The counts before and after, for each opcode with its modifiers whose count changed."""
        return _changes(_mnemonics(self.before), _mnemonics(self.after))

    @property
    def resources(self) -> dict[str, tuple[int, int]]:
        """The amounts before and after, for each resource that changed and is known for both kernels."""
        known = self.before.resources.keys() & self.after.resources.keys()
        before, after = (
            {"instructions": _mnemonics(kernel).total(), **{name: kernel.resources[name] for name in known}}
            for kernel in (self.before, self.after)
        )
        return _changes(before, after)

    @functools.cached_property
    def rows(self) -> list[Row]:
        """The instructions that differ, with a few around them. It is empty if none differs."""
        before, after = list(_instructions(self.before)), list(_instructions(self.after))
        matcher = difflib.SequenceMatcher(None, [row.text for row in before], [row.text for row in after], False)
        rows = []
        for group in matcher.get_grouped_opcodes(_CONTEXT):
            rows.append(Row("@", f"instruction {group[0][1] + 1} before, {group[0][3] + 1} after"))
            for change, start, end, after_start, after_end in group:
                if change != "equal":
                    rows += [row._replace(mark="-") for row in before[start:end]]
                mark = " " if change == "equal" else "+"
                rows += [row._replace(mark=mark) for row in after[after_start:after_end]]
        return rows

    @property
    def summary(self) -> str:
        ignored = "Register numbers, addresses and control bits are not compared."
        marks = Counter(row.mark for row in self.rows)
        if not marks:
            return f"The instructions are the same. {ignored}"
        return f"Instructions removed: {marks['-']}. Added: {marks['+']}. {ignored}"

    @property
    def lines(self) -> list[Row]:
        """The rows, with the source line kept only where a run of changes from it begins."""
        pairs = zip([Row("", ""), *self.rows], self.rows, strict=False)
        return [
            row._replace(heading="") if row.mark == " " or (last.mark, last.heading) == (row.mark, row.heading) else row
            for last, row in pairs
        ]

    def __repr__(self) -> str:
        lines = [f"--- {self.before.name} on {self.before_target}", f"+++ {self.after.name} on {self.after_target}"]
        lines.append(self.summary)
        for name, (before, after) in {**self.resources, **self.opcodes}.items():
            lines.append(f"{name}: {before} -> {after} ({after - before:+})")
        for row in self.lines:
            lines.append(f"{row.mark} {row.text:<44} // {row.heading}" if row.heading else f"{row.mark} {row.text}")
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        return standalone("explore.html", "sass_diff", self)._repr_html_()


def _mnemonics(kernel: Kernel) -> Counter[str]:
    return Counter(row.text.split()[row.text.startswith("@")] for row in _instructions(kernel))


def _changes(before: Mapping[str, int], after: Mapping[str, int]) -> dict[str, tuple[int, int]]:
    pairs = {name: (before.get(name, 0), after.get(name, 0)) for name in sorted({*before, *after})}
    largest_first = sorted(pairs.items(), key=lambda item: -abs(item[1][1] - item[1][0]))
    return {name: (old, new) for name, (old, new) in largest_first if old != new}


def _instructions(kernel: Kernel) -> Iterator[Row]:
    code = [(instruction, block.heading) for block in kernel.blocks for instruction in block.code]
    return_addresses = {f"{call.address + 16:#x}" for call, _ in code if call.opcode == "CALL"}
    for instruction, heading in code:
        text = instruction.text
        for pattern, replacement in _INCIDENTAL:
            text = pattern.sub(replacement, text)
        if text.rpartition(" ")[2] in return_addresses:
            text = _RETURN_ADDRESS.sub(r"\1return address", text)
        yield Row(" ", text, heading)
