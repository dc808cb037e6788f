"""The library's part of a user's kernel keeps the source hash that the first release gave it.

Results in format 5 identify their source only by a hash that includes comments. Any edit to the library's headers,
even to a comment, would make every such result of a user's own probe stale.
"""

import pytest

from microbench import Cuda, cubin, tensor_forms

HEADERS = ("block", "cluster", "microbench", "sums", "tensor", "tma")
RELEASED = {
    "headers": "ce339092829462a29d01b3adacbc2b28c6f5807688e2dda71bccc4e6f33ffa43",
    "sequence": "599dd67ff01fe6cad1cba93e53a09d2c2db39fead77a5c317ecfe9610b79e0f9",
}


def codes(folder):
    source = folder / "mine.cu"
    source.write_text("".join(f'#include "{name}.cuh"\n' for name in HEADERS) + '#include "form.cuh"\n')
    form = tensor_forms.definition(tensor_forms.wgmma("bf16", 64))
    return {"headers": Cuda(source).with_header("form.cuh", form), "sequence": cubin.Bench(["FADD R16, R17, R18"])}


@pytest.mark.parametrize("name", RELEASED)
def test_a_users_source_hash_is_what_the_first_release_stored(tmp_path, name):
    assert codes(tmp_path)[name].source_hash() == RELEASED[name]
