"""A word that a user picks from a list, in any letter case."""

from collections.abc import Collection

from microbench.core.errors import MicrobenchError, unknown
from microbench.families.tensor.formats import FORMATS

# What else a number format is called, and the names that it may have in a list of choices.
_FORMAT_SYNONYMS = {
    **dict.fromkeys(("fp8", "float8"), ("e4m3", "e5m2", "fp8")),
    **dict.fromkeys(("e4m3", "float8_e4m3fn"), ("e4m3", "fp8")),
    **dict.fromkeys(("e5m2", "float8_e5m2"), ("e5m2", "fp8")),
    **dict.fromkeys(("half", "float16", "f16"), ("fp16",)),
    **dict.fromkeys(("float", "float32", "f32"), ("fp32",)),
    **dict.fromkeys(("double", "float64", "f64"), ("fp64",)),
    "bfloat16": ("bf16",),
    "fp6": (),
    "fp4": (),
}


def choice(kind: str, given: object, choices: Collection[str]) -> str:
    """The one of the lower-case `choices` that was given."""
    if (word := folded(given)) not in choices:
        raise unknown(kind, str(given), choices)
    return word


def format_choice(kind: str, given: object, choices: Collection[str]) -> str:
    """The same for number formats, where a near spelling is no hint: fp8 is not a misspelt fp16."""
    word = folded(given).removeprefix("torch.")
    if word in choices or (word not in FORMATS and word not in _FORMAT_SYNONYMS):
        return choice(kind, given, choices)
    meant = " or ".join(repr(name) for name in _FORMAT_SYNONYMS.get(word, ()) if name in choices)
    hint = f" Did you mean {meant}?" if meant else ""
    raise MicrobenchError(f"Unknown {kind} {str(given)!r}.{hint} Choose from: {', '.join(sorted(choices))}.")


def folded(given: object) -> str:
    return str(given).strip().lower()
