"""Smith-Waterman on the host, and sequences to align."""

import numpy as np

from ._form import Array

SCORING = {"MATCH": 2, "MISMATCH": -3, "OPEN": 5, "EXTEND": 2}  # a gap of n letters costs OPEN + (n - 1) EXTEND


def related_sequences(rng: np.random.Generator, pairs: int, columns: int, rows: int) -> tuple[Array, Array]:
    """Queries and subjects, by position and then pair. Each subject holds its query with a few letters cut or added.

    The copies lie anywhere, the very end included, so that a lost row or a wrong cost of a gap changes some scores.
    """
    queries, subjects = rng.integers(4, size=(columns, pairs)), rng.integers(4, size=(rows, pairs))
    for pair in range(pairs):
        at, gap = int(rng.integers(columns // 4, 3 * columns // 4)), int(rng.integers(-3, 4))
        query = queries[:, pair]
        copy = np.concatenate([query[:at], rng.integers(4, size=max(0, gap)), query[at - min(0, gap) :]])
        end = rows if pair % 8 == 0 else rng.integers(len(copy), rows)
        subjects[end - len(copy) : end, pair] = copy
    return queries, subjects


def best_scores(queries: Array, subjects: Array) -> Array:
    """Gotoh's recurrence, for all pairs at once."""
    match, mismatch, opening, extension = SCORING.values()
    above = np.zeros((len(queries) + 1, queries.shape[1]), np.int32)
    down, best = np.full_like(above[1:], -opening), np.zeros_like(above[0])
    for letter in subjects:
        down = np.maximum(down - extension, above[1:] - opening)
        direct = np.maximum(np.maximum(above[:-1] + np.where(queries == letter, match, mismatch), down), 0)
        row, across = np.zeros_like(above), np.full_like(best, -opening)
        for column, score in enumerate(direct):
            across = np.maximum(across - extension, row[column] - opening)
            row[column + 1] = np.maximum(score, across)
        above, best = row, np.maximum(best, row.max(0))
    return np.asarray(best)
