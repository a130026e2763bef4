"""Experiments on users' own models: their schema, and their plans."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import AfterValidator, BeforeValidator, Field

from sbc_dropout.calibration.plan import Plan, Subject
from sbc_dropout.calibration.planning import named_reference, plan_approaches
from sbc_dropout.calibration.study import ModelStudy
from sbc_dropout.core import limits
from sbc_dropout.core.errors import describe
from sbc_dropout.core.records import Data
from sbc_dropout.dropout.implementations.catalogue import CUSTOM
from sbc_dropout.engine.code import Code, user_code
from sbc_dropout.experiment.document import PlacedError, at
from sbc_dropout.experiment.fields import (
    Approaches,
    ApproachSection,
    CalibrationSection,
    Header,
    Label,
    Lengths,
    OneOrMany,
    Section,
    choose,
)
from sbc_dropout.frameworks.loading import portable

TRANSFORMS = ("none", "log", "log1p", "sqrt")


class StudySection(Section):
    model: Any
    table: Any = None
    observed: Annotated[tuple[str, ...], OneOrMany] = ()
    simulator: Any = None
    datasets: Any = None
    quantities: dict[Label, Any] = Field(default_factory=dict)
    keep: Any = None
    posterior: bool = False


class ModelCalibration(Header, CalibrationSection):
    study: StudySection
    approaches: Approaches = Field(default_factory=lambda: {"nuts": ApproachSection()})


class Candidate(Section):
    model: Any
    transform: Annotated[str, AfterValidator(lambda x: choose(x, "transform", TRANSFORMS))] = "none"


def _candidate(value: Any) -> Any:
    return value if isinstance(value, Mapping) else {"model": value}


class CompareSection(Section):
    table: Any = None
    source: str = ""
    models: Annotated[
        dict[Label, Annotated[Candidate, BeforeValidator(_candidate)]],
        Field(min_length=1, max_length=limits.APPROACHES),
    ]


class Comparison(Header, Lengths):
    compare: CompareSection


def _produced(source: Any, folder: Path) -> Any:
    """The value itself, or what the function that it names returns."""
    if not callable(source) and not (isinstance(source, str) and ".py:" in source):
        return source
    try:
        function = source if callable(source) else user_code(source, folder).load()
        return function()
    except Exception as error:
        raise ValueError(describe(error)) from None


def load_table(source: Any, folder: Path) -> Data:
    """From a file, a DataFrame, a mapping of columns, or a function that returns one."""
    source = _produced(source, folder)
    if isinstance(source, str | Path):
        from sbc_dropout.tables.frame import read_columns

        return read_columns(folder / Path(source).expanduser())
    if source is not None and not hasattr(source, "items"):
        raise ValueError("it should be a file, a mapping of columns, or file.py:function.")
    columns = {} if source is None else dict(source.items())
    return {str(k): x if np.isscalar(x) else np.asarray(x) for k, x in columns.items()}


def plan_models(settings: ModelCalibration, name: str, folder: Path) -> Plan:
    with at("study"):
        study = _study(settings.study, folder)
    approaches = plan_approaches(settings, settings.seed, study, None, CUSTOM, folder)
    reference = named_reference(settings, approaches)
    if study.datasets and (most := max(a.simulations for a in approaches)) > len(study.datasets):
        cause = f"{most:,} simulations need more than the {len(study.datasets):,} data sets given."
        raise PlacedError(("study", "datasets"), cause)
    truths = "ready-made" if study.datasets else "posterior" if study.posterior else "prior"
    described = {"Model": study.model.name, "True parameters": f"{truths} draws"}
    subject = Subject(f"data sets of {study.model.name}", settings=described)
    return Plan(name, settings.seed, subject, approaches, reference)


def _study(section: StudySection, folder: Path) -> ModelStudy:
    def code(source: Any, *place: str) -> Code:
        with at(*place):
            return user_code(source, folder)

    with at("table"):
        table = load_table(section.table, folder)
    with at("datasets"):
        datasets = _produced(section.datasets, folder) or ()
        try:
            datasets = [(dict(truth), dict(data)) for truth, data in datasets]
        except (TypeError, ValueError):
            raise ValueError(
                "it should be a list of (parameters, data), two mappings each."
            ) from None
        if datasets and (section.simulator or section.keep or section.posterior):
            raise ValueError("ready-made data sets leave no room for simulator, keep or posterior.")
    return ModelStudy(
        code(portable(section.model), "model"),
        table,
        section.observed,
        section.simulator and code(section.simulator, "simulator"),
        datasets,
        {name: code(source, "quantities", name) for name, source in section.quantities.items()},
        section.keep and code(section.keep, "keep"),
        section.posterior,
    )
