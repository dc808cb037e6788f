"""Frozen records, units and errors that every other layer shares."""

from microbench.core import assembly as assembly
