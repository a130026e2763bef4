"""The integral of a density from draws of it, by warped bridge sampling.

Meng and Schilling (2002); the error is Frühwirth-Schnatter's (2004).
"""

from collections.abc import Callable

import numpy as np
from scipy.linalg import solve_triangular
from scipy.optimize import brentq
from scipy.special import expit

from sbc_dropout.core.records import Array, LogEvidence
from sbc_dropout.stats.diagnostics import efficiency

LARGEST_ERROR = 0.2  # Beyond it, so few draws overlap that the error itself is unsure.
_GOOD_ERROR, _MORE_PROPOSALS = 0.01, 7  # proposals a draw, added where the error is larger
_SHRINKAGES = (0.0, 0.01, 0.1, 0.3, 0.6, 0.9)
_DRAWS_A_DIMENSION = 4  # that a proposal with correlations needs


def bridge(
    points: Array, log_density: Callable[[Array], Array], rng: np.random.Generator
) -> LogEvidence:
    """From draws (chain, draw, coordinate) on an unbounded scale.

    Each half of the chains shapes the proposal for the other. The two estimates share their draws,
    so their mean is taken to be no more precise than either.
    """
    if not np.isfinite(points).all():
        return LogEvidence(withheld="some of its draws lie on a bound of their parameter")
    half = points.shape[1] // 2
    first, second = points[:, :half], points[:, half:]
    values, errors = np.transpose(
        [_estimate(*halves, log_density, rng) for halves in ((first, second), (second, first))]
    )
    error = float(max(errors.mean(), np.ptp(values) / 4))
    if not error <= LARGEST_ERROR:
        size = f"± {error:.2g}" if error < np.inf else "no overlap"
        return LogEvidence(withheld=f"its estimate has not settled ({size}); more `draws` may help")
    return LogEvidence(float(values.mean()), error)


def _estimate(
    shaping: Array, draws: Array, log_density: Callable[[Array], Array], rng: np.random.Generator
) -> tuple[float, float]:
    size = draws.shape[2]
    flat = shaping.reshape(-1, size)
    centre, scale = flat.mean(axis=0), flat.std(axis=0)
    if not (scale > 0).all():
        return np.nan, np.inf
    root = _correlation_root((flat - centre) / scale)
    offsets = draws.reshape(-1, size) - centre
    log_volume = np.log(scale).sum() + size / 2 * np.log(2 * np.pi)
    standard = offsets / scale
    if root is not None:
        standard = solve_triangular(root, standard.T, lower=True).T
        log_volume += np.log(np.diag(root)).sum()

    def log_ratios(steps: Array, in_units: Array) -> Array:
        """Mirrored about the centre, the density keeps its integral and loses its skew."""
        both = [log_density(centre + steps), log_density(centre - steps)]
        mirrored = np.logaddexp(*np.where(np.isnan(both), -np.inf, both)) - np.log(2)
        return mirrored + log_volume + np.sum(in_units**2, axis=1) / 2

    def propose() -> Array:
        noise = rng.standard_normal(offsets.shape)
        return log_ratios((noise if root is None else noise @ root.T) * scale, noise)

    at_draws, at_proposals = log_ratios(offsets, standard).reshape(draws.shape[:2]), propose()
    value, error = _solve(at_draws, at_proposals)
    if not _GOOD_ERROR < error < 3 * LARGEST_ERROR:
        return value, error
    return _solve(at_draws, np.hstack([at_proposals, *(propose() for _ in range(_MORE_PROPOSALS))]))


def _correlation_root(standard: Array) -> Array | None:
    """Shrunk as far as predicts held-out draws best; None for no correlations."""
    count, size = standard.shape
    if size == 1 or count < _DRAWS_A_DIMENSION * size:
        return None

    def root(some: Array, shrinkage: float) -> Array:
        shrunk = (1 - shrinkage) * some.T @ some / len(some) + (shrinkage + 1e-12) * np.eye(size)
        return np.linalg.cholesky(shrunk)

    def loss(shrinkage: float) -> float:
        lower, rest = root(standard[: -count // 4], shrinkage), standard[-count // 4 :]
        squares = np.sum(solve_triangular(lower, rest.T, lower=True) ** 2) / len(rest)
        return float(squares / 2 + np.log(np.diag(lower)).sum())

    return root(standard, min(_SHRINKAGES, key=loss))


def _solve(at_draws: Array, at_proposals: Array) -> tuple[float, float]:
    """From the log ratios of the density to the proposal, at points of each."""

    def surplus(value: float) -> float:
        return float(expit(at_proposals - value).sum() - expit(value - at_draws).sum())

    low, high = at_draws.min() - 30, at_draws.max() + 30
    if not (np.isfinite([low, high]).all() and surplus(low) > 0 > surplus(high)):
        return np.nan, np.inf
    value = brentq(surplus, low, high, xtol=1e-6)
    proposed, drawn = expit(at_proposals - value), expit(value - at_draws)
    spread = proposed.size * proposed.var() + drawn.size * drawn.var() / efficiency(drawn)
    return value - np.log(proposed.size / drawn.size), float(np.sqrt(spread) / drawn.sum())
