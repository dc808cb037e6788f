"""The CPU reference for Smith-Waterman, and random sequences to align."""

import numpy as np

from ._form import Array

SCORING = {"MATCH": 2, "MISMATCH": -3, "OPEN": 5, "EXTEND": 2}  # a gap of n letters costs OPEN + (n - 1) EXTEND


def related_sequences(rng: np.random.Generator, pairs: int, columns: int, rows: int) -> tuple[Array, Array]:
    """Return queries and subjects, indexed by position and then pair.

    Each subject holds a copy of its query with a few letters deleted or inserted. A copy can be anywhere, including the
    very end, so that a skipped row or a wrong gap penalty changes some of the scores.
    """
    queries = rng.integers(4, size=(columns, pairs))
    subjects = rng.integers(4, size=(rows, pairs))
    for pair in range(pairs):
        position = int(rng.integers(columns // 4, 3 * columns // 4))
        gap = int(rng.integers(-3, 4))  # negative for a deletion
        query = queries[:, pair]
        inserted = rng.integers(4, size=max(0, gap))
        copy = np.concatenate([query[:position], inserted, query[position - min(0, gap) :]])
        end = rows if pair % 8 == 0 else rng.integers(len(copy), rows)
        subjects[end - len(copy) : end, pair] = copy
    return queries, subjects


def best_scores(queries: Array, subjects: Array) -> Array:
    """Return each pair's best local alignment score, by Gotoh's recurrence."""
    match, mismatch, opening, extension = SCORING.values()
    above = np.zeros((len(queries) + 1, queries.shape[1]), np.int32)
    down = np.full_like(above[1:], -opening)
    best = np.zeros_like(above[0])
    for letter in subjects:
        down = np.maximum(down - extension, above[1:] - opening)
        direct = np.maximum(np.maximum(above[:-1] + np.where(queries == letter, match, mismatch), down), 0)
        row = np.zeros_like(above)
        across = np.full_like(best, -opening)
        for column, score in enumerate(direct):
            across = np.maximum(across - extension, row[column] - opening)
            row[column + 1] = np.maximum(score, across)
        above = row
        best = np.maximum(best, row.max(0))
    return np.asarray(best)
