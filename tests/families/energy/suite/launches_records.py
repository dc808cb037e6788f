"""The energy suite's launches on images, signals, graphs, tables and bytes."""

import numpy as np

from probes.core._launches_base import (
    ATOMICS,
    DIVERGENCE,
    INTEGER,
    SCAN,
    SMALL_GRID,
    SORTING,
    SPARSE,
    Arguments,
    Array,
    Generator,
    Source,
    integers,
    repeated,
    zeros,
)

_SOURCE = Source("launches_records.cu")

_FRAME_WIDTH, _FRAME_HEIGHT = 3840, 2160
_TRACKS = 2048
_STEREO_WIDTH, _STEREO_HEIGHT = 1280, 720
_ANGLES = 360
_SALES = 2**20
_WALKS = 8192
_TRADES = 2**18
_CIPHER_BLOCKS = 2**20
_SHARDS = 256
_QUERIES, _CANDIDATES = 64, 1000


def _picture(rng: Generator, height: int, width: int, white: int = 255) -> Array:
    """Return pixels with a photograph's spectrum, whose amplitude falls as 1 / frequency. A patch is tiled."""
    rows, columns = 405, 625
    frequencies = np.hypot(np.fft.fftfreq(rows)[:, None], np.fft.rfftfreq(columns)) + 1 / columns
    patch = np.fft.irfft2(np.fft.rfft2(rng.standard_normal((rows, columns))) / frequencies, (rows, columns))
    pixels = (white * np.clip(0.47 + 0.18 * patch / patch.std(), 0, 1)).astype(np.uint16)
    return np.pad(pixels, ((0, height - rows), (0, width - columns)), "wrap")


def starts_of(lengths: Array) -> Array:
    """Return where each of some consecutive lists starts, and where the last ends."""
    return np.concatenate([[0], np.cumsum(lengths)]).astype(np.int32)


def _cents(rng: Generator, *shape: int) -> Array:
    return repeated(rng.lognormal(7.5, 1.1, 65_521).astype(np.int32), *shape)


def _demosaic(rng: Generator) -> Arguments:
    """Return a 12-bit frame whose red and blue are darker than its green, as a sensor's are."""
    raw = _picture(rng, _FRAME_HEIGHT + 4, _FRAME_WIDTH + 4, white=4095)
    raw[::2, ::2] //= 2
    raw[1::2, 1::2] //= 2
    return raw, zeros(_FRAME_HEIGHT, _FRAME_WIDTH, 3, dtype=np.uint16), np.int32(_FRAME_WIDTH)


def _biquads(rng: Generator) -> Arguments:
    """Return low-pass noise, and four peaking filters for 48 kHz."""
    length = 1024
    sound = np.convolve(rng.normal(0, 1500, 65_521), 0.9 ** np.arange(64), "same").astype(np.int16)
    angles, gains = 2 * np.pi * np.array([250, 1000, 3500, 9000]) / 48_000, rng.uniform(0.7, 1.4, 4)
    widths, middle = np.sin(angles) / 2, -2 * np.cos(angles)
    rows = np.array([1 + widths * gains, middle, 1 - widths * gains, 1 + widths / gains, middle, 1 - widths / gains])
    sections = np.ascontiguousarray((rows / rows[3]).T, np.float32)
    return repeated(sound, _TRACKS, length), sections, zeros(_TRACKS, length), np.int32(length)


def _stereo(rng: Generator) -> Arguments:
    """Return the 5 x 5 census codes of two noisy views of a ground plane."""
    height, width = _STEREO_HEIGHT + 2, _STEREO_WIDTH

    def census(view: Array) -> Array:
        view = view + integers(rng, 0, 3, *view.shape, dtype=np.uint16)
        codes = zeros(height, width, dtype=np.uint32)
        for row, column in np.ndindex(5, 5):
            if (row, column) != (2, 2):
                codes <<= 1
                codes |= view[row : row + height, column : column + width] < view[2:-2, 2:-2]
        return codes

    left = _picture(rng, height + 4, width + 4)
    right = np.array([np.roll(row, -y // 12) for y, row in enumerate(left)])
    return census(left), census(right), zeros(_STEREO_HEIGHT, width, dtype=np.uint8), np.int32(width)


def _hough(rng: Generator) -> Arguments:
    """Return the places of a picture's steepest edges, in raster order."""
    steps = np.abs(np.diff(_picture(rng, 720, 1281).astype(np.int16)))
    points = np.ascontiguousarray(np.argwhere(steps > np.quantile(steps[::8], 0.92))[:, ::-1], np.int16)
    angles = np.arange(_ANGLES) * np.pi / _ANGLES
    directions = (2**14 * np.column_stack([np.cos(angles), np.sin(angles)])).round().astype(np.int32)
    return points, directions, zeros(_ANGLES, 3072, dtype=np.int32), np.int32(len(points))


def _sales(rng: Generator) -> Arguments:
    """Return sales whose shops follow Zipf's law."""
    count = 5000
    shops = rng.permutation(count).astype(np.int32)[(count ** rng.random(_SALES)).astype(int) - 1]
    columns = shops, _cents(rng, _SALES), integers(rng, 19_000, 20_000, _SALES)
    return *columns, zeros(count, dtype=np.uint64), zeros(count, dtype=np.int32)


def _walks(rng: Generator) -> Arguments:
    """Return a graph with skewed degrees, in which an edge leads to a vertex in proportion to its degree."""
    vertices, steps = 2**18, 80
    degrees = 1 + rng.lognormal(1.6, 1, vertices).astype(int)
    ends = np.repeat(np.arange(vertices, dtype=np.int32), degrees)
    neighbours = ends[rng.integers(0, len(ends), len(ends), np.int32)]
    walkers = rng.integers(0, vertices, _WALKS, np.int32), rng.integers(0, 2**32, _WALKS, np.uint32)
    return starts_of(degrees), neighbours, *walkers, zeros(_WALKS, steps, dtype=np.int32), np.int32(steps)


def _as_of(rng: Generator) -> Arguments:
    """Return times in nanoseconds. The trades are in no order."""
    quotes = 2**22
    times = 1_700_000_000 * 10**9 + repeated(1 + rng.exponential(5e6, 65_521).astype(np.int64), quotes).cumsum()
    prices = repeated((180 + 0.01 * rng.integers(-1, 2, 65_521).cumsum()).astype(np.float32), quotes)
    return times, prices, rng.integers(times[0], times[-1], _TRADES), zeros(_TRADES), np.int32(quotes)


def _chacha(rng: Generator) -> Arguments:
    """Return a key and a nonce, and printable text."""
    initial = rng.integers(0, 2**32, 16, np.uint32)
    initial[:4], initial[12] = np.frombuffer(b"expand 32-byte k", np.uint32), 1
    plain = integers(rng, 32, 127, _CIPHER_BLOCKS, 64, dtype=np.uint8).view(np.uint32)
    return initial, plain, zeros(*plain.shape, dtype=np.uint32)


def _balances(rng: Generator) -> Arguments:
    """Return credits and debits, about 40 to an account. A shard starts with a new account."""
    shape = _SHARDS, 4096
    opens = rng.random(shape) < 1 / 40
    opens[:, 0] = True
    cents = _cents(rng, *shape) * (2 * integers(rng, 0, 2, *shape) - 1)
    return opens.cumsum(dtype=np.int32), cents, zeros(*shape, dtype=np.int64), np.int32(shape[1])


def _candidates(rng: Generator) -> Arguments:
    scores = rng.beta(2, 5, (_QUERIES, _CANDIDATES)).astype(np.float32)
    return scores, zeros(*scores.shape, dtype=np.int32), np.int32(_CANDIDATES)


LAUNCHES = (
    _SOURCE.launch("demosaic", DIVERGENCE, (_FRAME_WIDTH // 16, _FRAME_HEIGHT // 16), (16, 16), _demosaic),
    _SOURCE.launch("biquad_cascade", SMALL_GRID, (_TRACKS // 64,), (64,), _biquads),
    _SOURCE.launch("census_stereo", INTEGER, (_STEREO_WIDTH // 128, _STEREO_HEIGHT), (128,), _stereo),
    _SOURCE.launch("hough_lines", ATOMICS, (_ANGLES,), (256,), _hough),
    _SOURCE.launch("group_by_shop", ATOMICS, (_SALES // 256,), (256,), _sales),
    _SOURCE.launch("random_walks", SPARSE, (_WALKS // 128,), (128,), _walks),
    _SOURCE.launch("as_of_join", SPARSE, (_TRADES // 256,), (256,), _as_of),
    _SOURCE.launch("chacha20", INTEGER, (_CIPHER_BLOCKS // 256,), (256,), _chacha),
    _SOURCE.launch("running_balances", SCAN, (_SHARDS // 4,), (128,), _balances),
    _SOURCE.launch("rank_candidates", SORTING, (_QUERIES,), (256,), _candidates, 4 * _CANDIDATES),
)
