"""A tensor core's arithmetic, from a card's findings or from published parameters."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray

from microbench.catalog.recorded import recorded_gpu, source_of, stores
from microbench.catalog.recording import Recording
from microbench.core.choices import choice
from microbench.core.errors import MicrobenchError
from microbench.core.finding import Finding
from microbench.core.labels import parse_label
from microbench.families.tensor import published_arithmetic
from microbench.families.tensor.arithmetic import CRAFTED_MATCH, DTYPES, FRESH_MATCH, PATHS, Arithmetic, finding_name
from microbench.families.tensor.formats import format_choice


@dataclass(frozen=True)
class TensorCore:
    gpu: str
    dtype: str
    path: str
    published: bool  # the parameters are other people's, and were not measured by microbench
    source: str
    parameters: Arithmetic

    def dot(self, a: ArrayLike, b: ArrayLike, c: ArrayLike) -> NDArray[np.float32]:
        """`a[i] . b[i] + c[i]` as the tensor core gives it, for a and b of shape (n, k) and c of shape (n,)."""
        return self.parameters.dot(a, b, c)


def tensor_core(gpu: str, dtype: str, path: str | None = None, *, store: str | Path | None = None) -> TensorCore:
    """The model of a recorded GPU, or of a published architecture. `path` is the instruction, by default the native."""
    recorded, architectures = stores(store), published_arithmetic.PUBLISHED
    card, names_a_run, _ = str(gpu).partition("@")
    label = parse_label(card, known := sorted({*recorded, *architectures}))
    # Every product of a chip adds alike, and the driver's names hold the chip's: a100-sxm4-80gb.
    published = None if names_a_run else next((word for word in label.split("-") if word in architectures), None)
    if label not in recorded and not published and not names_a_run:
        # No nearest name is offered: v100 is one letter from h100, and adds differently.
        raise MicrobenchError(
            f"{gpu!r} is neither recorded nor published. Choose from: {', '.join(known)}. "
            "Or name the results folder with store=. An H100 or H200 has the published arithmetic of hopper."
        )
    dtype = format_choice("dtype", dtype, DTYPES)
    recording = recorded_gpu(gpu, store) if label in recorded or names_a_run else None
    findings = _arithmetic_findings(recording) if recording else {}
    measured = {
        each: [name for family, name in PATHS.items() if finding_name(family, each, "block") in findings]
        for each in DTYPES
    }
    if published and not any(measured.values()):
        paths = {each: published_arithmetic.published_paths(published, each) for each in DTYPES}
        path = _chosen(label, dtype, path, {each: list(known) for each, known in paths.items()})
        return TensorCore(label, dtype, path, True, f"published: {published_arithmetic.SOURCE}", paths[dtype][path])
    if recording is None or not any(measured.values()):
        raise MicrobenchError(f"The arithmetic of {label} is not recorded. Measure it: microbench run tensor.")

    path = _chosen(label, dtype, path, measured)
    family = next(family for family, name in PATHS.items() if name == path)
    parameters = Arithmetic.from_findings(findings, family, dtype)
    crafted = Finding.required(findings, finding_name(family, dtype, CRAFTED_MATCH))
    fresh = findings.get(finding_name(family, dtype, FRESH_MATCH))
    for match in (crafted, fresh):
        if match and match.value is not None and match.value < 100:
            raise MicrobenchError(f"The model does not describe {label} exactly: {match.name} is {match.value:g}.")
    checked = "matched on fresh cases" if fresh and fresh.value else "not checked on fresh cases"
    return TensorCore(
        label,
        dtype,
        path,
        False,
        f"{source_of(recording, crafted, [fresh.probe] if fresh else [])}; {checked}",
        parameters,
    )


def _arithmetic_findings(recording: Recording) -> dict[str, Finding]:
    """Without analysing the rest of the family."""
    family = (reading for reading in recording.analyzed.values() if reading.probe_file.family == "tensor")
    needed = (reading for reading in family if reading.may_give((CRAFTED_MATCH, FRESH_MATCH)))
    return {finding.name: finding for reading in needed for finding in reading.findings}


def _chosen(gpu: str, dtype: str, path: str | None, paths: dict[str, list[str]]) -> str:
    if not paths[dtype]:
        valid = ", ".join(each for each, known in paths.items() if known)
        raise MicrobenchError(f"There is no model of {dtype} on {gpu}. Choose from: {valid}.")
    name = paths[dtype][0] if path is None else PATHS.get(str(path).lower(), path)
    return choice(f"path for {dtype} on {gpu}:", name, paths[dtype])
