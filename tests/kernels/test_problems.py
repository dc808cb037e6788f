"""Faults planted in kernels are found with their thread and line, and sound kernels have none."""

import numpy as np
import pytest

import microbench
from microbench import MicrobenchError


def explain(body, grid=2, block=64, sizes=(128, 128), n=128, **options):
    """Explain a kernel whose body starts on line 2."""
    indices = "int t = threadIdx.x, i = blockIdx.x * blockDim.x + t;"
    source = f"__global__ void k(float* out, const float* in, int n) {{ {indices}\n{body}\n}}"
    arrays = [np.random.default_rng(0).random(size, np.float32) for size in sizes]
    return microbench.explain(source, "k", grid, block, (*arrays, np.int32(n)), gpu="h200", **options)


def found(report):
    return [(problem.kind, problem.line, problem.block[0], problem.thread[0]) for problem in report.problems]


@pytest.mark.parametrize(
    ("body", "expected", "words"),
    [
        ("out[i] = in[i + 1];", ("out of bounds", 2, 1, 63), "byte 512 of argument in, which has 512 bytes"),
        ("out[i - 1] = 1;", ("out of bounds", 2, 0, 0), "writes 4 bytes out of bounds, at byte -4 of argument out"),
        ("atomicAdd(out + i + 1, 1);", ("out of bounds", 2, 1, 63), "updates"),
        (
            "float4 v = *(const float4*)(in + 1); out[i] = v.x + v.y + v.z + v.w;",
            ("misaligned", 2, 0, 0),
            "4 past a multiple of 16",
        ),
        (
            "__shared__ float s[64];\ns[t + 1] = 1; __syncthreads();\nout[i] = s[n / 8];",
            ("out of bounds", 3, 0, 63),
            "256 bytes of shared",
        ),
        ("extern __shared__ float s[];\ns[t] = 1;", ("out of bounds", 3, 0, 0), "dynamic shared memory"),
        (
            "float a[128]; for (int j = 0; j < 128; j++) a[j] = in[j] * i;\nout[i] = a[n];",
            ("out of bounds", 3, 0, 0),
            "local memory",
        ),
        (
            "__shared__ float s[64]; if (t < 40) s[t] = in[i];\n__syncthreads();\nout[i] = s[t];",
            ("unwritten shared memory", 4, 0, 40),
            "byte 160",
        ),
        ("__shared__ float s[64];\ns[t] = in[i];\nout[i] = s[63 - t];", ("race", 3, 0, 63), "__syncthreads"),
    ],
)
def test_a_planted_fault_is_found(body, expected, words):
    report = explain(body)
    assert found(report) == [expected]
    assert words in report.problems[0].text
    assert report.summary["problems"] == 1


def test_a_missing_barrier_at_the_end_of_a_loop_names_both_lines():
    body = """__shared__ float s[64]; float sum = 0;
        for (int j = 0; j < n; j += 64) {
            s[t] = in[j + t];
            __syncthreads();
            sum += s[63 - t];
            %s
        }
        out[i] = sum;"""
    (race,) = explain('\n_Pragma("nounroll")'.join(body.split("\n", 1)) % "").problems
    assert race.kind == "race"
    assert "line 4" in race.text
    assert "line 6" in race.text
    assert not explain(body % "__syncthreads();").problems


@pytest.mark.parametrize(("wait", "kinds"), [("", ["race"]), ('asm volatile("cp.async.wait_all;" ::: "memory");', [])])
def test_an_asynchronous_copy_must_be_waited_for(wait, kinds):
    report = explain(f"""__shared__ float s[64];
        asm volatile("cp.async.ca.shared.global [%0], [%1], 4;"
            :: "r"((int)__cvta_generic_to_shared(s + t)), "l"(in + i) : "memory");
        {wait} __syncthreads();
        out[i] = s[63 - t];""")
    assert [problem.kind for problem in report.problems] == kinds


@pytest.mark.parametrize(
    "body",
    [
        "__shared__ float s; s = in[0]; out[i] = ((volatile float*)&s)[0];",  # every warp writes the same value
        "__shared__ char s[64]; s[t / 32 + t % 32 * 2] = t; __syncthreads(); out[i] = s[t];",  # warps share words
        "__shared__ float s; if (!t) s = 0; __syncthreads(); atomicAdd(&s, in[i]); __syncthreads(); out[i] = s;",
        "__shared__ float s[64]; s[t] = in[i]; __syncwarp(); out[i] = s[t ^ 1];",
        "__shared__ float s[64]; if (t < 9) s[t] = 1; __syncthreads();"
        "float v = ((volatile float*)s)[t]; out[i] = t < 9 ? v : 0;",
        '__shared__ float s[32]; if (t < 32) { s[t] = in[i]; asm volatile("bar.arrive 1, 64;" ::: "memory"); }'
        'else { asm volatile("bar.sync 1, 64;" ::: "memory"); out[i] = s[t - 32]; }',
        "if (i >= n - 30) return; __shared__ float s[64]; s[t] = in[i]; __syncthreads(); out[i] = s[0];",
        'if (!i) printf("%d", n); out[i] = 1;',
    ],
)
def test_a_sound_kernel_has_no_problem(body):
    report = explain(body)
    assert (report.summary["status"], report.problems) == ("explained", [])


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("while (n) {}", "endless loop"),
        ("for (;;) out[i] += 1;", "endless loop"),
        ("while (((volatile float*)in)[0] < 2) {}", "waits for another block"),
        ("float x = 0; for (unsigned j = 1; j != n; j = j * 5 + 2) x += in[j & 127]; out[i] = x;", "may be endless"),
        ('if (t < 32) asm volatile("bar.sync 1, 64;"); else asm volatile("bar.sync 2, 64;");', "never reach"),
    ],
)
def test_a_kernel_that_never_ends_is_an_error_with_its_line(body, words):
    with pytest.raises(MicrobenchError, match=words) as error:
        explain(body, limit=0.05)
    assert "line 2" in str(error.value)


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("if (t) __trap();", "thread 1 of block 0 traps"),
        ("assert(i < 100); out[i] = 1;", "thread 36 of block 1 fails an assertion"),
        ("out[i] = tex1Dfetch<float>(n, i);", "TLD (textures and surfaces) on line 2"),
        ('asm volatile("mov.u32 %0, %%smid;" : "=r"(t)); out[i] = t;', "SR_VIRTUALSMID"),
        ("*(void**)out = malloc(n);", "malloc"),
    ],
)
def test_what_cannot_be_emulated_is_named_and_only_what_is_known_is_given(body, words):
    report = explain(body)
    assert words in report.summary["reason"]
    assert report.summary["registers"] > 0
    assert "instructions" not in report.summary
    assert "instructions" not in report.instructions
    assert not report.advice


def test_an_unknown_instruction_that_never_runs_stops_nothing():
    assert explain("out[i] = n < 0 ? tex1Dfetch<float>(n, i) : 1;").summary["global_store_sectors"] == 16


def test_a_lock_within_a_warp_is_handed_on():
    report = explain(
        "while (atomicCAS((int*)out, __float_as_int(in[0]), 0) != __float_as_int(in[0])) {}\n"
        "out[1 + t] = 1; __threadfence(); atomicExch((int*)out, __float_as_int(in[0]));",
        grid=1,
        block=32,
    )
    assert report.summary["global_store_sectors"] == 32
