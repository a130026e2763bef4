"""A user's model as a study: its prior predictive is the generator."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property

import numpy as np

from sbc_dropout.core.errors import InputError, nearest
from sbc_dropout.core.protocols import Model, Target
from sbc_dropout.core.records import Array, Data, Settings, Simulation, Values, merge_chains
from sbc_dropout.engine.code import FileCode, LiveCode, UserCode
from sbc_dropout.frameworks.loading import load_model
from sbc_dropout.frameworks.targets import own_data_target, restated_target
from sbc_dropout.samplers.registry import NutsOptions, prepare_sampler

type Dataset = tuple[Values, Data]
_MOST_REJECTIONS = 10_000
_SCORES_AT_ONCE = 4_000_000
_READY_MADE = "give ready-made parameters and data as `datasets`"


@dataclass(frozen=True, eq=False)
class ModelStudy:
    model: UserCode
    table: dict[str, Array] = field(default_factory=dict)
    observed: tuple[str, ...] = ()
    simulator: UserCode | None = None
    datasets: Sequence[Dataset] = ()
    quantities: Mapping[str, UserCode] = field(default_factory=dict)
    keep: UserCode | None = None
    posterior: bool = False  # posterior SBC: draw the truth given the model's own observations
    has_user_code: bool = True

    @property
    def identity(self) -> object:
        return [getattr(self, each.name) for each in fields(self)]

    @cached_property
    def loaded(self) -> Model:
        return load_model(self.model.load(), self.table, self.observed)

    @property
    def discrete(self) -> frozenset[str]:
        return self.loaded.signature.discrete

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
    def conditioning_data(self) -> Data:
        """The real observations, on which every fit of posterior SBC conditions too."""
        return self.loaded.signature.observations if self.posterior else {}

    def simulate(self, index: int, rng: np.random.Generator, size: int | None) -> Simulation:
        shapes = {name: value.shape for name, value in self.example.items()}
        real = self.conditioning_data
        fixed = self.table | {f"{name}_observed": value for name, value in real.items()}
        for rejected in range(_MOST_REJECTIONS):
            truth, outcomes = self._draw(index, rng)
            for name, shape in shapes.items():
                if name not in outcomes or outcomes[name].shape != shape:
                    raise InputError(f"'{name}' must have shape {shape} in every data set.")
            if self.keep is None or self.keep.load()(fixed | outcomes):
                return Simulation(truth, fixed | outcomes, rejected)
        raise InputError(f"`keep` rejected {_MOST_REJECTIONS:,} data sets in a row.")

    def derive(self, values: Values, data: Data) -> Values:
        count = len(next(iter(values.values())))
        derived = {}
        for name, code in self.quantities.items():
            derived[name] = np.asarray(code.load()(values, data), dtype=float)
            if name in values or derived[name].shape[:1] != (count,):
                raise InputError(
                    f"the quantity '{name}' needs a name of its own, and one value for each draw: "
                    "every array that it is given has the draws on its first axis."
                )
        own = {name: data[name] for name in self.example}
        step = max(1, _SCORES_AT_ONCE // max(1, sum(map(np.size, own.values()))))
        scores = []
        for start in range(0, count, step):
            some = {name: draws[start : start + step] for name, draws in values.items()}
            scores.append(self.loaded.log_likelihood(some, own).sum(axis=1))
        total = np.broadcast_to(np.concatenate(scores), count)
        # A draw outside a parameter's support has no likelihood.
        return derived | {"log_likelihood": np.where(np.isnan(total), -np.inf, total)}

    def sketch(self, data: Data) -> dict[str, Array]:
        return {name: np.ravel(data[name]).astype(float) for name in self.example}

    def _draw(self, index: int, rng: np.random.Generator) -> tuple[Values, Data]:
        model, signature = self.loaded, self.loaded.signature
        if self.datasets:
            truth, outcomes = self.datasets[index]
            if missing := signature.shapes.keys() - truth.keys():
                raise InputError(f"data set {index} lacks the parameter '{min(missing)}'.")
            truth = {name: np.asarray(truth[name]) for name in signature.shapes}
        else:
            truth = self._draw_posterior(rng) if self.posterior else model.draw_prior(rng)
            if self.simulator:
                outcomes = self.simulator.load()(**truth, seed=int(rng.integers(2**31)))
            else:
                outcomes = model.draw_outcomes(truth, rng)
        for name in outcomes.keys() - signature.inputs:
            raise InputError(
                f"the model takes no data named '{name}'. {nearest(name, signature.inputs)}"
            )
        for name in set(signature.outcomes) - outcomes.keys():
            raise InputError(f"the simulated data lack the outcome '{name}'.")
        return truth, {name: np.asarray(value) for name, value in outcomes.items()}

    def _draw_posterior(self, rng: np.random.Generator) -> Values:
        chosen = rng.integers(len(next(iter(self._posterior.values()))))
        return {name: np.asarray(draws[chosen]) for name, draws in self._posterior.items()}

    @cached_property
    def _posterior(self) -> Values:
        from sbc_dropout.stats.posterior import has_converged, summarise_posterior

        target = own_data_target(self.loaded)
        settings, options = Settings(None, 4, 1000, 2500), NutsOptions(target_accept=0.95)
        draws = prepare_sampler("nuts", target, settings, options).fit(target.example, 1).draws
        if not has_converged(summarise_posterior(dict(draws), {}, self.discrete)):
            raise InputError(
                "the fit to your own data did not converge, so it can't supply truths."
            )
        return merge_chains(draws)

    def _check(self) -> None:
        signature = self.loaded.signature
        own_data = self.simulator or self.datasets
        if not signature.shapes:
            raise InputError("the model has no parameters.")
        if signature.improper and not (self.datasets or self.posterior):
            raise InputError(
                f"'{signature.improper[0]}' has an improper prior, which can't be drawn from. "
                "Give it a proper one, set `posterior: true` to stay near your data, or "
                f"{_READY_MADE}."
            )
        if signature.potentials and not own_data:
            raise InputError(
                f"'{signature.potentials[0]}' is a bare potential, which forward simulation "
                "would ignore. If it is the likelihood, give a `simulator` of the data; if it "
                f"shapes the prior, {_READY_MADE}."
            )
        if not signature.outcomes and not own_data:
            raise InputError(
                "the model observes nothing. Mark its outcome as observed or, in NumPyro, name "
                "the outcome's sample site as `observed`."
            )
        unobserved = set(signature.outcomes) - signature.observations.keys()
        if self.posterior and (signature.potentials or unobserved):
            raise InputError(
                "posterior SBC needs observed outcomes from your data, and no potential."
            )


def state(study: ModelStudy, settings: Settings) -> Target:
    """The study's model, or an approach's own statement of it, for any sampler."""
    model = study.loaded
    if isinstance(code := settings.options.get("model"), FileCode | LiveCode):
        model = load_model(code.load(), study.table, study.observed)
    for name in study.example.keys() - model.signature.inputs:
        raise InputError(f"its model and the study's must both observe '{name}'.")
    wanted = list(study.loaded.signature.shapes)
    return replace(
        restated_target(model, study.example, wanted), conditioning_data=study.conditioning_data
    )
