"""Parses a user's PTX. It infers each register's type, and finds the dependent chain from one pass to the next."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from microbench.core.errors import MicrobenchError, unknown_name_error

# Only register-to-register instructions are allowed, since none of them can fault, branch or wait.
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
_MAX_LINES = 64
PREDICATE = "pred"
_CARRY_FLAG = "carry flag"  # it is tracked like a register, and no register's name has a space
# The positions of the operands that are 32 bits wide, whatever the instruction's type.
_WORD_OPERANDS = {
    **dict.fromkeys(("bfind", "clz", "popc"), (0,)),
    **dict.fromkeys(("shl", "shr"), (2,)),
    "bfe": (2, 3),
    "bfi": (3, 4),
    "match": (0, 2),
}
# The positions of the operands that are predicates.
_PREDICATE_OPERANDS = {"setp": (0, 3), "testp": (0,), "selp": (3,), "set": (3,), "vote": (1,)}


@dataclass(frozen=True)
class Line:
    """One PTX instruction. `guard` is its predicate, or empty if it has none."""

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
        # A predicated line may leave its destination unchanged, so it also depends on the old value.
        return [*self.used, *(self.written if self.guard else [])]

    def renamed(self, names: Mapping[str, str]) -> "Line":
        def text(part: str) -> str:
            return _NAME.sub(lambda match: names.get(match[0], match[0]), part)

        return Line(text(self.guard), self.mnemonic, tuple(map(text, self.operands)))

    def __str__(self) -> str:
        prefix = f"@{self.guard} " if self.guard else ""
        return f"{prefix}{self.mnemonic} {', '.join(self.operands)};"


@dataclass(frozen=True)
class Snippet:
    lines: tuple[Line, ...]
    types: Mapping[str, str]  # each register's PTX type
    notes: tuple[str, ...] = ()

    @property
    def written(self) -> list[str]:
        return list(dict.fromkeys(name for line in self.lines for name in line.written))

    @property
    def inputs(self) -> list[str]:
        """The registers that are read before any line writes them."""
        seen: set[str] = set()
        inputs = []
        for line in self.lines:
            inputs += [name for name in line.read if name not in seen]
            seen.update(line.written)
        return list(dict.fromkeys(inputs))

    @property
    def carried(self) -> list[str]:
        """The loop-carried registers, which one pass writes and the next one reads."""
        return [name for name in self.inputs if name in self.written]

    @property
    def unused(self) -> list[Line]:
        """The lines whose results never reach a loop-carried register."""
        live, dead = set(self.carried), []
        for line in reversed(self.lines):
            if live.isdisjoint(_results(line)):
                dead.append(line)
            else:
                live = live - set(_results(line)) | set(_sources(line, line.read))
        return dead[::-1]

    @property
    def constant(self) -> list[Line]:
        """The loop-invariant lines, which give the same result on every pass."""
        varying, invariant = set(self.carried), []
        for line in self.lines:
            if varying.isdisjoint(_sources(line, line.used)):
                invariant.append(line)
                if not line.guard:
                    varying -= set(_results(line))
            else:
                varying |= set(_results(line))
        return invariant


def bits(ptx_type: str) -> int:
    """Return the width of the register that holds a PTX type. A predicate's width is 1."""
    match = _TYPE.fullmatch(ptx_type)
    if not match or ptx_type == PREDICATE:
        return 1
    width, packed, exponent_bits, mantissa_bits, packed_floats = match.groups()
    narrow_float_bits = 4 if (exponent_bits, mantissa_bits) == ("2", "1") else 8
    return max(16, int(width or narrow_float_bits) * int(packed or packed_floats or 1))


def read(text: str) -> Snippet:
    """Parse PTX into a snippet that has a dependent chain, or raise an error that says why it cannot be timed."""
    lines: list[Line] = []
    declared: dict[str, str] = {}
    for part in _COMMENTS.sub(" ", text).split(";"):
        statement = " ".join(part.split()).lstrip("{} ")  # drops the braces of a scope
        if statement.startswith(".reg"):
            declared |= _parse_declaration(statement)
        elif statement:
            lines.append(_refuse_deadlock(_parse_line(statement), lines))
    if not 0 < len(lines) <= _MAX_LINES:
        raise MicrobenchError(f"Give 1 to {_MAX_LINES} instructions, such as `fma.rn.f32 x, x, a, b;`.")
    types: dict[str, str] = {}
    for line in lines:
        for name, ptx_type in _operand_types(line):
            known = types.setdefault(name, declared.get(name, ptx_type))
            if name not in declared and bits(known) != bits(ptx_type):
                raise MicrobenchError(
                    f"{name} is used as .{known}, and as .{ptx_type} in `{line}` Use two registers, or if one width is "
                    f"right, declare it: `.reg .{known} {name};`"
                )
            if known.startswith("b") and not known.startswith("bf") and bits(known) == bits(ptx_type):
                types[name] = ptx_type  # a later line gives a type to what were untyped bits
    return _with_chain(Snippet(tuple(lines), types))


def _with_chain(snippet: Snippet) -> Snippet:
    """Make a chain if the lines have none, by feeding the last result back into the first input of its width."""
    # The old value that a predicated line may leave in place does not count as a chain.
    inputs = replace(snippet, lines=tuple(replace(line, guard="") for line in snippet.lines)).inputs
    if set(inputs) & set(snippet.written):
        return snippet
    last = snippet.lines[-1]
    feedback: dict[str, str] = {}  # for each input, the result that replaces it
    candidates = _registers(" ".join(last.operands[3:4])) if last.opcode == "mma" else inputs  # the accumulators
    for result in last.written:
        for name in candidates:
            if name in inputs and name not in feedback and bits(snippet.types[name]) == bits(snippet.types[result]):
                feedback[name] = result
                break
    if not feedback:
        raise MicrobenchError(
            "No result can be fed back as an input, so there is no chain to time. "
            "Add a line that turns the result into an input, such as a selp after a setp."
        )
    # Renaming the results, not the inputs, keeps the names that the user gives values to.
    target = last.renamed({result: name for name, result in feedback.items()}).operands[0]
    lines = (*snippet.lines[:-1], replace(last, operands=(target, *last.operands[1:])))
    pairs = ", ".join(f"{result} as {name}" for name, result in feedback.items())
    return replace(snippet, lines=lines, notes=(f"To make a chain, each pass feeds back {pairs}.",))


def _parse_line(statement: str) -> Line:
    match = _STATEMENT.fullmatch(statement)
    guarded = statement.startswith("@") and " " in statement
    opcode = statement.split()[1 if guarded else 0].partition(".")[0]
    if opcode not in _OPCODES:
        raise MicrobenchError(
            f"`{statement}` cannot be timed here: only register-to-register instructions can. For memory, "
            f"branches and barriers, write a probe. {unknown_name_error('instruction', opcode, _OPCODES)}"
        )
    operands = tuple(part.strip() for part in re.findall(r"\s*\{[^}]*\}|[^,]+", match[3] or "")) if match else ()
    missing_semicolon = any(re.search(r"[\w}]\s+[\w%$@{]", operand) for operand in operands)
    if not match or not operands or missing_semicolon or not _registers(operands[0]):
        raise MicrobenchError(f"`{statement}` is not one instruction with a result. End each with a semicolon.")
    line = Line(match[1] or "", match[2], operands)
    if re.search(r"%(clock|globaltimer|pm\d)", statement):
        raise MicrobenchError(f"`{line}` reads a timer, which would split the timed region. Write a probe for that.")
    return line


def _refuse_deadlock(line: Line, before: Sequence[Line]) -> Line:
    """Return the line, unless it is a warp-wide instruction that some lanes might not reach."""
    mask = line.operands[-1]
    # PTX that the compiler generated moves the mask into a register first.
    setter = next((earlier for earlier in reversed(before) if mask in earlier.written), None)
    if setter and setter.opcode == "mov" and not setter.guard and setter.operands[0] == mask:
        mask = setter.operands[-1]
    partial_mask = line.opcode in _WITH_MEMBER_MASK and mask.lower().rstrip("u") not in _ALL_LANES
    if line.opcode in _WHOLE_WARP and (line.guard or partial_mask):
        raise MicrobenchError(f"`{line}` could deadlock. Give it no predicate, and -1 as any member mask.")
    return line


def _parse_declaration(statement: str) -> dict[str, str]:
    match = re.fullmatch(r"\.reg\s*\.(\w+) (.+)", statement)
    if not match or not _TYPE.fullmatch(match[1]) or bits(match[1]) > 64:
        raise MicrobenchError(f"`{statement}` is not understood. Declare registers as in `.reg .f32 x, y;`")
    names = []
    for name, count in re.findall(r"([%$\w]+)(?:<(\d{1,3})>)?", match[2]):
        names += [f"{name}{index}" for index in range(int(count))] if count else [name]
    return dict.fromkeys(names, match[1])


def _registers(text: str) -> list[str]:
    return [name for name in _NAME.findall(text) if name != "_" and not _SPECIAL.fullmatch(name)]


def _results(line: Line) -> list[str]:
    return [*line.written, _CARRY_FLAG] if "cc" in line.mnemonic.split(".") else line.written


def _sources(line: Line, registers: list[str]) -> list[str]:
    return [*registers, _CARRY_FLAG] if line.opcode in ("addc", "subc", "madc") else registers


def _operand_types(line: Line) -> Iterator[tuple[str, str]]:
    """Yield each register of a line, with the type that the instruction implies for it."""
    ptx_types = [part for part in line.mnemonic.split(".")[1:] if _TYPE.fullmatch(part)]
    if not ptx_types:
        raise MicrobenchError(f"`{line}` has no type. End the instruction in one, as in add.s32.")
    yield from ((name, PREDICATE) for name in _registers(line.guard))
    for position, operand in enumerate(line.operands):
        registers, _, predicate = operand.partition("|")
        ptx_type = _type_at(line, ptx_types, position)
        if line.opcode == "mov" and "," in registers:
            ptx_type = f"b{bits(ptx_type) // (registers.count(',') + 1)}"
        if bits(ptx_type) > 64:
            raise MicrobenchError(f"`{line}` needs a register of over 64 bits. Write a probe for that.")
        yield from ((name, ptx_type) for name in _registers(registers))
        yield from ((name, PREDICATE) for name in _registers(predicate))


def _type_at(line: Line, ptx_types: list[str], position: int) -> str:
    if position in _PREDICATE_OPERANDS.get(line.opcode, ()):
        return PREDICATE
    if position in _WORD_OPERANDS.get(line.opcode, ()) or line.opcode in ("dp2a", "dp4a", "movmatrix"):
        return "u32"
    if line.opcode == "mma":  # its narrow elements are packed into words
        ptx_type = ptx_types[position] if position < min(4, len(ptx_types)) else "b32"
        if ptx_type in ("f16", "bf16"):
            return f"{ptx_type}x2"
        return ptx_type if bits(ptx_type) >= 32 else "b32"
    if "wide" in line.mnemonic.split(".") and position in (0, 3):
        return f"{ptx_types[-1][0]}{2 * bits(ptx_types[-1])}"
    if line.opcode == "slct":
        return ptx_types[-1] if position == 3 else ptx_types[0]
    if position > 0:
        return ptx_types[-1]
    return "u32" if "pack" in line.mnemonic.split(".") else ptx_types[0]
