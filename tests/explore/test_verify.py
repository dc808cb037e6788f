"""How `verify` treats arguments, and what it reports."""

import itertools

import numpy as np
import pytest

from microbench import MicrobenchError
from microbench.explore.verification import verify


@pytest.fixture
def x():
    return np.random.default_rng(0).standard_normal((20, 70)).astype("float32")


def double(x):
    return 2 * x


def double_into(x, out):
    out[...] = 2 * x


def test_a_failure_gives_its_input_worst_element_and_place(x):
    def candidate(x):
        return np.where(np.arange(70) < 64, 2 * x, x)

    result = verify(candidate, double, x)
    assert not result
    assert result.where == "in the last tile (columns 64 to 69)"
    assert candidate(*result.args)[result.worst.index] == result.worst.got
    assert result.worst.expected == 2 * x[result.worst.index]
    assert result.where in repr(result)


def test_an_unwritten_row_is_found_although_the_argument_holds_the_answer(x):
    assert verify(double_into, double_into, (x, 2 * x))
    result = verify(lambda x, out: double_into(x[:-1], out[:-1]), double_into, (x, 2 * x))
    assert (result.fault, result.where) == ("unwritten", "in the last row")


def test_an_accumulator_keeps_its_zeros(x):
    def accumulate(x, out):
        out += x.sum(0)

    assert verify(lambda x, out: np.copyto(out, x.sum(0)), accumulate, (x, np.zeros(70, "float32")))
    assert verify(lambda x, out: np.add(out, 2 * x, out=out), double_into, (x, 0 * x), domain={"out": "keep"})


@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_a_kernel_may_add_into_an_output_that_is_given_as_zeros(x, dtype):
    def add_into(x, out):
        out += 2 * x

    x = (9 * x).astype(dtype)
    result = verify(add_into, double_into, (x, 0 * x))
    assert result
    assert result.notes == ["The kernel adds into argument out, so zero it before each call."]
    assert not verify(add_into, double_into, (x, 0 * x + 1))
    for kernel in (add_into, double_into):
        assert verify(lambda x, out, f=kernel: f(x[:-1], out[:-1]), double_into, (x, 0 * x)).fault == "unwritten"


def test_skipping_the_zeros_of_a_result_is_not_adding(x):
    result = verify(lambda x, out: np.copyto(out, x, where=x > 0), lambda x, out: x.clip(0, out=out), (x, 0 * x))
    assert result.fault == "unwritten"


@pytest.mark.parametrize("returned", [lambda out: out, np.ravel, np.copy])
def test_an_output_argument_may_also_be_returned(x, returned):
    def both(x, out):
        return returned(np.add(x, x, out=out))

    assert verify(both, double_into, (x, 0 * x))
    assert verify(double_into, both, (x, 0 * x))
    assert not verify(lambda x, out: both(1.01 * x, out), double_into, (x, 0 * x))
    assert not verify(lambda x, out: double_into(1.01 * x, out), both, (x, 0 * x))


def test_writing_what_the_reference_returns_gets_a_remedy(x):
    result = verify(double_into, lambda x, out: 2 * x, (x, 0 * x))
    assert result.fault == "changed argument"
    assert "`out[...] = result`" in result.notes[0]


def test_sizes_reach_twice_their_defaults_and_no_further():
    shapes = set()

    def make(rows=8, columns=64):
        shapes.add((rows, columns))
        return np.random.default_rng(0).standard_normal((rows, columns))

    assert verify(double, double, make)
    assert {(15, 16), (2, 127), (16, 128)} <= shapes
    assert np.max(list(shapes), axis=0).tolist() == [16, 128]


def test_the_callers_arrays_are_not_changed(x):
    before = x.copy()
    assert verify(lambda x: np.multiply(x, 2, out=x), double, x).fault == "changed argument"
    assert verify(lambda x: np.multiply(x, 2, out=x), lambda x: np.add(x, x, out=x), x)
    assert (x == before).all()


def test_strides_aliasing_and_surroundings_are_kept(x):
    seen = set()

    def candidate(a, b):
        seen.add((a.strides, np.shares_memory(a, b)))
        return a + b

    def overrun(a):
        np.lib.stride_tricks.as_strided(a, (len(a) + 1,))[-1] = 7
        return 2 * a

    assert verify(candidate, np.add, (x.T[1::2], x.T[1::2]))
    assert seen == {(x.T[1::2].strides, True)}
    assert verify(overrun, double, x[0, :-1]).fault == "out of bounds"


def test_remembered_and_varying_answers_fail(x):
    cache, calls = {}, itertools.count()
    assert verify(lambda x: cache.setdefault(x.ctypes.data, 2 * x), double, x).fault == "remembered"
    assert verify(lambda x: 2 * x + (next(calls) == 2), double, x).fault == "varies"


@pytest.mark.parametrize(
    ("candidate", "fault"),
    [
        (lambda x: 2 * x.T, "shape"),
        (lambda x: None, "shape"),
        (lambda x: 2 * x.astype(float), "dtype"),
        (lambda x: 2 * np.sqrt(x) ** 2, "nan"),
        (lambda x: x[99], "raised"),
    ],
)
def test_the_kind_of_fault_is_named(x, candidate, fault):
    assert verify(candidate, double, x).fault == fault


def test_a_sticky_cuda_error_is_named_and_stays_text(x):
    def candidate(x):
        raise RuntimeError("<b>an illegal memory access was encountered")

    result = verify(candidate, double, x)
    assert result.fault == "cuda error"
    assert "Restart" in repr(result)
    assert "&lt;b&gt;an illegal" in result._repr_html_()


@pytest.mark.parametrize("domain", [(0, 5), "positive", "keep", {"x": (0, None)}, {0: "nonnegative"}])
def test_a_domain_limits_the_values(x, domain):
    assert not verify(lambda x: 2 * abs(x), double, abs(x))
    assert verify(lambda x: 2 * abs(x), double, abs(x), domain=domain)


def test_indices_and_masks_keep_their_structure(x):
    def reference(x, order, mask):
        return np.exp(x[order] / 100 + mask)

    def candidate(x, order, new_mask):
        assert sorted(order) == list(range(20))
        assert (new_mask == mask).all()
        return reference(x, order, new_mask)

    mask = np.where(np.tri(20, 70), 0, -np.inf).astype("float32")
    assert verify(candidate, reference, (x, np.random.default_rng(0).permutation(20), mask))


def test_sizes_that_the_maker_refuses_are_skipped():
    def make(n=64):
        assert n % 2 == 0
        return np.random.default_rng(n).standard_normal(n)

    result = verify(lambda x: 2 * x.reshape(-1, 2).ravel(), double, make)
    assert result
    assert "the given values at n=63" in result.skipped
    assert "the given values at n=6" in result.passed


def test_a_reference_of_one_type_still_gives_an_answer(x):
    def reference(x):
        return np.frombuffer(x.tobytes(), "float32", x.size).reshape(x.shape).sum(1)

    result = verify(lambda x: x.cumsum(1)[:, -1], reference, x)
    assert result
    assert "higher precision" in result.notes[0]
    assert not verify(lambda x: x.astype("float16").sum(1, "float32"), reference, x)


@pytest.mark.parametrize(
    ("reference", "options", "message"),
    [
        (3, {}, "Pass the function"),
        (lambda x: None, {}, "returns no array"),
        (lambda x: x[99], {}, "failed on the given"),
        (lambda x: x * np.nan, {}, "used on no input"),
        (double, {"domain": (2, 1)}, "is no domain"),
        (double, {"domain": {"y": "keep"}}, "names no argument"),
    ],
)
def test_bad_input_gets_a_remedy(x, reference, options, message):
    with pytest.raises(MicrobenchError, match=message):
        verify(double, reference, x, **options)
