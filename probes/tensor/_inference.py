"""From the results of the crafted cases to a tensor core's parameters, by eliminating simulated candidates."""

import itertools
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from microbench import MicrobenchError
from microbench.families.tensor import arithmetic

from ._crafted import BIG, SHIFTS, experiments

_OPTIONS: dict[str, Any] = {**arithmetic.CHOICES, "result_bits": range(8, 24), "lowest_exponent": range(-149, -125)}
_DECIDED_BY = {"result": ("result_bits", "result_rounding")}  # any other experiment is named after its parameter


@dataclass
class Inference:
    values: dict[str, Any] = field(default_factory=dict)  # of the parameters that are settled
    doubts: dict[str, str] = field(default_factory=dict)  # why each of the others is not
    match_percent: float | None = None  # of all crafted cases, by the model with those values
    special_percent: float | None = None  # of the special cases that end as IEEE 754 says


def by_experiment(dtype: str, depth: int, bits: NDArray[np.uint32]) -> dict[str, NDArray[np.uint32]]:
    known = experiments(dtype, depth)
    return dict(zip(known, np.split(bits, np.cumsum([len(cases.c) for cases in known.values()])[:-1]), strict=True))


def bits_kept(survival: NDArray[np.uint32]) -> NDArray[np.int64]:
    """For each position from 2 on, how far under the cancelling terms a term there still comes through."""
    intact = survival.view(np.float32).reshape(-1, len(SHIFTS)) == BIG * 2.0 ** -np.array(SHIFTS)
    kept: NDArray[np.int64] = np.cumprod(intact, axis=1).sum(1)
    return kept


def infer(dtype: str, depth: int, bits: NDArray[np.uint32]) -> Inference:
    """`bits` are the results of `crafted(dtype, depth)`."""
    results, known, found = by_experiment(dtype, depth, bits), experiments(dtype, depth), Inference()

    def agreeing(model: arithmetic.Arithmetic, experiment: str) -> NDArray[np.bool_]:
        same: NDArray[np.bool_] = model.dot(*known[experiment]).view(np.uint32) == results[experiment]
        return same

    model = _blocks(dtype, depth, results["survival"])
    if model is None or not agreeing(model, "survival").all():
        found.doubts = dict.fromkeys(arithmetic.parameters(dtype), "small terms are not lost as they are in blocks")
        return found
    found.values = {"depth": depth, "block": model.block, "run": model.run or model.block}
    found.values["alignment_bits"] = model.alignment_bits
    for experiment in known:
        names = _DECIDED_BY.get(experiment, (experiment,))
        if names[0] not in _OPTIONS:
            continue
        candidates = [
            dict(zip(names, row, strict=True)) for row in itertools.product(*(_OPTIONS[name] for name in names))
        ]
        left = [each for each in candidates if agreeing(replace(model, **each), experiment).all()]
        for name in names:
            options = _distinct(name, list(dict.fromkeys(each[name] for each in left)), model)
            if len(options) == 1:
                found.values[name], model = options[0], replace(model, **{name: options[0]})
            else:
                found.doubts[name] = f"{len(options)} of {len(_OPTIONS[name])} candidates give the card's results"
    found.match_percent = 100 * float(np.concatenate([agreeing(model, name) for name in known]).mean())
    with np.errstate(invalid="ignore"):
        a, b, c = known["special"]
        ieee = np.isclose(results["special"].view(np.float32), (a * b).sum(1) + c, equal_nan=True)
    found.special_percent = 100 * float(ieee.mean())
    return found


def _blocks(dtype: str, depth: int, survival: NDArray[np.uint32]) -> arithmetic.Arithmetic | None:
    kept = bits_kept(survival)
    sharing = np.append([True, True], kept < len(SHIFTS))
    block, run = int(sharing.sum()), int(np.argmin(sharing))
    try:
        return arithmetic.Arithmetic(dtype, depth, block, int(kept.min()), run % block) if block > 2 else None
    except MicrobenchError:
        return None


def _distinct(name: str, options: list[Any], model: arithmetic.Arithmetic) -> list[Any]:
    """Drops an option that only says more than its rival, where the format leaves no way to tell them apart."""
    if name == "accumulator" and model.block == model.depth:
        return [option for option in options if option != "in the last block"]
    return ["kept"] if options == ["kept", "kept and normalised"] else options
