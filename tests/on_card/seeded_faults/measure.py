"""Runs `verify` and `allclose` on every case, and prints what each of them found."""

import time
import traceback
from typing import NamedTuple

import cupy
import numpy as np
import torch

import microbench
from tests.on_card.seeded_faults.cases import Case, cases
from tests.on_card.seeded_faults.development.kinds import KINDS as DEVELOPMENT
from tests.on_card.seeded_faults.held_out.kinds import KINDS as HELD_OUT

SETS = {"development": DEVELOPMENT, "held_out": HELD_OUT}
KINDS = DEVELOPMENT | HELD_OUT
COLUMNS = (
    "Kind",
    "Faults",
    "Caught by verify",
    "Caught by allclose",
    "Right variants",
    "Refused by verify",
    "Refused by allclose",
    "Exceptions",
)


class Outcome(NamedTuple):
    case: Case
    ok: bool | None  # None where verify raised an exception, which is neither a catch nor a refusal.
    reason: str
    close: bool


def on_host(array):
    return array.double().cpu().numpy() if isinstance(array, torch.Tensor) else cupy.asnumpy(array).astype(np.float64)


def passes_allclose(candidate, kind):
    """The usual check on one input. A kernel that returns nothing is judged by the arguments that should change."""
    args, results = kind.make(), []
    for function in (candidate, kind.reference):
        copies = [arg * 1 for arg in args]
        result = function(*copies)
        arrays = copies if result is None else result if isinstance(result, tuple) else [result]
        results.append([on_host(array) for array in arrays])
    return all(
        got.shape == expected.shape and np.allclose(got, expected, rtol=kind.tolerance, atol=kind.tolerance)
        for i, (got, expected) in enumerate(zip(*results, strict=True))
        if result is not None or not np.array_equal(expected, on_host(args[i]))
    )


def judge(case):
    kind = KINDS[case.kind]
    close = passes_allclose(case.candidate(kind.wrapper), kind)
    try:
        result = microbench.verify(case.candidate(kind.wrapper), kind.reference, kind.make)
    except Exception:
        return Outcome(case, None, traceback.format_exc(limit=-3), close)
    return Outcome(case, bool(result.ok), result.reason, close)


def counts(outcomes):
    row = []
    for faulty in (True, False):
        group = [outcome for outcome in outcomes if outcome.case.faulty == faulty]
        row += [len(group), sum(each.ok is False for each in group), sum(not each.close for each in group)]
    return [*row, sum(outcome.ok is None for outcome in outcomes)]


def measure(names):
    """Prints each wrong verdict as it is found, and then the table. Returns the totals by column."""
    outcomes = {}
    for name in names:
        start, outcomes[name] = time.perf_counter(), []
        for case in cases(name):
            outcomes[name].append(outcome := judge(case))
            if outcome.ok is None or outcome.ok == case.faulty:
                label = {None: "EXCEPTION", True: "MISSED", False: "REFUSED"}[outcome.ok]
                print(f"{label} {name}.{case.name} ({case.note}): {outcome.reason}", flush=True)
        print(f"{name} took {time.perf_counter() - start:.1f} s: {counts(outcomes[name])}", flush=True)
    totals = counts([outcome for group in outcomes.values() for outcome in group])
    rows = [[name, *counts(group)] for name, group in outcomes.items()]
    for row in (COLUMNS, ["---"] * len(COLUMNS), *rows, ["All", *totals]):
        print("|", " | ".join(map(str, row)), "|")
    return dict(zip(COLUMNS[1:], totals, strict=True))


def meets_target(totals):
    caught_enough = totals["Caught by verify"] >= 0.97 * totals["Faults"]
    return caught_enough and totals["Refused by verify"] == totals["Exceptions"] == 0
