"""Tools for studying the SM core: a SASS parser, the cubin editor and the timing model."""

import lazy_loader

# The public submodules load on first use.
__getattr__, __dir__, _ = lazy_loader.attach(__name__, ["assembly", "cubin"])
