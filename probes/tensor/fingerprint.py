"""Which architecture's arithmetic does this card have?

Four dot products of 32 terms tell the published architectures apart. In each, 2^16 and its negative cancel, and the
result is the sum of those small terms that came through. One input a format shows the alignment bits, and one the
block. They run through the card's newest instruction, and the results are compared, bit for bit, with those of the
published models.

The published parameters are Khattak and Mikaitis's (arXiv 2512.07004). A card without FP8 is compared with the
architectures that lack it. A match says that these four results agree, and does not identify the chip.
"""

import functools
import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from pandas import DataFrame

from microbench import Device, Finding, Gpu, Grid, Module, Plot, Point, Probe, Sample, arch_at_least, inferred, plots
from microbench.families.tensor import published_arithmetic

from ._crafted import BIG, Case, cases_of
from ._dots import ONCE, Cases, build, dot_form, newest_forms, on_card

ARCHITECTURES = list(published_arithmetic.PUBLISHED)
TERMS = 32
_CANCELLING = {0: BIG, 1: -BIG}
# Each result is a sum of those small terms that came through.
INPUTS: dict[str, dict[str, Case]] = {
    "fp16": {
        "FP16 bits": ({**_CANCELLING, 2: 1.75 * BIG * 2.0**-23}, 0),
        "FP16 block": ({**_CANCELLING, 4: BIG * 2.0**-26, 8: BIG * 2.0**-27, 16: BIG * 2.0**-28}, 0),
    },
    "e4m3": {
        "FP8 bits": ({**_CANCELLING, 4: 1.75 * BIG * 2.0**-13}, 0),
        "FP8 block": ({**_CANCELLING, 16: BIG * 2.0**-28}, 0),
    },
}


def inputs(dtype: str) -> Cases:
    return cases_of(INPUTS[dtype].values(), TERMS)


def axes(device: Device) -> Grid:
    return {"form": [form.name for dtype in INPUTS if (form := newest_forms(device).get(dtype))]}


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    form = dot_form(point.form)
    results = on_card(gpu, code, form, inputs(form.kind))
    yield {"result_word": results.view(np.uint32), "case": np.arange(len(results))}


@functools.cache
def signature(architecture: str) -> dict[str, float]:
    """Each input's result, by its published model."""
    models = {dtype: list(published_arithmetic.published_paths(architecture, dtype).values()) for dtype in INPUTS}
    return {
        name: float(result)
        for dtype, paths in models.items()
        if paths
        for name, result in zip(INPUTS[dtype], paths[0].dot(*inputs(dtype)), strict=True)
    }


def card_signature(samples: DataFrame) -> dict[str, float]:
    return {
        list(INPUTS[dot_form(row.form).kind])[int(row.case)]: float(np.uint32(row.result_word).view(np.float32))
        for row in samples.itertuples()
    }


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    whole = set(samples["form"]) == set(axes(device)["form"])
    same = [name for name in ARCHITECTURES if whole and signature(name) == card_signature(samples)]
    return [
        inferred(
            "tensor.fingerprint_choice",
            ARCHITECTURES.index(same[0]) if same else None,
            "the results are those of no published architecture" if whole else "not every format was measured",
            meaning="".join(same),
            title="Architecture whose arithmetic this card matches",
            method=f"four inputs, against the published models of {', '.join(ARCHITECTURES)}",
        )
    ]


def tabulate(samples: DataFrame, findings: Mapping[str, Finding]) -> DataFrame:
    columns = {
        "This card": card_signature(samples),
        **{f"{name}, published": signature(name) for name in ARCHITECTURES},
    }
    return DataFrame(
        {"Input": name, "Terms, by position": ", ".join(f"{place}: {as_power(term)}" for place, term in terms.items())}
        | {title: as_power(results[name]) if name in results else None for title, results in columns.items()}
        for cases in INPUTS.values()
        for name, (terms, _) in cases.items()
    )


def as_power(value: Any) -> str:
    fraction, exponent = math.frexp(value)
    return f"{f'{2 * fraction:g}*'.replace('1*', '')}2^{exponent - 1}" if value else "0"


def draw(samples: DataFrame, ax: Plot) -> None:
    rows = DataFrame(
        {"gpu": gpu, "Input": name, "Published model": other, "same": signature(other).get(name) == result}
        for gpu, own in samples.groupby("gpu", sort=False)
        for name, result in card_signature(own).items()
        for other in ARCHITECTURES
    )
    plots.shares(ax, rows, rows["Input"], rows["Published model"], rows["same"], "100 where the result is the same")


PROBE = Probe(
    version=1,
    needs=[arch_at_least(75, "mma.sync m16n8k8")],
    axes=axes,
    build=build,
    measure=measure,
    analyze=analyze,
    draw=draw,
    tabulate=tabulate,
    sampling=ONCE,
    timed_on_device=True,
)
