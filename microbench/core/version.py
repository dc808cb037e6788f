"""The version of microbench, which is stored with every result."""

__version__ = "0.1.0"
