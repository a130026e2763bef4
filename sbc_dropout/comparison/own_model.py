"""One of a user's models as a candidate in a comparison."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.stats import skew

from sbc_dropout.comparison.job import Assessment
from sbc_dropout.core.errors import FailedDrawError, InputError
from sbc_dropout.core.protocols import Model
from sbc_dropout.core.records import (
    Array,
    Data,
    Fitter,
    Posterior,
    Settings,
    StanProgram,
    Values,
    merge_chains,
)
from sbc_dropout.engine.code import UserCode
from sbc_dropout.frameworks.loading import load_model
from sbc_dropout.frameworks.targets import own_data_target
from sbc_dropout.samplers.registry import prepare_sampler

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


def _load(source: object, table: Data) -> Model:
    if not isinstance(source, StanProgram):
        return load_model(source, table)
    from sbc_dropout.frameworks.stan import ComparedStanModel

    return ComparedStanModel(source, table)


class OwnModel:
    def __init__(self, code: UserCode, table: Data, transform: str) -> None:
        self._model = _load(code.load(), table)
        self._transform = _TRANSFORMS[transform]
        signature = self._model.signature
        if signature.moving:
            raise InputError(
                f"what '{signature.moving[0]}' observes depends on a latent variable, so its terms "
                "are no densities of your data. Observe the column itself."
            )
        if len(signature.outcomes) != 1 or not signature.observations or signature.potentials:
            raise InputError(
                "to be compared, a model must observe one outcome and have no potential."
            )
        if signature.weighted:
            raise InputError("its likelihood is scaled, so its terms are no predictive densities.")
        (observed,) = signature.observations.values()
        self._shape = observed.shape
        self._observed = observed.ravel().astype(float)
        with np.errstate(all="ignore"):
            log_jacobian = self._transform.log_jacobian(self._observed)
        if not np.isfinite([self._observed, log_jacobian]).all():
            raise InputError(
                f"its outcome has a value that is missing, or that {transform} can't take."
            )
        self._is_discrete = bool(signature.discrete_outcomes)
        if self._is_discrete and transform != "none":
            raise InputError("a discrete outcome has no Jacobian, so it takes no `transform`.")
        self.discrete = tuple(sorted(signature.discrete))
        self.labels = signature.labels
        effects = (name for name in signature.shapes if name in signature.unbounded)
        effects = (name for name in effects if name.lower() != "intercept")
        self.log_effects = tuple(effects) if transform == "log" else ()

    def compile(self, settings: Settings) -> Fitter[Posterior]:
        self._check_terms()
        thorough = replace(settings, thorough=True)
        return prepare_sampler("nuts", own_data_target(self._model), thorough)

    def _check_terms(self) -> None:
        """LOO needs a term for each observation: a number, or a row that is modelled jointly."""
        signature = self._model.signature
        anywhere = {name: value[None] for name, value in self._model.guess().items()}
        with np.errstate(all="ignore"):
            terms = self._model.log_likelihood(anywhere, signature.observations).size
        size = self._observed.size
        if terms > size:
            raise InputError(
                f"its {size:,} observations, of shape {self._shape}, give {terms:,} terms of the "
                "likelihood. Is a column being broadcast against a row?"
            )
        if terms < size and (terms == 1 or terms != math.prod(self._shape[:-1])):
            raise InputError(
                f"LOO does not apply to it: its likelihood is one joint term for many of its "
                f"{size:,} observations, as that of an autoregression or a marginal Gaussian "
                "process is, so none can be left out alone. State each observation given its past, "
                "or given latent values."
            )

    def log_density(self, values: Values, data: Data) -> float:
        return sum(self._model.log_density(values, data))

    def data(self, index: int) -> Data:
        return self._model.signature.observations

    def assess(self, posterior: Posterior, data: Data, rng: np.random.Generator) -> Assessment:
        """Outcomes, predictions and the likelihood are on the outcome's original scale."""
        back, log_jacobian = self._transform
        merged = merge_chains(posterior.draws)
        chains, draws = next(iter(posterior.draws.values())).shape[:2]
        terms = self._model.log_likelihood(merged, data)
        made = list(self._model.draw_replicas(merged, rng).values())
        replicas = made[0].reshape(len(terms), -1) if made else np.empty((0, self._observed.size))
        by_term = terms.shape[1], -1
        # A masked observation's term is 0 in every draw. So may be that of a sure count.
        used = terms.any(axis=0) | (replicas == self._observed).all(axis=0).reshape(by_term).all(
            axis=1
        )
        terms = terms + log_jacobian(self._observed).reshape(by_term).sum(axis=1)
        outcome = back(self._observed)
        # Only a point mass is ever drawn exactly, as at a censored or a hurdle model's bound.
        is_mass = self._is_discrete | np.isin(self._observed, replicas)
        return Assessment(
            draws=dict(posterior.draws),
            prior=self._draw_priors(rng),
            log_likelihood=terms.reshape(chains, draws, -1),
            outcome=outcome,
            weights=used.astype(float),
            is_mass=is_mass.reshape(by_term).any(axis=1),
            checks=_check(outcome, back(replicas)) if made else {},
            predictions=_predict(replicas, back, rng) if made else {},
        )

    def _draw_priors(self, rng: np.random.Generator) -> Values:
        try:
            count = 0 if self._model.signature.improper else _PRIOR_DRAWS
            draws = [self._model.draw_prior(rng) for _ in range(count)]
        except (InputError, FailedDrawError, NotImplementedError):  # They only serve a figure.
            draws = []
        if not draws:
            return {}
        return {name: np.array([draw[name] for draw in draws]) for name in draws[0]}


def _predict(replicas: Array, back: Callable[[Array], Array], rng: np.random.Generator) -> Values:
    shown = replicas[rng.permutation(len(replicas))[:_SHOWN_REPLICAS]]
    return {"mean": back(replicas.mean(axis=0)), "replicas": back(shown)}


def _check(outcome: Array, replicas: Array) -> dict[str, float]:
    """Two-sided posterior predictive p-values."""

    def p_value(statistic: Callable[..., Array]) -> float:
        seen, made = statistic(outcome, axis=-1), statistic(replicas, axis=-1)
        # A statistic that is NaN counts toward both tails.
        rarer_tail = min(np.sum(~(made < seen)), np.sum(~(made > seen)))
        return min(1.0, float(2 * (1 + rarer_tail) / (1 + len(made))))

    return {name: p_value(statistic) for name, statistic in _STATISTICS.items()}
