"""Running experiments. Heavy imports wait until the settings have been checked."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sbc_dropout.engine.folder import claim
from sbc_dropout.engine.plan import Plan
from sbc_dropout.engine.store import FILE_NAME, open_store
from sbc_dropout.errors import StoreError
from sbc_dropout.experiment.document import Document, Source, read_document
from sbc_dropout.experiment.fields import Header
from sbc_dropout.experiment.planning import plan_posterior_sbc, plan_surveys
from sbc_dropout.experiment.surveys import Analysis, DataSection, SurveyCalibration
from sbc_dropout.report.files import ANALYSIS_FILES, CALIBRATION_FILES
from sbc_dropout.running import Execution, calibrate_plan

if TYPE_CHECKING:
    from sbc_dropout.analysis.records import AnalysisResults
    from sbc_dropout.results import Results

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


def fit_responses(
    responses: Any,
    out: Folder | None = None,
    *,
    pages: Any = None,
    workers: int | None = None,
    progress: bool = True,
    **settings: Any,
) -> "AnalysisResults":
    """Fit the drop-out models to a DataFrame or a file, and write the report.

    `pages` is the items on each page. Other keywords are the keys of an analysis file, those of
    its `data` and `survey` sections included: `items`, `count`, `stop_page`, `models` and so on.
    """
    data = {key: settings.pop(key) for key in DataSection.model_fields if key in settings}
    survey = {"stop_page": settings.pop("stop_page")} if "stop_page" in settings else {}
    survey |= {} if pages is None else {"items_per_page": pages}
    name = Path(responses).stem[:80] if isinstance(responses, str | os.PathLike) else "responses"
    whole = {"name": name, "survey": survey, "data": data | {"path": responses}} | settings
    return run_experiment(whole, out, workers=workers, progress=progress)


def rebuild_report(folder: Folder) -> "Results":
    """Write the report again from the fits that a calibration stored, finished or not."""
    folder = Path(folder)
    if not (folder / FILE_NAME).is_file():
        raise StoreError(
            f"{folder} holds no {FILE_NAME}. Name the folder that a calibration wrote."
        )
    with claim(folder, CALIBRATION_FILES), open_store(folder) as store:
        from sbc_dropout.report.calibration import write_calibration
        from sbc_dropout.results import load_results

        results = load_results(store, folder)
        write_calibration(results)
    return results


def _destination(settings: Header, document: Document, out: Folder | None) -> tuple[str, Path]:
    name = settings.name or Header(name=document.stem[:80]).name or ""
    return name, Path("reports", name) if out is None else Path(out)


def _calibrate(plan: Plan, folder: Path, execution: Execution) -> "Results":
    with claim(folder, CALIBRATION_FILES):
        results = calibrate_plan(plan, folder, execution)
        from sbc_dropout.report.calibration import write_calibration

        write_calibration(results)
    return results


def _run_surveys(document: Document, out: Folder | None, execution: Execution) -> "Results":
    settings = SurveyCalibration.model_validate(document.settings)
    name, folder = _destination(settings, document, out)
    return _calibrate(plan_surveys(settings, name, document.folder), folder, execution)


def _run_analysis(
    document: Document, out: Folder | None, execution: Execution
) -> "AnalysisResults":
    settings = Analysis.model_validate(document.settings)
    name, folder = _destination(settings, document, out)
    from sbc_dropout.analysis.reading import read_responses

    responses = read_responses(settings.data, settings.survey.layout, document.folder)
    plan = None
    if settings.posterior_sbc:
        plan = plan_posterior_sbc(settings, responses.starters(), name, document.folder)
    with claim(folder, ANALYSIS_FILES):
        from sbc_dropout.analysis.run import analyse
        from sbc_dropout.report.analysis import write_analysis

        near = plan and _calibrate(plan, folder / "posterior_sbc", execution)
        results = analyse(settings, responses, name, folder, execution, near)
        write_analysis(results)
    return results


# An experiment's kind is told by the section that it has.
_KINDS: dict[str, Any] = {"data": _run_analysis}
