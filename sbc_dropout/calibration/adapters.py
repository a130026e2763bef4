"""The three kinds of thing that an approach can run, and the automatic reference."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from sbc_dropout.calibration.manifest import AUTOMATIC
from sbc_dropout.calibration.sharing import shared_target
from sbc_dropout.core.calls import call_signature
from sbc_dropout.core.errors import InputError
from sbc_dropout.core.protocols import Study
from sbc_dropout.core.records import Data, Fitter, OwnRanks, Posterior, Settings, Values
from sbc_dropout.engine.code import Builtin, UserCode
from sbc_dropout.experiment.fields import Section
from sbc_dropout.samplers.registry import prepare_sampler, sampler_code

_REFERENCE = Builtin("sbc_dropout.samplers.reference", "compile_reference")


@dataclass(frozen=True)
class SampledModel:
    """A model under one of the registry's samplers."""

    name: str
    state: Builtin  # `state(study, settings)` gives a Target
    sampler: str
    options: Section

    @property
    def identity(self) -> object:
        return self.name, self.state, sampler_code(self.sampler), self.options.model_dump()

    def prepare(self, study: Study, settings: Settings) -> Fitter[Posterior]:
        target = shared_target(self.state, study, settings)
        return prepare_sampler(self.sampler, target, settings, self.options)


@dataclass(frozen=True)
class AutomaticReference:
    """A model under the one sampler that is shown the truth. It is never an approach."""

    state: Builtin
    name: str = AUTOMATIC

    @property
    def identity(self) -> object:
        return self.name, self.state, _REFERENCE, sampler_code("nuts")

    def prepare(self, study: Study, settings: Settings) -> Callable[[Data, int, Values], Posterior]:
        return _REFERENCE.load()(shared_target(self.state, study, settings))


@dataclass(frozen=True)
class OwnSampler:
    """An implementation of ours with a sampler that is made for it."""

    name: str
    code: Builtin

    @property
    def identity(self) -> object:
        return self.name, self.code

    def prepare(self, study: Study, settings: Settings) -> Fitter[Posterior] | Fitter[OwnRanks]:
        return self.code.load()(study, settings)


@dataclass(frozen=True)
class UserFunction:
    """A user's `fit(data, *, seed)`."""

    code: UserCode

    @property
    def name(self) -> str:
        return self.code.name

    @property
    def identity(self) -> object:
        return self.code

    def prepare(self, study: Study, settings: Settings) -> Fitter[Posterior]:
        function: Callable[..., object] = self.code.load()
        lengths = {"chains": settings.chains, "warmup": settings.warmup, "draws": settings.draws}
        options = {name: n for name, n in lengths.items() if n is not None} | {**settings.options}
        try:
            call_signature(function).bind({}, seed=0, **options)
        except TypeError as error:
            call = ", ".join(f"{name}=…" for name in ("seed", *options))
            raise InputError(f"{self.name} can't be called as fit(data, {call}): {error}") from None

        def fit(data: Data, seed: int) -> Posterior:
            return to_posterior(function(data, seed=seed, **copy.deepcopy(options)))

        return Fitter(fit)


type Adapter = SampledModel | OwnSampler | UserFunction


def to_posterior(result: Any) -> Posterior:
    if isinstance(result, Posterior):
        return result
    if hasattr(result, "children"):  # a DataTree
        diverging = result.children.get("sample_stats", {}).get("diverging")
        variables = result["posterior"].data_vars.items()
        draws = {name: x.transpose("chain", "draw", ...).to_numpy() for name, x in variables}
        if diverging is None:
            return Posterior(draws)
        return Posterior.of_nuts(draws, diverging.transpose("chain", "draw").to_numpy())
    if hasattr(result, "columns"):  # a DataFrame, with a row a draw
        return Posterior({name: column.to_numpy() for name, column in result.items()})
    if not isinstance(result, Mapping):
        raise InputError(f"the fit returned {type(result).__name__}, not a dict or a DataTree.")
    return Posterior(result)
