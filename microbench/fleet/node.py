"""Measures one node's cards, one at a time, because they share the host's cores, memory, PCIe switches and cooling."""

import contextlib
import sys

import msgspec

from microbench.catalog.discovery import Catalog
from microbench.core.errors import MicrobenchError
from microbench.fleet import cards, summary
from microbench.fleet.folder import Card, FleetFolder, NodeStatus, Plan
from microbench.fleet.privacy import without_folders
from microbench.runner import session
from microbench.runner.request import Request
from microbench.store.folder import Store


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
            status.reason = without_folders(str(error), folder.root)
        folder.save_status(status)


def _measure_cards(folder: FleetFolder, plan: Plan, status: NodeStatus) -> None:
    allocation = cards.allocation()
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
            status.cards[index] = msgspec.structs.replace(card, error=without_folders(str(error), folder.root))
            folder.save_status(status)


def _measure_card(store: Store, card: Card, plan: Plan, catalog: Catalog, code_hash: str) -> None:
    cached = summary.load(store.root, code_hash)
    if cached and not cached.why_incomplete(plan.probes):
        print("  already measured", file=sys.stderr)
        return
    request = Request.checked(catalog, plan.probes, profile=plan.profile, resume="yes")
    with cards.only_visible(card.uuid):
        session.measure(request, store)
    summary.recompute(store.root, catalog, code_hash)
