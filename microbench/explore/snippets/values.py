"""The initial values of a snippet's registers."""

import re
from collections.abc import Mapping

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from microbench.core.errors import MicrobenchError, unknown_name_error
from microbench.explore.snippets.loops import LANES, MAX_CHAINS
from microbench.explore.snippets.parser import PREDICATE, Snippet, bits

_FLOATS = {"f16": np.float16, "bf16": ml_dtypes.bfloat16, "f32": np.float32, "tf32": np.float32, "f64": np.float64}
Values = Mapping[str, float | str]


def initial_values(snippet: Snippet, given: Values) -> dict[str, float | str]:
    """Return each input register's value. Unless given, it is 1 for a float or a predicate, and 3 for the rest."""
    by_name = {str(name).lstrip("%"): value for name, value in given.items()}
    if unknown_names := by_name.keys() - {name.lstrip("%") for name in snippet.inputs}:
        raise unknown_name_error("input register", unknown_names.pop(), snippet.inputs)
    start_at_one = (*_FLOATS, PREDICATE)
    return {
        name: by_name.get(name.lstrip("%"), 1 if snippet.types[name].partition("x")[0] in start_at_one else 3)
        for name in snippet.inputs
    }


def operands(snippet: Snippet, values: Values) -> NDArray[np.uint64]:
    """Return the operand buffer, which has one 64-bit word per lane for each input of each chain."""
    words = [_encode(name, snippet.types[name], value) for name, value in initial_values(snippet, values).items()]
    return np.array(words * MAX_CHAINS, np.uint64).repeat(LANES)


def _encode(name: str, ptx_type: str, value: float | str) -> int:
    """Return a value's bits in a register of the given type. A packed type, such as f16x2, repeats the value."""
    scalar, _, packed = ptx_type.partition("x")
    width = bits(ptx_type) // int(packed or 1)
    try:
        if re.fullmatch(rf"0[fFdD][0-9a-fA-F]{{{width // 4}}}", str(value)):  # a PTX hexadecimal float
            element = int(str(value)[2:], 16)
        elif scalar in _FLOATS:
            element = int(np.array(float(value), _FLOATS[scalar]).view(f"u{width // 8}"))
        else:
            element = int(str(value), 0)
            if not -(1 << width - 1) <= element < 1 << width:
                raise ValueError
            element %= 1 << width
    except (TypeError, ValueError):
        raise MicrobenchError(
            f"{name} is a .{ptx_type}, which cannot hold {value!r}. Give a number that fits."
        ) from None
    return sum(element << shift for shift in range(0, bits(ptx_type), width))
