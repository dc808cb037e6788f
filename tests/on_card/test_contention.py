"""Contention detection, with a second process that runs one bounded kernel in the middle of a run."""

import subprocess
import sys
import threading
import time

import microbench
from microbench.core.contention import card_sharing
from tests.conftest import ROOT

OTHER_PROCESS = """
import microbench
gpu = microbench.Gpu()
print("ready", flush=True)
if input():
    gpu.hold(3)
    gpu.synchronize()
"""


def test_only_the_probes_that_ran_under_contention_are_flagged(tmp_path):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", OTHER_PROCESS], cwd=ROOT, **pipes) as other:
        assert other.stdout.readline() == "ready\n"

        def start_after_the_first_probe():
            deadline = time.monotonic() + 120
            while not any(tmp_path.glob("*/runs/*/latency.dsm")) and time.monotonic() < deadline:
                time.sleep(0.02)
            other.communicate("go\n", timeout=30)

        starter = threading.Thread(target=start_after_the_first_probe)
        starter.start()
        results = microbench.run(["latency.dsm", "bandwidth.dram"], store=tmp_path)
        starter.join()
    before, during = results.recording.analyzed.values()
    print(before.result.contention, during.result.contention, sep="\n")
    assert (card_sharing(before.result).state, card_sharing(during.result).state) == ("unknown", "shared")
    assert not any(finding.contended for finding in before.findings)
    assert results["bandwidth.dram_read_gbps"].contended
    assert "Another process was using the card during bandwidth.dram" in " ".join(results.notes)
