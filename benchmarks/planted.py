"""Approaches of known wrongness, whose fits go through the product's own scoring and pairing.

The model is a conjugate regression with two correlated coefficients, so exact posteriors are cheap.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats
from scipy.signal import lfilter

from sbc_dropout.calibration.rounds import CAP, FEWEST, PAIRS_FOR_OUTLIERS, plan_looks
from sbc_dropout.stats import scores
from sbc_dropout.stats.accuracy import add_z_and_contraction
from sbc_dropout.stats.density_check import DensityFinding
from sbc_dropout.stats.evidence import Evidence, Reference, Stages
from sbc_dropout.stats.misses import find_gap
from sbc_dropout.stats.paired import Pair, compare
from sbc_dropout.stats.verdicts import choose_follow_ups, judge

NAMES = ("intercept", "slope", "log_likelihood")
DESIGN = np.column_stack([np.ones(20), np.linspace(0, 2, 20)])
CHAINS, DRAWS = 2, 500
RANK_COLUMNS = ["simulation", "quantity", *scores.COLUMNS]


def posterior(y, design=DESIGN):
    covariance = np.linalg.inv(np.eye(2) + design.T @ design)
    return covariance @ design.T @ y, covariance


# The intercept's posterior mean exceeds this in a twentieth of the data sets.
TOP = stats.norm.isf(0.05) * np.sqrt(1 - posterior(np.zeros(20))[1][0, 0])


def faulty_posterior(y, fault, index):
    mean, covariance = posterior(y)
    step = np.sqrt(np.diag(covariance)) * [1, -1]
    return {
        None: (mean, covariance),
        "slow": (mean, covariance),  # a reference that is right, but autocorrelated
        "shift of 0.3 SD": (mean + 0.3 * step, covariance),
        "shift of 0.45 SD": (mean + 0.45 * step, covariance),
        "shift of 0.8 SD": (mean + 0.8 * step, covariance),
        "shift of 1 SD": (mean + step, covariance),
        "shift of 30 SD": (mean + 30 * step, covariance),
        "25% too narrow": (mean, covariance * 0.75**2),
        "25% too wide": (mean, covariance * 1.25**2),
        "half the data ignored": posterior(y[::2], DESIGN[::2]),
        "prior returned": (np.zeros(2), np.eye(2)),
        "correlation lost": (mean, np.diag(np.diag(covariance))),
        "30 SD on 1% of data sets": (mean + 30 * step * (index % 100 == 7), covariance),
        "1 SD on a twentieth of the prior": (mean + step * (mean[0] > TOP), covariance),
    }[fault]


def noise(rng, autocorrelation, *lead):
    """Stationary standard normal chains, (*lead, chain, draw)."""
    shocks = rng.standard_normal((*lead, CHAINS, DRAWS))
    shocks[..., 1:] *= np.sqrt(1 - autocorrelation**2)
    return lfilter([1], [1, -autocorrelation], shocks)


def with_log_likelihood(theta, y):
    fit = np.tensordot(DESIGN.T @ y, theta, 1) - y @ y / 2
    fit -= np.sum(theta * np.tensordot(DESIGN.T @ DESIGN, theta, 1), axis=0) / 2
    return np.concatenate([theta, np.asarray(fit)[None]])


def sample(mean, covariance, y, rng, autocorrelation=0.0):
    spread = np.tensordot(np.linalg.cholesky(covariance), noise(rng, autocorrelation, 2), 1)
    return with_log_likelihood(mean[:, None, None] + spread, y)


def rank_table(rows, names):
    """From (fit, quantity, COLUMNS)."""
    table = pd.DataFrame(np.concatenate(rows), columns=scores.COLUMNS)
    simulation = np.repeat(np.arange(len(rows)), len(names))
    return table.assign(simulation=simulation, quantity=list(names) * len(rows))[RANK_COLUMNS]


def evidence_of(ranks, parameters=NAMES[:2], **troubles):
    return Evidence(add_z_and_contraction(ranks.reset_index(drop=True)), parameters, **troubles)


class Fits(NamedTuple):
    ranks: pd.DataFrame
    reference_ranks: pd.DataFrame
    pairs: pd.DataFrame
    unthinned_ranks: np.ndarray  # of the parameters, as simuk would report them

    def choose(self, simulations):
        tables = (table[table["simulation"].isin(simulations)] for table in self[:3])
        return Fits(*tables, self.unthinned_ranks[simulations])

    def judge(self, reference):
        """`reference` is "exact" (ours, on 40 data sets), "named" (another approach) or None."""
        evidence = evidence_of(self.ranks)
        if reference == "exact":
            first = self.pairs[: 40 * len(NAMES)]
            chosen = choose_follow_ups(evidence, first["simulation"].max() + 1)
            follow_ups = self.pairs[self.pairs["simulation"].isin(chosen)]
            return judge(evidence, Reference(first, follow_ups=follow_ups))
        if reference == "named":
            own = evidence_of(self.reference_ranks)
            return judge(evidence, Reference(self.pairs, own=(own, judge(own))))
        return judge(evidence)

    def in_rounds(self, order, reference):
        """As a default run of a model that passed its density check, with an "automatic"
        reference or None. `order` is that of the simulations."""
        looks = plan_looks(FEWEST, CAP)
        stages = Stages(len(looks), True, DensityFinding(detectable_shift=0.11))
        most_pairs = 100
        for count in looks:
            paired, held_to = self.choose(order[: min(count, most_pairs)]), None
            if reference:
                own = evidence_of(paired.reference_ranks)
                held_to = Reference(paired.pairs, own=(own, judge(own)), vouched=0.11)
            judgement = judge(evidence_of(self.choose(order[:count]).ranks), held_to, stages)
            if judgement.is_sure:
                break
            most_pairs = PAIRS_FOR_OUTLIERS if judgement.has_outliers else most_pairs
        return judgement


def fit_all(simulations, fault, rng, autocorrelation=0.0, reference_fault=None):
    own, theirs, pairs, unthinned = [], [], [], []
    for index in range(simulations):
        theta = rng.standard_normal(2)
        y = DESIGN @ theta + rng.standard_normal(len(DESIGN))
        draws = sample(*faulty_posterior(y, fault, index), y, rng, autocorrelation)
        slowness = 0.8 * (reference_fault == "slow")
        reference = sample(*faulty_posterior(y, reference_fault, index), y, rng, slowness)
        own.append(scores.score(with_log_likelihood(theta, y), draws, rng))
        theirs.append(scores.score(with_log_likelihood(theta, y), reference, rng))
        unthinned.append((draws[:2] < theta[:, None, None]).sum(axis=(1, 2)))
        ess = (
            np.fmin(x[-1][:, scores.ESS_BULK], x[-1][:, scores.ESS_FOLDED]) for x in (own, theirs)
        )
        (own_ess, their_ess), flat = ess, (x.reshape(len(NAMES), -1) for x in (draws, reference))
        found = compare(next(flat), own_ess, next(flat), their_ess, rng)
        pairs += [(index, *row) for row in zip(NAMES, *found, strict=True)]
    pairs = pd.DataFrame(pairs, columns=["simulation", "quantity", *Pair._fields])
    return Fits(rank_table(own, NAMES), rank_table(theirs, NAMES), pairs, np.array(unthinned))


@cache
def _shared_chains(autocorrelation, count=15_000):
    rng = np.random.default_rng(0)
    draws = noise(rng, autocorrelation, count)
    table = np.concatenate([scores.score(x[:, 0, 0] / 9, x, rng) for x in np.split(draws, 50)])
    ess = np.fmin(table[:, scores.ESS_BULK], table[:, scores.ESS_FOLDED])
    thinned = [np.sort(scores.thin(x, each)) for x, each in zip(draws, ess, strict=True)]
    return table, thinned, np.sort(draws.reshape(count, -1), axis=1)


def shared_chain_ranks(truths, autocorrelation, rng, locations=0.0):
    """Ranks of `truths` (fit, quantity) among standard normal chains, moved to `locations`.

    A chain's ESS is the costly part, so repeats draw new truths and share their chains. Also
    returns the unthinned ranks.
    """
    table, thinned, whole = _shared_chains(autocorrelation)
    chains = rng.permutation(np.arange(truths.size) % len(table))
    truth, uniform = truths.ravel(), rng.random(truths.size)
    rows = pd.DataFrame(table[chains], columns=scores.COLUMNS)
    less = np.array([thinned[c].searchsorted(t) for c, t in zip(chains, truth, strict=True)])
    below = np.array([whole[c].searchsorted(t) for c, t in zip(chains, truth, strict=True)])
    rows["truth"], rows["rank"] = truth, less
    rows["pit"] = scores.to_pit(less, 0, rows["max_rank"], uniform)
    rows["position"] = scores.to_pit(below, 0, whole.shape[1], uniform)
    gaps = rows[["gap", "gap_is_truth"]].to_numpy(copy=True)
    for row in np.flatnonzero((less == 0) | (less == rows["max_rank"])):
        gaps[row] = find_gap(truth[row], thinned[chains[row]])
    rows[["gap", "gap_is_truth"]] = gaps
    for column in ("truth", "mean", "low", "median", "high"):
        rows[column] += np.ravel(locations)
    names = [f"mu[{index}]" for index in range(truths.shape[1])]
    ranks = rank_table(rows.to_numpy().reshape(*truths.shape, -1), names)
    return evidence_of(ranks, names), below.reshape(truths.shape)


def binary_ranks(simulations, chance, believed, rng):
    """A parameter that is 1 with `chance`, fitted by draws that are 1 with chance `believed`."""
    truths = (rng.random(simulations) < chance).astype(float)
    draws = (rng.random((simulations, CHAINS, DRAWS)) < believed).astype(float)
    return evidence_of(rank_table(scores.score(truths, draws, rng)[:, None], ["on"]), ["on"])
