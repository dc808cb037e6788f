"""What each form becomes on each architecture. `compile_table` asks the compiler; support.csv holds its answers."""

import csv
import functools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from pandas import DataFrame

from microbench.core.errors import MicrobenchError
from microbench.families.tensor.tensor_forms.forms import FORMS, Form
from microbench.families.tensor.tensor_forms.lowering import EMULATED, UNSUPPORTED, Lowering
from microbench.families.tensor.tensor_forms.source import definition
from microbench.toolchain import sass
from microbench.toolchain.binary import build, build_ahead
from microbench.toolchain.source import Code, Cuda

COLUMNS = ("form", "arch", "support", "sass", "ptx")
_REFUSED = re.compile(r"requires \.target|not supported on \.target")


@functools.cache
def _rows() -> list[dict[str, str]]:
    with Path(__file__).with_name("support.csv").open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def table() -> DataFrame:
    """One row for each form and architecture, as NVRTC 13.0 compiles it. Needs no GPU and no compiler."""
    return DataFrame(_rows()).astype({"arch": int})


def overview(arch: int) -> DataFrame:
    """One row a form: its support on every architecture, and its machine code on `arch`, if that is listed."""
    rows = table()
    support = rows.pivot(index="form", columns="arch", values="support").add_prefix("sm_").replace(UNSUPPORTED, "-")
    code = rows[rows["arch"] == arch].set_index("form")["sass"].rename(f"SASS on sm_{arch}")
    joined = (support.join(code) if len(code) else support).loc[list(FORMS)]
    titled = joined.rename(index=lambda name: FORMS[name].title)
    return titled.rename_axis(index="Form", columns="A dash is unsupported").reset_index()


def architectures() -> list[int]:
    return sorted({int(row["arch"]) for row in _rows()})


@functools.cache
def supported(arch: int) -> dict[str, str]:
    """Each form that compiles, and whether it is native or emulated. An unlisted chip counts as the next older."""
    nearest = max((known for known in architectures() if known <= arch), default=None)
    return {
        row["form"]: row["support"]
        for row in _rows()
        if int(row["arch"]) == nearest and row["support"] != UNSUPPORTED
        if arch == nearest or FORMS[row["form"]].threads == 32  # wgmma belongs to one chip
    }


@functools.cache
def emulated_on(form: Form) -> list[int]:
    return [arch for arch in architectures() if supported(arch).get(form.name) == EMULATED]


def compile_table(archs: Sequence[int]) -> DataFrame:
    """The same table from the installed compiler and disassembler."""
    return DataFrame([row for arch in archs for row in _compiled_rows(arch)], columns=COLUMNS)


def _compiled_rows(arch: int) -> Iterator[tuple[str, int, str, str, str]]:
    codes = {form: _one_operation(form) for form in FORMS.values()}
    build_ahead(codes.values(), arch)
    for form, code in codes.items():
        try:
            found = Lowering.of(sass.disassemble(build(code, arch).cubin)["once"])
        except MicrobenchError as error:
            if not _REFUSED.search(str(error)):
                raise
            yield form.name, arch, UNSUPPORTED, "", form.ptx
        else:
            yield form.name, arch, found.support(form), str(found), form.ptx


def _one_operation(form: Form) -> Code:
    code = Cuda(Path(__file__).with_name("once.cu"), FORM=form.name, WARPGROUP=form.threads == 128)
    return code.with_header("form.cuh", definition(form))
