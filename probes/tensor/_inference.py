"""Infers a tensor core's parameters from its results on the crafted cases, by eliminating simulated candidates."""

import itertools
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from microbench import MicrobenchError
from microbench.families.tensor import arithmetic

from ._crafted import BIG, SHIFTS, experiments

_OPTIONS: dict[str, Any] = {**arithmetic.CHOICES, "result_bits": range(8, 24), "lowest_exponent": range(-149, -125)}
_DECIDED_BY = {"result": ("result_bits", "result_rounding")}  # every other experiment is named after its parameter


@dataclass
class Inference:
    values: dict[str, Any] = field(default_factory=dict)  # the parameters that were determined
    reasons: dict[str, str] = field(default_factory=dict)  # why each of the others was not
    match_percent: float | None = None  # the crafted cases that the model with those values matches
    special_percent: float | None = None  # the special-value cases whose result follows IEEE 754


def by_experiment(dtype: str, depth: int, bits: NDArray[np.uint32]) -> dict[str, NDArray[np.uint32]]:
    inputs = experiments(dtype, depth)
    ends = np.cumsum([len(cases.c) for cases in inputs.values()])
    return dict(zip(inputs, np.split(bits, ends[:-1]), strict=True))


def bits_kept(survival: NDArray[np.uint32]) -> NDArray[np.int64]:
    """Return, for each position from 2 on, how many bits below the cancelling terms a term there still survives."""
    intact = survival.view(np.float32).reshape(-1, len(SHIFTS)) == BIG * 2.0 ** -np.array(SHIFTS)
    kept: NDArray[np.int64] = np.cumprod(intact, axis=1).sum(1)
    return kept


def infer(dtype: str, depth: int, bits: NDArray[np.uint32]) -> Inference:
    """Infer the parameters from `bits`, which are the GPU's results for `crafted(dtype, depth)`."""
    inputs = experiments(dtype, depth)
    results = by_experiment(dtype, depth, bits)

    def matches(model: arithmetic.Arithmetic, experiment: str) -> NDArray[np.bool_]:
        same: NDArray[np.bool_] = model.dot(*inputs[experiment]).view(np.uint32) == results[experiment]
        return same

    model = _block_structure(dtype, depth, results["survival"])
    if model is None or not matches(model, "survival").all():
        reason = "the small terms that were lost fit no block structure"
        return Inference(reasons=dict.fromkeys(arithmetic.parameters(dtype), reason))
    inference = Inference(
        {"depth": depth, "block": model.block, "run": model.run or model.block, "alignment_bits": model.alignment_bits}
    )
    for experiment in inputs:
        names = _DECIDED_BY.get(experiment, (experiment,))
        if names[0] not in _OPTIONS:
            continue
        combinations = itertools.product(*(_OPTIONS[name] for name in names))
        candidates = [dict(zip(names, values, strict=True)) for values in combinations]
        survivors = [changes for changes in candidates if matches(replace(model, **changes), experiment).all()]
        for name in names:
            options = _distinguishable(name, list(dict.fromkeys(changes[name] for changes in survivors)), model)
            if len(options) == 1:
                inference.values[name] = options[0]
                model = replace(model, **{name: options[0]})
            else:
                inference.reasons[name] = f"{len(options)} of {len(_OPTIONS[name])} candidates give the card's results"
    inference.match_percent = 100 * float(np.concatenate([matches(model, name) for name in inputs]).mean())
    with np.errstate(invalid="ignore"):
        a, b, c = inputs["special"]
        follows_ieee = np.isclose(results["special"].view(np.float32), (a * b).sum(1) + c, equal_nan=True)
    inference.special_percent = 100 * float(follows_ieee.mean())
    return inference


def _block_structure(dtype: str, depth: int, survival: NDArray[np.uint32]) -> arithmetic.Arithmetic | None:
    """Return a model with the block, run and alignment bits that the lost terms imply, or None if there is none."""
    kept = bits_kept(survival)
    in_first_block = np.append([True, True], kept < len(SHIFTS))
    block = int(in_first_block.sum())
    run = int(np.argmin(in_first_block))
    try:
        return arithmetic.Arithmetic(dtype, depth, block, int(kept.min()), run % block) if block > 2 else None
    except MicrobenchError:
        return None


def _distinguishable(name: str, options: list[Any], model: arithmetic.Arithmetic) -> list[Any]:
    """Where the format cannot tell two options apart, drop the one that claims more."""
    if name == "accumulator" and model.block == model.depth:
        return [option for option in options if option != "in the last block"]
    return ["kept"] if options == ["kept", "kept and normalised"] else options
