"""Traces whose truth is known, in the profiler's own format."""

import gzip
import itertools
import json
from decimal import Decimal

from microbench.api import EXAMPLE_TRACE
from microbench.families.launch.launch_cost import LaunchCost
from microbench.traces.analysis import analyze
from microbench.traces.result import Trace
from tests.conftest import ROOT

REAL = {path.name.partition("-")[0]: path for path in (EXAMPLE_TRACE, *sorted(ROOT.glob("tests/fixtures/traces/*.gz")))}
SMALL_TRACES = ROOT / "tests" / "fixtures" / "traces" / "small"
COST = LaunchCost("planted", call_us=2.0, gap_us=0.5, source="planted by a test")


def real_document(name):
    return json.loads(gzip.decompress(REAL[name].read_bytes()))


def event(cat, name, ts, dur, pid=100, tid=100, **args):
    return {"ph": "X", "cat": cat, "name": name, "pid": pid, "tid": tid, "ts": ts, "dur": dur, "args": args}


def operator(name, ts, dur, external=None, **where):
    return event("cpu_op", name, ts, dur, **where, **{"External id": external})


def call(correlation, ts, dur=3, name="cudaLaunchKernel", cat="cuda_runtime", external=None, **where):
    return event(cat, name, ts, dur, **where, correlation=correlation, **{"External id": external})


def kernel(correlation, ts, dur=1, name="k", stream=7, device=0, cat="kernel"):
    return event(cat, name, ts, dur, device, stream, device=device, stream=stream, correlation=correlation)


def launched(names, period=20, delay=5, dur=1, first=0, **where):
    """A call every `period`. Each kernel starts `delay` after its call, or when the one before it ends."""
    events, free = [], -float("inf")
    for number, name in enumerate(names, start=first):
        start = max(number * period + delay, free)
        free = start + dur
        events += [call(number + 1, number * period), kernel(number + 1, start, dur, name, **where)]
    return events


def as_bytes(events, **top):
    return json.dumps({"schemaVersion": 1, **top, "traceEvents": events}).encode()


def read(folder, content, cost=COST):
    """`content` is a file's bytes, or its events."""
    path = folder / "trace.json"
    path.write_bytes(content if isinstance(content, bytes) else as_bytes(content))
    return Trace(analyze(path), cost)


def write_repeated(path, least_events):
    """The example again and again, at epoch times and laid out as the profiler does it. Returns the copies made."""
    events = real_document("decode")["traceEvents"]
    pieces = []
    for each in events:
        ids = {key: each["args"][key] for key in ("correlation", "External id") if key in each.get("args", ())}
        marked = each | {"ts": "@"} | ({"args": each["args"] | dict.fromkeys(ids, "@")} if ids else {})
        text = json.dumps(marked).replace("%", "%%").replace('"ts": "@"', '\n    "ts": %d.%03d')
        text = text.replace('"args": {', '\n    "args": {\n      ').replace('"@"', "%d")
        order = [ids[key] for key in each.get("args", ()) if key in ids]
        pieces.append((f"\n  {{\n    {text[1:-1]}\n  }}", int(Decimal(str(each["ts"])) * 1000), order))
    copies = -(-least_events // len(events))
    with gzip.open(path, "wt", compresslevel=1) as file:
        for copy, lead in zip(
            range(copies), itertools.chain(['{"traceEvents": ['], itertools.repeat(",")), strict=False
        ):
            start = 1_700_000_000_000_000_000 + copy * 8_000_000
            texts = (
                text % (*divmod(start + offset, 1000), *(each + copy * 100_000 for each in ids))
                for text, offset, ids in pieces
            )
            file.write(lead + ",".join(texts))
        file.write("]}")
    return copies
