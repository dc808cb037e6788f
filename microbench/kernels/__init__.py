"""Explains a kernel with no hardware counters: captures its launch, emulates sampled blocks, and counts."""
