"""Edit the machine code of sm_90 kernels. See docs/cubin-editor.md."""

from microbench.families.sm_core.cubin.bench import Bench as Bench
from microbench.families.sm_core.cubin.edited import Edited as Edited
from microbench.families.sm_core.cubin.editor import Editor as Editor
from microbench.toolchain.control_bits import Control as Control
