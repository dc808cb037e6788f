"""From samples to figures. Pure functions: no GPU, no files."""

from microbench.analysis import arithmetic as arithmetic
from microbench.analysis import ceilings as ceilings
from microbench.analysis import core_model as core_model
from microbench.analysis import gemm_model as gemm_model
from microbench.analysis import placement_model as placement_model
from microbench.analysis import published_arithmetic as published_arithmetic
