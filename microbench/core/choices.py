"""Validates a word that a user picks from a list, ignoring letter case."""

from collections.abc import Collection

from microbench.core.errors import unknown


def choice(kind: str, given: object, choices: Collection[str]) -> str:
    """Return `given` in lower case, or raise an error about an unknown `kind` if it is not among the `choices`."""
    if folded(given) not in choices:
        raise unknown(kind, str(given), choices)
    return folded(given)


def folded(given: object) -> str:
    return str(given).strip().lower()
