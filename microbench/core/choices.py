"""A word that a user picks from a list, in any letter case."""

from collections.abc import Collection

from microbench.core.errors import unknown


def choice(kind: str, given: object, choices: Collection[str]) -> str:
    """The one of the lower-case `choices` that was given."""
    if (word := folded(given)) not in choices:
        raise unknown(kind, str(given), choices)
    return word


def folded(given: object) -> str:
    return str(given).strip().lower()
