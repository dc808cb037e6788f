"""How large is each format's error, against FP64?

This is the study of Sun et al. (arXiv 2206.02874), through the card's newest instruction with FP32 sums. On N(0,1)
data, a *multiplication* is one product, an *addition* the sum of two, and an *accumulation* one product plus an FP32
value. A *chain* multiplies a 16 by 8 matrix by one 8 by 8 matrix after another, and rounds each result to the format,
until that overflows.

Inputs are either the format's *own* values, so that only the arithmetic errs, or FP32 values that are first rounded to
it; TF32 is cut off, as the tensor cores do. The error is the L2 norm of the differences from FP64 over that of the
exact results, for 2,048 cases or eight chains a sample. Nothing is scaled, so the narrow formats overflow early.
"""

import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pandas import DataFrame

from microbench import (
    Device,
    Finding,
    Gpu,
    Grid,
    Module,
    Plot,
    Point,
    Probe,
    Sample,
    Sampling,
    arch_at_least,
    inferred,
    plots,
    select,
    tensor_forms,
    typical,
)
from microbench.families.tensor import arithmetic
from microbench.families.tensor.formats import FORMATS

from ._dots import Cases, build, dot_form, newest_forms, on_card

SAMPLES, CASES = 6, 2048
CHAINS, LINKS = 8, 20  # in each sample; a chain multiplies a 16 by 8 matrix by one 8 by 8 matrix after another
QUOTED_LINKS = 3  # which even E4M3 reaches
INPUTS = {"own": "its own values", "fp32": "FP32 values"}
OPERATIONS = {"multiplication": (1, False), "addition": (2, False), "accumulation": (1, True)}  # products, and c


def axes(device: Device) -> Grid:
    forms = [newest_forms(device)[dtype].name for dtype in arithmetic.DTYPES if dtype in newest_forms(device)]
    return {"form": forms, "inputs": list(INPUTS), "operation": [*OPERATIONS, "chain"]}


def error_ppm(found: NDArray[Any], exact: NDArray[np.float64]) -> NDArray[np.float64]:
    """The relative error of each sample, in the L2 norm."""
    differences, sizes = (np.linalg.norm(each.reshape(SAMPLES, -1), axis=1) for each in (found - exact, exact))
    errors: NDArray[np.float64] = 1e6 * differences / sizes
    return errors


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    form = dot_form(point.form)
    rounded = form.operands.rounded

    def normal(*shape: int) -> NDArray[np.float32]:
        values = gpu.rng.standard_normal(shape, np.float32)
        return rounded(values) if point.inputs == "own" else values

    if point.operation != "chain":
        products, with_c = OPERATIONS[point.operation]
        a, b = normal(SAMPLES * CASES, products), normal(SAMPLES * CASES, products)
        c = with_c * gpu.rng.standard_normal(SAMPLES * CASES, np.float32)
        found = on_card(gpu, code, form, Cases(rounded(a), rounded(b), c))
        yield from ({"error_ppm": error} for error in error_ppm(found, (a.astype(np.float64) * b).sum(1) + c))
        return

    found = normal(SAMPLES * CHAINS, 16, 8)
    exact = found.astype(np.float64)
    errors: list[NDArray[np.float64]] = []
    while len(errors) < LINKS and np.isfinite(held := rounded(found)).all():
        factor = normal(SAMPLES * CHAINS, 8, 8)
        a, b = (each.reshape(-1, 8) for each in np.broadcast_arrays(held[:, :, None], rounded(factor)[:, None]))
        found = on_card(gpu, code, form, Cases(a, b, np.zeros(len(a), np.float32))).reshape(exact.shape)
        exact = exact @ factor.swapaxes(1, 2)
        errors.append(error_ppm(found, exact))
    for by_length in np.transpose(errors):
        yield {"error_ppm": by_length, "length": 1 + np.arange(len(errors))}


def error_findings(samples: DataFrame, form: tensor_forms.Form) -> Iterator[Finding]:
    own = select(samples, {"form": form.name})
    for inputs, operation in itertools.product(INPUTS, [*OPERATIONS, "chain"]):
        chained = operation == "chain"
        yield typical(
            error_name(form.kind, inputs, operation),
            own[own["length"] == QUOTED_LINKS] if chained and "length" in own else own,
            "error_ppm",
            where={"form": form.name, "inputs": inputs, "operation": operation},
            title=f"{form.kind_title} {operation}{f' of {QUOTED_LINKS}' * chained}, {INPUTS[inputs]}, error",
            method=f"{form.instruction}; relative to FP64, in the L2 norm",
        )
    if form.operands.greatest_exponent < FORMATS["fp32"].greatest_exponent:
        where = {"form": form.name, "inputs": "own", "operation": "chain"}
        links = max(select(own, where).get("length", []), default=LINKS)
        yield inferred(
            f"tensor.{form.kind}_chain_overflow_count",
            links if links < LINKS else None,
            f"no chain was seen to overflow within {LINKS} products",
            where=where,
            title=f"{form.kind_title} chain, the product that overflows",
            method=f"the first in any of {SAMPLES * CHAINS} chains",
        )


def error_name(dtype: str, inputs: str, operation: str) -> str:
    return f"tensor.{dtype}_{operation}{'_from_fp32' * (inputs == 'fp32')}_error_ppm"


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    return [finding for name in axes(device)["form"] for finding in error_findings(samples, dot_form(str(name)))]


def tabulate(samples: DataFrame, findings: Mapping[str, Finding]) -> DataFrame:
    values = {name: found.value for name, found in findings.items()}
    titles = {operation: operation.capitalize() for operation in OPERATIONS} | {"chain": f"Chain of {QUOTED_LINKS}"}
    table = DataFrame(
        {"Format": form.kind_title, "Inputs": INPUTS[inputs]}
        | {title: values.get(error_name(form.kind, inputs, operation)) for operation, title in titles.items()}
        for inputs in INPUTS
        for form in map(dot_form, samples["form"].unique())
    )
    return table.rename_axis(columns="Error in parts per million")


def draw(samples: DataFrame, ax: Plot) -> None:
    chains = select(samples, {"operation": "chain"})
    chains = chains.assign(title=chains["form"].map(lambda name: dot_form(name).kind_title))
    with plots.panels(ax, 2, share_y=True, row_inches=3.1) as made:
        for panel, (inputs, title) in zip(made, INPUTS.items(), strict=True):
            rows = select(chains, {"inputs": inputs})
            # A first product of the format's own values is all but exact, and would squeeze the rest of the scale.
            rows = rows[rows["length"] > 1] if inputs == "own" and len(rows) else rows
            plots.curve(panel, rows, "length", "error_ppm", style="title", log=True, linear_x=True)
            panel.set(xlabel="Products in the chain", xlim=(0, LINKS + 1), xticks=range(0, LINKS + 1, 4))
            panel.set_title(f"From {title}", fontsize=9.5)


PROBE = Probe(
    version=1,
    needs=[arch_at_least(75, "mma.sync m16n8k8")],
    axes=axes,
    build=build,
    measure=measure,
    analyze=analyze,
    draw=draw,
    tabulate=tabulate,
    sampling=Sampling(min_samples=SAMPLES, max_samples=SAMPLES, warmup_limit_s=0),
    timed_on_device=True,
)
