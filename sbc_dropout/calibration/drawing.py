"""Parameters and data drawn from a user's model: from its prior, or from its posterior."""

from functools import cached_property

import numpy as np

from sbc_dropout.calibration.sources import Dataset
from sbc_dropout.core.errors import FailedDrawError, InputError, nearest
from sbc_dropout.core.protocols import Signature
from sbc_dropout.core.records import Data, Settings, Values, merge_chains
from sbc_dropout.engine.code import UserCode
from sbc_dropout.frameworks.binding import Statement
from sbc_dropout.frameworks.forward import OWN_DATA, bare_potential
from sbc_dropout.frameworks.targets import own_data_target
from sbc_dropout.samplers.registry import NutsOptions, prepare_sampler

_MOST_FAILED_DRAWS = 200


class ModelDrawer:
    def __init__(self, statement: Statement, simulator: UserCode | None, posterior: bool) -> None:
        self._statement = statement
        self._simulator = simulator
        self._from_posterior = posterior
        self._check(statement.model.signature)

    def draw(self, rng: np.random.Generator) -> tuple[Values, Data, int]:
        """And how many draws overflowed first. A rule on the data alone leaves SBC valid."""
        for failed in range(_MOST_FAILED_DRAWS):
            try:
                return *self._draw_once(rng), failed
            except FailedDrawError as error:
                cause = error
            except NotImplementedError as error:
                raise InputError(
                    "one of its distributions can't be drawn from. Give a `simulator` of the data, "
                    f"or {OWN_DATA}. ({str(error).partition('\n')[0]})"
                ) from None
        raise InputError(f"{_MOST_FAILED_DRAWS} draws from the model failed in a row: {cause}")

    def _draw_once(self, rng: np.random.Generator) -> Dataset:
        model = self._statement.model
        if self._simulator:
            truth = self._draw_posterior(rng) if self._from_posterior else model.draw_prior(rng)
            made = self._simulator.load()(**truth, seed=int(rng.integers(2**31)))
            known = model.signature.inputs | {feed.column for feed in self._statement.feeds}
            for name in made.keys() - known - self._statement.table.keys():
                raise InputError(f"the model takes no data named '{name}'. {nearest(name, known)}")
            return truth, {name: np.asarray(value) for name, value in made.items()}
        if self._from_posterior:
            truth = self._draw_posterior(rng)
            outcomes = model.draw_outcomes(truth, rng)
        else:
            truth, outcomes = model.draw_joint(rng)
        for name, value in (truth | outcomes).items():
            if not np.isfinite(value).all():
                raise FailedDrawError(f"'{name}' is infinite or NaN.")
        return truth, outcomes

    def _draw_posterior(self, rng: np.random.Generator) -> Values:
        merged = merge_chains(self._posterior)
        chosen = rng.integers(len(next(iter(merged.values()))))
        return {name: np.asarray(draws[chosen]) for name, draws in merged.items()}

    @cached_property
    def error(self) -> float:
        """Of the truths' mean, in their SDs."""
        from sbc_dropout.stats.diagnostics import error_of_means

        return error_of_means(self._posterior) if self._from_posterior else 0.0

    @cached_property
    def _posterior(self) -> Values:
        from sbc_dropout.stats.posterior import has_converged, summarise_posterior

        target = own_data_target(self._statement.model)
        settings, options = Settings(None, 4, 1000, 2500), NutsOptions(target_accept=0.95)
        draws = prepare_sampler("nuts", target, settings, options).fit(target.example, 1).draws
        if not has_converged(summarise_posterior(dict(draws), {}, target.model.signature.discrete)):
            raise InputError(
                "the fit to your own data did not converge, so it can't supply truths."
            )
        return dict(draws)

    def _check(self, signature: Signature) -> None:
        if signature.moving and (signature.improper or not self._simulator):
            raise InputError(
                f"what '{signature.moving[0]}' observes depends on a latent variable, so its data "
                f"can't be drawn. Observe the column itself, or {OWN_DATA}."
            )
        if signature.improper and not self._from_posterior:
            raise InputError(
                f"'{signature.improper[0]}' has an improper prior, which can't be drawn from. "
                "Give it a proper one, set `posterior: true` to stay near your data, or "
                f"{OWN_DATA}."
            )
        if signature.potentials and not (signature.outcomes or self._simulator):
            raise bare_potential(signature.potentials[0])
        if not (signature.outcomes or self._simulator):
            raise InputError(
                "the model observes nothing. Mark its outcome as observed or, in NumPyro, name "
                "the outcome's sample site as `observed`."
            )
        unobserved = set(signature.outcomes) - signature.observations.keys()
        if self._from_posterior and (
            signature.potentials or unobserved or not signature.conditional
        ):
            raise InputError(
                "posterior SBC needs observed outcomes from your data, no potential, and no "
                "parameter that depends on an outcome."
            )
