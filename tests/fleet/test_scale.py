"""`fleet check` on 200 nodes of 8 cards. `make benchmark` times the same fleet.

Each card's folder holds a recorded quick run of the H100, as hard links, and a cached summary of its findings with
planted noise.
"""

import numpy as np
import pandas as pd
import pytest

from microbench.fleet import summary
from microbench.fleet.folder import PlannedNode
from microbench.store.folder import Store
from tests import command
from tests.conftest import ROOT
from tests.fleet.planted import RATE, Planted, copier, scaled

NODES, CARDS = 200, 8
PLANTED = {"gpu017": {RATE: 0.9}, "gpu101": {"unified.pinned_h2d_gbps": 0.5}, "gpu164": {"latency.l2_cycles": 1.2}}


def large_fleet(tmp_path, catalog, repeats):
    recorded = repeats.results("h100")
    run = recorded[-1].run
    probes = list(run.probes)
    fleet = Planted(tmp_path / "fleet", catalog, run.profile, probes)
    copier([stored for stored in recorded if stored.run.id == run.id])(tmp_path / "real")
    real = summary.recompute(tmp_path / "real", catalog, fleet.code)
    fill = copier(Store(tmp_path / "real").results("h100"), link=True)
    measured = [name for name, finding in real.findings.items() if finding.headline and finding.low != finding.high]
    rng = np.random.default_rng(0)
    for node in (f"gpu{number:03}" for number in range(1, NODES + 1)):
        noise = [dict(zip(measured, rng.normal(1, 0.004, len(measured)).tolist(), strict=True)) for _ in range(CARDS)]
        noise[3] |= PLANTED.get(node, {})
        fleet.node(node, *(scaled(real, factors) for factors in noise), fill=fill)
    fleet.expect("gpu201", PlannedNode(CARDS, "accept"))
    return fleet


def check(fleet):
    policy = ROOT / "docs" / "fleet-policy.toml"
    return command.in_subprocess("fleet", "check", "--folder", fleet.folder.root, "--policy", policy)


@pytest.mark.slow
def test_among_1600_cards_only_the_planted_faults_fail(tmp_path, catalog, repeats):
    done = check(fleet := large_fleet(tmp_path, catalog, repeats))
    assert done.returncode == 3, done.stderr
    assert "Nodes: 197 of 201 pass (1 missing). Cards: 1597 pass, 3 fail." in done.stdout, done.stdout[:3000]
    failed = pd.read_csv(fleet.folder.pages / "verdicts.csv", low_memory=False).query("verdict == 'fail'")
    assert dict(zip(failed["node"], failed["check"], strict=True)) == {
        node: min(factors) for node, factors in PLANTED.items()
    }
