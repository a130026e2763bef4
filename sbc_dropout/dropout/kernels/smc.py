"""Tempered sequential Monte Carlo, from the prior to the posterior."""

import math

import numpy as np

from sbc_dropout.core.records import Array
from sbc_dropout.dropout.kernels.density import Target, log_likelihood
from sbc_dropout.dropout.kernels.jit import kernel
from sbc_dropout.dropout.kernels.mixture import Mixture, propose_from
from sbc_dropout.dropout.kernels.prior import (
    constrain,
    draw_one,
    log_prior,
    log_prior_one,
    pick,
)


@kernel
def draw_particles(target: Target, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """Prior draws and their log-likelihoods."""
    particles, log_likelihoods = np.empty((count, len(target.priors))), np.empty(count)
    for particle in range(count):
        for i in range(len(target.priors)):
            particles[particle, i] = draw_one(target.priors[i], rng)
        log_likelihoods[particle] = log_likelihood(
            constrain(particles[particle], target.priors), target
        )
    return particles, log_likelihoods


@kernel
def _propose(
    particles: Array,
    index: int,
    inverse_temperature: float,
    target: Target,
    modes: Mixture,
    rng: np.random.Generator,
) -> tuple[Array, float]:
    x = particles[index]
    kind = rng.random()
    if kind < 0.15:
        # A mode too narrow to hold particles while it is cold can still be entered this way.
        return propose_from(x, modes, 1 / math.sqrt(inverse_temperature), rng)
    proposal = x.copy()
    if kind < 0.25:
        i = pick(x.size, rng)
        proposal[i] = draw_one(target.priors[i], rng)
        backward = log_prior_one(x[i], target.priors[i])
        return proposal, backward - log_prior_one(proposal[i], target.priors[i])
    # Differential evolution, on all parameters or on those of the pages or of the answers alone.
    count, split = len(particles), target.laws.first_answer_parameter
    one = (index + 1 + pick(count - 1, rng)) % count
    other = (index + 1 + pick(count - 1, rng)) % count
    first, last = (0, x.size) if kind < 0.5 else (0, split) if kind < 0.72 else (split, x.size)
    scale = min(1.0, 1.7 / math.sqrt(last - first)) * 30 ** -(rng.random() ** 3)
    for i in range(first, last):
        proposal[i] += scale * (particles[one, i] - particles[other, i])
    return proposal, 0.0


@kernel
def move_particles(
    particles: Array,
    log_likelihoods: Array,
    inverse_temperature: float,
    sweeps: int,
    target: Target,
    modes: Mixture,
    rng: np.random.Generator,
) -> None:
    """Metropolis sweeps, in place, that keep the tempered posterior."""
    priors = np.empty(len(particles))
    for index in range(len(particles)):
        priors[index] = log_prior(particles[index], target.priors)
    for _ in range(sweeps):
        for index in range(len(particles)):
            proposal, log_factor = _propose(
                particles, index, inverse_temperature, target, modes, rng
            )
            prior = log_prior(proposal, target.priors)
            proposed = log_likelihood(constrain(proposal, target.priors), target)
            log_ratio = (
                prior
                - priors[index]
                + inverse_temperature * (proposed - log_likelihoods[index])
                + log_factor
            )
            if math.log(1 - rng.random()) < log_ratio:
                priors[index], log_likelihoods[index] = prior, proposed
                for i in range(proposal.size):
                    particles[index, i] = proposal[i]
