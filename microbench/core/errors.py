"""Errors meant for people: each names its cause and its remedy, and is shown without a traceback."""

import difflib
from collections.abc import Callable, Iterable


class MicrobenchError(Exception):
    """Something that the user can put right."""

    @property
    def _render_traceback_(self) -> Callable[[], list[str]]:
        """IPython shows only the message, unless a fault in the user's own code lies behind it."""
        if self.__cause__ is not None:
            raise AttributeError("_render_traceback_")
        return lambda: [f"{type(self).__name__}: {self}"]


class NoCardError(MicrobenchError):
    """The wanted GPU cannot be measured on this machine. A report then falls back on a recording."""

    def __init__(self, cause: str, remedy: str) -> None:
        super().__init__(cause, remedy)
        self.cause = cause

    def __str__(self) -> str:
        return " ".join(self.args)


class SkipError(MicrobenchError):
    """Raised by a probe or the toolchain when this machine lacks what a point needs."""


class ProofError(MicrobenchError):
    """A kernel's output differs from the host reference."""


def unknown(kind: str, name: str, choices: Iterable[str]) -> MicrobenchError:
    """The error for a misspelt name, with the nearest real one."""
    known = sorted(choices)
    by_tail = [choice for choice in known if choice.rpartition(".")[2] == name.lower()]
    nearest = by_tail or difflib.get_close_matches(name.lower(), known, n=1, cutoff=0.5)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    return MicrobenchError(f"Unknown {kind} {name!r}.{hint} Choose from: {', '.join(known) or 'none'}.")
