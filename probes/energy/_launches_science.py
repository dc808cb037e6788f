"""The energy suite's launches of scientific codes."""

import itertools

import numpy as np

from ..core._launches_base import (
    ATOMICS,
    DIVERGENCE,
    FP64,
    INTEGER,
    SPARSE,
    STENCIL,
    STREAMING,
    TRANSCENDENTAL,
    Arguments,
    Array,
    Generator,
    Source,
    int32s,
    repeated,
    zeros,
)

_SOURCE = Source("_launches_science.cu")

_OPTIONS = 384
_CELLS = 2**14
_MESH_SIDE = 56
_ELEMENTS = 6 * _MESH_SIDE**3
_FACES, _FLUX_ROWS = 2048, 2048
_ATOMS = 4096
_SITES = 2**18
_TRIALS, _SERIES_SAMPLES = 24, 8192
_TRACKS = 2**19
_AIR_X, _AIR_Y, _AIR_Z = 320, 256, 40
_PRIMITIVE_PAIRS = 1280


def _puts(rng: Generator) -> Arguments:
    spots = rng.lognormal(4, 0.6, _OPTIONS)
    strikes = (spots * rng.uniform(0.8, 1.2, _OPTIONS)).round()
    options = np.column_stack([spots, strikes, rng.uniform(0.1, 2, _OPTIONS), rng.uniform(0.15, 0.6, _OPTIONS)])
    return options.astype(np.float32), zeros(_OPTIONS), np.float32(0.04)


def _cells(rng: Generator) -> Arguments:
    """Return rates for each lifetime of an mRNA."""
    seeds, rates = rng.integers(0, 2**64, _CELLS, np.uint64), np.array([0.7, 0.45, 9.3, 1, 3.7, 0.21])
    return seeds, rates, zeros(_CELLS, 2, dtype=np.int32), np.float64(8), np.int32(1000)


def _mesh(rng: Generator) -> Arguments:
    """Return a distorted grid of cubes, each cut into six tetrahedra."""
    side = _MESH_SIDE + 1
    nodes = (np.indices((side,) * 3).reshape(3, -1).T + rng.uniform(-0.15, 0.15, (side**3, 3))) / _MESH_SIDE
    origins = np.arange(side**3, dtype=np.int32).reshape(side, side, side)[:-1, :-1, :-1]
    paths = np.array([np.cumsum((0, *steps)) for steps in itertools.permutations((1, side, side**2))], np.int32)
    elements = (origins.reshape(-1, 1, 1) + paths).reshape(-1, 4)
    conductivities = repeated(rng.lognormal(0, 0.5, 65_521), _ELEMENTS)
    return np.ascontiguousarray(nodes), elements, conductivities, zeros(10, _ELEMENTS, dtype=np.float64)


def _burgers(rng: Generator) -> Arguments:
    """Return smooth ramps between shocks."""
    count = 65_521
    jumps = np.where(rng.random(count) < 0.01, rng.exponential(0.3, count), 0)
    u = (jumps.mean() - jumps).cumsum() + 0.2 * np.sin(np.arange(count) / 23)
    return repeated(u / u.std(), _FLUX_ROWS, _FACES + 5), zeros(_FLUX_ROWS, _FACES, dtype=np.float64), np.int32(_FACES)


def _liquid(rng: Generator) -> Arguments:
    """Return atoms at the density of liquid argon, in angstroms."""
    box = 57.7
    positions = np.pad(rng.uniform(0, box, (_ATOMS, 3)), ((0, 0), (0, 1))).astype(np.float32)
    return positions, zeros(_ATOMS // 256, _ATOMS // 512, 256, dtype=np.int32), np.float32(box), np.float32(box / 2)


def _pruning(rng: Generator) -> Arguments:
    """Return partial likelihoods that favour one base, and the matrices of two branches with unequal frequencies."""
    children = (repeated(rng.dirichlet(np.full(4, 0.3), 16_381), _SITES, 4, 4) for _ in ("left", "right"))
    unchanged = np.exp(-np.outer([0.08, 0.21], [0.14, 0.48, 1, 2.38]))[..., None, None]
    transitions = unchanged * np.eye(4) + (1 - unchanged) * np.array([0.29, 0.21, 0.22, 0.28])
    return *children, transitions, zeros(_SITES, 4, 4, dtype=np.float64), zeros(_SITES, dtype=np.float64)


def _filterbank(rng: Generator) -> Arguments:
    """Return 8-bit noise from 1.2 to 1.5 GHz, sampled every 64 microseconds."""
    channels = 1024
    gigahertz = np.linspace(1.5, 1.2, channels)
    seconds = 4.149e-3 * np.outer(1.5 * np.arange(_TRIALS), gigahertz**-2 - 1.5**-2)
    delays = (seconds / 64e-6).round().astype(np.int32)
    pitch = _SERIES_SAMPLES + int(delays.max())
    filterbank = repeated(rng.normal(128, 16, 65_521).clip(0, 255).astype(np.uint8), channels, pitch)
    return filterbank, delays, zeros(_TRIALS, _SERIES_SAMPLES), *int32s(channels, pitch)


def _tracks(rng: Generator) -> Arguments:
    """Return the hits of tracks that scatter in each plane, in centimetres."""
    count, distinct, resolution, scattering = 12, 16_381, 0.02, 1e-3
    gaps, angles = rng.uniform(4, 8, count), np.radians(np.resize([0, 90, 45, -45], count))
    planes = np.column_stack([gaps, np.cos(angles), np.sin(angles), np.full(count, scattering**2)])
    slopes = rng.normal(0, 0.1, (2, distinct)) + rng.normal(0, scattering, (count, 2, distinct)).cumsum(0)
    places = rng.normal(0, 1, (2, distinct)) + (gaps[:, None, None] * slopes).cumsum(0)
    hits = (planes[:, 1:3, None] * places).sum(1) + rng.normal(0, resolution, (count, distinct))
    tiled = np.array([repeated(row, _TRACKS) for row in hits.astype(np.float32)])
    return tiled, planes.astype(np.float32), zeros(5, _TRACKS), np.int32(count), np.float32(resolution**2)


def _air(rng: Generator) -> Arguments:
    shape = _AIR_Z, _AIR_Y, _AIR_X

    def waves(amplitude: float) -> Array:
        z, y, x = (np.sin(rng.uniform(0.03, 0.12) * np.arange(size) + rng.uniform(0, 6)) for size in shape)
        return np.multiply.outer((amplitude * z).astype(np.float32), np.outer(y, x).astype(np.float32))

    winds = np.stack([waves(amplitude) for amplitude in (3, 3, 0.6)])
    return np.exp(waves(2)), winds, zeros(*shape), *int32s(_AIR_X, _AIR_Y, _AIR_Z)


def _primitive_pairs(rng: Generator) -> Arguments:
    """Return the pairs of primitives that overlap most in a cluster of hydrogen atoms, with the STO-3G basis."""
    atoms = 2.4 * np.indices((4, 4, 4)).reshape(3, -1).T + rng.normal(0, 0.3, (64, 3))
    centres, exponents = atoms.repeat(3, 0), np.tile([3.42525, 0.62391, 0.16886], len(atoms))
    i, j = np.tril_indices(len(centres))
    a, b = exponents[i], exponents[j]
    separations = ((centres[i] - centres[j]) ** 2).sum(1)
    overlaps = (2 * np.sqrt(a * b) / (a + b)) ** 1.5 * np.exp(-a * b / (a + b) * separations)
    middles = (a * centres[i].T + b * centres[j].T) / (a + b)
    pairs = np.array([*middles, a + b, overlaps, rng.normal(0.05, 0.1, len(i))])
    kept = np.argsort(-overlaps, kind="stable")[:_PRIMITIVE_PAIRS]
    return np.ascontiguousarray(pairs[:, kept]), zeros(_PRIMITIVE_PAIRS // 64, _PRIMITIVE_PAIRS, dtype=np.float64)


LAUNCHES = (
    _SOURCE.launch("binomial_puts", STENCIL, (_OPTIONS,), (128,), _puts),
    _SOURCE.launch("gillespie_cells", DIVERGENCE, (_CELLS // 128,), (128,), _cells),
    _SOURCE.launch("element_stiffness", SPARSE, (_ELEMENTS // 128,), (128,), _mesh),
    _SOURCE.launch("weno_fluxes", FP64, (_FACES // 256, _FLUX_ROWS), (256,), _burgers),
    _SOURCE.launch("radial_distribution", ATOMICS, (_ATOMS // 512, _ATOMS // 256), (256,), _liquid),
    _SOURCE.launch("prune_likelihoods", STREAMING, (_SITES // 64,), (256,), _pruning),
    _SOURCE.launch("dedisperse", INTEGER, (_TRIALS, _SERIES_SAMPLES // 1024), (256,), _filterbank),
    _SOURCE.launch("kalman_tracks", STREAMING, (_TRACKS // 128,), (128,), _tracks),
    _SOURCE.launch("advect_tracer", STENCIL, (_AIR_X // 64, _AIR_Y // 4, _AIR_Z), (64, 4), _air),
    _SOURCE.launch(
        "coulomb_integrals", TRANSCENDENTAL, (_PRIMITIVE_PAIRS // 128, _PRIMITIVE_PAIRS // 64), (128,), _primitive_pairs
    ),
)
