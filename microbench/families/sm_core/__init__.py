"""The SM core: SASS as text, the cubin editor, and the issue model with its parameters."""

import lazy_loader

# The public submodules, which load on first use.
__getattr__, __dir__, _ = lazy_loader.attach(__name__, ["assembly", "cubin"])
