"""Tests that `sass` takes files, whole programs, cubins and kernel objects, and compares two kernels."""

import os
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest

import microbench
from microbench import MicrobenchError
from microbench.toolchain import nvcc, nvrtc
from tests.conftest import ROOT
from tests.tiers import first_then_slow

PASTED = ROOT / "tests/fixtures/pasted"
SCALE = "__global__ void scale(float* x) {\n  x[threadIdx.x] *= 3;\n}\n"
TEMPLATE = "template <class T, unsigned N> __global__ void __launch_bounds__(64) scale(T* x) { *x *= N; }\n"
MAIN = "int main() { cudaDeviceSynchronize(); }\n"
STAGED = """__global__ void staged(int* x) {
  __shared__ int room[64];
  int local[50];
  for (int i = 0; i < 50; ++i) local[i] = x[i];
  room[*x] = local[x[1]];
  __syncthreads();
  *x = room[3];
}"""


def compiled(source, target="sm_80", name="made.cu"):
    return nvrtc.compile_text(name, source, target, ["--generate-line-info"], ())


def cubin_of(*arguments):
    return bytes.fromhex(compiled(*arguments)["cubin"])


def names(listing):
    return sorted(kernel.name for kernel in listing.kernels)


@pytest.fixture(autouse=True)
def _no_toolkit(monkeypatch):
    """Hide any nvcc but the wheel's, where there is one."""
    if nvcc._in_wheel():
        which = shutil.which
        monkeypatch.setattr(shutil, "which", lambda name: None if name == "nvcc" else which(name))
        for variable in ("CUDA_HOME", "CUDA_PATH"):
            monkeypatch.delenv(variable, raising=False)


@pytest.mark.parametrize(
    ("case", "name", "compiler"),
    first_then_slow(
        [
            ("uint", "bump(unsigned int*)", "NVRTC"),
            ("math_names", "radius(float*)", "NVRTC"),
            ("with_main", "twice(float*)", "nvcc"),
            ("unused_host_headers", "twice(float*)", "nvcc"),
            ("cub", "sum(float*)", "nvcc"),
        ],
        3,
    ),
)
def test_a_pasted_file_gives_its_one_kernel_with_source_lines(case, name, compiler):
    listing = microbench.sass(str(PASTED / f"sass_{case}.cu"), 90)
    assert names(listing) == [name]
    assert listing.compiled[0].compiler.startswith(compiler)
    assert any("x[" in block.source and not block.file for block in listing.kernels[0].blocks)


@pytest.mark.parametrize("host_code", first_then_slow(["", MAIN], 1))
def test_headers_are_found_from_the_file_and_an_edit_to_one_is_seen(host_code, tmp_path):
    folder = tmp_path / "a $HOME `b`"
    folder.mkdir()
    (folder / "my $file.cu").write_bytes(b'// caf\xe9\r\n#include "../kernel.cuh"\r\n' + host_code.encode())
    for operator, opcode in (("*=", "FMUL"), ("+=", "FADD")):
        (tmp_path / "kernel.cuh").write_text(SCALE.replace("*=", operator))
        (kernel,) = microbench.sass(folder / "my $file.cu", 90).kernels
        (block,) = (block for block in kernel.blocks if any(one.opcode == opcode for one in block.code))
        assert block.heading == f"kernel.cuh:2: x[threadIdx.x] {operator} 3;"


@pytest.mark.parametrize("host_code", first_then_slow(["", MAIN], 1))
def test_naming_instances_compiles_a_template(host_code):
    listing = microbench.sass(TEMPLATE + host_code, 90, kernel=["scale<float, 3>", "scale<double,3>"])
    assert names(listing) == ["scale<double, 3u>(double*)", "scale<float, 3u>(float*)"]
    assert [kernel.blocks[0].line for kernel in listing.kernels] == [1, 1]
    assert listing["scale<double, 3>"].kernels[0].opcodes["DMUL"] == 1
    with pytest.raises(MicrobenchError, match="No kernel is named"):
        listing["scale<int, 3>"]


def test_a_template_that_is_never_instantiated_is_pointed_out():
    with pytest.raises(MicrobenchError, match='kernel="scale<'):
        microbench.sass(TEMPLATE, 90)
    assert "`scale` is never instantiated" in repr(microbench.sass(TEMPLATE + "__global__ void other() {}", 90))


@pytest.mark.slow
def test_an_older_program_compiles_with_notes():
    source = "extern __device__ float far(float);\n__global__ void k(float* x) { *x = far(*x); }\n"
    source += "int main() { cudaDeviceProp p; cudaThreadSynchronize(); return p.clockRate; }"
    listing = microbench.sass(source, 90, flags="-O2 -std=c++14 -lcublas")
    assert listing.kernels[0].opcodes["CALL"] == 1
    assert "relocatable" in repr(listing)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("missing/kernel.cu", "There is no file missing/kernel.cu"),
        ("my kernels/scale.cu", "There is no file"),
        (Path(), "There is no file"),
        (SCALE.encode(), "not a cubin"),
        (len, "has no GPU code"),
    ],
)
def test_what_is_not_source_is_not_compiled(source, message):
    with pytest.raises(MicrobenchError, match=message):
        microbench.sass(source, 90)


def test_text_may_start_with_a_byte_order_mark():
    (kernel,) = microbench.sass("\ufeff" + SCALE.replace("\n", "\r\n"), 90).kernels
    assert "2: x[threadIdx.x] *= 3;" in [block.heading for block in kernel.blocks]


def test_a_pytorch_extension_gets_a_remedy_that_fits_it():
    with pytest.raises(MicrobenchError, match=r"torch/extension.h.*PyTorch extension.*only the kernels"):
        microbench.sass(f"#include <torch/extension.h>\n{SCALE}", 90)


def test_a_gencode_option_for_another_target_points_to_arch():
    with pytest.raises(MicrobenchError, match=r"Leave out -gencode.*`arch`"):
        microbench.sass(SCALE, 90, flags="-gencode arch=compute_80,code=sm_80")


@pytest.mark.slow
def test_the_users_kernel_comes_before_thrusts():
    program = f"#include <thrust/device_vector.h>\n{SCALE}int main() {{ thrust::device_vector<float> x(4); }}"
    first, *others = microbench.sass(program, 90).kernels
    assert first.name == "scale(float*)"
    assert others


def test_a_missing_header_is_one_line():
    with pytest.raises(MicrobenchError, match=r"^cell.cu needs the header common/util.h, .*-Iinclude\"\.$"):
        microbench.sass('#include "common/util.h"\n' + SCALE, 90)


@pytest.mark.slow
def test_a_long_error_is_cut_and_starts_with_the_real_mistake():
    source = MAIN + "__global__ void k() {\n" + "".join(f"oops{index};\n" for index in range(80)) + "}"
    with pytest.raises(MicrobenchError) as raised:
        microbench.sass(source, 90)
    lines = str(raised.value).splitlines()
    assert 'cell.cu(3): error: identifier "oops0"' in lines[1]
    assert len(lines) == 14
    assert lines[-1].endswith("more lines.")


def test_a_whole_program_names_the_tool_that_it_lacks(monkeypatch):
    nvcc_path = nvcc.find()
    monkeypatch.setattr(shutil, "which", lambda name: nvcc_path if name == "nvcc" else None)
    with pytest.raises(MicrobenchError, match=r"need g\+\+, which is not on the PATH"):
        microbench.sass(SCALE + MAIN, 90)
    monkeypatch.setattr(os, "access", lambda *_: False)
    monkeypatch.setattr(nvrtc, "version", lambda: (12, 8))
    with pytest.raises(MicrobenchError, match="CUDA 12's wheels have none"):
        nvcc.find()


def test_an_option_is_never_given_to_a_shell():
    with pytest.raises(MicrobenchError, match="to a shell"):
        microbench.sass(SCALE + MAIN, 90, flags=["-DPRICE=$5"])


@pytest.mark.parametrize("arch", first_then_slow([90, 80, 120], 1))
def test_a_cubin_is_shown_for_its_target_with_the_resources_that_the_compiler_reported(arch):
    cubin = cubin_of(STAGED, nvrtc.target_for(arch))
    listing, reported = microbench.sass(cubin), microbench.sass(STAGED, arch).kernels[0].resources
    assert listing.compiled[0].target == nvrtc.target_for(arch)
    assert listing.kernels[0].resources == {name: count for name, count in reported.items() if "spill" not in name}
    assert reported["bytes of shared memory"] == 256
    for options, message in (({"arch": 75}, "Leave out `arch`"), ({"flags": "-DA"}, "Leave out `flags`")):
        with pytest.raises(MicrobenchError, match=message):
            microbench.sass(cubin, **options)


def test_a_cubin_file_quotes_its_source_unless_that_was_edited_since(tmp_path):
    source, cubin = tmp_path / "scale.cu", tmp_path / "scale.cubin"
    source.write_text(SCALE)
    cubin.write_bytes(cubin_of(SCALE, "sm_80", str(source)))
    assert "// scale.cu:2: x[threadIdx.x] *= 3;" in repr(microbench.sass(cubin))
    os.utime(cubin, (0, 0))
    assert "// scale.cu:2\n" in repr(microbench.sass(cubin))


def test_a_ptx_module_is_assembled(tmp_path):
    ptx = compiled(SCALE)["ptx"]
    (tmp_path / "scale.ptx").write_text(ptx)
    listing = microbench.sass(tmp_path / "scale.ptx", 90)
    assert (names(listing), listing.kernels[0].opcodes["FMUL"]) == (["scale(float*)"], 1)
    with pytest.raises(MicrobenchError, match=r"(?s)does not compile.*mull"):
        microbench.sass(ptx.replace("mul.f32", "mull.f32"), 90)


@pytest.mark.slow
def test_a_cupy_kernel_is_compiled_as_cupy_compiles_it():
    cupy = pytest.importorskip("cupy")
    code = (
        '#include <cupy/complex.cuh>\nfloat times(float x) { return x * N; }\n__global__ void other() {}\nextern "C" '
    )
    code += "__global__ void scale(float* x) { *x = times(*x); }"
    listing = microbench.sass(cupy.RawKernel(code, "scale", ("-DN=3",)), 90)
    assert names(listing) == ["scale"]
    assert "FMUL.FTZ" in repr(listing)
    module = cupy.RawModule(code=TEMPLATE, name_expressions=["scale<int, 5>"])
    assert names(microbench.sass(module, 90)) == ["scale<int, 5u>(int*)"]
    with pytest.raises(MicrobenchError, match="Call it once"):
        microbench.sass(cupy.ElementwiseKernel("T x", "T y", "y = x", "copy"))


def test_each_overload_of_a_numba_kernel_is_shown():
    def overload(type_name):
        cubin = SimpleNamespace(code=cubin_of(f"__global__ void f({type_name}* x) {{ *x *= 3; }}"))
        return SimpleNamespace(library=SimpleNamespace(get_cubin=lambda: cubin), entry_name=f"_Z1fP{type_name[0]}")

    dispatcher = SimpleNamespace(__name__="f", inspect_sass=None, overloads={})
    with pytest.raises(MicrobenchError, match="Numba compiles it on its first call"):
        microbench.sass(dispatcher)
    dispatcher.overloads = {name: overload(name) for name in ("float", "double")}
    assert names(microbench.sass(SimpleNamespace(dispatcher=dispatcher))) == ["f(double*)", "f(float*)"]


def test_a_triton_function_shows_each_build_and_an_autotuner_its_choice():
    function = SimpleNamespace(__name__="scale", arg_names=["x", "BLOCK"], device_caches={})
    with pytest.raises(MicrobenchError, match="Triton compiles it on its first call"):
        microbench.sass(function)
    builds = {
        block: SimpleNamespace(
            asm={"cubin": cubin_of(f'extern "C" __global__ void scale(float* x) {{ *x *= {block}; }}')},
            metadata=SimpleNamespace(num_warps=4, num_stages=3, shared=4 * block),
            src=SimpleNamespace(fn=function, constants={(1,): block}, signature={"x": "*fp32", "BLOCK": "constexpr"}),
        )
        for block in (64, 640)
    }
    function.device_caches = {0: (builds, {}, None, None, None)}
    assert microbench.sass(function).diff().resources == {"bytes of dynamic shared memory": (256, 2560)}
    best = SimpleNamespace(kwargs={"BLOCK": 64}, num_warps=4, num_stages=3)
    tuner = SimpleNamespace(fn=function, arg_names=function.arg_names, best_config=best)
    assert names(microbench.sass(tuner)) == ["scale [*fp32, BLOCK=64, num_warps=4, num_stages=3]"]


def test_a_diff_shows_the_one_added_instruction_and_not_the_moved_addresses():
    source = "__global__ void k(float* x) {\n  float y = x[0] / x[1];\n  x[2] = y;  // <b>\n}"
    before = microbench.sass(source, 90)
    diff = before.diff(source.replace("= y;", "= y + 1;"))
    assert diff.opcodes["FADD"] == (0, 1)
    assert [row.text for row in diff.rows if row.mark in "+-" and "MOV" not in row.text] == ["FADD R, R, 1"]
    assert diff.resources["instructions"][1] > diff.resources["instructions"][0]
    assert "FADD: 0 -> 1 (+1)" in repr(diff)
    assert "// &lt;b&gt;" in diff._repr_html_()
    assert "instructions are the same" in repr(before.diff(before))
    with pytest.raises(MicrobenchError, match="two kernels, and got 1"):
        before.diff()
