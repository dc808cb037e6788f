"""The set that is used in developing `verify`, so its results overstate what `verify` finds in new kernels."""
