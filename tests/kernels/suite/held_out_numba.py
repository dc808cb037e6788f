"""The Numba kernels of the held-out cases."""

import math

from numba import cuda, float32, int32


@cuda.jit(lineinfo=True)
def coulomb_potential(potential, x, y, z, charge):
    # Python's float literals make the whole sum double precision.
    i = cuda.grid(1)
    if i < potential.size:
        total = 0.0
        for j in range(charge.size):
            squared = (x[i] - x[j]) ** 2.0 + (y[i] - y[j]) ** 2.0 + (z[i] - z[j]) ** 2.0
            total += charge[j] / math.sqrt(squared + 0.01)
        potential[i] = total


@cuda.jit(lineinfo=True)
def confusion_matrix(counts, truth, guess):
    i = cuda.grid(1)
    if i < truth.size:
        cuda.atomic.add(counts, (truth[i], guess[i]), 1)


@cuda.jit(lineinfo=True)
def smooth_series(smoothed, samples, weight):
    series = cuda.grid(1)
    if series < samples.shape[1]:
        level = samples[0, series]
        for time in range(samples.shape[0]):
            level += weight * (samples[time, series] - level)
            smoothed[time, series] = level


@cuda.jit(lineinfo=True)
def interpolate(out, queries, knots, heights):
    i = cuda.grid(1)
    if i >= queries.size:
        return
    query = queries[i]
    low, high = 0, knots.size - 1
    while high - low > 1:
        middle = (low + high) // 2
        if knots[middle] <= query:
            low = middle
        else:
            high = middle
    share = (query - knots[low]) / (knots[high] - knots[low])
    out[i] = (float32(1) - share) * heights[low] + share * heights[high]


@cuda.jit(lineinfo=True)
def mode_filter(out, labels):
    votes = cuda.local.array(24, int32)
    col, row = cuda.grid(2)
    if row >= out.shape[0] or col >= out.shape[1]:
        return
    for label in range(24):
        votes[label] = 0
    winner = labels[row + 1, col + 1]
    for down in range(3):
        for across in range(3):
            label = labels[row + down, col + across]
            votes[label] += 1
            if votes[label] > votes[winner]:
                winner = label
    out[row, col] = winner
