"""A user's PTX: its registers and their widths, and the chain that runs from one pass over the lines to the next."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from microbench.core.errors import MicrobenchError, unknown

# Registers in, registers out. Nothing here can fault, branch or wait.
_OPCODES = frozenset(
    """abs activemask add addc and bfe bfi bfind bmsk brev clz cnot copysign cos cvt div dp2a dp4a ex2 fma fns lg2 lop3
    mad mad24 madc match max min mma mov movmatrix mul mul24 neg not or popc prmt rcp redux rem rsqrt sad selp set setp
    shf shfl shl shr sin slct sqrt sub subc szext tanh testp vote xor""".split()  # noqa: SIM905
)
_WITH_MEMBER_MASK = ("match", "redux", "shfl", "vote")
_WHOLE_WARP = (*_WITH_MEMBER_MASK, "mma", "movmatrix")
_ALL_LANES = ("-1", "0xffffffff", "4294967295")
_SPECIAL = re.compile(r"%(n?(tid|ctaid)\.[xyz]|laneid|lanemask_\w\w|n?warpid|n?smid)|WARP_SZ")
_NAME = re.compile(r"(?<![\w.$%])(?:%n?(?:tid|ctaid)\.[xyz]|[%$]?[A-Za-z_][\w$]*)")
_TYPE = re.compile(r"pred|(?:tf|bf|[subf])(\d+)(?:x([24]))?|u?e(\d)m(\d)(?:x([24]))?")
_STATEMENT = re.compile(r"(?:@(!?[%$\w]+)\s+)?([a-z][\w.:]*)(?:\s+([\w\s%$,.{}|!+-]*))?", re.ASCII)
_COMMENTS = re.compile(r"//[^\n]*|/\*.*?\*/|^[ \t]*\.loc\b[^\n]*", re.DOTALL | re.MULTILINE)
_MOST_LINES = 64
PREDICATE = "pred"
# Operands that are 32 bits wide whatever the instruction's type, by their places.
_WORDS = {
    **dict.fromkeys(("bfind", "clz", "popc"), (0,)),
    **dict.fromkeys(("shl", "shr"), (2,)),
    "bfe": (2, 3),
    "bfi": (3, 4),
    "match": (0, 2),
}
_PREDICATES = {"setp": (0, 3), "testp": (0,), "selp": (3,), "set": (3,), "vote": (1,)}


@dataclass(frozen=True)
class Line:
    guard: str
    mnemonic: str
    operands: tuple[str, ...]

    @property
    def opcode(self) -> str:
        return self.mnemonic.partition(".")[0]

    @property
    def written(self) -> list[str]:
        return _registers(self.operands[0])

    @property
    def used(self) -> list[str]:
        return [*_registers(" ".join(self.operands[1:])), *_registers(self.guard)]

    @property
    def read(self) -> list[str]:
        return [*self.used, *(self.written if self.guard else [])]  # a line that may not run leaves the old value

    def renamed(self, names: Mapping[str, str]) -> "Line":
        def text(part: str) -> str:
            return _NAME.sub(lambda found: names.get(found[0], found[0]), part)

        return Line(text(self.guard), self.mnemonic, tuple(map(text, self.operands)))

    def __str__(self) -> str:
        return f"{f'@{self.guard} ' * bool(self.guard)}{self.mnemonic} {', '.join(self.operands)};"


@dataclass(frozen=True)
class Snippet:
    lines: tuple[Line, ...]
    types: Mapping[str, str]  # of each register, as PTX names them
    notes: tuple[str, ...] = ()

    @property
    def written(self) -> list[str]:
        return list(dict.fromkeys(name for line in self.lines for name in line.written))

    @property
    def inputs(self) -> list[str]:
        """The registers that are read before any line writes them."""
        seen: set[str] = set()
        found = []
        for line in self.lines:
            found += [name for name in line.read if name not in seen]
            seen.update(line.written)
        return list(dict.fromkeys(found))

    @property
    def carried(self) -> list[str]:
        return [name for name in self.inputs if name in self.written]

    @property
    def unused(self) -> list[Line]:
        """The lines whose results never reach a carried register."""
        live, dead = set(self.carried), []
        for line in reversed(self.lines):
            if live.isdisjoint(_results(line)):
                dead.append(line)
            else:
                live = live - set(_results(line)) | set(_sources(line, line.read))
        return dead[::-1]

    @property
    def constant(self) -> list[Line]:
        """The lines that give the same result on every pass."""
        varying, same = set(self.carried), []
        for line in self.lines:
            if varying.isdisjoint(_sources(line, line.used)):
                same.append(line)
                varying -= set() if line.guard else set(_results(line))
            else:
                varying |= set(_results(line))
        return same


def bits(kind: str) -> int:
    """Of the register that holds a type. A predicate has 1."""
    found = _TYPE.fullmatch(kind)
    if not found or kind == PREDICATE:
        return 1
    return max(16, int(found[1] or (4 if found[3] == "2" and found[4] == "1" else 8)) * int(found[2] or found[5] or 1))


def read(text: str) -> Snippet:
    lines: list[Line] = []
    declared: dict[str, str] = {}
    for part in _COMMENTS.sub(" ", text).split(";"):
        statement = " ".join(part.split()).lstrip("{} ")  # without the braces of a scope
        if statement.startswith(".reg"):
            declared |= _declaration(statement)
        elif statement:
            lines.append(_never_waiting(_line(statement), lines))
    if not 0 < len(lines) <= _MOST_LINES:
        raise MicrobenchError(f"Give 1 to {_MOST_LINES} instructions, such as `fma.rn.f32 x, x, a, b;`.")
    types: dict[str, str] = {}
    for line in lines:
        for name, kind in _operand_types(line):
            known = types.setdefault(name, declared.get(name, kind))
            if name not in declared and bits(known) != bits(kind):
                raise MicrobenchError(
                    f"{name} is used as .{known}, and as .{kind} in `{line}` Use two registers, or if one width is "
                    f"right, declare it: `.reg .{known} {name};`"
                )
            if known.startswith("b") and not known.startswith("bf") and bits(known) == bits(kind):
                types[name] = kind  # a later line says what the bits mean
    return _chained(Snippet(tuple(lines), types))


def _chained(snippet: Snippet) -> Snippet:
    """Where no result comes back as an input, the last becomes the first input that has its width."""
    # The old value that a skipped line leaves behind is no chain.
    inputs = replace(snippet, lines=tuple(replace(line, guard="") for line in snippet.lines)).inputs
    if set(inputs) & set(snippet.written):
        return snippet
    last, fed = snippet.lines[-1], dict[str, str]()
    wanted = _registers(" ".join(last.operands[3:4])) if last.opcode == "mma" else inputs  # its sums
    for result in last.written:
        alike = (name for name in wanted if bits(snippet.types[name]) == bits(snippet.types[result]))
        if (name := next((name for name in alike if name not in fed and name in inputs), None)) is not None:
            fed[name] = result
    if not fed:
        raise MicrobenchError(
            "No result can come back as an input, so there is no chain to time. "
            "Add a line that turns the result into an input, such as a selp after a setp."
        )
    # Renaming the results, not the inputs, keeps the names that the user gives values to.
    target = last.renamed({result: name for name, result in fed.items()}).operands[0]
    lines = (*snippet.lines[:-1], replace(last, operands=(target, *last.operands[1:])))
    pairs = ", ".join(f"{result} as {name}" for name, result in fed.items())
    return replace(snippet, lines=lines, notes=(f"To make a chain, each pass hands on {pairs}.",))


def _line(statement: str) -> Line:
    found = _STATEMENT.fullmatch(statement)
    opcode = statement.split()[statement.startswith("@") and " " in statement].partition(".")[0]
    if opcode not in _OPCODES:
        raise MicrobenchError(
            f"`{statement}` cannot be timed here: only instructions from registers to registers can. For memory, "
            f"branches and barriers, write a probe. {unknown('instruction', opcode, _OPCODES)}"
        )
    operands = tuple(part.strip() for part in re.findall(r"\s*\{[^}]*\}|[^,]+", found[3] or "")) if found else ()
    spaced = any(re.search(r"[\w}]\s+[\w%$@{]", operand) for operand in operands)
    if not found or not operands or spaced or not _registers(operands[0]):
        raise MicrobenchError(f"`{statement}` is not one instruction with a result. End each with a semicolon.")
    line = Line(found[1] or "", found[2], operands)
    if re.search(r"%(clock|globaltimer|pm\d)", statement):
        raise MicrobenchError(f"`{line}` reads a timer, which would cut the timed region. Write a probe for that.")
    return line


def _never_waiting(line: Line, before: Sequence[Line]) -> Line:
    """The compiler's own PTX moves a mask into a register first."""
    masked, mask = line.opcode in _WITH_MEMBER_MASK, line.operands[-1]
    setter = next((earlier for earlier in reversed(before) if mask in earlier.written), None)
    if setter and setter.opcode == "mov" and not setter.guard and setter.operands[0] == mask:
        mask = setter.operands[-1]
    if line.opcode in _WHOLE_WARP and (line.guard or (masked and mask.lower().rstrip("u") not in _ALL_LANES)):
        raise MicrobenchError(f"`{line}` could wait for ever. Give it no predicate, and -1 as any member mask.")
    return line


def _declaration(statement: str) -> dict[str, str]:
    found = re.fullmatch(r"\.reg\s*\.(\w+) (.+)", statement)
    if not found or not _TYPE.fullmatch(found[1]) or bits(found[1]) > 64:
        raise MicrobenchError(f"`{statement}` is not understood. Declare registers as in `.reg .f32 x, y;`")
    names = []
    for name, count in re.findall(r"([%$\w]+)(?:<(\d{1,3})>)?", found[2]):
        names += [f"{name}{index}" for index in range(int(count))] if count else [name]
    return dict.fromkeys(names, found[1])


def _registers(text: str) -> list[str]:
    return [name for name in _NAME.findall(text) if name != "_" and not _SPECIAL.fullmatch(name)]


def _results(line: Line) -> list[str]:
    return [*line.written, *["the carry"] * ("cc" in line.mnemonic.split("."))]


def _sources(line: Line, registers: list[str]) -> list[str]:
    return [*registers, *["the carry"] * (line.opcode in ("addc", "subc", "madc"))]


def _operand_types(line: Line) -> Iterator[tuple[str, str]]:
    kinds = [part for part in line.mnemonic.split(".")[1:] if _TYPE.fullmatch(part)]
    if not kinds:
        raise MicrobenchError(f"`{line}` has no type. End the instruction in one, as in add.s32.")
    yield from ((name, PREDICATE) for name in _registers(line.guard))
    for place, operand in enumerate(line.operands):
        own, _, flag = operand.partition("|")
        kind, names = _type_at(line, kinds, place), _registers(own)
        if line.opcode == "mov" and "," in own:
            kind = f"b{bits(kind) // (own.count(',') + 1)}"
        if bits(kind) > 64:
            raise MicrobenchError(f"`{line}` needs a register of over 64 bits. Write a probe for that.")
        yield from ((name, kind) for name in names)
        yield from ((name, PREDICATE) for name in _registers(flag))


def _type_at(line: Line, kinds: list[str], place: int) -> str:
    if place in _PREDICATES.get(line.opcode, ()):
        return PREDICATE
    if place in _WORDS.get(line.opcode, ()) or line.opcode in ("dp2a", "dp4a", "movmatrix"):
        return "u32"
    if line.opcode == "mma":  # its narrow elements are packed into words
        kind = kinds[place] if place < min(4, len(kinds)) else "b32"
        return f"{kind}x2" if kind in ("f16", "bf16") else kind if bits(kind) >= 32 else "b32"
    if "wide" in line.mnemonic.split(".") and place in (0, 3):
        return f"{kinds[-1][0]}{2 * bits(kinds[-1])}"
    if line.opcode == "slct":
        return kinds[-1] if place == 3 else kinds[0]
    return "u32" if place == 0 and "pack" in line.mnemonic.split(".") else kinds[0] if place == 0 else kinds[-1]
