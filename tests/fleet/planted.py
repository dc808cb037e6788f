"""Fleets whose truth is known: folders with planted summaries, and copies of a real recording."""

import dataclasses
import os
import shutil
import uuid

import msgspec

from microbench.fleet import checking, summary
from microbench.fleet.folder import Answer, Card, FleetFolder, Plan, PlannedNode
from microbench.fleet.policy import Policy, read_policy
from microbench.fleet.summary import Attempt, Figure, Summary
from microbench.store.folder import Store
from microbench.store.format import FILES
from tests.conftest import ROOT
from tests.doubles import device

RATE, LATENCY = "bandwidth.dram_read_gbps", "latency.dram_cycles"
PROBES = {RATE: "bandwidth.dram", LATENCY: "latency.chase"}
SXM, PCIE = device("NVIDIA H100 80GB HBM3", sm_count=132), device("NVIDIA H100 PCIe", sm_count=114)


def figure(name, value, reach=0.0, **changes):
    return Figure(PROBES[name], "ok", value, value - reach, value + reach, **{"headline": True, **changes})


def pcie_card(rate=1900.0):
    """Of a model that has no shipped recording."""
    return card(figure(RATE, rate, ceiling=2039.0), on=PCIE)


def card(rate=3200.0, latency=680.0, on=SXM, **changes):
    """A rate or a latency is a number, a whole figure, or None for one that is absent."""
    given = {name: own for name, own in {RATE: rate, LATENCY: latency}.items() if own is not None}
    figures = {name: own if isinstance(own, Figure) else figure(name, float(own)) for name, own in given.items()}
    tries = {PROBES[name]: Attempt(PROBES[name], "ok") for name in figures}
    planted = Summary("run", "2026-01-01T00:00:00+00:00", "quick", on, tries, [], figures)
    return msgspec.structs.replace(planted, **changes)


class Planted:
    def __init__(self, root, catalog, profile="quick", probes=None):
        self.folder, self.catalog, self.code = FleetFolder(root), catalog, summary.code_digest(catalog)
        self.plan = Plan(profile, list(probes or PROBES.values()))
        self.folder.save_plan(self.plan)
        self._cards = 0

    def node(self, name, *summaries, fill=None, gpus=0):
        """`fill` puts results into a card's folder. A summary may then be a device, to have it worked out."""
        cards = []
        for own in summaries:
            self._cards += 1
            cards.append(Card(f"GPU-{uuid.uuid5(uuid.NAMESPACE_OID, str(self._cards))}", getattr(own, "device", own)))
            place = self.folder.card(name, cards[-1])
            if fill:
                fill(place)
            if isinstance(own, Summary):
                summary.save(place, own, self.code)
        self.folder.save_answer(Answer(name, "ended", len(cards), cards))
        self.expect(name, PlannedNode(gpus))
        return cards

    def nodes(self, summaries, each=8):
        for start in range(0, len(summaries), each):
            self.node(f"gpu{start // each + 1}", *summaries[start : start + each])
        return self

    def expect(self, name, planned):
        self.plan.nodes[name] = planned
        self.folder.save_plan(self.plan)

    def check(self, policy=None, references=()):
        rules = Policy()
        if policy is not None:
            (path := self.folder.root.parent / "policy.toml").write_text(policy)
            rules = read_policy(path)
        return checking.check(self.folder, self.catalog, Store(ROOT / "reports"), rules, references)


def verdicts(outcome):
    return [subject.verdict for subject in outcome.subjects if subject.card]


def rejected(outcome):
    return {(row.check, row.verdict) for row in outcome.rows if row.rejects}


def shipped_results(probes, gpu="h100"):
    stored = Store(ROOT / "reports").results(gpu)
    return list({own.probe: own for own in stored if own.shipped and own.probe in probes}.values())


def copier(results, *, link=False):
    sources = {f"{own.run.gpu}/runs/{own.run.id}/{own.folder.name}": own for own in results}

    def fill(place):
        for folder, own in sources.items():
            (target := place / folder).mkdir(parents=True)
            for name in FILES:
                (os.link if link else shutil.copyfile)(f"{own.folder}/{name}", f"{target}/{name}")

    return fill


def scaled(own, factors):
    """A summary with some figures multiplied."""
    figures = dict(own.figures)
    for name, factor in factors.items():
        figures[name] = msgspec.structs.replace(figures[name], **figures[name].interval.scaled(factor)._asdict())
    return msgspec.structs.replace(own, figures=figures)


def with_facts(own, **facts):
    return msgspec.structs.replace(own, device=dataclasses.replace(own.device, **facts))
