"""What a snippet's registers hold at the start."""

import re
from collections.abc import Mapping

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from microbench.core.errors import MicrobenchError, unknown
from microbench.explore.snippets.loops import LANES, MOST_CHAINS
from microbench.explore.snippets.parser import PREDICATE, Snippet, bits

_FLOATS = {"f16": np.float16, "bf16": ml_dtypes.bfloat16, "f32": np.float32, "tf32": np.float32, "f64": np.float64}
Values = Mapping[str, float | str]


def starting(snippet: Snippet, given: Values) -> dict[str, float | str]:
    """For each input. A float or a predicate starts as 1, and anything else as 3, unless it is given."""
    if not isinstance(given, Mapping):
        raise MicrobenchError(f'values must be a dict, such as {{"x": 1.5}}, not {given!r}.')
    chosen = {str(name).lstrip("%"): value for name, value in given.items()}
    if strangers := chosen.keys() - {name.lstrip("%") for name in snippet.inputs}:
        raise unknown("input register", strangers.pop(), snippet.inputs)
    ones = (*_FLOATS, PREDICATE)
    return {
        name: chosen.get(name.lstrip("%"), 1 if snippet.types[name].partition("x")[0] in ones else 3)
        for name in snippet.inputs
    }


def operands(snippet: Snippet, values: Values) -> NDArray[np.uint64]:
    """A row of lanes for each input of each chain."""
    words = [_word(name, snippet.types[name], value) for name, value in starting(snippet, values).items()]
    return np.array(words * MOST_CHAINS, np.uint64).repeat(LANES)


def _word(name: str, kind: str, value: float | str) -> int:
    scalar, _, packed = kind.partition("x")
    width = bits(kind) // int(packed or 1)
    try:
        if re.fullmatch(rf"0[fFdD][0-9a-fA-F]{{{width // 4}}}", str(value)):  # PTX's way to write a float's bits
            one = int(str(value)[2:], 16)
        elif scalar in _FLOATS:
            one = int(np.array(float(value), _FLOATS[scalar]).view(f"u{width // 8}"))
        elif -(1 << width - 1) <= (one := int(str(value), 0)) < 1 << width:
            one %= 1 << width
        else:
            raise ValueError
    except (TypeError, ValueError):
        raise MicrobenchError(f"{name} is a .{kind}, which cannot hold {value!r}. Give a number that fits.") from None
    return sum(one << shift for shift in range(0, bits(kind), width))
