"""Calibrations of users' own models: their schema, and their plans."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, cast

from pydantic import Field

from sbc_dropout.calibration.manifest import Subject
from sbc_dropout.calibration.plan import Plan
from sbc_dropout.calibration.planning import Planner, named_reference, plan_approaches
from sbc_dropout.calibration.settings import Approaches, ApproachSection, CalibrationSection
from sbc_dropout.calibration.study import Dataset, ModelStudy
from sbc_dropout.engine.code import Builtin, UserCode, user_code
from sbc_dropout.experiment.document import PlacedError, at
from sbc_dropout.experiment.fields import Header, Label, OneOrMany, Section
from sbc_dropout.experiment.sources import load_table, produce
from sbc_dropout.frameworks.loading import portable

_STATE = Builtin("sbc_dropout.calibration.study", "state")


class StudySection(Section):
    model: object
    table: object = None
    observed: Annotated[tuple[str, ...], OneOrMany] = ()
    simulator: object = None
    datasets: object = None
    quantities: dict[Label, object] = Field(default_factory=dict)
    keep: object = None
    posterior: bool = False


class ModelCalibration(Header, CalibrationSection):
    study: StudySection
    approaches: Approaches = Field(default_factory=lambda: {"nuts": ApproachSection()})


def plan_models(settings: ModelCalibration, name: str, folder: Path) -> Plan:
    with at("study"):
        study = _study(settings.study, folder)
    planner = Planner(settings.seed, study, folder, _STATE, study.model.name)
    approaches = plan_approaches(settings, planner)
    reference = named_reference(settings, approaches)
    if study.datasets and (most := max(a.simulations for a in approaches)) > len(study.datasets):
        cause = f"{most:,} simulations need more than the {len(study.datasets):,} data sets given."
        raise PlacedError(("study", "datasets"), cause)
    truths = "ready-made" if study.datasets else "posterior" if study.posterior else "prior"
    described = {"Model": study.model.name, "True parameters": f"{truths} draws"}
    subject = Subject(title=f"data sets of {study.model.name}", settings=described)
    return Plan(name, settings.seed, subject, approaches, reference, settings.reference)


def _study(section: StudySection, folder: Path) -> ModelStudy:
    def code(source: object, *place: str) -> UserCode:
        with at(*place):
            return user_code(source, folder)

    with at("table"):
        table = load_table(section.table, folder)
    with at("datasets"):
        datasets = _datasets(section.datasets, folder)
        if datasets and (section.simulator or section.keep or section.posterior):
            raise ValueError("ready-made data sets leave no room for simulator, keep or posterior.")
    return ModelStudy(
        code(portable(section.model), "model"),
        table,
        section.observed,
        code(section.simulator, "simulator") if section.simulator else None,
        datasets,
        {name: code(source, "quantities", name) for name, source in section.quantities.items()},
        code(section.keep, "keep") if section.keep else None,
        section.posterior,
    )


def _datasets(source: object, folder: Path) -> list[Dataset]:
    pairs = cast(Iterable[Dataset], produce(source, folder) or ())
    try:
        return [(dict(truth), dict(data)) for truth, data in pairs]
    except (TypeError, ValueError):
        raise ValueError("it should be a list of (parameters, data), two mappings each.") from None
