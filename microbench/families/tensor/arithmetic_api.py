"""`microbench.models.tensor_core`, which builds the arithmetic model from a recording or from published parameters."""

from collections.abc import Collection, Mapping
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
from microbench.families.tensor.arithmetic import CRAFTED_MATCH, DTYPES, FRESH_MATCH, PATHS, Arithmetic, finding_name
from microbench.families.tensor.formats import format_choice
from microbench.families.tensor.published_arithmetic import PUBLISHED, SOURCE, published_paths


@dataclass(frozen=True)
class TensorCore:
    """A bit-exact model of a tensor core's dot product, as returned by `tensor_core`.

    Attributes:
        gpu: The GPU's label.
        dtype: The operand format.
        path: The instruction that is modelled.
        published: Whether the parameters come from a paper instead of a measurement by microbench.
        source: The recording or the paper that the parameters come from.
        parameters: The block size, alignment bits, rounding modes and other parameters.

    Example:
        >>> microbench.models.tensor_core("a100", "fp16").dot([[1.0, 2.0]], [[3.0, 4.0]], [0.5]).tolist()
        [11.5]
    """

    gpu: str
    dtype: str
    path: str
    published: bool
    source: str
    parameters: Arithmetic

    def dot(self, a: ArrayLike, b: ArrayLike, c: ArrayLike) -> NDArray[np.float32]:
        """Return `a[i] . b[i] + c[i]` for each row, with the same FP32 bits as the tensor core gives.

        Args:
            a: Values, not raw bits, of shape (n, k). They are rounded to the format, and TF32 is truncated.
            b: The same for the second operand.
            c: The initial FP32 accumulators, of shape (n,).
        """
        return self.parameters.dot(a, b, c)


def tensor_core(gpu: str, dtype: str, path: str | None = None, *, store: str | Path | None = None) -> TensorCore:
    """Return the bit-exact arithmetic model of a recorded GPU or of a published architecture.

    Args:
        gpu: A recorded GPU, or a name that contains "v100", "a100", "ada", "hopper" or "b200".
        dtype: The operand format: "fp16", "bf16", "tf32", "e4m3" or "e5m2". The accumulator is FP32.
        path: The instruction: "wgmma", "mma.sync", "wmma" or "tcgen05". The default is the newest native one.
        store: The results folder. The default is `reports` in the working directory, or else the shipped one.

    Raises:
        MicrobenchError: If there is no such model, or if it does not match the recording bit for bit.

    Example:
        >>> microbench.models.tensor_core("hopper", "e4m3").path
        'wgmma'
    """
    recorded = stores(store)
    known = sorted({*recorded, *PUBLISHED})
    card, names_a_run, _ = str(gpu).partition("@")
    label = parse_label(card, known)
    is_recorded = label in recorded or bool(names_a_run)
    # All products of a chip share its arithmetic, and the driver's name contains the chip's, as in a100-sxm4-80gb.
    architecture = None if names_a_run else next((word for word in label.split("-") if word in PUBLISHED), None)
    if not is_recorded and not architecture:
        # No similar name is suggested, because v100 is one letter from h100 and has different arithmetic.
        raise MicrobenchError(
            f"{gpu!r} is neither recorded nor published. Choose from: {', '.join(known)}. "
            "Or name the results folder with store=. An H100 or H200 has the published arithmetic of hopper."
        )
    dtype = format_choice("dtype", dtype, DTYPES)
    if is_recorded and (measured := _measured_model(recorded_gpu(gpu, store), label, dtype, path)):
        return measured
    if not architecture:
        raise MicrobenchError(f"The arithmetic of {label} is not recorded. Measure it: microbench run tensor.")
    models = {name: published_paths(architecture, name) for name in DTYPES}
    path = _choose_path(label, dtype, path, models)
    return TensorCore(label, dtype, path, True, f"published: {SOURCE}", models[dtype][path])


def _measured_model(recording: Recording, label: str, dtype: str, path: str | None) -> TensorCore | None:
    findings: dict[str, Finding] = {}
    for analyzed in recording.analyzed.values():  # this avoids analysing the rest of the family, which is slow
        if analyzed.probe_file.family == "tensor" and analyzed.may_have_finding((CRAFTED_MATCH, FRESH_MATCH)):
            findings |= {finding.name: finding for finding in analyzed.findings}
    families = {
        name: {PATHS[family]: family for family in PATHS if finding_name(family, name, "block") in findings}
        for name in DTYPES
    }
    if not any(families.values()):
        return None
    path = _choose_path(label, dtype, path, families)
    family = families[dtype][path]
    parameters = Arithmetic.from_findings(findings, family, dtype)
    crafted = Finding.required(findings, finding_name(family, dtype, CRAFTED_MATCH))
    fresh = findings.get(finding_name(family, dtype, FRESH_MATCH))
    for match in (crafted, fresh):
        if match and match.value is not None and match.value < 100:
            raise MicrobenchError(f"The model does not describe {label} exactly: {match.name} is {match.value:g}.")
    source = source_of(recording, crafted, [fresh.probe] if fresh else [])
    validation = "matched on fresh cases" if fresh and fresh.value else "not checked on fresh cases"
    return TensorCore(label, dtype, path, False, f"{source}; {validation}", parameters)


def _choose_path(gpu: str, dtype: str, path: str | None, paths_by_dtype: Mapping[str, Collection[str]]) -> str:
    paths = list(paths_by_dtype[dtype])
    if not paths:
        modelled = ", ".join(name for name in paths_by_dtype if paths_by_dtype[name])
        raise MicrobenchError(f"There is no model of {dtype} on {gpu}. Choose from: {modelled}.")
    name = paths[0] if path is None else PATHS.get(str(path).lower(), path)
    return choice(f"path for {dtype} on {gpu}:", name, paths)
