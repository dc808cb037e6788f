"""Finds the cards that are allocated to this process, and makes one of them at a time visible to workers."""

import itertools
import os
import re
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any
from unittest.mock import patch

from microbench.core.device import Device
from microbench.core.errors import MicrobenchError, NoCardError
from microbench.fleet.folder import Card
from microbench.runner.worker import SET_UP_DEADLINE_S, Worker

VISIBLE_DEVICES = "CUDA_VISIBLE_DEVICES"
_DEVICE_ID = re.compile(r"[0-9]+|(GPU|MIG)-\S+")


@dataclass(frozen=True)
class Allocation:
    cards: list[Card]
    expected: int  # how many cards there should be
    reason: str = ""  # why there are fewer, or none


def allocation() -> Allocation:
    """Return this process's cards. Where CUDA_VISIBLE_DEVICES is set, no other card is opened."""
    listed = os.environ.get(VISIBLE_DEVICES)
    if listed is None and "SLURM_JOB_ID" in os.environ:  # the node's cards may be visible, but belong to other jobs
        return Allocation([], 0, "Slurm gave this job no GPU. Check the node's Gres, or what the job asks for.")
    if listed is None:
        try:
            visible = _visible_cards()
        except NoCardError as error:
            return Allocation([], 0, error.cause)
        return Allocation(visible, len(visible))
    # CUDA ignores everything after an invalid entry such as -1.
    device_ids = dict.fromkeys(itertools.takewhile(_DEVICE_ID.fullmatch, map(str.strip, listed.split(","))))
    if not device_ids:
        return Allocation([], 0, f"{VISIBLE_DEVICES} is {listed!r}, which names no GPU.")
    cards: dict[str, Card] = {}
    lost_by_cause: dict[str, list[str]] = {}
    # Open one at a time: a dead card must not hide the rest, and a process sees only one MIG slice.
    for device_id in device_ids:
        try:
            with only_visible(device_id):
                card = _visible_cards(mig=device_id.startswith("MIG-"))[0]
            cards[card.uuid] = card
        except MicrobenchError as error:
            lost_by_cause.setdefault(error.cause if isinstance(error, NoCardError) else str(error), []).append(
                device_id
            )
    reason = " ".join(f"{VISIBLE_DEVICES}={','.join(lost)}: {cause}" for cause, lost in lost_by_cause.items())
    return Allocation(list(cards.values()), len(cards) + sum(map(len, lost_by_cause.values())), reason)


def only_visible(device_id: str) -> AbstractContextManager[Any]:
    """Make this card the only one that workers started in the block can see."""
    return patch.dict(os.environ, {VISIBLE_DEVICES: device_id})


def _visible_cards(*, mig: bool = False) -> list[Card]:
    with Worker() as worker:
        identities: list[tuple[str, Device]] = worker.ask("identities", deadline_s=SET_UP_DEADLINE_S)
    if not identities:
        raise NoCardError("No GPU is visible.", "Check nvidia-smi.")
    return [Card(f"{'MIG' if mig or device.mig else 'GPU'}-{uuid}", device) for uuid, device in identities]
