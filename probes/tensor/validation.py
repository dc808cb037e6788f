"""Does the inferred arithmetic model match the card on inputs that it has never seen?

Each instruction and format gets 100,000 dot products from the run's seed. They are of ten equally common kinds: narrow,
wide or the widest exponent ranges, products that cancel, an accumulator that cancels, subnormals, tiny values, huge
values, mostly zeros, and all of one sign. A fifth are chains of two or three instructions. The recording holds the
seed, a digest of the card's results for each 1,000 cases, and the first 2,000 cases in full (100 in the quick profile).
Each format's operands are stored once.

The host regenerates the cases, and they must equal the stored ones. A batch whose digest differs from the model's
counts as entirely wrong, so a value below 100 % is a lower bound. Two rival models show that the cases can tell models
apart: the same model with one alignment bit fewer, and an FP64 sum that is rounded once.
"""

import functools
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from pandas import DataFrame, concat

from microbench import (
    Axes,
    Device,
    Finding,
    Gpu,
    MicrobenchError,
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
)
from microbench.families.tensor import arithmetic
from microbench.families.tensor.formats import FORMATS

from ._dots import Cases, build, dot_form, dot_forms, path_title, run_dots
from ._fresh import BATCH, digests, fresh_cases

RAW_BATCHES = 2
# Each part is (first batch, batch count, instructions per chain). The first part is also stored in full.
PARTS = ((0, RAW_BATCHES, 1), *((first, 13, 1) for first in range(2, 80, 13)), (80, 10, 2), (90, 10, 3))
CASES = BATCH * sum(batches for _, batches, _ in PARTS)
RIVALS = {"a_bit_fewer_matches": "One bit\nfewer", "fp64_matches": "FP64 sum,\nrounded"}


def axes(device: Device, raw_cases: int = RAW_BATCHES * BATCH) -> Axes:
    return {"form": [form.name for form in dot_forms(device)], "raw_cases": [raw_cases]}


def operand_words(dtype: str, cases: Cases) -> dict[str, NDArray[np.uint32]]:
    """Return the inputs as columns of raw words: eight for a, eight for b, and one for c."""
    words = {
        f"{name}_word{index}": column
        for name, values in (("a", cases.a), ("b", cases.b))
        for index, column in enumerate(FORMATS[dtype].packed(values).view(np.uint32).T)
    }
    return {**words, "c_word": cases.c.view(np.uint32)}


def cases_by_format(device: Device, seed: int) -> dict[str, list[Cases]]:
    """Generate every format's parts in threads, since that takes longer than all the launches."""
    dtypes = {form.kind for form in dot_forms(device)}
    with ThreadPoolExecutor() as pool:
        jobs = {dtype: [pool.submit(fresh_cases, dtype, seed, *part) for part in PARTS] for dtype in dtypes}
    return {dtype: [job.result() for job in parts] for dtype, parts in jobs.items()}


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    form = dot_form(point.form)
    seed = gpu.keep("seed", lambda: int(gpu.rng.integers(2**32)))
    parts = gpu.keep("cases", lambda: cases_by_format(gpu.device, seed))[form.kind]
    results = np.concatenate([run_dots(gpu, code, form, cases) for cases in parts])
    yield {"digest": digests(results), "batch": np.arange(len(results) // BATCH), "case_seed": seed}
    first_of_format = gpu.keep(("stored with", form.kind), lambda: form) == form
    operands = operand_words(form.kind, parts[0]) if first_of_format else {}
    raw = {"result_word": results[: RAW_BATCHES * BATCH].view(np.uint32), **operands}
    yield {name: words[: point.raw_cases] for name, words in raw.items()}


def compare(
    rows: DataFrame, model: arithmetic.Arithmetic, parts: list[Cases], expected: NDArray[np.float32]
) -> DataFrame:
    """Return whether each stored digest and raw result equals what the model and its rivals give."""
    raw, digested = rows.dropna(subset="result_word"), rows.dropna(subset="digest")
    a, b, c = parts[0]
    with np.errstate(over="ignore"):
        rounded = FORMATS[model.dtype].rounded
        exact = ((rounded(a).astype(float) * rounded(b)).sum(1) + c).astype(np.float32)
    results = {
        "matches": expected[: len(c)],
        "a_bit_fewer_matches": replace(model, alignment_bits=model.alignment_bits - 1).dot(a, b, c),
        "fp64_matches": exact,
    }
    words = {name: values[: len(raw)].view(np.uint32) for name, values in results.items()}
    by_case = DataFrame({name: raw["result_word"] == bits for name, bits in words.items()})
    return concat([DataFrame({"matches": digested["digest"] == digests(expected)}), by_case]).astype(float)


def regenerate_cases(rows: DataFrame, dtype: str) -> list[Cases]:
    parts = [fresh_cases(dtype, int(rows["case_seed"].max()), *part) for part in PARTS]
    words = DataFrame(operand_words(dtype, parts[0]))
    stored = rows.reindex(columns=["point", *words]).dropna().groupby("point")
    if not all(np.array_equal(group[words.columns], words.head(len(group))) for _, group in stored):
        raise MicrobenchError("the seed no longer gives the stored cases; measure again")
    return parts


def derive(samples: DataFrame, device: Device, used: Mapping[str, Finding]) -> DataFrame:
    @functools.cache
    def cases(dtype: str) -> list[Cases]:
        return regenerate_cases(samples[samples["form"].map(lambda name: dot_form(name).kind) == dtype], dtype)

    @functools.cache  # most instructions share their model with another
    def expected(model: arithmetic.Arithmetic) -> NDArray[np.float32]:
        return np.concatenate([model.dot(*part) for part in cases(model.dtype)])

    outcomes = []
    for name, rows in samples.groupby("form"):
        form = dot_form(name)
        try:
            model = arithmetic.Arithmetic.from_findings(used, form.family, form.kind)
            outcomes.append(compare(rows, model, cases(form.kind), expected(model)))
        except MicrobenchError as error:
            outcomes.append(DataFrame({"no_model_reason": str(error)}, index=rows.index))
    return samples.join(concat(outcomes).reindex(columns=["no_model_reason", "matches", *RIVALS]))


def match_finding(samples: DataFrame, form: tensor_forms.Form) -> Finding:
    rows = select(samples, {"form": form.name})
    percent, reason = None, "it was not measured"
    if len(rows) and rows["matches"].notna().all():
        # The digests and the raw results each give a match rate, and the lower one counts.
        percent = 100 * rows["matches"].groupby(rows["digest"].isna()).mean().min()
    elif len(rows):
        reason = rows["no_model_reason"].iloc[0]
    return inferred(
        arithmetic.finding_name(form.family, form.kind, arithmetic.FRESH_MATCH),
        percent,
        reason,
        where={"form": form.name},
        title=f"{path_title(form)}: fresh cases that the model matches",
        method=f"{CASES:,} cases, bit for bit",
    )


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    findings = [match_finding(samples, form) for form in dot_forms(device)]
    inconclusive = [finding for finding in findings if finding.value is None]
    worst = inferred(
        "tensor.numerics_match_percent",
        None if inconclusive else min(finding.value or 0 for finding in findings),
        f"{inconclusive[0].name} is inconclusive: {inconclusive[0].reason}" if inconclusive else "",
        title="Fresh dot products that the CPU model matches",
        method=f"the worst of {len(findings)} instructions and formats, each on {CASES:,} cases, bit for bit",
        headline=True,
    )
    return [worst, *findings]


def draw(samples: DataFrame, ax: Plot) -> None:
    rows = samples.assign(title=samples["form"].map(lambda name: path_title(dot_form(name))))
    views = [
        rows[rows["digest"].notna()].assign(view="The model,\nall batches", same=rows["matches"]),
        rows[rows["digest"].isna()].assign(view="The model,\nraw cases", same=rows["matches"]),
        *(rows.assign(view=title, same=rows[name]) for name, title in RIVALS.items()),
    ]
    shown = concat([view[["gpu", "title", "view", "same"]] for view in views], ignore_index=True).dropna()
    if len(shown):
        plots.shares(
            ax,
            shown,
            shown["title"].rename(""),
            shown["view"].rename(""),
            shown["same"],
            "% of results equal to the card's",
        )


PROBE = Probe(
    version=1,
    needs=[arch_at_least(75, "mma.sync m16n8k8")],
    axes=axes,
    quick_axes=lambda device: axes(device, raw_cases=100),
    build=build,
    measure=measure,
    uses={"tensor.arithmetic": ["tensor.*"]},
    derive=derive,
    analyze=analyze,
    draw=draw,
    sampling=Sampling(min_samples=2, max_samples=2, warmup_limit_s=0),
    timed_on_device=True,
    headline=True,
)
