"""From an experiment on simulated surveys to its plan."""

from pathlib import Path

from sbc_dropout.calibration.adapters import OwnSampler
from sbc_dropout.calibration.manifest import Subject
from sbc_dropout.calibration.plan import Approach, Job, Plan
from sbc_dropout.calibration.planning import (
    Extra,
    Planner,
    named_reference,
    plan_approach,
    plan_approaches,
    require_extra,
)
from sbc_dropout.calibration.settings import ApproachSection, CalibrationSection
from sbc_dropout.core.records import Array, Settings
from sbc_dropout.dropout.implementations.catalogue import implementations_of
from sbc_dropout.dropout.models import Model
from sbc_dropout.dropout.settings import Analysis, SimukSection, SurveyCalibration
from sbc_dropout.dropout.study import DropoutStudy
from sbc_dropout.engine.code import Builtin
from sbc_dropout.engine.seeds import stream
from sbc_dropout.experiment.document import at

_OWN_MODEL = Builtin(f"{__package__}.implementations.own_model", "state")
_SIMUK = Builtin(f"{__package__}.implementations.simuk_opinion", "prepare")


def plan_surveys(settings: SurveyCalibration, name: str, folder: Path) -> Plan:
    model = Model(settings.model, settings.survey.layout, settings.priors)
    study = DropoutStudy(model, settings.respondents)
    with at("simuk"):
        opinions = _simuk_opinions(settings.simuk, settings.seed, study) if settings.simuk else ()
    return _plan(settings, name, settings.seed, folder, study, opinions)


def plan_posterior_sbc(settings: Analysis, counts: Array, name: str, folder: Path) -> Plan:
    assert settings.posterior_sbc is not None
    model = Model("model3", settings.survey.layout, settings.priors)
    observed = stream(settings.seed, "order of people", 0).permutation(counts)
    study = DropoutStudy(model, 2 * counts.size, observed)
    with at("posterior_sbc"):
        return _plan(settings.posterior_sbc, name, settings.seed, folder, study)


def _plan(
    section: CalibrationSection,
    name: str,
    seed: int,
    folder: Path,
    study: DropoutStudy,
    opinions: tuple[Approach, ...] = (),
) -> Plan:
    model = study.model
    planner = Planner(
        seed=seed,
        study=study,
        folder=folder,
        state=_OWN_MODEL,
        implementations=implementations_of(model.name),
        size=study.respondents,
    )
    priors = ", ".join(f"{name} ~ {prior}" for name, prior in model.priors.items())
    subject = Subject(
        title=f"surveys of {study.respondents:,} people",
        unit="survey",
        size=study.respondents,
        symbols=model.symbols,
        settings=model.survey.description | {"Model": model.name, "Priors": priors},
    )
    approaches = plan_approaches(section, planner)
    reference = named_reference(section, approaches) or plan_approach(
        "reference", ApproachSection(), 0, planner
    )
    pairs, checked = section.reference, section.density_check
    return Plan(name, seed, subject, approaches, reference, pairs, opinions, checked)


def _simuk_opinions(section: SimukSection, seed: int, study: DropoutStudy) -> tuple[Approach, ...]:
    if study.model.name != "model3":
        raise ValueError("simuk's second opinion is for model3 only.")
    tools = require_extra(Extra("simuk", "simuk"))
    size = min(section.subsample, study.respondents)

    def opinion(framework: str) -> Approach:
        options = {"framework": framework.lower()}
        settings = Settings(size, section.chains, section.warmup, section.draws, options)
        job = Job(seed, study, OwnSampler("simuk_opinion", _SIMUK), settings, tools)
        return Approach(f"simuk, {framework}", job, section.simulations)

    return opinion("PyMC"), opinion("NumPyro")
