"""Calibrations of users' own models: their schema, and their plans."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, cast

from pydantic import Field

from sbc_dropout.calibration.manifest import Subject
from sbc_dropout.calibration.plan import Plan
from sbc_dropout.calibration.planning import Planner, named_reference, plan_approaches
from sbc_dropout.calibration.settings import Approaches, ApproachSection, CalibrationSection
from sbc_dropout.calibration.sources import Dataset, as_dataset
from sbc_dropout.calibration.study import ModelStudy
from sbc_dropout.engine.code import Builtin, StanCode, UserCode, user_code
from sbc_dropout.experiment.document import PlacedError, at
from sbc_dropout.experiment.fields import Header, Label, OneOrMany, Section
from sbc_dropout.experiment.sources import load_table, produce
from sbc_dropout.frameworks.forward import OWN_DATA
from sbc_dropout.frameworks.loading import portable
from sbc_dropout.frameworks.stan_setup import require_stan

_STATE = Builtin("sbc_dropout.calibration.study", "state")


class StudySection(Section):
    model: object = None
    table: object = None
    observed: Annotated[tuple[str, ...], OneOrMany] = ()
    generator: object = None
    simulator: object = None
    datasets: object = None
    quantities: dict[Label, object] = Field(default_factory=dict)
    keep: object = None
    posterior: bool = False
    variables: Annotated[tuple[str, ...], OneOrMany] = ()


class ModelCalibration(Header, CalibrationSection):
    study: StudySection
    approaches: Approaches = Field(default_factory=lambda: {"nuts": ApproachSection()})


def plan_models(settings: ModelCalibration, name: str, folder: Path) -> Plan:
    with at("study"):
        study = _study(_with_model(settings), folder)
    planner = Planner(
        settings.seed, study, folder, _STATE, study.model, datasets=len(study.datasets) or None
    )
    approaches = plan_approaches(settings, planner)
    reference = named_reference(settings, approaches)
    if study.datasets and (most := max(a.simulations for a in approaches)) > len(study.datasets):
        cause = f"{most:,} simulations need more than the {len(study.datasets):,} data sets given."
        raise PlacedError(("study", "datasets"), cause)
    truths = "ready-made" if study.datasets else "posterior" if study.posterior else "prior"
    described = {"Model": study.model.name} if study.model else {}
    described["True parameters"] = study.generator.name if study.generator else f"{truths} draws"
    maker = study.generator or study.model
    title = f"data sets from {maker.name}" if maker else "ready-made data sets"
    subject = Subject(title=title, settings=described)
    return Plan(
        name,
        settings.seed,
        subject,
        approaches,
        reference,
        settings.reference,
        checked_simulations=settings.density_check,
        makes_reference=True,
    )


def _with_model(settings: ModelCalibration) -> StudySection:
    """Only a model tells which of a Stan generator's variables are data, so the first Stan
    program that an approach names stands in."""
    study = settings.study
    named = (approach.options.get("model") for approach in settings.approaches.values())
    programs = [model for model in named if str(model).lower().endswith(".stan")]
    if study.model is None and str(study.generator).lower().endswith(".stan"):
        if not programs:
            raise ValueError(
                "a Stan generator needs a `model`, which tells its data from its truths."
            )
        return study.model_copy(update={"model": programs[0]})
    return study


def _study(section: StudySection, folder: Path) -> ModelStudy:
    def code(source: object, *place: str) -> UserCode:
        with at(*place):
            found = user_code(source, folder)
            if isinstance(found, StanCode):
                require_stan()
            return found

    with at("table"):
        table = load_table(section.table, folder)
    with at("datasets"):
        datasets = _datasets(section.datasets, folder)
        if datasets and (section.simulator or section.keep or section.posterior):
            raise ValueError("ready-made data sets leave no room for simulator, keep or posterior.")
    if section.generator and (datasets or section.simulator or section.posterior):
        cause = "it makes the parameters and the data, so drop datasets, simulator and posterior."
        raise PlacedError(("generator",), cause)
    model = None if section.model is None else code(portable(section.model), "model")
    if not (section.generator or datasets):
        if model is None:
            raise ValueError("it needs a `model`, a `generator` or `datasets`.")
        if isinstance(model, StanCode):
            raise PlacedError(("model",), f"a Stan program can't be simulated forward; {OWN_DATA}.")
    return ModelStudy(
        model,
        table,
        section.observed,
        code(section.simulator, "simulator") if section.simulator else None,
        datasets,
        {name: code(source, "quantities", name) for name, source in section.quantities.items()},
        code(section.keep, "keep") if section.keep else None,
        section.posterior,
        code(section.generator, "generator") if section.generator else None,
        section.variables,
    )


def _datasets(source: object, folder: Path) -> list[Dataset]:
    pairs = cast(Iterable[Dataset], produce(source, folder) or ())
    try:
        return [as_dataset((dict(truth), dict(data))) for truth, data in pairs]
    except TypeError, ValueError:
        raise ValueError("it should be a list of (parameters, data), two mappings each.") from None
