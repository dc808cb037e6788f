"""PyTorch profiler traces, read with neither PyTorch nor a GPU. Times are whole nanoseconds until they are shown."""
