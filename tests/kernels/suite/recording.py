"""Records the suite on a card, and replays a recording without one.

    python -m tests.kernels.suite.recording explain PART FILE.json.xz    # development, held_out or transformer
    python -m tests.kernels.suite.recording count PART FILE.json.xz      # Nsight Compute's counters, in the same order
    python -m tests.kernels.suite.recording errors PART                  # the committed recording against its counters

A recording has each launch's machine code and a hash of the card's output, but no arrays: those are made again from
their seeds. Of the transformer, whose kernels are PyTorch's, it has only the summaries.
"""

import functools
import importlib
import json
import lzma
import multiprocessing
import sys
import time
import traceback
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np
import pandas as pd

import microbench
from microbench.core.device import Device
from microbench.gpu import allocations
from microbench.kernels.capture import Capture, KernelRecord
from microbench.kernels.emulation import emulate
from microbench.kernels.memory import FIRST_VARIABLE, GlobalMemory, Region
from microbench.kernels.report import KernelReport
from microbench.kernels.target import Target
from tests.kernels.suite import counters, transformer

FIXTURES = Path(__file__).parents[2] / "fixtures" / "kernels"
PARTS = ("development", "held_out")
TRANSFORMER = "transformer"
STEPS = {
    f"{mode} {dtype}": (mode == "compiled", dtype)
    for dtype in ("bfloat16", "float32")
    for mode in ("eager", "compiled")
}


def cases_of(part):
    return importlib.import_module(f"tests.kernels.suite.{part}").CASES


def read(path):
    return json.loads(lzma.decompress(Path(path).read_bytes()))


@functools.cache
def committed(name):
    return read(FIXTURES / f"{name}.json.xz")


def counters_of(part, case):
    return committed(f"{part}_counters")[cases_of(part).index(case)]


def write(path, recording):
    Path(path).write_bytes(lzma.compress(json.dumps(recording).encode()))


def device_of(recording):
    return msgspec.convert(recording["device"], Device)


def replayed(case, entry):
    """Return a recorded launch's capture, and the launch with its arrays made again at the addresses that they had."""
    record = msgspec.convert(entry["record"], KernelRecord, str_keys=True)
    arrays = zip(entry["addresses"], case.build_arguments(), strict=True)
    regions = [Region.joining([(at, array.reshape(-1).view(np.uint8))], "") for at, array in arrays if at]
    regions += [Region.holding(int(at), bytes.fromhex(content), "") for at, content in entry["variables"].items()]
    capture = Capture(record)
    return capture, replace(capture.launch(), memory=GlobalMemory(regions))


def explained(part, case):
    """Explain a recorded launch with today's choice of blocks, which may differ from the recording's."""
    capture, launch = replayed(case, committed(part)["launches"][case.name])
    device = device_of(committed(part))
    emulation = emulate(msgspec.structs.replace(capture.record, plan=None), launch, device)
    return KernelReport(emulation, Target(device), device)


def errors(part):
    rows = {}
    for case in cases_of(part):
        summary, counted = explained(part, case).summary, counters_of(part, case)
        summary["l2_sectors"] = summary["l2_bytes"] / 32
        keys = [*counters.COMPARED, "shared_wavefronts", "l2_sectors", "dram_read_bytes"]
        rows[case.name] = {key: 100 * (summary[key] / counted[key] - 1) for key in keys if counted[key]}
    table = pd.DataFrame(rows).T
    print(table.round(1).to_string(), table.abs().agg(["count", "median", "max"]).round(2).to_string(), sep="\n")


def _explain_case(part, index):
    case = cases_of(part)[index]
    case.on_card()[0]()  # so that its module is loaded before the capture, as in a notebook
    call, arrays = case.on_card()
    began = time.monotonic()
    (report,) = microbench.explain(call).reports
    addresses = [array.data.ptr if array is not None else None for array in arrays]
    others = [(start, end) for start, end, name in report.record.arrays if name and start < FIRST_VARIABLE]
    entry = {
        "record": msgspec.to_builtins(report.record),
        "addresses": addresses,
        "variables": {start: allocations.read_device(start, end - start).tobytes().hex() for start, end in others},
        "summary": report.summary,
        "seconds": time.monotonic() - began,
    }
    return report.device, {case.name: entry}


def _step(name):
    import torch

    compiled, dtype = STEPS[name]
    torch.manual_seed(0)
    step = transformer.step(compiled, getattr(torch, dtype))
    for _ in range(2):
        step()
    return step


def _explain_step(name):
    step, launches = _step(name), {}
    began = time.monotonic()
    explanation = microbench.explain(step)
    seconds = (time.monotonic() - began) / len(explanation.kernels)
    for index, kernel in enumerate(explanation.kernels):
        said = {"advice": list(map(str, kernel.advice)), "problems": list(map(str, kernel.problems))}
        launches[f"{name} {index}"] = {"summary": kernel.summary, "notes": kernel.notes, "seconds": seconds, **said}
    return explanation.reports[0].device, launches


def explain(part, path, processes="1"):
    """With several processes the recording is quicker, and they disturb each other's measured times."""
    launches = {}
    with ProcessPoolExecutor(int(processes), multiprocessing.get_context("spawn")) as pool:
        if part == TRANSFORMER:
            jobs = [pool.submit(_explain_step, name) for name in STEPS]
        else:
            jobs = [pool.submit(_explain_case, part, index) for index in range(len(cases_of(part)))]
        for job in jobs:
            if job.exception():  # time on a card is too scarce to lose the others
                traceback.print_exception(job.exception())
                continue
            device, entries = job.result()
            launches |= entries
            write(
                path, {"device": msgspec.to_builtins(device), "date": time.strftime("%Y-%m-%d"), "launches": launches}
            )


def launch(part):
    calls = map(_step, STEPS) if part == TRANSFORMER else (case.on_card()[0] for case in cases_of(part))
    for call in calls:
        with counters.profiled():
            call()


def count(part, path):
    metrics = counters.METRICS | counters.INSTRUMENTED
    if part == TRANSFORMER:
        metrics = dict(list(counters.METRICS.items())[:6])
    write(path, counters.count(__spec__.name, "launch", part, metrics=metrics))


if __name__ == "__main__":
    {"explain": explain, "launch": launch, "count": count, "errors": errors}[sys.argv[1]](*sys.argv[2:])
