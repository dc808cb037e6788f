"""Whether a kernel computes what its reference does."""

from microbench.explore.verification.check import verify
from microbench.explore.verification.result import Verification

__all__ = ["Verification", "verify"]
