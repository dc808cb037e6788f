"""Dot products of any inputs on the tensor cores, through one instruction. See _dots.cu."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from microbench import Cuda, Device, Gpu, Module, Point, Sampling, check, tensor_forms
from microbench.families.tensor import arithmetic

ONCE = Sampling(min_samples=1, max_samples=1, warmup_limit_s=0)  # arithmetic has no noise
_CONTROLS = 64  # also the most rows in a tile
_CANDIDATES = [
    *(tensor_forms.wgmma(dtype, 64) for dtype in arithmetic.DTYPES),
    *(
        form
        for form in tensor_forms.FORMS.values()
        if form.kind in arithmetic.DTYPES and form.family in arithmetic.PATHS and form.m == 16
    ),
]
_BY_NAME = {form.name: form for form in _CANDIDATES}


class Cases(NamedTuple):
    a: NDArray[np.float32]
    b: NDArray[np.float32]
    c: NDArray[np.float32]

    @classmethod
    def joined(cls, parts: "list[Cases]") -> "Cases":
        return cls(*(np.concatenate(arrays) for arrays in zip(*parts, strict=True)))


def dot_forms(device: Device) -> list[tensor_forms.Form]:
    """The deepest form of each instruction and format that this card has."""
    known = tensor_forms.supported(device.arch)
    deepest = {
        (form.kind, form.family): form
        for form in sorted(_CANDIDATES, key=lambda form: form.k)
        if (tensor_forms.wgmma(form.kind, 256) if form.family == "wgmma" else form).name in known
    }
    return [
        deepest[key]
        for dtype in arithmetic.DTYPES
        for family in arithmetic.PATHS
        if (key := (dtype, family)) in deepest
    ]


def newest_forms(device: Device) -> dict[str, tensor_forms.Form]:
    """For each format, the instruction that this card's own libraries would use."""
    return {form.kind: form for form in reversed(dot_forms(device))}


def dot_form(name: str) -> tensor_forms.Form:
    return _BY_NAME[name]


def path_title(form: tensor_forms.Form) -> str:
    return f"{form.kind_title} {form.instruction}"


def build(point: Point) -> Cuda:
    form = dot_form(point.form)
    code = Cuda("_dots.cu", FORM=form.name, WARPGROUP=form.threads == 128)
    contract = tensor_forms.operations(form, 1, others=400, timed=False)
    return code.with_header("form.cuh", tensor_forms.definition(form)).expect(dots=contract)


def on_card(gpu: Gpu, code: Module, form: tensor_forms.Form, cases: Cases) -> NDArray[np.float32]:
    """Controls of small integers run with the cases. Any tensor core must get those exactly right."""
    count, terms = cases.a.shape
    steps, rows = -(-terms // form.k), count + -count % _CONTROLS + 2 * _CONTROLS
    controls = slice(rows - 2 * _CONTROLS, rows - _CONTROLS)  # a tile may read on into the rows after them
    given = [np.zeros((rows, steps * form.k), np.float32), np.zeros((rows, steps * form.k), np.float32)]
    c = np.zeros(rows, np.float32)
    for padded, values in zip(given, cases[:2], strict=True):
        padded[:count, :terms] = values
        padded[controls] = gpu.rng.integers(-3, 4, padded[controls].shape)
    c[:count], c[controls] = cases.c, gpu.rng.integers(-99, 100, _CONTROLS)

    def by_step(values: NDArray[np.float32]) -> Any:
        return gpu.upload(form.operands.packed(values).view(np.uint32).reshape(rows, steps, -1).swapaxes(0, 1))

    d = gpu.empty(rows, np.uint32)
    gpu.poison(d)
    blocks = (rows - _CONTROLS) // min(form.m, form.n)
    code.launch("dots", blocks, form.threads, *map(by_step, given), gpu.upload(c.view(np.uint32)), d, rows, steps)
    results: NDArray[np.float32] = d.get().view(np.float32)
    exact = (given[0][controls] * given[1][controls]).sum(1) + c[controls]
    check(np.array_equal(results[controls], exact), "a dot product of small integers is wrong")
    return results[:count]
