"""Several GPUs or runs side by side: ratios, verdicts, published values, charts and the page."""
