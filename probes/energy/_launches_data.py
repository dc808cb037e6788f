"""The energy suite's launches on images, signals, graphs, tables and bytes."""

import string

import numpy as np

from ..core._launches_base import (
    ATOMICS,
    DIVERGENCE,
    INTEGER,
    STENCIL,
    STREAMING,
    TILED_PRODUCT,
    Arguments,
    Array,
    Generator,
    Source,
    blocks_for,
    int32s,
    integers,
    repeated,
    zeros,
)

_SOURCE = Source("_launches_data.cu")

KEYWORDS = b"error", b"timeout", b"denied", b"refused", b"failed", b"retry"

_FRAME_WIDTH, _FRAME_HEIGHT = 3840, 2160
_MASK_WIDTH, _MASK_HEIGHT = 1920, 1080
_CODED_FRAMES = 1024
_RANGES, _RANGE_LINES = 2048, 16 * 256
_PATH_VERTICES = 576
_EDGES = 2**21
_LOG_LINES = 2**19
_DOCUMENTS = 512
_BASE64_WORDS = 3 * 2**22
_HUFFMAN_CHUNKS = 2**14


def _picture(rng: Generator, height: int, width: int, falloff: float) -> Array:
    """Return pixels whose amplitude falls as a power of the frequency, as a photograph's does. A patch is tiled."""
    rows, columns = 405, 625
    frequencies = np.hypot(np.fft.fftfreq(rows)[:, None], np.fft.rfftfreq(columns)) + 1 / columns
    patch = np.fft.irfft2(np.fft.rfft2(rng.standard_normal((rows, columns))) / frequencies**falloff, (rows, columns))
    pixels = np.clip(120 + 46 * (patch - patch.mean()) / patch.std(), 0, 255).astype(np.uint8)
    return np.pad(pixels, ((0, height - rows), (0, width - columns)), "wrap")


def starts_of(lengths: Array) -> Array:
    """Return where each of some consecutive lists starts, and where the last ends."""
    return np.pad(np.cumsum(lengths, dtype=np.int32), (1, 0))


def _zipf(rng: Generator, count: int, draws: int) -> Array:
    """Return values below `count`, whose frequencies follow Zipf's law."""
    ranks: Array = (count ** rng.random(draws)).astype(int) - 1
    return rng.permutation(count).astype(np.int32).take(ranks)


def _corners(rng: Generator) -> Arguments:
    image = _picture(rng, _FRAME_HEIGHT + 6, _FRAME_WIDTH + 6, falloff=1.3)
    return image, zeros(_FRAME_HEIGHT, _FRAME_WIDTH, dtype=np.uint16), *int32s(_FRAME_WIDTH, 20)


def _blobs(rng: Generator) -> Arguments:
    """Return the distances along columns in a segmentation's mask."""
    background = _picture(rng, _MASK_HEIGHT, _MASK_WIDTH, falloff=1.7) < 115
    rows, far = np.arange(_MASK_HEIGHT, dtype=np.int16)[:, None], np.int16(_MASK_WIDTH + _MASK_HEIGHT)
    above, below = (rows - np.maximum.accumulate(np.where(mask, rows, -far)) for mask in (background, background[::-1]))
    return np.minimum(above, below[::-1]).astype(np.uint16), zeros(*background.shape), np.int32(_MASK_WIDTH)


def _coded_frames(rng: Generator) -> Arguments:
    """Return encoded random bits, with noise at an Eb/N0 of 3 dB."""
    bits = rng.integers(0, 2, (509, 256))
    bits[:, -6:] = 0
    registers = sum(np.roll(bits, age, 1) << age for age in range(7))
    sent = 1.0 - 2 * (np.bitwise_count(np.stack([registers & 0x4F, registers & 0x6D], -1)) % 2)
    received = np.clip(32 * rng.normal(sent, 0.71), -127, 127).round().astype(np.int8)
    return repeated(received, _CODED_FRAMES, 256, 2), zeros(_CODED_FRAMES, 8, dtype=np.uint32)


def _echoes(rng: Generator) -> Arguments:
    """Return complex noise with a few strong targets."""
    cells = rng.standard_normal((65_521, 2)) * np.where(rng.random((65_521, 1)) < 0.002, 30, 1)
    echoes = repeated(cells.astype(np.float32), _RANGE_LINES, _RANGES, 2)
    return echoes, zeros(_RANGE_LINES, _RANGES), np.int32(_RANGES)


def _road_lengths(rng: Generator) -> Arguments:
    """Return metres between towns, after earlier squarings have joined those within 60 km."""
    x, y = rng.uniform(0, 1e5, (2, _PATH_VERTICES)).astype(np.float32)
    direct = np.hypot(x[:, None] - x, y[:, None] - y)
    detours = 1.1 + 0.3 * rng.random(direct.shape, np.float32)
    lengths = np.where(direct < 6e4, direct * detours, 1e9).astype(np.int32)
    return lengths, np.zeros_like(lengths), np.int32(_PATH_VERTICES)


def _edges(rng: Generator) -> Arguments:
    """Return a graph with skewed degrees, sorted by source, and its trees after a first round of hooking."""
    vertices = 2**19
    sources = np.repeat(np.arange(vertices, dtype=np.int32), 1 + rng.lognormal(0.8, 1, vertices).astype(int))
    sources = np.resize(sources, _EDGES)
    targets = sources[rng.integers(0, _EDGES, _EDGES, np.int32)]
    roots = np.arange(vertices, dtype=np.int32)
    np.minimum.at(roots, sources, targets)
    for _ in range(4):
        roots = roots[roots]
    return np.column_stack([sources, targets]), roots, roots.copy()


def _automaton() -> tuple[Array, Array]:
    """Return the next state for each state and character, and the keywords that end in each state, as bits."""
    prefixes = sorted(
        {word[:length] for word in KEYWORDS for length in range(len(word) + 1)}, key=lambda p: (len(p), p)
    )
    transitions, endings = zeros(64, 128, dtype=np.uint8), zeros(64, dtype=np.uint8)
    for state, text in enumerate(prefixes):
        endings[state] = sum(text.endswith(word) << bit for bit, word in enumerate(KEYWORDS))
        for target, prefix in enumerate(prefixes[1:], 1):  # the longest prefix that fits is written last
            if text.endswith(prefix[:-1]):
                transitions[state, prefix[-1]] = target
    return transitions, endings


def _log_lines(rng: Generator) -> Arguments:
    ordinary = b"GET POST /api/v2/orders /static/app.js user session request connection to from in ms cache hit served"
    words = [*ordinary.split() * 6, *KEYWORDS]
    lines = [
        b"%d %b" % (rng.integers(10**9, 2 * 10**9), b" ".join(words[i] for i in rng.integers(0, len(words), count)))
        for count in rng.integers(4, 20, 1021)
    ]
    starts = starts_of(repeated(np.array([len(line) for line in lines]), _LOG_LINES))
    text = repeated(np.frombuffer(b"".join(lines), np.uint8), starts[-1])
    return text, starts, *_automaton(), zeros(_LOG_LINES, dtype=np.uint8)


def _documents(rng: Generator) -> Arguments:
    starts = starts_of(rng.lognormal(5.8, 0.6, _DOCUMENTS).astype(int).clip(32, 2048))
    tokens = repeated(_zipf(rng, 50_000, 65_521).astype(np.uint16), starts[-1])
    return tokens, starts, rng.integers(0, 2**64, (2, 128), np.uint64), zeros(_DOCUMENTS, 128, dtype=np.uint32)


def _attachment(rng: Generator) -> Arguments:
    """Return bytes as random as a compressed file's."""
    alphabet = np.array(list(f"{string.ascii_uppercase}{string.ascii_lowercase}{string.digits}+/".encode()), np.uint8)
    words = integers(rng, 0, 2**32, _BASE64_WORDS, dtype=np.uint32)
    return words, alphabet, zeros(_BASE64_WORDS // 3 * 4, dtype=np.uint32)


def _huffman(rng: Generator) -> Arguments:
    """Return text of 48 characters in a canonical code. A word's first bit is its highest. A patch is tiled."""
    chunks = 251
    lengths = np.repeat(np.arange(3, 11), [2, 6, 6, 6, 6, 6, 8, 8])
    spans = 1024 >> lengths
    table = np.repeat(lengths << 8 | rng.permutation(np.arange(32, 127))[: len(lengths)], spans).astype(np.uint16)
    drawn = rng.choice(len(lengths), chunks * 256, p=spans / 1024)
    bits = (starts_of(spans)[drawn, None] >> np.arange(9, -1, -1) & 1)[np.arange(10) < lengths[drawn, None]]
    patch = np.packbits(np.pad(bits, (0, -len(bits) % 32))).view(">u4").astype(np.uint32)
    copies = blocks_for(_HUFFMAN_CHUNKS, chunks)
    first_bits = np.add.outer(32 * len(patch) * np.arange(copies), starts_of(lengths[drawn])[:-1:256])
    stream, out = repeated(patch, copies * len(patch) + 2), zeros(_HUFFMAN_CHUNKS, 256, dtype=np.uint8)
    return stream, first_bits.ravel()[:_HUFFMAN_CHUNKS].astype(np.int32), table, out


LAUNCHES = (
    _SOURCE.launch("fast_corners", DIVERGENCE, (_FRAME_WIDTH // 32, _FRAME_HEIGHT // 8), (32, 8), _corners),
    _SOURCE.launch("distance_transform", DIVERGENCE, (_MASK_HEIGHT,), (256,), _blobs, 4 * _MASK_WIDTH),
    _SOURCE.launch("viterbi_decode", INTEGER, (_CODED_FRAMES // 4,), (128,), _coded_frames),
    _SOURCE.launch("cfar_ratios", STENCIL, (_RANGES // 256, _RANGE_LINES), (256,), _echoes),
    _SOURCE.launch("min_plus_square", TILED_PRODUCT, (_PATH_VERTICES // 64,) * 2, (16, 16), _road_lengths),
    _SOURCE.launch("hook_components", ATOMICS, (_EDGES // 256,), (256,), _edges),
    _SOURCE.launch("match_keywords", DIVERGENCE, (_LOG_LINES // 256,), (256,), _log_lines),
    _SOURCE.launch("minhash_signatures", INTEGER, (_DOCUMENTS,), (128,), _documents),
    _SOURCE.launch("base64_encode", STREAMING, (_BASE64_WORDS // 768,), (256,), _attachment),
    _SOURCE.launch("huffman_decode", INTEGER, (_HUFFMAN_CHUNKS // 128,), (128,), _huffman),
)
