"""Turns C++ `asm(...)` statements into plain PTX, with a declared register for each operand."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from microbench.core.errors import MicrobenchError

_STRING = r'R"(?P<fence>\w*)\((?P<raw>.*?)\)(?P=fence)"|"(?P<plain>(?:\\.|[^"\\])*)"'
_TOKEN = re.compile(rf"{_STRING}|(?P<comment>//[^\n]*|/\*.*?\*/|\\\n)|\w+|\S", re.DOTALL)
_KEYWORDS = ("asm", "__asm", "__asm__")
_QUALIFIERS = ("volatile", "__volatile", "__volatile__")
_PLACEHOLDER = re.compile(r"%(%|=|\d+)")
_INTEGER = re.compile(r"\(*(-?(?:0[xX][0-9a-fA-F]+|\d+))[uUlL]*\)*")
_TYPES = {"c": "b8", "h": "b16", "r": "b32", "l": "b64", "q": "b128", "f": "f32", "d": "f64"}
_ARITHMETIC = re.compile(r"(?:0[xX][0-9a-fA-F]+\b|\d+\b|[-+*/&|^~<>()])+")  # PTX evaluates such constants itself
_Tokens = list[re.Match[str]]


@dataclass
class Translation:
    text: str = ""
    notes: list[str] = field(default_factory=list)
    constants: set[str] = field(default_factory=set)  # the names in `values` that went into "n" operands


@dataclass(frozen=True)
class _Operand:
    constraint: str
    expression: str


def translate(text: str, values: Mapping[str, object], guess: int) -> Translation:
    """Return the PTX of every asm statement in the text, in order. Plain PTX is returned as it is.

    A constant operand whose value is neither in the text nor in `values` is taken to be `guess`.
    """
    tokens = [token for token in _TOKEN.finditer(text) if not token["comment"]]
    if tokens and _string(tokens[0]) is not None:  # only the inside of the parentheses was pasted
        return translate(f"asm({text.rstrip().removesuffix(';')}\n)", values, guess)
    statements = list(_statements(tokens))
    if not statements:
        return Translation(_unescaped(text).replace("%%", "%"))
    result = Translation()
    if len(statements) > 1:
        result.notes.append(f"The {len(statements)} asm statements are joined in order. Any other C++ is ignored.")
    taken = {word for template, _ in statements for word in re.findall(r"[\w$]+", template)}
    registers: dict[tuple[str, str], str] = {}

    def register(operand: _Operand, role: str = "") -> str:
        """Return the register of a C++ expression, so that statements that share a variable share a register."""
        ptx_type = _TYPES.get(operand.constraint[-1:])
        if not ptx_type:
            raise MicrobenchError(f'"{operand.constraint}" is not a constraint. Use one of n, {", ".join(_TYPES)}.')
        key = operand.expression + role, ptx_type
        if key not in registers:
            name = _identifier(operand.expression) + role
            while name in taken:
                name += "_"
            taken.add(name)
            registers[key] = name
            result.text += f".reg .{ptx_type} {name};\n"
        return registers[key]

    for template, operands in statements:
        names = []
        for index, operand in enumerate(operands):
            literal = _INTEGER.fullmatch(operand.expression)
            if operand.constraint in ("n", "i"):
                names.append(literal[1] if literal else _constant(operand.expression, values, guess, result))
                continue
            if operand.constraint.isdigit() and int(operand.constraint) < index:  # it is tied to an output
                name = names[int(operand.constraint)]
                operand = _Operand(operands[int(operand.constraint)].constraint, operand.expression)
                initial = literal[1] if literal else register(operand)
            else:
                initial = name = register(operand)
                if literal and operand.constraint not in "fd":
                    initial = literal[1]
                elif _is_read_after_overwrite(template, operands, index):
                    name = register(operand, "_old")
            if initial != name:
                result.text += f"mov.{_TYPES[operand.constraint[-1]]} {name}, {initial};\n"
            names.append(name)
        result.text += _substituted(template, names) + "\n"
    return result


def _statements(tokens: _Tokens) -> Iterator[tuple[str, list[_Operand]]]:
    """Yield the template and the operands of each asm statement."""
    stream = iter(tokens)
    for token in stream:
        if token[0] not in _KEYWORDS:
            continue
        if next((word[0] for word in stream if word[0] not in _QUALIFIERS), "") != "(":
            continue
        template, *sections = _split(_inside_parentheses(stream), ":")
        if macro := next((part[0] for part in template if _string(part) is None), None):
            raise MicrobenchError(f"The asm statement's text uses `{macro}`. Replace each macro by its string.")
        items = [item for section in sections[:2] for item in _split(section, ",") if item]
        yield "".join(_string(part) or "" for part in template), list(map(_operand, items))


def _inside_parentheses(stream: Iterator[re.Match[str]]) -> _Tokens:
    inside: _Tokens = []
    depth = 1
    for token in stream:
        depth += {"(": 1, ")": -1}.get(token[0], 0)
        if not depth:
            return inside
        inside.append(token)
    raise MicrobenchError("The asm statement has no closing parenthesis. Paste the whole statement.")


def _split(tokens: _Tokens, separator: str) -> list[_Tokens]:
    parts: list[_Tokens] = [[]]
    depth = 0
    for token in tokens:
        depth += {"(": 1, ")": -1}.get(token[0], 0)
        if token[0] == separator and not depth:
            parts.append([])
        else:
            parts[-1].append(token)
    return parts


def _operand(tokens: _Tokens) -> _Operand:
    constraint = _string(tokens[0])
    if not constraint or len(tokens) < 4 or (tokens[1][0], tokens[-1][0]) != ("(", ")"):
        written = " ".join(token[0] for token in tokens)
        raise MicrobenchError(f'`{written}` is not an operand. Write each as in "=f"(x), without macros.')
    return _Operand(constraint, "".join(token[0] for token in tokens[2:-1]))


def _string(token: re.Match[str]) -> str | None:
    return token["raw"] if token["plain"] is None else _unescaped(token["plain"])


def _unescaped(text: str) -> str:
    return re.sub(r"\\([ntr\n])", lambda escape: {"n": "\n", "\n": ""}.get(escape[1], " "), text)


def _identifier(expression: str) -> str:
    """Name a register after a C++ expression without its casts, so that `d[0]` becomes d_0."""
    bare = re.sub(r"\w+_cast<.*?>|\([\w:]+\*+\)", "", expression)
    name = "_".join(re.findall(r"[A-Za-z0-9]+", bare))
    return name if name[:1].isalpha() else f"value_{name}"


def _constant(expression: str, values: Mapping[str, object], guess: int, result: Translation) -> str:
    if _ARITHMETIC.fullmatch(expression):
        return f"({expression})"
    name = _identifier(expression)
    result.constants.add(name)
    if name not in values:
        result.notes.append(f"The constant `{expression}` is taken to be {guess}. Set it, as in `%%ptx {name}=4`.")
    value = str(values.get(name, guess))
    if not _INTEGER.fullmatch(value):
        raise MicrobenchError(f"{name} is an integer constant, so it cannot be {value!r}.")
    return value


def _is_read_after_overwrite(template: str, operands: list[_Operand], index: int) -> bool:
    """Return whether an input shares its variable with an output that is written before the input's last use."""
    if operands[index].constraint[0] in "=+":
        return False
    uses = [set(_PLACEHOLDER.findall(statement)) for statement in template.split(";")]
    outputs = {
        str(position)
        for position, other in enumerate(operands)
        if other.constraint[0] in "=+" and other.expression == operands[index].expression
    }
    first_write = next((position for position, used in enumerate(uses) if used & outputs), len(uses))
    return any(str(index) in used for used in uses[first_write + 1 :])


def _substituted(template: str, names: list[str]) -> str:
    def replacement(placeholder: re.Match[str]) -> str:
        if not placeholder[1].isdigit():
            return "%" if placeholder[1] == "%" else ""
        if not names:
            return placeholder[0]
        if int(placeholder[1]) >= len(names):
            raise MicrobenchError(f"The asm statement uses {placeholder[0]}, but has only {len(names)} operands.")
        return names[int(placeholder[1])]

    return _PLACEHOLDER.sub(replacement, template)
