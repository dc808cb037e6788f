"""`python -m tests.on_card.seeded_faults [SET | KIND]...` measures `verify` on some sets or kinds, or on both sets."""

import sys

from tests.on_card.seeded_faults.measure import KINDS, SETS, measure, meets_target

names = sys.argv[1:] or list(SETS)
if unknown := [name for name in names if name not in KINDS and name not in SETS]:
    sys.exit(f"There is no set or kind {unknown[0]}. Choose from {', '.join([*SETS, *KINDS])}.")
chosen = [kind for name in names for kind in SETS.get(name, [name])]
# Each set has a separate table, so that the development set never adds to the held-out result.
groups = [[kind for kind in kinds if kind in chosen] for kinds in SETS.values()]
results = [measure(group) for group in groups if group]
sys.exit(0 if all(map(meets_target, results)) else 1)
