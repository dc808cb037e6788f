"""Unified memory: the cost model that ranks the ways to place a workload's data.

`placement_model` holds the model's equations, and `placement_api` builds the model from a recording for users.
"""
