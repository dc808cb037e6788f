"""Figures, tables, numbers and a methods paragraph for a paper, from the runs that a manifest pins."""
