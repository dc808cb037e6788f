"""Which cards this process was given, and how to show the runner one of them alone."""

import contextlib
import itertools
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass

from microbench.core.device import Device
from microbench.core.errors import MicrobenchError, NoCardError
from microbench.fleet.folder import Card
from microbench.runner.worker import SET_UP_DEADLINE_S, Worker

VISIBLE = "CUDA_VISIBLE_DEVICES"
_ENTRY = re.compile(r"[0-9]+|(GPU|MIG)-\S+")


@dataclass(frozen=True)
class Allocation:
    cards: list[Card]
    promised: int  # how many there should be
    reason: str = ""  # why there are fewer, or none


def allocation() -> Allocation:
    """Never looks beyond CUDA_VISIBLE_DEVICES, where that is set."""
    listed = os.environ.get(VISIBLE)
    if listed is None and "SLURM_JOB_ID" in os.environ:  # the node's cards may be visible, and are not ours
        return Allocation([], 0, "Slurm gave this job no GPU. Check the node's Gres, or what the job asks for.")
    if listed is None:
        try:
            cards = _visible()
        except NoCardError as error:
            return Allocation([], 0, error.cause)
        return Allocation(cards, len(cards))
    # CUDA ignores all that follows an entry such as -1.
    entries = list(dict.fromkeys(itertools.takewhile(_ENTRY.fullmatch, map(str.strip, listed.split(",")))))
    if not entries:
        return Allocation([], 0, f"{VISIBLE} is {listed!r}, which names no GPU.")
    found: dict[str, Card] = {}
    lost: dict[str, list[str]] = {}
    for entry in entries:  # one at a time: a dead card must not hide the rest, and a process sees one MIG slice
        try:
            with only(entry):
                card = _visible(sliced=entry.startswith("MIG-"))[0]
            found[card.uuid] = card
        except MicrobenchError as error:
            lost.setdefault(error.cause if isinstance(error, NoCardError) else str(error), []).append(entry)
    reason = " ".join(f"{VISIBLE}={','.join(own)}: {cause}" for cause, own in lost.items())
    return Allocation(list(found.values()), len(found) + sum(map(len, lost.values())), reason)


@contextlib.contextmanager
def only(entry: str) -> Iterator[None]:
    """Workers that start in here see this card and no other."""
    before = os.environ.get(VISIBLE)
    os.environ[VISIBLE] = entry
    try:
        yield
    finally:
        del os.environ[VISIBLE]
        if before is not None:
            os.environ[VISIBLE] = before


def _visible(*, sliced: bool = False) -> list[Card]:
    with Worker() as worker:
        seen: list[tuple[str, Device]] = worker.ask("identities", deadline_s=SET_UP_DEADLINE_S)
    if not seen:
        raise NoCardError("No GPU is visible.", "Check nvidia-smi.")
    return [Card(f"{'MIG' if sliced or own.mig else 'GPU'}-{uuid}", own) for uuid, own in seen]
