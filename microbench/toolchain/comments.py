"""Strips comments and spacing from source text, so that an edit to those can be recognised without a compiler."""

import functools
import io
import re
import tokenize

_CUDA_TOKEN = re.compile(
    r"""
      (?P<blank> (?: [^\S\n] | //[^\n]* | /\*.*?\*/ )+ )
    | (?P<newline> \n )
    | \.?\d (?: '?[\w.] )*  # a number, whose digit separators would otherwise open a character literal
    | \w+
    | " (?: \\. | [^"\\\n] )* "
    | ' (?: \\. | [^'\\\n] )* '
    | .
    """,
    re.VERBOSE | re.DOTALL,
)
# The first three put line numbers or file names into the machine code. A raw string may contain anything.
_POSITION_MATTERS = re.compile(r'__LINE__|__FILE__|\bassert\s*\(|R"[^\s()\\]*\(')


def position_matters(cuda: str) -> bool:
    """Return whether a comment, a blank line or a file's name could change what this text compiles to."""
    return bool(_POSITION_MATTERS.search(cuda))


@functools.lru_cache(maxsize=512)
def cuda_without_comments(text: str) -> str:
    """Strip comments, indentation and blank lines. Line endings stay, since they end preprocessor directives."""
    lines: list[list[str]] = [[]]
    for token in _CUDA_TOKEN.finditer(text.replace("\\\n", "")):
        if token["newline"]:
            lines.append([])
        else:
            lines[-1].append(" " if token["blank"] else token[0])
    return "\n".join(filter(None, ("".join(line).strip() for line in lines)))


@functools.lru_cache(maxsize=512)
def python_without_comments(text: str) -> str:
    """Strip comments and blank lines. The tokenizer only locates comments, as its other tokens vary between Pythons."""
    lines = text.split("\n")
    try:
        tokens = list(tokenize.generate_tokens(io.StringIO(text).readline))
    except (tokenize.TokenError, SyntaxError):  # the source of a lambda can be part of a statement
        return text
    for token in tokens:
        if token.type == tokenize.COMMENT:
            row, column = token.start
            lines[row - 1] = lines[row - 1][:column]
    return "\n".join(filter(None, map(str.rstrip, lines)))
