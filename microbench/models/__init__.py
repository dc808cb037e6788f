"""Predictors that are built from a GPU's findings, and run on the CPU."""

from microbench.models.gemm_cost import Gemm as Gemm
from microbench.models.gemm_cost import gemm as gemm
from microbench.models.tensor_cores import TensorCore as TensorCore
from microbench.models.tensor_cores import tensor_core as tensor_core
