"""Records, units, errors and hardware ceilings, which every other package uses."""

import lazy_loader

# The public submodules, which load on first use.
__getattr__, __dir__, _ = lazy_loader.attach(__name__, ["ceilings"])
