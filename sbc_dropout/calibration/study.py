"""A user's model as a study: its prior predictive is the generator."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any

import numpy as np

from sbc_dropout.core.errors import InputError, nearest
from sbc_dropout.core.records import Array, Data, Settings, Simulation, Values
from sbc_dropout.engine.code import Code
from sbc_dropout.frameworks.loading import Stated, load_model

_MOST_REJECTIONS = 10_000
_SCORES_AT_ONCE = 4_000_000
_READY_MADE = "give ready-made parameters and data as `datasets`"


@dataclass(frozen=True, eq=False)
class ModelStudy:
    model: Code
    table: dict[str, Array] = field(default_factory=dict)
    observed: tuple[str, ...] = ()
    simulator: Code | None = None
    datasets: Sequence[tuple[Values, Data]] = ()
    quantities: Mapping[str, Code] = field(default_factory=dict)
    keep: Code | None = None
    posterior: bool = False  # posterior SBC: draw the truth given the model's own observations

    @property
    def identity(self) -> Any:
        return [getattr(self, each.name) for each in fields(self)]

    @cached_property
    def stated(self) -> Stated:
        return load_model(self.model.load(), self.table, self.observed)

    @property
    def discrete(self) -> frozenset[str]:
        return self.stated.discrete

    @cached_property
    def example(self) -> Data:
        """The part of a data set that changes between simulations."""
        self._check()
        try:
            return self._draw(0, np.random.default_rng(0))[1]
        except NotImplementedError as error:
            raise InputError(
                f"one of its distributions can't be drawn from. Give a `simulator` of the data, or "
                f"{_READY_MADE}. ({error})"
            ) from None

    @property
    def near(self) -> Data:
        """The real observations, on which every fit of posterior SBC conditions too."""
        return self.stated.outcomes if self.posterior else {}

    def simulate(self, index: int, rng: np.random.Generator, size: int | None) -> Simulation:
        shapes = {name: value.shape for name, value in self.example.items()}
        fixed = self.table | {f"{name}_observed": value for name, value in self.near.items()}
        for rejected in range(_MOST_REJECTIONS):
            truth, outcomes = self._draw(index, rng)
            for name, shape in shapes.items():
                if name not in outcomes or outcomes[name].shape != shape:
                    raise InputError(f"'{name}' must have shape {shape} in every data set.")
            if self.keep is None or self.keep.load()(fixed | outcomes):
                return Simulation(truth, fixed | outcomes, rejected)
        raise InputError(f"`keep` rejected {_MOST_REJECTIONS:,} data sets in a row.")

    def derive(self, values: Values, data: Data) -> Values:
        count, derived = len(next(iter(values.values()))), {}
        for name, code in self.quantities.items():
            derived[name] = np.asarray(code.load()(values, data), dtype=float)
            if name in values or derived[name].shape[:1] != (count,):
                raise InputError(
                    f"the quantity '{name}' needs a name of its own, and one value for each draw: "
                    "every array that it is given has the draws on its first axis."
                )
        own = {name: data[name] for name in self.example}
        step = max(1, _SCORES_AT_ONCE // max(1, sum(map(np.size, own.values()))))
        scores = [
            self.stated.log_likelihood({k: x[i : i + step] for k, x in values.items()}, own).sum(1)
            for i in range(0, count, step)
        ]
        total = np.broadcast_to(np.concatenate(scores), count)
        # A draw outside a parameter's support has no likelihood.
        return derived | {"log_likelihood": np.where(np.isnan(total), -np.inf, total)}

    def sketch(self, data: Data) -> dict[str, Array]:
        return {name: np.ravel(data[name]).astype(float) for name in self.example}

    def _draw(self, index: int, rng: np.random.Generator) -> tuple[Values, Data]:
        stated = self.stated
        if self.datasets:
            truth, outcomes = self.datasets[index]
            if missing := stated.shapes.keys() - truth.keys():
                raise InputError(f"data set {index} lacks the parameter '{min(missing)}'.")
            truth = {name: np.asarray(truth[name]) for name in stated.shapes}
        else:
            truth = self._draw_posterior(rng) if self.posterior else stated.draw_prior(rng)
            if self.simulator:
                outcomes = self.simulator.load()(**truth, seed=int(rng.integers(2**31)))
            else:
                outcomes = stated.draw_outcomes(truth, rng)
        for name in outcomes.keys() - stated.inputs:
            raise InputError(
                f"the model takes no data named '{name}'. {nearest(name, stated.inputs)}"
            )
        for name in stated.outcomes.keys() - outcomes.keys():
            raise InputError(f"the simulated data lack the outcome '{name}'.")
        return truth, {name: np.asarray(value) for name, value in outcomes.items()}

    def _draw_posterior(self, rng: np.random.Generator) -> Values:
        chosen = rng.integers(len(next(iter(self._posterior.values()))))
        return {name: np.asarray(draws[chosen]) for name, draws in self._posterior.items()}

    @cached_property
    def _posterior(self) -> Values:
        from sbc_dropout.samplers.registry import fit_own_data
        from sbc_dropout.stats.posterior import has_converged, summarise_posterior

        draws = fit_own_data(self.stated, Settings(draws=2500), seed=1).draws
        if not has_converged(summarise_posterior(dict(draws), {}, self.discrete)):
            raise InputError(
                "the fit to your own data did not converge, so it can't supply truths."
            )
        return {name: x.reshape(-1, *x.shape[2:]) for name, x in draws.items()}

    def _check(self) -> None:
        stated, own_data = self.stated, self.simulator or self.datasets
        if not stated.shapes:
            raise InputError("the model has no parameters.")
        if stated.improper and not (self.datasets or self.posterior):
            raise InputError(
                f"'{stated.improper[0]}' has an improper prior, which can't be drawn from. Give it "
                f"a proper one, set `posterior: true` to stay near your data, or {_READY_MADE}."
            )
        if stated.potentials and not own_data:
            raise InputError(
                f"'{stated.potentials[0]}' is a bare potential, which forward simulation would "
                "ignore. If it is the likelihood, give a `simulator` of the data; if it shapes the "
                f"prior, {_READY_MADE}."
            )
        if not stated.outcomes and not own_data:
            raise InputError(
                "the model observes nothing. Mark its outcome as observed or, in NumPyro, name "
                "the outcome's sample site as `observed`."
            )
        if self.posterior and (stated.potentials or any(x is None for x in self.near.values())):
            raise InputError(
                "posterior SBC needs observed outcomes from your data, and no potential."
            )
