"""Question?"""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pandas import DataFrame, Series

from microbench import FORMATS, Axes, Ceiling, Cuda, Code, Device, Finding, Gpu, Interval, Library, MicrobenchError, Module, Plot, Point, Probe, Sample, Sampling, SkipError, arch_at_least, arch_exactly, arithmetic, best, ceilings, check, inferred, median_interval, medians, plots, published_arithmetic, select, switch, tensor_forms, timed, typical, whole

from ._dots import Cases, build, dot_form, newest_forms, on_card

SAMPLES, CASES = 6, 2048
CHAINS, LINKS = 8, 20  # in each sample; a chain multiplies a 16 by 8 matrix by one 8 by 8 matrix after another
OPERATIONS = {"multiplication": (1, False), "addition": (2, False), "accumulation": (1, True)}  # products, and c


def axes(device: Device) -> Axes:
    forms = [newest_forms(device)[dtype].name for dtype in arithmetic.DTYPES if dtype in newest_forms(device)]
    return {"form": forms, "inputs": ["own", "fp32"], "operation": [*OPERATIONS, "chain"]}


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
    exact, errors = found.astype(np.float64), []
    while len(errors) < LINKS and np.isfinite(held := rounded(found)).all():
        factor = normal(SAMPLES * CHAINS, 8, 8)
        a, b = (each.reshape(-1, 8) for each in np.broadcast_arrays(held[:, :, None], rounded(factor)[:, None]))
        found = on_card(gpu, code, form, Cases(a, b, np.zeros(len(a), np.float32))).reshape(exact.shape)
        exact = exact @ factor.swapaxes(1, 2)
        errors.append(error_ppm(found, exact))
    for by_length in np.transpose(errors):
        yield {"error_ppm": by_length, "length": 1 + np.arange(len(errors))}


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    return []


def draw(samples: DataFrame, ax: Plot) -> None:
    pass


PROBE = Probe(version=1, axes=axes, build=build, measure=measure, analyze=analyze, draw=draw, needs=[arch_at_least(75, "mma.sync m16n8k8")], sampling=Sampling(min_samples=SAMPLES, max_samples=SAMPLES, warmup_limit_s=0))
