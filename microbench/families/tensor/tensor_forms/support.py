"""What each form compiles to on each architecture. `compile_table` runs the compiler; support.csv stores its output."""

import functools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from pandas import DataFrame, read_csv

from microbench.core.errors import MicrobenchError
from microbench.families.tensor.tensor_forms.forms import FORMS, Form
from microbench.families.tensor.tensor_forms.lowering import UNSUPPORTED, Lowering
from microbench.families.tensor.tensor_forms.source import definition
from microbench.toolchain import sass
from microbench.toolchain.binary import build, build_ahead
from microbench.toolchain.source import Code, Cuda

_UNSUPPORTED_TARGET = re.compile(r"requires \.target|not supported on \.target")


def table() -> DataFrame:
    """Return what NVRTC 13.0 compiles each form to on each architecture. This needs no GPU and no compiler.

    Returns:
        A table with the columns form, arch, support ("native", "emulated" or "unsupported"), sass and ptx.

    Example:
        >>> emulated = microbench.tensor_forms.table().query("arch == 90 and support == 'emulated'")
    """
    return read_csv(Path(__file__).with_name("support.csv"), keep_default_na=False)


def overview(arch: int) -> DataFrame:
    """Return one row per form, with its support on every architecture and its SASS on one of them.

    Args:
        arch: The architecture whose SASS is shown, such as 90. If it is not listed, that column is left out.

    Example:
        >>> hopper = microbench.tensor_forms.overview(90)
    """
    rows = table()
    support = rows.pivot(index="form", columns="arch", values="support").add_prefix("sm_").replace(UNSUPPORTED, "-")
    code = rows[rows["arch"] == arch].set_index("form")["sass"].rename(f"SASS on sm_{arch}")
    joined = (support.join(code) if len(code) else support).loc[list(FORMS)]
    titled = joined.rename(index=lambda name: FORMS[name].title)
    return titled.rename_axis(index="Form", columns="A dash means unsupported").reset_index()


@functools.cache
def architectures() -> list[int]:
    """Return the architectures in the stored table, such as 90 for sm_90, oldest first.

    Example:
        >>> 90 in tensor_forms.architectures()
        True
    """
    return sorted(set(table()["arch"]))


@functools.cache
def supported(arch: int) -> dict[str, str]:
    """Return "native" or "emulated" for the name of each form that compiles for an architecture.

    Args:
        arch: The architecture. If it is not listed, the next older one is used, without its `wgmma` forms.

    Example:
        >>> microbench.tensor_forms.supported(90)["mma_e4m3_m16n8k32"]
        'emulated'
    """
    nearest = max((listed for listed in architectures() if listed <= arch), default=None)
    rows = table()
    rows = rows[(rows["arch"] == nearest) & (rows["support"] != UNSUPPORTED)]
    return {row.form: row.support for row in rows.itertuples() if arch == nearest or not FORMS[row.form].is_wgmma}


def compile_table(archs: Sequence[int]) -> DataFrame:
    """Return the same table as `table`, but from the installed compiler and disassembler.

    Args:
        archs: The architectures to compile every form for.

    Example:
        rows = microbench.tensor_forms.compile_table([121])
    """
    rows = [row for arch in archs for row in _compiled_rows(arch)]
    return DataFrame(rows, columns=["form", "arch", "support", "sass", "ptx"])


def _compiled_rows(arch: int) -> Iterator[tuple[str, int, str, str, str]]:
    codes = {form: _one_operation(form) for form in FORMS.values()}
    build_ahead(codes.values(), arch)
    for form, code in codes.items():
        try:
            lowering = Lowering.of(sass.disassemble(build(code, arch).cubin)["once"])
        except MicrobenchError as error:
            if not _UNSUPPORTED_TARGET.search(str(error)):
                raise
            yield form.name, arch, UNSUPPORTED, "", form.ptx
        else:
            yield form.name, arch, lowering.support(form), str(lowering), form.ptx


def _one_operation(form: Form) -> Code:
    code = Cuda(Path(__file__).with_name("once.cu"), FORM=form.name, WARPGROUP=form.is_wgmma)
    return code.with_header("form.cuh", definition(form))
