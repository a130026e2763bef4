"""Ready-made samplers for a user's model, each compiled once."""

from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from sbc_dropout.calibration.study import ModelStudy
from sbc_dropout.core.errors import InputError
from sbc_dropout.core.records import Data, Fitter, Posterior, Settings
from sbc_dropout.frameworks.loading import Stated, load_model

type Fit = Callable[[Data, int], Posterior]


class Request(NamedTuple):
    stated: Any
    example: Data
    wanted: Collection[str]
    near: Data
    lengths: tuple[int, int, int]
    acceptance: float


def pymc_nuts(study: ModelStudy, settings: Settings) -> Fitter:
    return _prepare(study, settings, _in_pymc)


def numpyro_nuts(study: ModelStudy, settings: Settings) -> Fitter:
    return _prepare(study, settings, _in_numpyro)


def nuts(study: ModelStudy, settings: Settings) -> Fitter:
    return _prepare(study, settings, _in_own_framework)


def vi(study: ModelStudy, settings: Settings) -> Fitter:
    from sbc_dropout.samplers.numpyro_nuts import compile_vi

    steps = 20_000 if settings.warmup is None else max(settings.warmup, 1)
    return _prepare(study, replace(settings, warmup=steps), compile_vi)


def fit_own_data(stated: Stated, settings: Settings, seed: int) -> Posterior:
    """A careful fit to the model's own observations."""
    lengths = settings.lengths(chains=4, warmup=1000, draws=1000)
    request = Request(stated, stated.outcomes, list(stated.shapes), {}, lengths, 0.95)
    return _in_own_framework(request)(stated.outcomes, seed)


def _prepare(study: ModelStudy, settings: Settings, build: Callable[[Request], Fit]) -> Fitter:
    stated, wanted = study.stated, list(study.stated.shapes)
    if "model" in settings.options:
        stated = load_model(settings.options["model"].load(), study.table, study.observed)
    if missing := set(wanted) - stated.recorded:
        raise InputError(f"its model has no parameter or deterministic named '{min(missing)}'.")
    if missing := (study.example.keys() - stated.inputs) | (
        stated.outcomes.keys() - study.example.keys()
    ):
        raise InputError(f"its model and the study's must both observe '{min(missing)}'.")
    lengths = settings.lengths(chains=2, warmup=500, draws=500)
    acceptance = settings.options.get("target_accept", 0.9)
    fit = build(Request(stated, study.example, wanted, study.near, lengths, acceptance))
    return Fitter(lambda data, seed: fit({name: data[name] for name in study.example}, seed))


def _in_own_framework(request: Request) -> Fit:
    return _in_pymc(request) if request.stated.framework == "PyMC" else _in_numpyro(request)


def _in_numpyro(request: Request) -> Fit:
    from sbc_dropout.samplers.numpyro_nuts import compile_nuts

    return compile_nuts(request)


def _in_pymc(request: Request) -> Fit:
    if request.stated.framework != "PyMC":
        raise InputError("pymc_nuts needs a PyMC model. Give one as `options: {model: …}`.")
    from sbc_dropout.samplers.pymc_nuts import compile_nutpie, compile_steps

    return compile_steps(request) if request.stated.discrete else compile_nutpie(request)


def chain_seeds(seed: int, chains: int) -> list[int]:
    return np.random.default_rng(seed).integers(2**62, size=chains).tolist()
