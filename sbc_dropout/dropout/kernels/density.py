"""The summed-out likelihood of a histogram, for every model.

P(y) = Σₚ P(p pages) · P(y | p). Only the cells that hold people are computed, and for each page
only the cells that its items can reach.
"""

import math
from typing import NamedTuple

import numpy as np

from sbc_dropout.core.records import Array
from sbc_dropout.dropout.kernels.jit import kernel
from sbc_dropout.dropout.kernels.prior import constrain, log_prior, log_sigmoid

GEOMETRIC, WEIBULL, FREE = 0, 1, 2
CONSTANT, LOGISTIC, BETA_BINOMIAL = 0, 1, 2
# Where ψ is multiplied or divided by, not only logged, its logit must stay within exp's range.
LOGIT_LIMIT = 500.0


class Laws(NamedTuple):
    """A model's parts. Numba counts references to each array that a call passes, so it has none."""

    pages: int
    page_law: int
    answer_law: int
    stop_page: int  # 0: none. Otherwise ω stands just before the answering parameters.
    first_answer_parameter: int
    starters_only: bool


class Target(NamedTuple):
    """A model and a histogram."""

    laws: Laws
    priors: Array  # (parameter, 5)
    items_seen: Array  # (page)
    answered: Array  # (cell), ascending
    people: Array  # (cell)
    log_choose: Array  # (page, cell)
    reach: Array  # (page): how many cells are possible


@kernel
def log_quit_at(values: Array, laws: Laws) -> Array:
    """log P(min(α, last page) = p), for people who ignore the instructed stop."""
    pages = laws.pages
    result = np.empty(pages)
    log_reached = log_quit = log_stay = 0.0
    for page in range(pages - 1):
        if laws.page_law == WEIBULL:
            log_stay = -(((page + 1) / values[1]) ** values[0]) - log_reached
            log_stay = -np.inf if math.isnan(log_stay) else log_stay
            log_quit = np.log(-math.expm1(log_stay))
        elif laws.page_law == FREE:
            logit = np.log(values[0]) - np.log1p(-values[0]) + values[page + 1]
            log_quit, log_stay = log_sigmoid(logit), log_sigmoid(-logit)
        elif page == 0:
            log_quit, log_stay = np.log(values[0]), np.log1p(-values[0])
        result[page] = log_reached + log_quit
        log_reached += log_stay
    result[-1] = log_reached
    return result


@kernel
def log_page_weights(values: Array, laws: Laws) -> Array:
    weights = log_quit_at(values, laws)
    if laws.stop_page:
        omega = values[laws.first_answer_parameter - 1]
        log_free = np.log1p(-omega)
        for page in range(weights.size):
            weights[page] += log_free
        weights[laws.stop_page - 1] = np.log(omega + math.exp(weights[laws.stop_page - 1]))
    return weights


@kernel
def log_answer_and_skip(values: Array, laws: Laws) -> Array:
    """log ψ and log (1 − ψ), in two rows, by pages seen."""
    first, result = laws.first_answer_parameter, np.empty((2, laws.pages))
    limit = LOGIT_LIMIT if laws.starters_only or laws.answer_law == BETA_BINOMIAL else np.inf
    for page in range(laws.pages):
        if laws.answer_law == CONSTANT:
            result[0, page] = max(np.log(values[first]), -1e300)
            result[1, page] = max(np.log1p(-values[first]), -1e300)
        else:
            logit = min(max(values[first] + values[first + 1] * (page + 1), -limit), limit)
            shared = log_sigmoid(abs(logit))
            result[0, page], result[1, page] = shared + min(logit, 0.0), shared - max(logit, 0.0)
    return result


@kernel
def _log_rising(a: float, count: float) -> float:
    """log Γ(a + count) − log Γ(a). As ρ nears 0, a is so large that the two would cancel."""
    if a < 500:
        return math.lgamma(a + count) - math.lgamma(a)
    stirling = (a - 0.5) * math.log1p(count / a) + count * (math.log(a + count) - 1)
    return stirling + (1 / (a + count) - 1 / a) / 12


@kernel
def log_joint(values: Array, target: Target, log_weights: Array) -> Array:
    """log P(p, y) by page and cell. Entries beyond `target.reach` are left unset."""
    answered, log_choose, reach = target.answered, target.log_choose, target.reach
    joint, logs = np.empty(log_choose.shape), log_answer_and_skip(values, target.laws)
    if target.laws.answer_law != BETA_BINOMIAL:
        for page in range(reach.size):
            items, weight = target.items_seen[page], log_weights[page]
            log_answer, log_skip = logs[0, page], logs[1, page]
            for cell in range(reach[page]):
                answers = answered[cell] * log_answer + (items - answered[cell]) * log_skip
                joint[page, cell] = weight + log_choose[page, cell] + answers
        return joint
    total = (1 - values[-1]) / values[-1]
    for page in range(reach.size):
        items = target.items_seen[page]
        a, b = total * math.exp(logs[0, page]), total * math.exp(logs[1, page])
        weight, answers = log_weights[page] - _log_rising(total, items), 0.0
        for cell in range(reach[page]):
            y = answered[cell]
            if cell and y == answered[cell - 1] + 1:
                answers += math.log((a + (y - 1)) / (b + (items - y)))
            else:
                answers = _log_rising(a, y) + _log_rising(b, items - y)
            joint[page, cell] = weight + log_choose[page, cell] + answers
    return joint


@kernel
def log_chance_to_start(values: Array, target: Target, log_weights: Array) -> float:
    """log P(y ≥ 1), without the cancellation of 1 − P(y = 0)."""
    chance, logs = 0.0, log_answer_and_skip(values, target.laws)
    for page in range(log_weights.size):
        log_none = target.items_seen[page] * logs[1, page]
        if target.laws.answer_law == BETA_BINOMIAL:
            total, psi, log_none = (1 - values[-1]) / values[-1], math.exp(logs[0, page]), 0.0
            for item in range(int(target.items_seen[page])):
                log_none += np.log1p(-psi * total / (total + item))
        chance -= math.exp(log_weights[page]) * math.expm1(log_none)
    return np.log(max(chance, 1e-300))


@kernel
def _exp_of_negative(x: float) -> float:
    """exp(x) for x ≤ 0, to 1e-14 absolute. Unlike libm's, LLVM can vectorise it."""
    t = max(x, -40.0) / 128
    tail = 1 / 720 + t * (1 / 5040 + t * (1 / 40320 + t * (1 / 362880)))
    power = 1 + t * (1 + t * (1 / 2 + t * (1 / 6 + t * (1 / 24 + t * (1 / 120 + t * tail)))))
    for _ in range(7):
        power *= power
    return power


@kernel
def _log_of_few(x: float) -> float:
    """log(x) for 1 ≤ x ≤ 200, to 1e-13 absolute. It too can be vectorised."""
    root = math.sqrt(math.sqrt(math.sqrt(math.sqrt(x))))
    s, series = (root - 1) / (root + 1), 0.0
    for odd in (15, 13, 11, 9, 7, 5, 3, 1):
        series = series * (s * s) + 1 / odd
    return 32 * s * series


@kernel
def log_cell_chances(values: Array, target: Target) -> Array:
    """One person's log-probability of each cell."""
    log_weights, reach = log_page_weights(values, target.laws), target.reach
    joint = log_joint(values, target, log_weights)
    cells = target.answered.size
    peak, total = np.full(cells, -np.inf), np.zeros(cells)
    for page in range(reach.size):
        for cell in range(reach[page]):
            entry, highest = joint[page, cell], peak[cell]
            peak[cell] = entry if entry > highest else highest
    for page in range(reach.size):
        for cell in range(reach[page]):
            total[cell] += _exp_of_negative(joint[page, cell] - peak[cell])
    is_cut = target.laws.starters_only
    log_start = log_chance_to_start(values, target, log_weights) if is_cut else 0.0
    for cell in range(cells):
        chance = peak[cell] + _log_of_few(total[cell]) - log_start
        peak[cell] = -np.inf if math.isnan(chance) else chance
    return peak


@kernel
def log_likelihood(values: Array, target: Target) -> float:
    chances, total = log_cell_chances(values, target), 0.0
    for cell in range(chances.size):
        total += target.people[cell] * chances[cell]
    return total if total < np.inf else -np.inf


@kernel
def log_likelihoods(draws: Array, target: Target) -> Array:
    result = np.empty(len(draws))
    for draw in range(len(draws)):
        result[draw] = log_likelihood(draws[draw], target)
    return result


@kernel
def log_posterior(x: Array, target: Target) -> float:
    """On the unconstrained scale, up to a constant."""
    total = log_prior(x, target.priors) + log_likelihood(constrain(x, target.priors), target)
    return total if total < np.inf else -np.inf


@kernel
def log_posteriors(points: Array, target: Target) -> Array:
    result = np.empty(len(points))
    for point in range(len(points)):
        result[point] = log_posterior(points[point], target)
    return result
