"""Finds a node's cards and measures them one at a time, since they share its cores, memory, PCIe and cooling."""

import contextlib
import itertools
import os
import re
import sys
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any
from unittest.mock import patch

import msgspec

from microbench.catalog.discovery import Catalog
from microbench.core.device import Device
from microbench.core.errors import MicrobenchError, NoCardError
from microbench.fleet import summary
from microbench.fleet.folder import Card, FleetFolder, NodeStatus, Plan
from microbench.runner import session
from microbench.runner.request import Request
from microbench.runner.worker import SET_UP_DEADLINE_S, Worker
from microbench.store.folder import Store

VISIBLE_DEVICES = "CUDA_VISIBLE_DEVICES"
_DEVICE_ID = re.compile(r"[0-9]+|(GPU|MIG)-\S+")


def measure_node(folder: FleetFolder, node: str) -> None:
    """Measure whatever the node's cards still lack. It can be stopped at any point and called again."""
    plan = folder.plan()
    with folder.lock_node(node):
        status = NodeStatus(node, "started")
        with contextlib.suppress(MicrobenchError):  # a damaged status file is replaced
            status = folder.status(node) or status
        status.state = "started"
        folder.save_status(status)
        try:
            _measure_cards(folder, plan, status)
            status.state = "ended"
        except (MicrobenchError, OSError) as error:
            status.state = "error"
            status.reason = folder.without_paths(str(error))
        folder.save_status(status)


def _measure_cards(folder: FleetFolder, plan: Plan, status: NodeStatus) -> None:
    allocation = find_allocation()
    status.cards, status.reason = allocation.cards, allocation.reason
    status.gpus = max(status.gpus, allocation.expected)
    folder.save_status(status)
    catalog = plan.catalog()
    code_hash = summary.code_digest(catalog)
    for index, card in enumerate(allocation.cards):
        print(f"{status.node}: card {index + 1} of {len(allocation.cards)}, {card.uuid}", file=sys.stderr, flush=True)
        try:
            _measure_card(Store(folder.card(status.node, card)), card, plan, catalog, code_hash)
        except MicrobenchError as error:  # a faulty card must not stop the others
            status.cards[index] = msgspec.structs.replace(card, error=folder.without_paths(str(error)))
            folder.save_status(status)


def _measure_card(store: Store, card: Card, plan: Plan, catalog: Catalog, code_hash: str) -> None:
    cached = summary.load(store.root, code_hash)
    if cached and not cached.why_incomplete(plan.probes):
        print("  already measured", file=sys.stderr)
        return
    request = Request.checked(catalog, plan.probes, profile=plan.profile, resume="yes")
    with only_visible(card.uuid):
        session.measure(request, store)
    summary.recompute(store.root, catalog, code_hash)


@dataclass(frozen=True)
class Allocation:
    cards: list[Card]
    expected: int  # how many cards there should be
    reason: str = ""  # why there are fewer, or none


def find_allocation() -> Allocation:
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
            cause = error.cause if isinstance(error, NoCardError) else str(error)
            lost_by_cause.setdefault(cause, []).append(device_id)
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
