"""The reference posterior: independent runs of tempered SMC that must agree."""

import numpy as np
from scipy.optimize import brentq
from scipy.special import logsumexp

from sbc_dropout.core.records import Array, LogEvidence, Posterior
from sbc_dropout.dropout.kernels.density import Target
from sbc_dropout.dropout.kernels.mixture import Mixture
from sbc_dropout.dropout.kernels.smc import draw_particles, move_particles
from sbc_dropout.dropout.likelihood import Histogram, make_target, to_values
from sbc_dropout.dropout.models import Model
from sbc_dropout.dropout.tuned.starts import explore
from sbc_dropout.stats.bridge import LARGEST_ERROR
from sbc_dropout.stats.diagnostics import diagnose

RUNS, PARTICLES = 4, 400
_EFFORTS = (1, 4, 16)
# R-hat² − 1 is about the variance of one run's mean, in posterior variances. At this limit the
# mean of four runs is good to about 0.07 SD.
_AGREEMENT = 1.01


def sample_reference(
    model: Model,
    histogram: Histogram,
    rng: np.random.Generator,
    runs: int = RUNS,
    particles: int = PARTICLES,
) -> Posterior:
    """Each run is a chain, so R-hat and ESS measure the reference's own error."""
    target = make_target(model, histogram)
    modes = explore(target, rng).modes.as_mixture()
    limit = max(_AGREEMENT, 1 + 4 / particles)
    for effort in _EFFORTS:
        points = np.array(
            [_temper(target, modes, particles, effort, rng)[0][:particles] for _ in range(runs)]
        )
        if diagnose(np.moveaxis(points, -1, 0)).rhat.max() <= limit:
            notes = ("worked harder until its runs agreed",) if effort > 1 else ()
            return Posterior(to_values(model, points), notes=notes)
    return Posterior(to_values(model, points), doubted=True)


def tempered_evidence(
    target: Target, rng: np.random.Generator, runs: int = 8, effort: int = 1
) -> LogEvidence:
    """Each run's evidence is unbiased, so they are averaged before the logarithm."""
    modes = explore(target, rng).modes.as_mixture()
    values = np.array([_temper(target, modes, PARTICLES, effort, rng)[1] for _ in range(runs)])
    error = float(values.std(ddof=1) / np.sqrt(runs))
    if not error <= LARGEST_ERROR:
        return LogEvidence(withheld=f"its estimate has not settled (± {error:.2g})")
    return LogEvidence(float(logsumexp(values) - np.log(runs)), error, method="tempered SMC")


def _temper(
    target: Target, modes: Mixture, particles: int, effort: int, rng: np.random.Generator
) -> tuple[Array, float]:
    """Particles of the posterior, in random order, and the log evidence."""
    scale = round(effort**0.5)
    points, log_likelihoods = draw_particles(target, particles * scale, rng)
    sweeps = len(target.priors) * scale
    inverse_temperature = log_evidence = 0.0
    while inverse_temperature < 1:
        rise = _next_rise(log_likelihoods, 1 - inverse_temperature)
        inverse_temperature = 1.0 if rise == 1 - inverse_temperature else inverse_temperature + rise
        weights = np.exp(rise * (log_likelihoods - log_likelihoods.max()))
        log_evidence += rise * log_likelihoods.max() + np.log(weights.mean())
        chosen = _resample(weights, rng)
        points, log_likelihoods = points[chosen], log_likelihoods[chosen]
        count = 4 * sweeps if inverse_temperature == 1 else sweeps
        move_particles(points, log_likelihoods, inverse_temperature, count, target, modes, rng)
    return points, log_evidence


def _next_rise(log_likelihoods: Array, most: float) -> float:
    """The rise in inverse temperature that leaves half of the possible particles effective."""
    gaps = log_likelihoods[np.isfinite(log_likelihoods)] - log_likelihoods.max()

    def surplus(log_rise: float) -> float:
        weights = np.exp(np.exp(log_rise) * gaps)
        return float(weights.sum() ** 2 / np.sum(weights**2) - gaps.size / 2)

    if surplus(np.log(most)) >= 0:
        return most
    gentle = -np.log(-10 * gaps.min())
    return min(most, float(np.exp(brentq(surplus, gentle, np.log(most), xtol=0.05))))


def _resample(weights: Array, rng: np.random.Generator) -> Array:
    """Systematic resampling, shuffled."""
    ends = np.cumsum(weights)
    marks = (np.arange(ends.size) + rng.random()) / ends.size * ends[-1]
    return rng.permutation(np.searchsorted(ends, marks))
