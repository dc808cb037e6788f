"""The energy suite's launches of scientific codes."""

import numpy as np

from probes.core._launches_base import (
    DIVERGENCE,
    FP64,
    INTEGER,
    SMALL_GRID,
    STENCIL,
    STREAMING,
    STRIDED,
    TRANSCENDENTAL,
    Arguments,
    Generator,
    Source,
    int32s,
    integers,
    normal,
    repeated,
    zeros,
)

from .launches_records import starts_of

_SOURCE = Source("launches_numerics.cu")

_YEE_X, _YEE_Y, _YEE_Z = 192, 128, 128
_COARSE_SIDE = 96
_PARTICLES = 2**15
_POLYNOMIALS = 2048
_RESAMPLES = 10_240
_ELEMENTS = 2**18
_QUBITS = 22
_MILLER_SIDE = 48
_FFT_POINTS = 2**23
_RINGS, _DEGREES = 768, 512


def _fdtd(rng: Generator) -> Arguments:
    """Return fields in a vacuum that holds a dielectric waveguide."""
    shape = _YEE_Z, _YEE_Y, _YEE_X
    factors = np.full(shape, 0.55, np.float32)
    factors[48:80, 40:88] /= 12.1
    fields = normal(rng, 3, *shape), normal(rng, 3, *shape)
    return *fields, factors, zeros(3, *shape), *int32s(_YEE_X, _YEE_Y, _YEE_Z)


def _restrict(rng: Generator) -> Arguments:
    side, fine = _COARSE_SIDE, 2 * _COARSE_SIDE + 1
    return normal(rng, fine, fine, fine, dtype=np.float64), zeros(side, side, side, dtype=np.float64), np.int32(side)


def _sph(rng: Generator) -> Arguments:
    side = 16
    positions = rng.uniform(0, side - 1e-3, (_PARTICLES, 4)).astype(np.float32)
    positions[:, 3] = 0
    cells = positions[:, :3].astype(int) @ [1, side, side**2]
    starts = starts_of(np.bincount(cells, minlength=side**3))
    return positions[np.argsort(cells, kind="stable")], starts, zeros(_PARTICLES), np.int32(side), np.float32(0.318)


def _ntt(rng: Generator) -> Arguments:
    prime, generator = 998_244_353, 3
    powers = np.array([pow(generator, (prime - 1) // 1024 * i, prime) for i in range(512)], np.uint32)
    x = integers(rng, 0, prime, _POLYNOMIALS, 1024, dtype=np.uint32)
    return x, powers, np.zeros_like(x)


def _bootstrap(rng: Generator) -> Arguments:
    count = 1000
    xs = rng.normal(170, 9, count)
    ys, seeds = 0.6 * xs + rng.normal(-30, 8, count), rng.integers(1, 2**32, _RESAMPLES, np.uint32)
    return xs, ys, seeds, zeros(_RESAMPLES, dtype=np.float64), np.int32(count)


def _stresses(rng: Generator) -> Arguments:
    return 4e7 * normal(rng, _ELEMENTS, 6, dtype=np.float64), zeros(_ELEMENTS, 3, dtype=np.float64)


def _gate(rng: Generator) -> Arguments:
    """Return the state of a random circuit, and a random unitary matrix."""
    state = repeated(rng.normal(0, 2 ** (-(_QUBITS + 1) / 2), 65_521), 2**_QUBITS, 2)
    unitary = np.linalg.qr(rng.standard_normal((4, 8)).view(complex))[0]
    return state, np.ascontiguousarray(unitary).view(float), zeros(*state.shape, dtype=np.float64), *int32s(5, 14)


def _structure_factors(rng: Generator) -> Arguments:
    count = 600
    atoms = np.column_stack([rng.random((count, 3)), rng.choice([6, 6, 6, 7, 8], count)]).astype(np.float32)
    miller = np.indices((_MILLER_SIDE,) * 3, np.int32).reshape(3, -1).T.copy() - _MILLER_SIDE // 2
    return atoms, miller, zeros(len(miller)), np.int32(count)


def _stockham(rng: Generator) -> Arguments:
    return normal(rng, _FFT_POINTS, 2), zeros(_FFT_POINTS, 2), np.int32(4)


def _legendre(rng: Generator) -> Arguments:
    """Return the recurrence of the normalised functions, and coefficients that fall with the degree."""
    colatitudes = (np.arange(_RINGS) + 0.5) * np.pi / _RINGS
    orders = np.arange(_DEGREES)[:, None]
    norms = np.sqrt(np.cumprod(1 + 0.5 / np.maximum(orders, 1), 0) / 1.5)
    degrees = np.maximum(np.arange(_DEGREES), orders)
    below, above = (np.sqrt((one**2 - orders**2) / (4 * one**2 - 1)) for one in (degrees, degrees + 1))
    coefficients = rng.standard_normal((2, _DEGREES, _DEGREES)) / (1 + degrees)
    terms = np.stack([1 / above, below / above, *coefficients], -1)
    out = zeros(_DEGREES, _RINGS, 2, dtype=np.float64)
    return np.cos(colatitudes), norms * np.sin(colatitudes) ** orders, terms, out, np.int32(_DEGREES)


LAUNCHES = (
    _SOURCE.launch("fdtd_electric", STENCIL, (_YEE_X // 64, _YEE_Y // 4, _YEE_Z), (64, 4), _fdtd),
    _SOURCE.launch("multigrid_restrict", STRIDED, (_COARSE_SIDE,), (_COARSE_SIDE,), _restrict),
    _SOURCE.launch("sph_density", DIVERGENCE, (_PARTICLES // 128,), (128,), _sph),
    _SOURCE.launch("ntt_1024", INTEGER, (_POLYNOMIALS,), (256,), _ntt),
    _SOURCE.launch("bootstrap_correlation", SMALL_GRID, (_RESAMPLES // 128,), (128,), _bootstrap),
    _SOURCE.launch("principal_stresses", FP64, (_ELEMENTS // 128,), (128,), _stresses),
    _SOURCE.launch("two_qubit_gate", STREAMING, (2**_QUBITS // 1024,), (256,), _gate),
    _SOURCE.launch("structure_factors", TRANSCENDENTAL, (_MILLER_SIDE**3 // 256,), (256,), _structure_factors),
    _SOURCE.launch("stockham_pass", STRIDED, (_FFT_POINTS // 1024,), (256,), _stockham),
    _SOURCE.launch("legendre_synthesis", FP64, (_RINGS // 128, _DEGREES), (128,), _legendre),
)
