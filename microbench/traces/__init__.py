"""Analyses PyTorch profiler traces, without PyTorch or a GPU. Times are integer nanoseconds until they are shown."""
