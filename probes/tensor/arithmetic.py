"""How does a tensor core add up a dot product, bit for bit?

Crafted dot products run through each instruction and format, with FP32 sums. In the first, two large terms cancel
beside a small one. The small one comes through whole unless it is summed in the same *block* and lies more than the
*alignment bits* under them; the figure shows this for each position. Further cases each show one more parameter. Every
candidate value is simulated on the host, and a parameter is given only if exactly one candidate gives the card's
results.

The model is then held against all crafted cases, among them some that test what it takes for granted. *Special values*
are NaN and infinities in the operands and the accumulator, against IEEE 754. Small integers run beside the cases as a
control and must be exact, and each case must give the same bits twice.

An emulated form's parameters describe its emulation. FP16 sums and sparse forms are not examined.
"""

from collections.abc import Iterator, Mapping

import numpy as np
from numpy.typing import NDArray
from pandas import DataFrame

from microbench import (
    Axes,
    Device,
    Finding,
    Gpu,
    Module,
    Plot,
    Point,
    Probe,
    Sample,
    arch_at_least,
    check,
    inferred,
    plots,
    select,
    tensor_forms,
)
from microbench.families.tensor import arithmetic

from ._crafted import SHIFTS, crafted, crafted_digest
from ._dots import ONCE, build, dot_form, dot_forms, on_card, path_title
from ._inference import Inference, bits_kept, by_experiment, infer

SPECIAL = "special_values_percent"
TITLES = {
    "depth": "terms an instruction",
    "block": "terms a block",
    "run": "neighbours that share a block",
    "alignment_bits": "alignment bits",
    "alignment_rounding": "rounding of aligned terms",
    "result_bits": "fraction bits of the result",
    "result_rounding": "rounding of the result",
    "accumulator": "where the accumulator enters",
    "subnormal_operands": "subnormal operands",
    "subnormal_sums": "subnormal sums",
    "lowest_exponent": "lowest exponent aligned to",
    "overflow": "overflow",
    "spare_bits": "the 13 unused bits",
    SPECIAL: "special values as in IEEE 754",
    arithmetic.CRAFTED_MATCH: "crafted cases that the model matches",
}
DRAWN = {("fp16", "mma"), ("tf32", "mma"), ("e4m3", "wgmma"), ("e4m3", "mma")}


def axes(device: Device) -> Axes:
    return {"form": [form.name for form in dot_forms(device)]}


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    form = dot_form(point.form)
    first, again = (on_card(gpu, code, form, crafted(form.kind, form.k)).view(np.uint32) for _ in range(2))
    check(np.array_equal(first, again), "the same inputs gave two results")
    yield {
        "result_word": first,
        "inputs_crc": crafted_digest(form.kind, form.k),
        "native": tensor_forms.is_native(code.listings[0]),
    }


def results_of(rows: DataFrame, form: tensor_forms.Form) -> NDArray[np.uint32] | None:
    """None unless they answer today's cases."""
    if rows.empty or (rows["inputs_crc"] != crafted_digest(form.kind, form.k)).any():
        return None
    words: NDArray[np.uint32] = rows["result_word"].to_numpy().astype(np.uint32)
    return words


def emulation_mark(rows: DataFrame) -> str:
    return "" if rows.empty or rows["native"].all() else " (emulated)"


def form_findings(rows: DataFrame, form: tensor_forms.Form) -> list[Finding]:
    results = results_of(rows, form)
    found = Inference() if results is None else infer(form.kind, form.k, results)
    values = {**found.values, arithmetic.CRAFTED_MATCH: found.match_percent, SPECIAL: found.special_percent}
    unsettled = "these crafted cases are not recorded; measure again" if results is None else "no block was found"
    title = path_title(form) + emulation_mark(rows)

    def finding(parameter: str) -> Finding:
        value, options = values.get(parameter), arithmetic.CHOICES.get(parameter, ())
        return inferred(
            arithmetic.finding_name(form.family, form.kind, parameter),
            options.index(value) if value in options else value,
            found.doubts.get(parameter, unsettled),
            where={"form": form.name},
            meaning=value if value in options else "",
            title=f"{title}: {TITLES[parameter]}",
            method=f"crafted cases through {form.shape}",
        )

    return list(map(finding, [*arithmetic.parameters(form.kind), arithmetic.CRAFTED_MATCH, SPECIAL]))


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    return [found for form in dot_forms(device) for found in form_findings(select(samples, {"form": form.name}), form)]


def tabulate(samples: DataFrame, findings: Mapping[str, Finding]) -> DataFrame:
    """Forms that agree in everything share a column."""
    columns: dict[tuple[str, ...], list[str]] = {}
    for name, rows in samples.groupby("form", sort=False):
        form = dot_form(name)
        own = (findings.get(arithmetic.finding_name(form.family, form.kind, parameter)) for parameter in TITLES)
        cells = tuple(
            "" if not each else each.status if each.value is None else each.meaning or f"{each.value:g}" for each in own
        )
        columns.setdefault(cells, []).append(path_title(form) + emulation_mark(rows))
    names = [title[0].upper() + title[1:] + ", %" * name.endswith("_percent") for name, title in TITLES.items()]
    return DataFrame({"Parameter": names, **{", ".join(forms): cells for cells, forms in columns.items()}})


def draw(samples: DataFrame, ax: Plot) -> None:
    recorded = {name: dot_form(name) for name in samples["form"].unique()}
    shown = [form for form in recorded.values() if (form.kind, form.family) in DRAWN] or [*recorded.values()][:1]
    columns = min(len(shown), 2)
    with plots.panels(ax, columns, -(-len(shown) // columns), share_y=True, row_inches=2.1) as made:
        for panel, form in zip(made, shown, strict=False):
            kept = [
                {"gpu": gpu, "position": position, "kept_bits": bits}
                for gpu, rows in select(samples, {"form": form.name}).groupby("gpu", sort=False)
                if (results := results_of(rows, form)) is not None
                for position, bits in enumerate(bits_kept(by_experiment(form.kind, form.k, results)["survival"]), 2)
            ]
            plots.curve(panel, DataFrame(kept), "position", "kept_bits", linear_x=True)
            panel.set(xlabel="Position of the small term", ylabel="Bits under the large terms")
            panel.set_yticks([0, 8, 16, 24, len(SHIFTS)], ["0", "8", "16", "24", "all"])
            panel.set_title(form.title + emulation_mark(select(samples, {"form": form.name})), fontsize=9.5)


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
