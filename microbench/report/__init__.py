"""The report on one GPU: its results in Python, its notebooks and its HTML pages."""
