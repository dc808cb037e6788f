"""No name that the docs have promised is removed or renamed."""

import pytest

from tests.docs.public_names import KINDS, arguments_of, breaks, is_shown, pinned


@pytest.mark.parametrize("kind", KINDS)
def test_no_public_name_is_removed_or_renamed(kind):
    promised = pinned(kind)
    assert promised
    if broken := list(breaks(promised, dict(KINDS[kind]()))):
        remedy = f"Users' programs rely on these. Keep the old form working, or edit tests/fixtures/public/{kind}.txt."
        pytest.fail("\n".join([*broken, remedy]), pytrace=False)


def test_only_python_names_that_the_docs_show_are_pinned():
    assert [name for name in pinned("python") if not is_shown(name)] == []
    assert not is_shown("microbench.Cuda.source_key")


@pytest.mark.parametrize(
    ("present", "expected"),
    [
        ({"f": arguments_of(lambda a, b=1, more=2, *, c=3, d=4: 0), "g": ""}, []),
        ({"f": arguments_of(lambda a=0, b=1, c=3: 0)}, []),
        ({"renamed": "(a, b=, *, c=)"}, ["f is gone or renamed"]),
        ({"f": arguments_of(lambda a, b=1, *, d=3: 0)}, ["f no longer takes c"]),
        ({"f": arguments_of(lambda a, b, *, c=3, d: 0)}, ["f now requires b", "f now requires d"]),
        ({"f": arguments_of(lambda a, first=0, b=1, *, c=3: 0)}, ["f no longer takes a, b in that order"]),
        ({"f": arguments_of(lambda a, *, b=1, c=3: 0)}, ["f no longer takes a, b in that order"]),
    ],
)
def test_additions_pass_and_each_break_is_named(present, expected):
    assert list(breaks({"f": "(a, b=, *, c=)"}, present)) == expected
