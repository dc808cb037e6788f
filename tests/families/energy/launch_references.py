"""What each kernel of the energy suite should store, in NumPy.

A function is named after its kernel and takes its arguments. It returns the expected outputs by their positions.
"""

import base64
import itertools
from typing import NamedTuple

import ml_dtypes
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage, spatial, special

from probes.energy._launches_data import KEYWORDS


class Near(NamedTuple):
    """Values that are subject to rounding. A plain array must be matched exactly."""

    values: np.ndarray
    tolerance: float  # absolute
    dtype: type | None = None  # what the stored bits mean, if not their array's type
    relative: float = 0


def fp16(bits):
    return bits.view(np.float16).astype(np.float32)


def bf16(bits):
    return bits.view(ml_dtypes.bfloat16).astype(np.float32)


def near_bf16(values):
    return Near(values, 1e-4, ml_dtypes.bfloat16, 2**-7)


def rotary_embedding(x, positions, table, out, heads):
    turns = (table[:, :64] + 1j * table[:, 64:])[positions, None]
    turned = (bf16(x[..., :64]) + 1j * bf16(x[..., 64:])) * turns
    return {3: near_bf16(np.concatenate([turned.real, turned.imag], 2))}


def dropout_residual(x, residual, out, mask, seed, cutoff, scale):
    words, key = np.zeros((4, x.size // 4), np.uint64), np.array([seed, 0], np.uint32)
    words[0] = np.arange(x.size // 4)
    for _ in range(10):
        first, second = words[0] * 0xD2511F53, words[2] * 0xCD9E8D57
        words = np.array([second >> 32 ^ words[1] ^ key[0], second, first >> 32 ^ words[3] ^ key[1], first]) % 2**32
        key += np.uint32([0x9E3779B9, 0xBB67AE85])
    kept = words.T.ravel() >= cutoff
    return {2: Near(residual + kept * scale * x, 1e-6), 3: kept}


def ctc_forward(log_probabilities, labels, frame_counts, alphas, most_frames, alphabet):
    states = np.stack([np.zeros_like(labels), labels], 2).reshape(len(labels), -1)
    emitted = np.take_along_axis(log_probabilities.astype(float), states[:, None], 2).transpose(1, 0, 2)
    rows = [np.where(np.arange(256) < 2, emitted[0], -1e30)]
    for frame in emitted[1:]:
        earlier = np.pad(rows[-1], ((0, 0), (2, 0)), constant_values=-1e30)
        skips = np.where(states != np.roll(states, 2, 1), earlier[:, :-2], -1e30)
        rows.append(frame + np.logaddexp.reduce([rows[-1], earlier[:, 1:-1], skips]))
    return {3: Near(np.stack(rows, 1), 1e-5, relative=1e-5)}


def roi_align(features, boxes, out, height, width):
    def pooling(start, end, size):
        places = np.clip(start + (end - start) * (np.arange(14) + 0.5) / 14, 0, size - 1)
        return (1 - np.abs(places[:, None] - np.arange(size))).clip(0).reshape(7, 2, size).mean(1, dtype=np.float32)

    bins = [
        pooling(left, right, width) @ np.tensordot(pooling(top, bottom, height), features, 1)
        for left, top, right, bottom in boxes
    ]
    return {2: Near(np.array(bins), 1e-4)}


def scan_pq_lists(tables, probed, starts, codes, distances, longest):
    expected = np.full(distances.shape, np.nan)
    for (query, probe), chosen in np.ndenumerate(probed):
        listed = codes[starts[chosen] : starts[chosen + 1]]
        expected[query, probe, : len(listed)] = tables[query, np.arange(32), listed].sum(1)
    return {4: Near(expected, 1e-5)}


def boosted_trees(rows, features, values, margins, trees):
    total, every = 0, np.arange(len(rows))
    for splits, thresholds in zip(features, values, strict=True):
        nodes = np.ones(len(rows), int)
        for _ in range(6):
            nodes = 2 * nodes + (rows[every, splits[nodes]] >= thresholds[nodes])
        total += thresholds[nodes]
    return {3: Near(total, 1e-5)}


def blend_splats(starts, listed, centres, shapes, colours, image):
    expected = np.zeros_like(image)
    rows, columns = np.indices((16, 16), np.float32)
    for tile, splats in enumerate(np.split(listed, starts[1:-1])):
        top, left = (16 * place for place in divmod(tile, image.shape[1] // 16))
        (x, y), (xx, xy, yy, opacities) = (values[splats].T[..., None, None] for values in (centres, shapes))
        dx, dy = x - (left + columns), y - (top + rows)
        alphas = opacities * np.exp(-(xx * dx**2 + 2 * xy * dx * dy + yy * dy**2) / 2)
        alphas[alphas < 1 / 255] = 0
        weights = alphas / (1 - alphas) * np.cumprod(1 - alphas, 0)
        pixels = expected[top : top + 16, left : left + 16]
        pixels[..., :3] = np.tensordot(weights, colours[splats, :3], (0, 0))
        pixels[..., 3] = 1 - weights.sum(0)
    return {5: Near(expected, 1 / 255)}  # rounding keeps or drops a splat whose alpha is at the cutoff


def farthest_points(clouds, chosen, samples):
    picks, nearest = [np.zeros(len(clouds), int)], np.inf
    for _ in range(samples - 1):
        offsets = clouds - clouds[np.arange(len(clouds)), picks[-1], None]
        nearest = np.minimum(nearest, np.einsum("cpd,cpd->cp", offsets, offsets))
        picks.append(nearest.argmax(1))
    return {1: np.transpose(picks)}


def weight_gradient_bf16(gradients, x, out, tokens):
    return {2: Near(bf16(gradients).T @ bf16(x), 1e-5)}


def beamform_fp16(weights, voltages, powers, steps):
    def complex_rows(bits):
        return fp16(bits[:, :128]) + 1j * fp16(bits[:, 128:])

    sums = [
        (np.abs(complex_rows(samples) @ complex_rows(beams).T) ** 2).reshape(steps, 128, -1).sum(1)
        for beams, samples in zip(weights, voltages, strict=True)
    ]
    return {2: Near(np.array(sums), 0, relative=1e-5)}


def neural_field_fp16(x, weights, out):
    *hidden, last = np.split(fp16(weights), [64, 128, 192])
    activations = fp16(x)
    for layer in hidden:
        activations = (activations @ layer.T).clip(0).astype(np.float16).astype(np.float32)
    return {2: Near(activations @ last.T, 1e-3)}


def dot_interactions_tf32(embeddings, out):
    rows, columns = np.tril_indices(embeddings.shape[1], -1)
    return {1: Near((embeddings @ embeddings.transpose(0, 2, 1))[:, rows, columns], 4e-4)}


def binomial_puts(options, prices, rate):
    spots, strikes, years, volatilities = options.T.astype(float)
    up, growth = np.exp(volatilities * np.sqrt(years / 256)), np.exp(rate * years / 256)
    chance = (growth - 1 / up) / (up - 1 / up)
    payoffs = (strikes - spots * up ** np.arange(-256, 257)[:, None]).clip(0)
    values = payoffs[::2]
    for back in range(1, 257):
        values = np.maximum((chance * values[1:] + (1 - chance) * values[:-1]) / growth, payoffs[back:-back:2])
    return {1: Near(values[0], 1e-4, relative=1e-4)}


def gillespie_cells(seeds, rates, counts, duration, most_events):
    def uniform():
        states[:] = states * 6364136223846793005 + 1442695040888963407
        return ((states >> 32) + 0.5) / 2**32

    changes = np.array([[1, 0, 0], [-1, 0, 0], [0, 1, 0], [0, -1, 0], [0, 0, 1], [0, 0, -1]])
    states, species, times = seeds.copy(), np.tile([1, 0, 0], (len(seeds), 1)), 0
    for _ in range(most_events):
        active, mrna, protein = species.T
        bounds = (rates[:, None] * [1 - active, active, active, mrna, mrna, protein]).cumsum(0)
        times -= np.log(uniform()) / bounds[-1]
        species += changes[(uniform() * bounds[-1] >= bounds).sum(0)] * (times <= duration)[:, None]
    return {2: species[:, 1:]}


def element_stiffness(nodes, elements, conductivities, out):
    corners = np.pad(nodes, ((0, 0), (0, 1)), constant_values=1)[elements]
    gradients, volumes = np.linalg.inv(corners)[:, :3], np.abs(np.linalg.det(corners)) / 6
    products = [(gradients[..., i] * gradients[..., j]).sum(1) for i, j in zip(*np.tril_indices(4), strict=True)]
    return {3: Near(conductivities * volumes * products, 1e-12)}


def weno_fluxes(u, fluxes, faces):
    def reconstruct(cells):
        stencils = (
            (0.1, cells[..., :3], [1, -4, 3], [2, -7, 11]),
            (0.6, cells[..., 1:4], [1, 0, -1], [-1, 5, 2]),
            (0.3, cells[..., 2:5], [3, -4, 1], [2, 5, -1]),
        )
        total = weights = 0
        for ideal, three, slope, value in stencils:
            weight = ideal / (1e-6 + 13 / 12 * (three @ [1, -2, 1]) ** 2 + (three @ slope) ** 2 / 4) ** 2
            total += weight * (three @ value) / 6
            weights += weight
        return total / weights

    windows = sliding_window_view(u, 6, 1)
    left, right = reconstruct(windows), reconstruct(windows[..., ::-1])
    return {1: Near((left**2 + right**2) / 4 - np.maximum(abs(left), abs(right)) * (right - left) / 2, 1e-11)}


def radial_distribution(positions, histograms, box, reach):
    def trees(size):
        return [spatial.KDTree(atoms, boxsize=box) for atoms in positions[:, :3].reshape(-1, size, 3)]

    counts = []
    for one, other in itertools.product(trees(256), trees(512)):
        distances = one.sparse_distance_matrix(other, reach, output_type="ndarray")["v"]
        counts.append(np.histogram(distances[distances > 0], 256, (0, float(reach)))[0])
    return {1: Near(np.array(counts), 2)}  # FP32 puts a pair at a bin's edge on either side


def prune_likelihoods(left, right, transitions, parent, scales):
    partials = np.einsum("cij,scj->sci", transitions[0], left) * np.einsum("cij,scj->sci", transitions[1], right)
    largest = partials.max((1, 2), keepdims=True)
    return {3: Near(partials / largest, 1e-14), 4: Near(largest, 1e-14)}


def dedisperse(filterbank, delays, series, channels, pitch):
    windows = sliding_window_view(filterbank, series.shape[1], 1)
    return {2: np.array([windows[np.arange(channels), trial].sum(0, np.int32) for trial in delays])}


def kalman_tracks(hits, planes, fits, plane_count, variance):
    states, covariance, chi_squared = np.zeros((4, hits.shape[1])), np.diag([1, 1, 1e-2, 1e-2]), 0
    for measured, (gap, cosine, sine, scattering) in zip(hits, planes.astype(float), strict=True):
        transport, strips = np.eye(4) + gap * np.eye(4, k=2), np.array([cosine, sine, 0, 0])
        states, covariance = transport @ states, transport @ covariance @ transport.T
        residuals, spread = measured - strips @ states, strips @ covariance @ strips + variance
        gain = covariance @ strips / spread
        states += np.outer(gain, residuals)
        covariance += np.diag([0, 0, scattering, scattering]) - np.outer(gain, strips @ covariance)
        chi_squared += residuals**2 / spread
    return {2: Near(np.vstack([states, chi_squared]), 1e-4, relative=1e-3)}


def advect_tracer(tracer, winds, out, nx, ny, nz):
    departures = np.indices(tracer.shape, np.float32) - winds[::-1]
    return {2: Near(ndimage.map_coordinates(tracer, departures, order=1, mode="nearest"), 1e-5)}


def coulomb_integrals(pairs, partial_sums):
    centres, (exponents, overlaps, densities) = pairs[:3].T, pairs[3:]
    sums = []
    for kets in np.arange(len(centres)).reshape(-1, 64):
        reduced = 1 / (1 / exponents[kets, None] + 1 / exponents)
        t = (reduced * spatial.distance.cdist(centres[kets], centres, "sqeuclidean")).clip(1e-300)
        boys = special.gammainc(0.5, t) * np.sqrt(np.pi / t) / 2
        sums.append(overlaps * ((overlaps * densities)[kets] @ (2 * np.sqrt(reduced / np.pi) * boys)))
    return {1: Near(np.array(sums), 1e-12)}


def fast_corners(image, scores, width, threshold):
    circle = [(y, x) for y, x in itertools.product(range(-3, 4), repeat=2) if round(np.hypot(y, x)) == 3]
    circle.sort(key=lambda place: np.arctan2(*place))
    windows = sliding_window_view(image.astype(np.int16), scores.shape)
    differences = np.array([windows[3 + y, 3 + x] - windows[3, 3] for y, x in circle])
    corners = False
    for beyond in differences > threshold, differences < -threshold:
        for first in range(16):
            corners |= beyond[(first + np.arange(9)) % 16].all(0)
    return {1: corners * np.abs(differences).sum(0)}


def distance_transform(vertical, distances, width):
    return {1: Near(ndimage.distance_transform_edt(vertical), 0, relative=1e-6)}


def viterbi_decode(symbols, decoded):
    registers, frames = np.arange(128), np.arange(len(symbols))
    signs = 1.0 - 2 * (np.bitwise_count([registers & 0x4F, registers & 0x6D]) % 2)
    metrics, choices = np.tile(np.where(np.arange(64), -np.inf, 0), (len(symbols), 1)), []
    for received in symbols.transpose(1, 0, 2):
        from_low, from_high = np.hsplit(metrics.repeat(2, 1) + received @ signs, 2)
        metrics = np.maximum(from_low, from_high)
        choices.append(from_high > from_low)
    states, bits = np.zeros_like(frames), []
    for choice in reversed(choices):
        bits.append(states % 2)
        states = states // 2 + 32 * choice[frames, states]
    return {1: np.packbits(np.stack(bits[::-1], 1), bitorder="little").view(np.uint32)}


def cfar_ratios(echoes, ratios, ranges):
    powers, nearer = (echoes**2).sum(2), (np.arange(37) < 16) / 16
    noise = np.maximum(*(ndimage.correlate1d(powers, side, mode="wrap") for side in (nearer, nearer[::-1])))
    return {1: Near(powers / noise, 0, relative=1e-5)}


def min_plus_square(lengths, out, vertices):
    return {1: np.array([(row[:, None] + lengths).min(0) for row in lengths])}


def hook_components(edges, roots, parents):
    lower, higher = np.sort(roots[edges]).T
    hooked = parents.copy()
    np.minimum.at(hooked, higher, lower)
    return {2: hooked}


def match_keywords(text, starts, transitions, endings, found):
    lines = [line.tobytes() for line in np.split(text, starts[1:-1])]
    return {4: sum(np.array([word in line for line in lines]) << bit for bit, word in enumerate(KEYWORDS))}


def minhash_signatures(tokens, starts, functions, signatures):
    factors, addends = functions
    powers = np.array([pow(0x9E3779B1, power, 2**32) for power in (2, 1, 0)], np.uint32)
    shingles = (sliding_window_view(document, 3) @ powers for document in np.split(tokens, starts[1:-1]))
    return {3: np.array([(np.outer(hashes, factors) + addends).min(0) >> 32 for hashes in shingles])}


def base64_encode(words, alphabet, text):
    return {2: np.frombuffer(base64.b64encode(words.tobytes()), np.uint32)}


def huffman_decode(stream, first_bits, table, out):
    pairs, places, symbols = stream[:-1].astype(np.uint64) << 32 | stream[1:], first_bits.astype(np.uint64), []
    for _ in range(256):
        entries = table[pairs[places // 32] >> 54 - places % 32 & 1023]
        symbols.append(entries.astype(np.uint8))
        places += entries >> 8
    assert np.isin(first_bits[1:] - places[:-1].astype(int), range(32)).all()  # a chunk ends where the next starts
    return {3: np.transpose(symbols)}
