"""One of a user's models fitted to their data. This runs in a worker."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.stats import skew

from sbc_dropout.comparison.records import CandidateFit
from sbc_dropout.core.errors import InputError
from sbc_dropout.core.records import Array, Settings, Values
from sbc_dropout.engine.code import Code
from sbc_dropout.frameworks.loading import Stated, load_model
from sbc_dropout.samplers.registry import fit_own_data
from sbc_dropout.stats.loo import leave_one_out
from sbc_dropout.stats.posterior import summarise_posterior
from sbc_dropout.stats.scores import flatten

_PRIOR_DRAWS, _SHOWN_REPLICAS = 1000, 200


class _Transform(NamedTuple):
    """Both are functions of the transformed outcome t."""

    back: Callable[[Array], Array]
    log_jacobian: Callable[[Array], Array]  # log dt/dy


_TRANSFORMS = {
    "none": _Transform(lambda t: t, np.zeros_like),
    "log": _Transform(np.exp, np.negative),
    "log1p": _Transform(np.expm1, np.negative),
    "sqrt": _Transform(np.square, lambda t: -np.log(2 * t)),
}
_STATISTICS: dict[str, Callable[..., Array]] = {
    "mean": np.mean,
    "SD": np.std,
    "skewness": skew,
    "minimum": np.min,
    "maximum": np.max,
}


def fit_candidate(
    code: Code, table: Values, transform: str, settings: Settings, seed: int
) -> CandidateFit:
    stated, (back, log_jacobian) = load_model(code.load(), table), _TRANSFORMS[transform]
    observed, rng = _observations(stated), np.random.default_rng(seed)
    counts = observed.dtype.kind != "f"
    with np.errstate(all="ignore"):
        if not np.isfinite([observed, log_jacobian(observed)]).all():
            raise InputError(
                f"its outcome has a value that is missing, or that {transform} can't take."
            )
    if counts and transform != "none":
        raise InputError("a discrete outcome has no Jacobian, so it takes no `transform`.")
    posterior = fit_own_data(stated, settings, seed)
    draws = dict(posterior.draws)
    flat = {name: x.reshape(-1, *x.shape[2:]) for name, x in draws.items()}
    lead = next(iter(draws.values())).shape[:2]
    scores = stated.log_likelihood(flat, stated.outcomes) + log_jacobian(observed)
    replicas = np.array(
        [
            np.ravel(*stated.draw_outcomes(dict(zip(flat, draw, strict=True)), rng).values())
            for draw in zip(*flat.values(), strict=True)
        ]
    )
    prior = _draw_priors(stated, rng)
    parameters = summarise_posterior(draws, prior, stated.discrete)
    if transform == "log":
        parameters = parameters.join(_percentages(stated, flat))
    outcome = back(observed)
    return CandidateFit(
        draws=draws,
        prior=prior,
        parameters=parameters,
        labels=stated.labels,
        divergences=posterior.divergences or 0,
        loo=leave_one_out(scores.reshape(*lead, -1)),
        outcome=outcome,
        counts=counts,
        prediction=back(replicas.mean(axis=0)),
        replicas=back(replicas[rng.permutation(len(replicas))[:_SHOWN_REPLICAS]]),
        checks=_check(outcome, back(replicas)),
    )


def _observations(stated: Stated) -> Array:
    given = [value for value in stated.outcomes.values() if value is not None]
    if len(stated.outcomes) != 1 or not given or stated.potentials:
        raise InputError("to be compared, a model must observe one outcome and have no potential.")
    return np.ravel(given[0])


def _draw_priors(stated: Stated, rng: np.random.Generator) -> Values:
    if stated.improper:
        return {}
    draws = [stated.draw_prior(rng) for _ in range(_PRIOR_DRAWS)]
    return {name: np.array([draw[name] for draw in draws]) for name in stated.shapes}


def _percentages(stated: Stated, flat: Values) -> pd.DataFrame:
    """100 (e^β − 1), for every unbounded parameter but an intercept."""
    effects = {n: flat[n] for n in flat if n in stated.unbounded and n.lower() != "intercept"}
    names, sample = flatten(effects, lead=1)
    with np.errstate(over="ignore"):
        rows = [100 * np.expm1(np.quantile(x, (0.5, 0.05, 0.95))) for x in sample]
    return pd.DataFrame(rows, index=names, columns=["percent", "percent_low", "percent_high"])


def _check(outcome: Array, replicas: Array) -> dict[str, float]:
    """Two-sided posterior predictive p-values."""

    def p_value(statistic: Callable[..., Array]) -> float:
        seen, made = statistic(outcome, axis=-1), statistic(replicas, axis=-1)
        return min(
            1.0, 2 * (1 + min(np.sum(~(made < seen)), np.sum(~(made > seen)))) / (1 + len(made))
        )

    return {name: p_value(statistic) for name, statistic in _STATISTICS.items()}
