"""Helpers for the tests of `fleet run`."""

import os
import socket
import time

from microbench.fleet.folder import FleetFolder, folder_name
from microbench.store.folder import Store
from tests import command
from tests.conftest import ROOT, STEADY
from tests.fleet.doubles import uuid_of

HERE = folder_name(socket.gethostname())
CARD = "NVIDIA Test Card"


class Bench:
    """A fleet's folder, the probes of a `Lab`, and the command that runs those probes into that folder."""

    def __init__(self, lab, **env):
        self.lab, self.env = lab, env
        self.folder = FleetFolder(lab.folder / "a fleet")
        self.gate = lab.folder / "gate"

    def add_gated(self, name):
        """Add a probe that blocks until `open_gate` is called."""
        wait = f"while not Path({str(self.gate)!r}).exists():\n    Path({str(self.gate)!r} + '.reached').touch()\n"
        self.lab.add(name, f"{wait}    time.sleep(0.1)\n{STEADY}", options="deadline_s=600")

    def reach_gate(self):
        mark = self.gate.with_suffix(".reached")
        until(mark.exists)

    def open_gate(self):
        self.gate.touch()

    def start(self, *arguments, cards=(CARD, CARD), **env):
        path = os.pathsep.join([str(ROOT / "tests" / "fleet" / "site"), str(ROOT)])
        double = {} if cards is None else {"TEST_NODE": ";".join(cards), "PYTHONPATH": path}
        probe_options = ["--probes", "demo", "--probe-folder", self.lab.probes] * (not self.folder.has_plan())
        words = ["fleet", "run", "--folder", self.folder.root, *probe_options, *arguments]
        return command.start(*words, env={**double, **self.env, **env})

    def run(self, *arguments, **options):
        return ended(self.start(*arguments, **options))

    def check(self, *arguments):
        return command.microbench("fleet", "check", "--folder", self.folder.root, *arguments)

    def results(self, place, node=HERE, kind="GPU"):
        store = Store(self.folder.node(node) / f"{kind}-{uuid_of(place)}")
        return [stored for gpu in store.gpus() for stored in store.results(gpu)]

    def attempts(self, place, node=HERE):
        return [(stored.probe, stored.status) for stored in self.results(place, node)]


def ended(process):
    process.out, process.err = process.communicate(timeout=600)
    return process


def until(happened, limit_s=300):
    deadline = time.monotonic() + limit_s
    while not happened():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.1)
