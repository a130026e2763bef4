"""Running experiments. Heavy imports wait until the settings have been checked."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sbc_dropout.calibration.own_models import Comparison, ModelCalibration, load_table, plan_models
from sbc_dropout.calibration.plan import Plan
from sbc_dropout.calibration.planning import plan_posterior_sbc, plan_surveys
from sbc_dropout.core.errors import StoreError
from sbc_dropout.dropout.settings import Analysis, SurveyCalibration
from sbc_dropout.engine.code import user_code
from sbc_dropout.engine.folder import claim
from sbc_dropout.engine.running import Execution, calibrate_plan
from sbc_dropout.engine.store import FILE_NAME, open_store
from sbc_dropout.experiment.document import Document, Source, at, read_document
from sbc_dropout.experiment.fields import Header
from sbc_dropout.frameworks.loading import portable
from sbc_dropout.report.files import ANALYSIS_FILES, CALIBRATION_FILES, COMPARISON_FILES

if TYPE_CHECKING:
    from sbc_dropout.calibration.results import Results
    from sbc_dropout.dropout.responses.records import AnalysisResults

type Folder = str | os.PathLike[str]


def run_experiment(
    experiment: Source,
    out: Folder | None = None,
    *,
    workers: int | None = None,
    scheduler: Any = None,
    fresh: bool = False,
    progress: bool = True,
) -> Any:
    """Run an experiment, given as a YAML file or a mapping, and write its report.

    Returns the results, as DataFrames. `scheduler` is a Dask scheduler's address or a client.
    Fits that `out` already holds are reused unless `fresh` is set. Bad input raises InputError.
    """
    document, execution = read_document(experiment), Execution(workers, scheduler, fresh, progress)
    runner = next((run for key, run in _KINDS.items() if key in document.settings), _run_surveys)
    with document.explaining():
        return runner(document, out, execution)


def rebuild_report(folder: Folder) -> "Results":
    """Write the report again from the fits that a calibration stored, finished or not."""
    folder = Path(folder)
    if not (folder / FILE_NAME).is_file():
        raise StoreError(
            f"{folder} holds no {FILE_NAME}. Name the folder that a calibration wrote."
        )
    with claim(folder, CALIBRATION_FILES), open_store(folder) as store:
        from sbc_dropout.calibration.page import write_calibration
        from sbc_dropout.calibration.results import load_results

        results = load_results(store, folder)
        write_calibration(results)
    return results


def _destination(settings: Header, document: Document, out: Folder | None) -> tuple[str, Path]:
    name = settings.name or Header(name=document.stem[:80]).name or ""
    return name, Path("reports", name) if out is None else Path(out)


def _calibrate(plan: Plan, folder: Path, execution: Execution) -> "Results":
    with claim(folder, CALIBRATION_FILES):
        results = calibrate_plan(plan, folder, execution)
        from sbc_dropout.calibration.page import write_calibration

        write_calibration(results)
    return results


def _run_calibration[S: Header](
    schema: type[S],
    make_plan: Callable[[S, str, Path], Plan],
    document: Document,
    out: Folder | None,
    execution: Execution,
) -> "Results":
    settings = schema.model_validate(document.settings)
    name, folder = _destination(settings, document, out)
    return _calibrate(make_plan(settings, name, document.folder), folder, execution)


_run_surveys = partial(_run_calibration, SurveyCalibration, plan_surveys)
_run_study = partial(_run_calibration, ModelCalibration, plan_models)


def _run_analysis(
    document: Document, out: Folder | None, execution: Execution
) -> "AnalysisResults":
    settings = Analysis.model_validate(document.settings)
    name, folder = _destination(settings, document, out)
    from sbc_dropout.dropout.responses.reading import read_responses

    responses = read_responses(settings.data, settings.survey.layout, document.folder)
    plan = None
    if settings.posterior_sbc:
        plan = plan_posterior_sbc(settings, responses.starters(), name, document.folder)
    with claim(folder, ANALYSIS_FILES):
        from sbc_dropout.dropout.responses.page import write_analysis
        from sbc_dropout.dropout.responses.run import analyse

        near = _calibrate(plan, folder / "posterior_sbc", execution) if plan else None
        results = analyse(settings, responses, name, folder, execution, near)
        write_analysis(results)
    return results


def _run_comparison(document: Document, out: Folder | None, execution: Execution) -> Any:
    settings, codes = Comparison.model_validate(document.settings), {}
    name, folder = _destination(settings, document, out)
    for label, candidate in settings.compare.models.items():
        with at("compare", "models", label):
            codes[label] = user_code(portable(candidate.model), document.folder)
    with at("compare", "table"):
        table = load_table(settings.compare.table, document.folder)
    with claim(folder, COMPARISON_FILES):
        from sbc_dropout.comparison.page import write_comparison
        from sbc_dropout.comparison.run import compare

        results = compare(settings, codes, table, name, folder, execution)
        write_comparison(results)
    return results


# An experiment's kind is told by the section that it has.
_KINDS: dict[str, Any] = {"data": _run_analysis, "study": _run_study, "compare": _run_comparison}
