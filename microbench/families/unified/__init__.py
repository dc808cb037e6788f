"""Unified memory: the cost model that ranks the ways to place a workload's data."""
