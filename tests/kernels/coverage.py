"""`python -m tests.kernels.coverage CUBIN...` prints the share of kernels whose instructions are all emulated.

`cuobjdump -xelf sm_90 LIBRARY.so` extracts a library's cubins. The count is strict: an instruction that never runs,
which would not stop `explain`, still makes its kernel count as not covered.
"""

import functools
import re
import subprocess
import sys
from collections import Counter

from microbench.kernels.program import decode_one
from microbench.toolchain.sass import find_nvdisasm

_INSTRUCTION = re.compile(r"^\s*/\*[0-9a-f]{4,}\*/\s+(?:@\S+\s+)?(.+?)\s*;", re.MULTILINE)
_REGISTER_OR_NUMBER = re.compile(r"(\bU?[RP]|\b0x|\.L_x_)[0-9a-f]+\b")


@functools.cache
def unknown_part(form):
    return decode_one(form, 0, 0)[2]


def unknown_by_kernel(path):
    listing = subprocess.run([find_nvdisasm(), "-c", "-ndf", path], capture_output=True, text=True).stdout
    for section in listing.split("\t.section\t.text.")[1:]:
        if "STO_CUDA_ENTRY" in section:
            forms = set(_REGISTER_OR_NUMBER.sub(r"\g<1>0", "\n".join(set(_INSTRUCTION.findall(section)))).splitlines())
            yield set(map(unknown_part, forms)) - {""}


if __name__ == "__main__":
    kernels = [unknown for path in sys.argv[1:] for unknown in unknown_by_kernel(path)]
    covered = sum(not unknown for unknown in kernels)
    hopper_only = sum(any("(" in part for part in unknown) for unknown in kernels)
    print(f"{covered} of {len(kernels)} kernels ({covered / len(kernels):.1%}); {hopper_only} use a named feature")
    others = Counter(part for unknown in kernels if not any("(" in part for part in unknown) for part in unknown)
    print(*(f"{count:6} {part}" for part, count in others.most_common(25)), sep="\n")
