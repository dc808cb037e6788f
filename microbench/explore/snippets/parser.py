"""Parses a user's PTX. It infers each register's type, and finds the dependent chain from one pass to the next."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from microbench.core.errors import MicrobenchError

_VIDEO = re.compile(r"v(add|sub|absdiff|min|max|set|avrg)[24]?|v(shl|shr|mad)")
# Only these and the video instructions are timed. They go from registers to registers, so none can fault or wait.
OPCODES = frozenset(
    """abs activemask add addc and bfe bfi bfind bmsk brev clz cnot copysign cos cvt div dp2a dp4a ex2 fma fns lg2 lop3
    mad mad24 madc match max min mma mov movmatrix mul mul24 neg not or popc prmt rcp redux rem rsqrt sad selp set setp
    shf shfl shl shr sin slct sqrt sub subc szext tanh testp vote xor""".split()  # noqa: SIM905
)
_WITH_MEMBER_MASK = ("match", "redux", "shfl", "vote")
_WHOLE_WARP = (*_WITH_MEMBER_MASK, "mma", "movmatrix")
_ALL_LANES = ("-1", "0xffffffff", "4294967295")
_TIMERS = r"%(clock(64|_hi)?|globaltimer(_lo|_hi)?|pm\d(_64)?)"
_VECTORS = r"%(n?(tid|ctaid|clusterid)|cluster_n?ctaid)\.[xyz]"
_SPECIAL = re.compile(
    rf"{_TIMERS}|{_VECTORS}|WARP_SZ|%(laneid|lanemask_\w\w|n?warpid|n?smid|gridid|cluster_n?ctarank|envreg\d+"
    r"|is_explicit_cluster|current_graph_exec|reserved_smem_offset_\w+|(total|dynamic|aggr)_smem_size)"
)
_NAME = re.compile(rf"(?<![\w.$%])(?:{_VECTORS}|[%$]?[A-Za-z_][\w$]*|%\d+)")
_TYPE = re.compile(r"pred|(?:tf|bf|[subf])(\d+)(?:x([24]))?|u?e(\d)m(\d)(?:x([24]))?")
_STATEMENT = re.compile(r"(?:@(!?[%$\w]+)\s+)?([a-z][\w.:]*)\s*([\w\s%$,.{}|!+*~^<>&/()\[\]-]*)", re.ASCII)
_OPERAND = re.compile(r"(?:\[[^\]]*\]|\{[^}]*\}|[^,])+")
_LABEL = re.compile(r"([\w$]+) ?:(?!:)[{} ]*", re.ASCII)
_VARIABLE = re.compile(r"\.(?:shared|local)[\w. ]* ([\w$]+)(?: ?\[\d*\])?", re.ASCII)
_COMMENTS = re.compile(r"//[^\n]*|/\*.*?\*/|^[ \t]*\.loc\b[^\n]*", re.DOTALL | re.MULTILINE)
_MAX_LINES = 64
_NO_RESULT = ("bar", "barrier", "bra", "nanosleep", "pmevent", "setmaxnreg", "stackrestore")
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
_PREDICATE_OPERANDS |= {"isspacep": (0,)}


class UntimeableError(MicrobenchError):
    """The lines may be valid PTX, but timing them would be unsafe or meaningless."""


@dataclass(frozen=True)
class Line:
    """One PTX instruction, or a label if `mnemonic` ends in a colon. `guard` is its predicate, if it has one."""

    guard: str
    mnemonic: str
    operands: tuple[str, ...]

    @property
    def opcode(self) -> str:
        return self.mnemonic.partition(".")[0]

    @property
    def has_result(self) -> bool:
        if not self.operands or self.operands[0].startswith("["):
            return False
        return self.opcode not in _NO_RESULT or ".red" in self.mnemonic

    @property
    def written(self) -> list[str]:
        return _registers(self.operands[0]) if self.has_result else []

    @property
    def used(self) -> list[str]:
        return [*_registers(" ".join(self.operands[self.has_result :])), *_registers(self.guard)]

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
        text = f"{prefix}{self.mnemonic} {', '.join(self.operands)}".rstrip()
        return text if text.endswith(":") else f"{text};"


@dataclass(frozen=True)
class Snippet:
    lines: tuple[Line, ...]
    types: Mapping[str, str]  # each register's PTX type
    notes: tuple[str, ...] = ()
    directives: tuple[str, ...] = ()  # the declarations of variables in memory

    @property
    def results(self) -> set[str]:
        """The registers that are updated in place, or whose last value no later line reads."""
        unread: set[str] = set()
        for line in self.lines:
            unread = unread - set(line.used) | set(line.written)
        return unread | set(self.carried)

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
    least = 8 if ptx_type in ("b8", "e2m1x2") else 16
    return max(least, int(width or narrow_float_bits) * int(packed or packed_floats or 1))


def parse(text: str) -> Snippet:
    """Parse any PTX instructions, and infer the type of each register."""
    lines: list[Line] = []
    declared: dict[str, str] = {}
    variables: dict[str, str] = {}
    for part in _COMMENTS.sub(" ", text).split(";"):
        statement = " ".join(part.split()).lstrip("{} ")  # drops the braces of a scope
        while label := _LABEL.match(statement):
            lines.append(Line("", f"{label[1]}:", ()))
            statement = statement[label.end() :]
        if statement.startswith(".reg"):
            declared |= _parse_declaration(statement)
        elif variable := _VARIABLE.fullmatch(statement):
            variables[variable[1]] = f"{statement};"
        elif statement and not statement.startswith(".pragma"):
            lines.append(_parse_line(statement))
    if not lines:
        raise MicrobenchError("There are no instructions. Give some, such as `fma.rn.f32 x, x, a, b;`.")
    return Snippet(tuple(lines), _infer_types(lines, declared, set(variables)), directives=tuple(variables.values()))


def _infer_types(lines: Sequence[Line], declared: Mapping[str, str], variables: set[str]) -> dict[str, str]:
    uses = [(line, *use) for line in lines for use in _operand_types(line) if use[0] not in variables]
    types: dict[str, str] = {}
    # Loads, stores and conversions accept wider registers, and other instructions' operands are only guessed at.
    for line, name, ptx_type in sorted(uses, key=lambda use: not _fixes_width(use[0], use[2])):
        known = types.setdefault(name, declared.get(name, ptx_type))
        if name not in declared and bits(known) != bits(ptx_type) and _fixes_width(line, ptx_type):
            raise MicrobenchError(
                f"{name} is used as .{known}, and as .{ptx_type} in `{line}` Use two registers, or if one width is "
                f"right, declare it: `.reg .{known} {name};`"
            )
        if known.startswith("b") and not known.startswith("bf") and bits(known) == bits(ptx_type):
            types[name] = ptx_type  # a later line gives a type to what were untyped bits
    return {name: types[name] for _, name, _ in uses}


def _fixes_width(line: Line, ptx_type: str) -> bool:
    return _is_arithmetic(line) and not (line.opcode == "cvt" and re.fullmatch(r"[su](8|16)", ptx_type))


def _is_arithmetic(line: Line) -> bool:
    return line.opcode in OPCODES or bool(_VIDEO.fullmatch(line.opcode))


def chained(snippet: Snippet) -> Snippet:
    """Return the snippet with a dependent chain, or raise an `UntimeableError` that says why it cannot be timed."""
    if len(snippet.lines) > _MAX_LINES:
        raise UntimeableError(f"At most {_MAX_LINES} instructions can be timed. Time them in parts.")
    for index, line in enumerate(snippet.lines):
        if snippet.directives or not _is_arithmetic(line) or not line.written:
            raise UntimeableError(
                f"`{next(iter(snippet.directives), line)}` is not timed here: only register-to-register instructions "
                "are, since they cannot fault or wait. For memory, branches and barriers, write a probe."
            )
        if re.search(_TIMERS, str(line)):
            raise UntimeableError(f"`{line}` reads a timer, which would split the timed region. Write a probe for it.")
        _refuse_deadlock(line, snippet.lines[:index])
    if wide := [name for name, ptx_type in snippet.types.items() if bits(ptx_type) > 64]:
        raise UntimeableError(f"`{wide[0]}` has over 64 bits, so it is not timed here. Write a probe for that.")
    return _with_chain(snippet)


def read(text: str) -> Snippet:
    """Parse PTX into a snippet that has a dependent chain, or raise an error that says why it cannot be timed."""
    return chained(parse(text))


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
        advice = "Add a line that turns the result into an input, such as a selp after a setp."
        if last.opcode == "cvt":
            advice = "Add a line that converts the result back into the input, and time the pair."
        raise UntimeableError(f"No result can be fed back as an input, so there is no chain to time. {advice}")
    # Renaming the results, not the inputs, keeps the names that the user gives values to.
    target = last.renamed({result: name for name, result in feedback.items()}).operands[0]
    lines = (*snippet.lines[:-1], replace(last, operands=(target, *last.operands[1:])))
    pairs = ", ".join(f"{result} as {name}" for name, result in feedback.items())
    return replace(snippet, lines=lines, notes=(*snippet.notes, f"To make a chain, each pass feeds back {pairs}."))


def _parse_line(statement: str) -> Line:
    match = _STATEMENT.fullmatch(statement)
    operands = tuple(part.strip() for part in _OPERAND.findall(match[3])) if match else ()
    missing_semicolon = any(re.search(r"[\w}\]]\s+[\w%$@{]", operand) for operand in operands)
    if not match or missing_semicolon:
        raise MicrobenchError(f"`{statement}` is not one instruction. End each with a semicolon.")
    return Line(match[1] or "", match[2], operands)


def _refuse_deadlock(line: Line, before: Sequence[Line]) -> None:
    """Refuse a warp-wide instruction that some lanes might not reach."""
    mask = line.operands[-1]
    # PTX that the compiler generated moves the mask into a register first.
    setter = next((earlier for earlier in reversed(before) if mask in earlier.written), None)
    if setter and setter.opcode == "mov" and not setter.guard and setter.operands[0] == mask:
        mask = setter.operands[-1]
    partial_mask = line.opcode in _WITH_MEMBER_MASK and mask.lower().rstrip("u") not in _ALL_LANES
    if line.opcode in _WHOLE_WARP and (line.guard or partial_mask):
        raise UntimeableError(f"`{line}` could deadlock. Give it no predicate, and -1 as any member mask.")


def _parse_declaration(statement: str) -> dict[str, str]:
    match = re.fullmatch(r"\.reg\s*\.(\w+) ?([%$\w<>, ]+)", statement)
    if not match or not _TYPE.fullmatch(match[1]):
        raise MicrobenchError(f"`{statement}` is not understood. Declare registers as in `.reg .f32 x, y;`")
    names = []
    for name, count in re.findall(r"([%$\w]+)(?:<(\d{1,4})>)?", match[2]):
        names += [f"{name}{index}" for index in range(int(count))] if count else [name]
    return dict.fromkeys(names, "b8" if match[1] in ("u8", "s8") else match[1])


def _registers(text: str) -> list[str]:
    names = (match[0] for match in _NAME.finditer(text))
    return [name for name in names if name != "_" and not _SPECIAL.fullmatch(name)]


def _results(line: Line) -> list[str]:
    return [*line.written, _CARRY_FLAG] if "cc" in line.mnemonic.split(".") else line.written


def _sources(line: Line, registers: list[str]) -> list[str]:
    return [*registers, _CARRY_FLAG] if line.opcode in ("addc", "subc", "madc") else registers


def _operand_types(line: Line) -> Iterator[tuple[str, str]]:
    """Yield each register of a line, with the type that the instruction implies for it."""
    ptx_types = [part for part in line.mnemonic.split(".")[1:] if _TYPE.fullmatch(part)]
    if not ptx_types and _is_arithmetic(line):
        raise MicrobenchError(f"`{line}` has no type. End the instruction in one, as in add.s32.")
    yield from ((name, PREDICATE) for name in _registers(line.guard))
    for position, operand in enumerate(() if line.opcode == "bra" else line.operands):
        if operand.startswith("["):
            address, _, coordinates = operand.partition(",")
            yield from ((name, _address_type(line, position)) for name in _registers(address))
            yield from ((name, "b32") for name in _registers(coordinates))
            continue
        registers, _, predicate = operand.partition("|") if position == 0 else (operand, "", "")
        ptx_type = (_type_at if _is_arithmetic(line) else _untimed_type_at)(line, ptx_types, position)
        if line.opcode == "mov" and "," in registers:
            ptx_type = f"b{bits(ptx_type) // (registers.count(',') + 1)}"
        yield from ((name, ptx_type) for name in _registers(registers))
        yield from ((name, PREDICATE) for name in _registers(predicate))


def _address_type(line: Line, position: int) -> str:
    """Return the usual width of an address: 32 bits in shared and tensor memory, and otherwise 64."""
    spaces = re.findall(r"\.(shared|global)\b", line.mnemonic)
    # A copy names its destination's space and then its source's. Its barrier is in shared memory.
    space = (*spaces, "shared")[min(position, 2)] if len(spaces) == 2 else next(iter(spaces), "")
    return "b32" if space == "shared" or line.opcode == "tcgen05" else "b64"


def _untimed_type_at(line: Line, ptx_types: list[str], position: int) -> str:
    """Return the likely type of an operand of a memory, barrier or asynchronous instruction."""
    parts = set(line.mnemonic.split("."))
    is_last = position == len(line.operands) - 1
    if position in _PREDICATE_OPERANDS.get(line.opcode, ()):
        return PREDICATE
    if (is_last and "L2::cache_hint" in parts) or line.opcode == "isspacep":
        return "b64"
    if line.opcode == "mbarrier":
        waits = bool(parts & {"try_wait", "test_wait"})
        if position == 0:
            return PREDICATE if waits else "b64"
        return "b64" if waits and position == 2 and "parity" not in parts else "b32"
    if line.opcode in ("bar", "barrier") and "red" in parts:
        return PREDICATE if is_last or (position == 0 and PREDICATE in parts) else "b32"
    if line.opcode in ("wgmma", "tcgen05") and parts & {"mma_async", "mma"}:
        if line.operands[position].startswith("{"):
            return "b32"
        enable_input = 3 if line.opcode == "wgmma" else len(line.operands) - 1
        return "b64" if position in (1, 2) else PREDICATE if position == enable_input else "b32"
    if line.opcode in ("ld", "ldu", "st", "atom", "red", "multimem", "cvta", "createpolicy") and ptx_types:
        return "b16" if ptx_types[-1] == "b8" else ptx_types[-1]
    return ptx_types[-1] if line.opcode == "mapa" and position < 2 and ptx_types else "b32"


def _type_at(line: Line, ptx_types: list[str], position: int) -> str:
    if position in _PREDICATE_OPERANDS.get(line.opcode, ()):
        return PREDICATE
    if position in _WORD_OPERANDS.get(line.opcode, ()) or line.opcode in ("dp2a", "dp4a", "movmatrix"):
        return "u32"
    if _VIDEO.fullmatch(line.opcode):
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
