"""The proof of an emulation: what the sampled blocks stored must equal what the card stored, bit for bit."""

import hashlib
from collections.abc import Sequence
from typing import Literal

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from microbench.core.errors import MicrobenchError
from microbench.kernels.emulator import ops
from microbench.kernels.emulator import state as s
from microbench.kernels.machine import Machine
from microbench.kernels.memory import FIRST_VARIABLE, Bytes, GlobalMemory
from microbench.kernels.pages import StoredPage
from microbench.kernels.sampling import Sample


class OutputProof(Struct, frozen=True):
    status: Literal["equal", "differs", "inconclusive"]
    compared_bytes: int
    differing_bytes: int
    digest: str  # of the card's bytes, so that a saved capture can be checked again
    reason: str = ""


class Output:
    """What the sampled blocks stored. It is kept until the card has run the kernel too."""

    def __init__(self, machine: Machine, sample: Sample, has_problems: bool) -> None:
        self._pages = []
        for page in machine.pages.stored():
            # What atomics leave depends on every block, so it can be compared only if all were emulated.
            compared = page.stored if sample.is_whole else page.stored & ~page.updated
            if compared.any() and page.number * s.PAGE_BYTES < FIRST_VARIABLE:
                self._pages.append(StoredPage(page.number, page.content[compared], compared, page.updated[compared]))
        ran = machine.program.records[np.unique(np.concatenate([run.executed for run in sample.runs.values()]))]
        atomics = ran[ran["op"] == ops.ATOMIC]
        self._order_changes_atomics = bool(
            ((atomics["format"] != ops.INTEGER) | (atomics["combine"] == ops.EXCHANGE)).any()
        )
        self._why_it_may_differ = ""
        if has_problems:
            self._why_it_may_differ = "the kernel has a fault that makes its output undefined"
        elif (atomics["words"] * (atomics["result"] != s.DISCARD)).any():
            self._why_it_may_differ = "the kernel uses what its atomics return, which depends on their order"
        elif sample.plan.in_order:
            self._why_it_may_differ = "its blocks pass results to each other in an order that depends on timing"
        elif any(run.read_clock for run in sample.runs.values()):
            self._why_it_may_differ = "the kernel reads a clock"

    @property
    def digest(self) -> str:
        return _digest([page.content for page in self._pages])

    def within(self, start: int, size: int) -> tuple[NDArray[np.int64], Bytes]:
        """Return the offsets and values of the bytes stored in a range, unless the order of atomics decides them."""
        if self._why_it_may_differ:
            raise MicrobenchError(f"A GPU may store other values than the emulator, since {self._why_it_may_differ}.")
        offsets, content = [np.zeros(0, np.int64)], [np.zeros(0, np.uint8)]
        for page in self._pages:
            places = page.number * s.PAGE_BYTES + np.flatnonzero(page.stored) - start
            chosen = (places >= 0) & (places < size) & ~(page.updated & self._order_changes_atomics)
            offsets.append(places[chosen])
            content.append(page.content[chosen])
        return np.concatenate(offsets), np.concatenate(content)

    def compare(self, memory: GlobalMemory) -> OutputProof:
        """Compare with the card's memory after the kernel."""
        found = [memory.page(page.number)[page.stored] for page in self._pages]
        differs = [page.content != on_card for page, on_card in zip(self._pages, found, strict=True)]
        compared, differing = sum(map(len, found)), int(sum(mask.sum() for mask in differs))
        if not differing:
            reason = "" if compared else "the sampled blocks store nothing, other than through atomics"
            return OutputProof("inconclusive" if reason else "equal", compared, 0, _digest(found), reason)
        reason = self._why_it_may_differ
        only_atomics = not any((mask & ~page.updated).any() for page, mask in zip(self._pages, differs, strict=True))
        if only_atomics and self._order_changes_atomics:
            reason = "the result of its atomics depends on their order"
        return OutputProof("inconclusive" if reason else "differs", compared, differing, _digest(found), reason)


def _digest(pieces: Sequence[Bytes]) -> str:
    return hashlib.sha256(b"".join(piece.tobytes() for piece in pieces)).hexdigest()
