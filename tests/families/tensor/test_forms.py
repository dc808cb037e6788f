"""The table of tensor instructions, and what each compiles to."""

import io
import re
from types import SimpleNamespace

import pandas as pd
import pytest

from microbench import MicrobenchError, tensor_forms
from microbench.core.finding import Proof
from microbench.toolchain import nvrtc
from microbench.toolchain.binary import build
from probes.tensor._loop import Loop, mma_code
from tests import command
from tests.conftest import ROOT


@pytest.mark.slow
@pytest.mark.parametrize("arch", [89, 90])
def test_the_stored_table_is_what_the_compiler_gives(arch):
    if nvrtc.version() != (13, 0):
        pytest.skip("the stored table is NVRTC 13.0's")
    stored = tensor_forms.table().query(f"arch == {arch}")
    assert tensor_forms.compile_table([arch]).to_dict("records") == stored.to_dict("records")


def test_the_table_has_every_form_on_every_architecture_and_all_three_marks():
    support = tensor_forms.table().set_index(["form", "arch"])["support"]
    assert len(support) == len(tensor_forms.FORMS) * len(tensor_forms.architectures())
    assert support["mma_e4m3_m16n8k32"][[80, 89, 90]].tolist() == ["unsupported", "native", "emulated"]
    assert support["wgmma_e4m3_m64n256k32"][[89, 90, 100]].tolist() == ["unsupported", "native", "unsupported"]


@pytest.mark.parametrize(("name", "native"), [("mma_bf16_m16n8k16", True), ("mma_e4m3_m16n8k32", False)])
def test_a_contract_tells_native_from_emulated_and_counts_the_work_of_both(name, native):
    loop = Loop(tensor_forms.named(name), warps=1, tiles=2, unroll=2)
    code = mma_code(loop).with_probe_path(ROOT / "probes/tensor/mma.py")
    binary = build(code, 90)
    listing = binary.verify(loop.kernel, code.contracts[loop.kernel])
    assert (listing.proof.outcome, tensor_forms.is_native(listing, loop.form)) == ("passed", native)
    for count in (5, 3) if native else (5,):
        assert binary.verify(loop.kernel, tensor_forms.operations(loop.form, count)).proof.outcome == "failed"


@pytest.mark.parametrize("arch", tensor_forms.architectures())
def test_the_sass_alone_tells_native_from_emulated_on_every_architecture(arch):
    for row in tensor_forms.table().query(f"arch == {arch} and support != 'unsupported'").itertuples():
        lines = [".L_x_0:"]
        for count, mnemonic in re.findall(r"(\d+) (\w*MMA[\w.]*)", row.sass):
            lines += [f"0010  {mnemonic} R4, R8, R12, R4"] * 4 * int(count)
        if "subroutine" in row.sass:
            lines.append("0020  CALL.REL.NOINC `(helper)")
        form = tensor_forms.named(row.form)
        passed, failed = (SimpleNamespace(sass=lines, proof=Proof(outcome, "")) for outcome in ("passed", "failed"))
        assert tensor_forms.is_native(passed, form) == (row.support == "native"), row.form
        assert not tensor_forms.is_native(failed, form)


@pytest.mark.parametrize(("arguments", "valid"), [(("fp64", 8), "Choose from: bf16"), (("bf16", 12), "multiple of 8")])
def test_a_wgmma_that_does_not_exist_is_refused_and_the_valid_ones_are_named(arguments, valid):
    with pytest.raises(MicrobenchError, match=valid):
        tensor_forms.wgmma(*arguments)


def test_the_command_prints_the_table_with_no_gpu():
    printed = pd.read_csv(io.StringIO(command.microbench("forms", "--arch", 90, "--csv").stdout))
    assert printed["form"].tolist() == list(tensor_forms.FORMS)
    assert "QGMMA" in command.microbench("forms").stdout
    refused = command.microbench("forms", "--arch", 61)
    assert (refused.returncode, "Choose from 75, 80" in refused.stderr) == (1, True)
