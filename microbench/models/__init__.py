"""Predictors that are built from a GPU's findings, and run on the CPU."""

from microbench.core.extrapolation import ExtrapolationWarning as ExtrapolationWarning
from microbench.families.sm_core.timing import SmCore as SmCore
from microbench.families.sm_core.timing import Timing as Timing
from microbench.families.sm_core.timing import sm_core as sm_core
from microbench.families.tensor.gemm_cost import Gemm as Gemm
from microbench.families.tensor.gemm_cost import gemm as gemm
from microbench.families.tensor.tensor_cores import TensorCore as TensorCore
from microbench.families.tensor.tensor_cores import tensor_core as tensor_core
from microbench.families.unified.placement_cost import Placement as Placement
from microbench.families.unified.placement_cost import placement as placement
from microbench.families.unified.workload import Workload as Workload
