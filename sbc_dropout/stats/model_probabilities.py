"""Whether model probabilities are calibrated, on data sets simulated from each model in turn."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri, softmax

from sbc_dropout.core.records import Array

_MEAN_LEVEL, _SCORE_LEVEL = 0.005, 0.002
_SLACK = 0.03  # an error in a log evidence that Monte Carlo error may leave in every data set
_MUST_SEE = np.log(2)
_MOST_MISSING = 0.05
FEWEST = 20
_RELABELLINGS = 10_000
AGREEMENT = 0.25  # of two estimates of a log Bayes factor


class Calibration(NamedTuple):
    verdict: str
    reason: str  # missing, mean, too_sure, too_unsure, differs, agrees or power
    usable: int  # data sets with probabilities
    model: int = 0  # that the reason is about
    size: float = np.nan  # in log evidence: of that model's error, or of one that would have shown
    p_value: float = np.nan


def to_probabilities(log_evidence: Array) -> Array:
    """On the last axis, among the models that have one if two or more do. NaN for the others."""
    known = ~np.isnan(log_evidence)
    known &= (known.sum(axis=-1, keepdims=True) > 1) & np.isfinite(log_evidence).any(-1)[..., None]
    return np.where(known, softmax(np.where(known, log_evidence, -np.inf).clip(-1e300), -1), np.nan)


def judge_probabilities(log_evidence: Array, true: Array, second: Array) -> Calibration:
    """Of (data set, model). Where the user's function gave the first, `second` has our estimate."""
    chances, usable = _usable(log_evidence, true)
    count = int(usable.sum())
    if count < FEWEST <= len(true) or (count < len(true) and not count):
        return Calibration("unconverged", "missing", count)
    if count < FEWEST:
        return Calibration("inconclusive", "power", count, size=np.inf)
    if flag := _find_flag(chances, usable, true):
        return flag
    is_second = not np.array_equal(log_evidence, second, equal_nan=True)
    if is_second and (paired := _judge_pairs(log_evidence, second, true, count)):
        return paired
    if count < (1 - _MOST_MISSING) * len(true):
        return Calibration("unconverged", "missing", count)
    visible = _visible_errors(chances, usable, true)
    verdict = "faithful" if visible.max() <= _MUST_SEE else "inconclusive"
    return Calibration(verdict, "power", count, int(visible.argmax()), float(visible.max()))


def _usable(log_evidence: Array, true: Array) -> tuple[Array, Array]:
    """Which models have a probability depends on the data alone, so the rest stay calibrated."""
    chances = to_probabilities(log_evidence)
    usable = ~np.isnan(chances[np.arange(len(true)), true])
    return np.where(usable[:, None], np.nan_to_num(chances), 0.0), usable


def _find_flag(chances: Array, usable: Array, true: Array) -> Calibration | None:
    count, models = int(usable.sum()), chances.shape[1]
    surplus, spread = _surplus(chances, usable, true)
    worst = int(np.argmax(np.abs(surplus) / spread))
    mean_p = min(1.0, 2 * _tests(models) * float(ndtr(-abs(surplus[worst]) / spread[worst])))
    if mean_p < _MEAN_LEVEL:
        error = _common_error(chances[usable, worst], true[usable] == worst)
        return Calibration("biased", "mean", count, worst, error, mean_p)
    lower = _score_level(chances[usable], true[usable])
    if (score_p := 2 * min(lower)) < _SCORE_LEVEL:
        reason = "too_sure" if lower[0] < lower[1] else "too_unsure"
        return Calibration("biased", reason, count, p_value=score_p)
    return None


def _tests(models: int) -> int:
    return 1 if models == 2 else models


def _surplus(chances: Array, usable: Array, true: Array) -> tuple[Array, Array]:
    """For each model: its probabilities' sum less the times it was true, and the SD of that.

    The models take turns, so only the spread among one model's data sets counts. We take the larger
    of that spread as seen and as the probabilities imply, since rare misses may not have come up.
    """
    count, models = chances.shape
    errors = chances - np.eye(models)[true] * usable[:, None]
    turns = np.bincount(true, minlength=models)
    seen = sum(turns[k] * errors[true == k].var(axis=0) for k in np.flatnonzero(turns))
    information = np.sum(chances * (1 - chances), axis=0)
    # (true model, model): the mean error that right probabilities have
    means = models / count * (chances.T @ chances - np.diag(chances.sum(axis=0)))
    implied = information - count / models * np.sum(means**2, axis=0)
    spread = np.sqrt(np.maximum(seen, implied) + (_SLACK * information) ** 2 + 1e-9)
    return errors.sum(axis=0) - turns @ means, spread


def _common_error(chances: Array, is_true: Array) -> float:
    """The constant in a model's log evidence without which it is as likely as it is frequent."""
    errors = np.linspace(-10, 10, 2001)[:, None]
    mended = chances / (chances + (1 - chances) * np.exp(errors))
    return float(errors[np.abs(mended.sum(axis=1) - is_true.sum()).argmin(), 0])


def _score_level(chances: Array, true: Array) -> tuple[float, float]:
    """How often true models drawn from the probabilities score as low as these, and as high."""
    logs, rng = np.log(chances.clip(1e-30)), np.random.default_rng(0)
    seen, means = logs[np.arange(len(true)), true].sum(), np.sum(chances * logs, axis=1)
    if (seen - means.sum()) ** 2 < np.sum(chances * logs**2) - means @ means:
        return 0.5, 0.5  # Within one SD, no count is needed.
    scores = np.zeros(_RELABELLINGS)
    for row, log in zip(chances, logs, strict=True):
        scores += log[rng.choice(len(row), _RELABELLINGS, p=row / row.sum())]
    tails = np.sum(scores <= seen + 1e-6), np.sum(scores >= seen - 1e-6)
    return (1 + tails[0]) / (1 + _RELABELLINGS), (1 + tails[1]) / (1 + _RELABELLINGS)


def _visible_errors(chances: Array, usable: Array, true: Array) -> Array:
    """For each model, the constant in its log evidence that is flagged four times in five."""
    information = np.sum(chances * (1 - chances), axis=0)
    needed = ndtri(0.8) - ndtri(_MEAN_LEVEL / 2 / _tests(chances.shape[1]))
    return needed * _surplus(chances, usable, true)[1] / np.maximum(information, 1e-12)


def _judge_pairs(own: Array, ours: Array, true: Array, count: int) -> Calibration | None:
    """Two independent estimates on the same data. Ours blames the other only if it passes the
    tests itself, and gives the true models at least as much probability."""
    paired = np.isfinite(own).all(axis=1) & np.isfinite(ours).all(axis=1)
    chances, usable = _usable(ours, true)
    if paired.sum() < max(FEWEST, len(true) / 2) or _find_flag(chances, usable, true):
        return None
    gaps = (own - ours)[paired]
    differing = np.mean(np.ptp(gaps, axis=1) > AGREEMENT)
    if differing <= _MOST_MISSING:
        is_whole = count >= (1 - _MOST_MISSING) * len(true) and gaps.any(axis=0).all()
        return Calibration("faithful", "agrees", count, size=AGREEMENT) if is_whole else None
    model = int(np.abs(gaps).mean(axis=0).argmax())
    scores = [
        np.log(to_probabilities(x)[paired, true[paired]].clip(1e-30)).sum() for x in (own, ours)
    ]
    verdict = "biased" if differing > 0.5 and scores[1] >= scores[0] else "inconclusive"
    return Calibration(verdict, "differs", count, model, float(np.quantile(np.ptp(gaps, 1), 0.9)))
