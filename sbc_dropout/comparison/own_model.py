"""One of a user's models as a candidate in a comparison."""

import math
from functools import cached_property

import numpy as np

from sbc_dropout.comparison import own_outcome
from sbc_dropout.comparison.job import OWN_FUNCTION, Assessment, Terms
from sbc_dropout.comparison.own_checks import check_replicas, summarise_replicas
from sbc_dropout.comparison.own_evidence import Integrator, find_obstacle
from sbc_dropout.comparison.own_prior import OwnPrior
from sbc_dropout.core.errors import FailedDrawError, InputError
from sbc_dropout.core.protocols import KEPT, Model, Target
from sbc_dropout.core.records import (
    Array,
    Data,
    Fitter,
    LogEvidence,
    Posterior,
    Settings,
    StanProgram,
    Values,
    merge_chains,
    plain,
)
from sbc_dropout.engine.code import UserCode
from sbc_dropout.frameworks.binding import Statement
from sbc_dropout.frameworks.loading import BuiltBambi
from sbc_dropout.samplers.registry import prepare_sampler


def _load(statement: Statement) -> Model:
    if not isinstance(statement.source, StanProgram):
        return statement.model
    from sbc_dropout.frameworks.stan import ComparedStanModel

    return ComparedStanModel(statement.source, statement.table)


class OwnModel:
    """Its data sets are on the scale that it observes; all that it returns, on the original one."""

    def __init__(
        self,
        code: UserCode,
        table: Data,
        transform: str,
        evidence: UserCode | None = None,
        leave_out: str | None = None,
        forward: int | None = None,
        potentials_are_prior: bool = False,
    ) -> None:
        self._statement = Statement(code.load(), table)
        self._model = _load(self._statement)
        own_outcome.check_outcome(self._model, transform)
        if not potentials_are_prior:
            own_outcome.check_potentials(self._model, self._statement)
        self._potentials_are_prior = potentials_are_prior
        signature = self._model.signature
        ((self._name, observed),) = signature.observations.items()
        # Wide enough for what any other model may simulate.
        is_whole = signature.discrete_outcomes and observed.dtype.kind != "f"
        self._observed = observed.astype(int if is_whole else float)
        self._transform = own_outcome.TRANSFORMS[transform]
        self._outcome = self._transform.back(self._observed.astype(float))
        self._evidence = evidence.load() if evidence else None
        self.can_refit = signature.conditional
        if forward and not self.can_refit:
            raise InputError("`forward` needs fits to part of the data, which it can't be given.")
        self.units = None
        if leave_out or forward:
            self.units = own_outcome.number_units(self._outcome, self._shape, table, leave_out)
            if forward and forward >= (count := self.units.max()):
                raise InputError(
                    f"`forward` must leave two or more of its {count + 1:,} to predict."
                )
        self.discrete = tuple(sorted(signature.discrete))
        self.labels = signature.labels
        effects = (name for name in signature.shapes if name in signature.unbounded)
        effects = (name for name in effects if name.lower() != "intercept")
        self.log_effects = tuple(effects) if transform == "log" else ()

    @cached_property
    def _shape(self) -> tuple[int, ...]:
        return own_outcome.shape_of_terms(self._model, self._guess)

    @cached_property
    def _guess(self) -> Values:
        return self._model.guess()

    def _terms_at_guess(self, data: Data) -> Array:
        with np.errstate(all="ignore"):
            return self._terms({name: x[None] for name, x in self._guess.items()}, data)[0]

    @cached_property
    def _target(self) -> Target:
        """One compiled model serves for all of the data, for part of them and for none."""
        shape, wanted = self._shape, list(self._model.signature.shapes)
        kept = {KEPT: np.ones(shape)} if self.can_refit else {}
        return Target(self._model, self.data(0) | kept, wanted, encode=lambda data: kept | data)

    def compile(self, settings: Settings) -> Fitter[Posterior]:
        return prepare_sampler("nuts", self._target, settings)

    def log_density(self, values: Values, data: Data) -> float:
        return sum(self._model.log_density(values, data))

    def data(self, index: int) -> Data:
        return {self._name: self._observed}

    def without(self, data: Data, terms: Array) -> Data:
        return data | {KEPT: 1.0 - terms.reshape(self._shape)}

    def _log_jacobians(self, data: Data) -> Array:
        """By term."""
        each = self._transform.log_jacobian(data[self._name].astype(float))
        return each.reshape(self._is_used.size, -1).sum(axis=1) * self._is_used

    def _terms(self, draws: Values, data: Data) -> Array:
        """Without the potentials', which follow them."""
        return self._model.log_likelihood(draws, data)[:, : math.prod(self._shape)]

    def score(self, posterior: Posterior, data: Data) -> Terms:
        terms = self._terms(merge_chains(posterior.draws), data)
        chains = len(next(iter(posterior.draws.values())))
        used = terms.any(axis=0)  # A masked observation's term is 0 in every draw.
        terms = terms + self._log_jacobians(data)
        return Terms(terms.reshape(chains, -1, used.size), used.astype(float))

    def assess(self, posterior: Posterior, data: Data, rng: np.random.Generator) -> Assessment:
        back, observed = self._transform.back, self._observed.ravel()
        terms, used = self.score(posterior, data)
        made = list(self._model.draw_replicas(merge_chains(posterior.draws), rng).values())
        replicas = made[0].reshape(len(made[0]), -1) if made else np.empty((0, observed.size))
        by_term = used.size, -1
        is_sure = (replicas == observed).all(axis=0).reshape(by_term).all(axis=1)  # and not masked
        # Only a point mass is ever drawn exactly, as at a censored or a hurdle model's bound.
        is_mass = bool(self._model.signature.discrete_outcomes) | np.isin(observed, replicas)
        return Assessment(
            draws=dict(posterior.draws),
            prior=self._prior.draws,
            log_likelihood=terms,
            outcome=self._outcome.ravel(),
            weights=np.maximum(used, is_sure),
            is_mass=is_mass.reshape(by_term).any(axis=1),
            checks=check_replicas(self._outcome.ravel(), back(replicas)) if made else {},
            predictions=summarise_replicas(replicas, back, rng) if made else {},
            notes=self._notes(),
        )

    def _notes(self) -> tuple[str, ...]:
        source = self._statement.source
        if isinstance(source, BuiltBambi) and source.scaled:
            return ("has Bambi's priors, which follow the outcome and so flatter its evidence",)
        return ()

    def _find_unclear_potential(self, posterior: Posterior, data: Data) -> str:
        """A constraint, which is 0 wherever it is met, is surely the prior's. Any other potential
        may as well stand for censored data or a truncation, with its counts typed in."""
        potentials = self._model.signature.potentials
        if self._potentials_are_prior or not potentials:
            return ""
        terms = self._model.log_likelihood(merge_chains(posterior.draws), data)
        if not terms[:, math.prod(self._shape) :].any():
            return ""
        return (
            f"its potential '{potentials[0]}' may be part of the prior or of the likelihood. If "
            "it shapes the prior, set `potentials: prior`. If not, state it in the outcome's "
            "distribution, since LOO does not score it either"
        )

    @cached_property
    def _prior(self) -> OwnPrior:
        nothing = self.without(self.data(0), np.ones(self._shape)) if self.can_refit else None
        return OwnPrior(self._target, nothing)

    @cached_property
    def _integrator(self) -> Integrator:
        return Integrator(self._target, self._guess)

    @cached_property
    def _prior_mass(self) -> LogEvidence:
        return self._prior.log_mass(self._integrator)

    def integrate(self, posterior: Posterior, data: Data, rng: np.random.Generator) -> LogEvidence:
        if obstacle := find_obstacle(self._model.signature):
            return LogEvidence(withheld=obstacle)
        found = self._integrator.integrate(posterior, data, rng)
        return found._replace(value=found.value + self._log_jacobian(data))

    def _log_jacobian(self, data: Data) -> float:
        return float(np.sum(self._log_jacobians(data) * np.ravel(data.get(KEPT, 1))))

    @cached_property
    def _is_used(self) -> Array:
        """By term: whether it is not masked."""
        return self._terms_at_guess(self.data(0)) != 0

    def normalise(self, integral: LogEvidence, posterior: Posterior, data: Data) -> LogEvidence:
        signature = self._model.signature
        flat = (f"the prior of {name} is flat or improper" for name in signature.improper)
        reason = find_obstacle(signature) or next(flat, "") or integral.withheld
        reason = reason or self._find_unclear_potential(posterior, data)
        reason = reason or self._integrator.find_missed_image(posterior, data)
        return LogEvidence(withheld=reason) if reason else integral.over(self._prior_mass)

    def stated_evidence(self, data: Data, seed: int) -> LogEvidence | None:
        if self._evidence is None:
            return None
        found = np.asarray(self._evidence(self._as_table(data[self._name]), seed=seed), float)
        if found.size != 1 or not found.item() < np.inf:
            raise InputError(f"its `evidence` must return one log evidence, not {found}.")
        return LogEvidence(found.item() + self._log_jacobian(data), method=OWN_FUNCTION)

    def _as_table(self, observed: Array) -> Data:
        """The table with this outcome in place of the real one, which is left under no name."""
        table = self._statement.table
        columns = {name: plain(x) for name, x in table.items()} | {self._name: observed}
        copies = {
            name: made.reshape(np.shape(table[name]))
            for real, made in (
                (self._outcome, self._transform.back(observed)),
                (self._observed, observed),
            )
            for name in own_outcome.equal_columns(real, table)
        }
        for feed in (
            [] if copies or self._model.signature.framework == "Stan" else self._statement.feeds
        ):
            columns[f"{feed.column}_observed"] = plain(table[feed.column])
            if feed.column != self._name:
                del columns[feed.column]
        return columns | copies

    def simulate(self, rng: np.random.Generator, size: int | None) -> Array:
        signature = self._model.signature
        if signature.framework == "Stan":
            raise InputError("a Stan program can't be simulated from, so it allows no `recovery`.")
        if signature.improper:
            raise InputError(f"the prior of {signature.improper[0]} is improper.")
        if signature.potentials and self.can_refit:
            chosen = rng.integers(len(next(iter(self._prior.draws.values()))))
            truth = {name: np.asarray(x[chosen]) for name, x in self._prior.draws.items()}
            made = self._model.draw_outcomes(truth, rng)
        else:
            made = self._model.draw_joint(rng)[1]
        with np.errstate(all="ignore"):
            outcome = self._transform.back(made[self._name].ravel())
        if self.observe(outcome) is None:
            raise FailedDrawError("the simulated outcome overflowed, or has no value on its scale.")
        return outcome

    def observe(self, outcome: Array) -> Data | None:
        with np.errstate(all="ignore"):
            observed = self._transform.forward(outcome).reshape(self._observed.shape)
            if not np.isfinite([observed, self._transform.log_jacobian(observed)]).all():
                return None
        data = {self._name: observed.astype(self._observed.dtype)}
        if np.isfinite(self._terms_at_guess(data)).all() or not self._prior.draws:
            return data
        # A bound that is a parameter rules nothing out, so only what no prior draw allows counts.
        with np.errstate(all="ignore"):
            is_allowed = np.isfinite(self._terms(self._prior.draws, data)).any(axis=0)
        return data if is_allowed.all() else None
