"""Validates a word that a user picks from a list, ignoring letter case."""

from collections.abc import Collection

from microbench.core.errors import unknown_name_error


def choice(kind: str, given: object, choices: Collection[str]) -> str:
    """Return `given` in lower case, or raise an error about an unknown `kind` if it is not among the `choices`."""
    if normalized_word(given) not in choices:
        raise unknown_name_error(kind, str(given), choices)
    return normalized_word(given)


def normalized_word(given: object) -> str:
    return str(given).strip().lower()
