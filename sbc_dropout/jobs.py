"""From an experiment to the job that it asks for. Heavy imports wait until it has been checked."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING

from sbc_dropout.calibration.own_models import ModelCalibration, plan_models
from sbc_dropout.calibration.plan import Plan
from sbc_dropout.comparison.planning import plan_comparison
from sbc_dropout.comparison.settings import Comparison
from sbc_dropout.core.errors import StoreError
from sbc_dropout.dropout.planning import plan_posterior_sbc, plan_surveys
from sbc_dropout.dropout.settings import ANALYSIS_FILES, Analysis, SurveyCalibration
from sbc_dropout.engine.folder import claim
from sbc_dropout.engine.running import Execution, open_engine
from sbc_dropout.engine.store import FILE_NAME, open_store
from sbc_dropout.experiment.document import Document
from sbc_dropout.experiment.fields import Header
from sbc_dropout.report.files import CALIBRATION_FILES, COMPARISON_FILES

if TYPE_CHECKING:
    from sbc_dropout.calibration.results import Results
    from sbc_dropout.comparison.results import ComparisonResults
    from sbc_dropout.dropout.responses.results import AnalysisResults

type Out = str | os.PathLike[str] | None


def run(document: Document, out: Out, execution: Execution) -> Results | ComparisonResults:
    """An experiment's kind is told by the section that it has."""
    with document.explaining():
        if "data" in document.settings:
            return _analyse(document, out, execution)
        if "study" in document.settings:
            study = ModelCalibration.model_validate(document.settings)
            plan = plan_models(study, _name(study, document), document.folder)
        elif "compare" in document.settings:
            return _compare(document, out, execution)
        else:
            surveys = SurveyCalibration.model_validate(document.settings)
            plan = plan_surveys(surveys, _name(surveys, document), document.folder)
        return _calibrate(plan, _folder(plan.name, out), execution)


def rebuild_report(folder: Path) -> Results:
    if not (folder / FILE_NAME).is_file():
        raise StoreError(
            f"{folder} holds no {FILE_NAME}. Name the folder that a calibration wrote."
        )
    with claim(folder, CALIBRATION_FILES):
        return _report_calibration(folder, None)


def _name(settings: Header, document: Document) -> str:
    return settings.name or Header(name=document.stem[:80]).name or ""


def _folder(name: str, out: Out) -> Path:
    return Path("reports", name) if out is None else Path(out)


def _calibrate(plan: Plan, folder: Path, execution: Execution) -> Results:
    with claim(folder, CALIBRATION_FILES):
        with open_engine(folder, execution) as engine:
            engine.run(plan.orders(), plan.manifest(engine.workers.slots()).model_dump_json())
        return _report_calibration(folder, plan)


def _report_calibration(folder: Path, plan: Plan | None) -> Results:
    from sbc_dropout.calibration.collecting import load_results
    from sbc_dropout.calibration.page import write_calibration

    with open_store(folder) as store:
        results = load_results(store, folder, plan)
    write_calibration(results)
    return results


def _analyse(document: Document, out: Out, execution: Execution) -> AnalysisResults:
    settings = Analysis.model_validate(document.settings)
    name = _name(settings, document)
    from sbc_dropout.dropout.responses.reading import read_responses

    responses = read_responses(settings.data, settings.survey.layout, document.folder)
    plan = None
    if settings.posterior_sbc:
        plan = plan_posterior_sbc(settings, responses.starters(), name, document.folder)
    folder = _folder(name, out)
    with claim(folder, ANALYSIS_FILES):
        from sbc_dropout.dropout.responses.page import write_analysis
        from sbc_dropout.dropout.responses.run import analyse

        posterior_sbc = _calibrate(plan, folder / "posterior_sbc", execution) if plan else None
        with open_engine(folder, execution) as engine:
            results = analyse(settings, responses, name, folder, engine, posterior_sbc)
        write_analysis(results)
    return results


def _compare(document: Document, out: Out, execution: Execution) -> ComparisonResults:
    settings = Comparison.model_validate(document.settings)
    name = _name(settings, document)
    jobs = plan_comparison(settings, document.folder)
    folder = _folder(name, out)
    with claim(folder, COMPARISON_FILES):
        from sbc_dropout.comparison.page import write_comparison
        from sbc_dropout.comparison.pipeline import compare

        with open_engine(folder, execution) as engine:
            results = compare(jobs, settings.timeout, engine, name, settings.compare.source, folder)
        write_comparison(results)
    return results
