"""Editing the machine code of sm_90 kernels. See docs/cubin-editor.md."""

from microbench.core.control import Control as Control
from microbench.toolchain.cubin.bench import Bench as Bench
from microbench.toolchain.cubin.edited import Edited as Edited
from microbench.toolchain.cubin.editor import Editor as Editor
