"""From an experiment to the job that it asks for. Heavy imports wait until it has been checked."""

import os
import tempfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, cast

from sbc_dropout.calibration.own_models import ModelCalibration, plan_models
from sbc_dropout.calibration.plan import Plan
from sbc_dropout.calibration.recipes import write_recipes
from sbc_dropout.calibration.study import ModelStudy
from sbc_dropout.comparison.planning import plan_comparison
from sbc_dropout.comparison.settings import Comparison
from sbc_dropout.core.errors import InputError, StoreError
from sbc_dropout.dropout.planning import plan_posterior_sbc, plan_surveys
from sbc_dropout.dropout.settings import ANALYSIS_FILES, Analysis, SurveyCalibration, SurveyRecovery
from sbc_dropout.engine.code import digest
from sbc_dropout.engine.folder import claim, default_folder
from sbc_dropout.engine.format import digest_fits
from sbc_dropout.engine.running import Execution, open_engine
from sbc_dropout.engine.schedule import Reused
from sbc_dropout.engine.store import FILE_NAME, History, open_store
from sbc_dropout.experiment.document import Document
from sbc_dropout.experiment.fields import Header
from sbc_dropout.report.files import CALIBRATION_FILES, COMPARISON_FILES, REPORT_FILES

if TYPE_CHECKING:
    from sbc_dropout.calibration.check_results import DensityCheck
    from sbc_dropout.calibration.replaying import Replay
    from sbc_dropout.calibration.results import Results
    from sbc_dropout.comparison.results import ComparisonResults, RecoveryResults
    from sbc_dropout.dropout.responses.results import AnalysisResults, BreakoffResults

type AnyResults = Results | ComparisonResults | RecoveryResults | BreakoffResults
type Out = str | os.PathLike[str] | None


def run(document: Document, out: Out, execution: Execution) -> AnyResults:
    """An experiment's kind is told by the section that it has."""
    with document.explaining():
        if "data" in document.settings:
            return _analyse(document, out, execution)
        if "study" in document.settings:
            return _calibrate_model(document, out, execution)
        if _names_dropout_models(document.settings.get("compare")):
            return _recover(document, out, execution)
        if "compare" in document.settings:
            return _compare(document, out, execution)
        return _calibrate_surveys(document, out, execution)


def _names_dropout_models(section: object) -> bool:
    """Users' models come as a mapping from labels."""
    if not isinstance(section, Mapping) or "recovery" not in section or "table" in section:
        return False
    return not isinstance(section.get("models"), Mapping)


def _check_store(folder: Path) -> None:
    if not (folder / FILE_NAME).is_file():
        raise StoreError(
            f"{folder} holds no {FILE_NAME}. Name the folder that a calibration wrote."
        )


def rebuild_report(folder: Path) -> Results:
    _check_store(folder)
    with claim(folder, CALIBRATION_FILES):
        return _report_calibration(folder, None, None)


def replay(folder: Path, approach: str, simulation: int) -> Replay:
    _check_store(folder)
    from sbc_dropout.calibration import replaying

    return replaying.replay(folder, approach, simulation)


def check(document: Document, execution: Execution) -> list[DensityCheck]:
    """Of each model in a calibration that has a density. Nothing is kept."""
    with document.explaining():
        plan = _plan_calibration(document)
    statements = [x for each in plan.approaches for x in (each.study, each.own) if x]
    if not statements:
        raise InputError("there is no density to check: it needs a PyMC, NumPyro or Stan model.")
    with (
        tempfile.TemporaryDirectory(prefix="sbc-dropout-") as folder,
        open_engine(Path(folder), execution) as engine,
    ):
        from sbc_dropout.calibration.check_results import DensityCheck
        from sbc_dropout.calibration.checking import check_densities
        from sbc_dropout.stats.density_check import BUDGET_ALONE

        found = check_densities(statements, plan.checked_simulations or None, engine, BUDGET_ALONE)
        checks = [DensityCheck.load(engine.store, entry) for entry, _ in found.values()]
    if all(each.finding.unavailable for each in checks):
        raise InputError(f"{checks[0].model} can't be checked: {checks[0].finding.unavailable}.")
    return checks


def _plan_calibration(document: Document) -> Plan:
    if {"data", "compare"} & document.settings.keys():
        raise InputError(
            "only a calibration can be checked, and this experiment simulates nothing."
        )
    if "study" in document.settings:
        return plan_models(ModelCalibration.model_validate(document.settings), "", document.folder)
    return plan_surveys(SurveyCalibration.model_validate(document.settings), "", document.folder)


def calibrate_draws(truths: object, draws: object, document: Document, out: Out) -> Results:
    from sbc_dropout.calibration.ready_fits import describe_ready_fits, score_ready_fits

    with document.explaining():
        settings = Header.model_validate(document.settings)
    fits = score_ready_fits(truths, draws, settings.seed)
    key = digest_fits(fits)
    manifest = describe_ready_fits(_name(settings, document), settings.seed, key, len(fits))
    folder, owner = _place(settings, document, out, key)
    with claim(folder, CALIBRATION_FILES, owner):
        with open_store(folder) as store:
            store.upgrade()
            store.add(key, fits, History())
            store.begin_run(manifest.model_dump_json(), {}, {}, ())
        return _report_calibration(folder, None, None)


def _name(settings: Header, document: Document) -> str:
    return settings.name or Header(name=document.stem[:80]).name or ""


class _Place(NamedTuple):
    folder: Path
    owner: str | None = None


def _place(settings: Header, document: Document, out: Out, *inputs: object) -> _Place:
    """`inputs` tell this run's input from another's, which a default folder must never replace."""
    owner = digest([document.path and os.path.relpath(document.path), *inputs])
    usual = Path("reports", _name(settings, document))
    if out is not None or (settings.name and not document.path):  # The caller chose it.
        return _Place(usual if out is None else Path(out), owner)
    results = (FILE_NAME, *REPORT_FILES)
    return _Place(default_folder(usual, owner, results, adopt=bool(document.path)), owner)


def _origin(source: object, content: object) -> object:
    """A file is the same input however it is edited. Other data are known by their content."""
    return os.path.normpath(source) if isinstance(source, str | os.PathLike) else content


def _calibrate_surveys(document: Document, out: Out, execution: Execution) -> Results:
    settings = SurveyCalibration.model_validate(document.settings)
    plan = plan_surveys(settings, _name(settings, document), document.folder)
    inputs = () if document.path else (plan.seed, plan.approaches[0].job.study)
    return _calibrate(plan, _place(settings, document, out, *inputs), execution)


def _calibrate_model(document: Document, out: Out, execution: Execution) -> Results:
    settings = ModelCalibration.model_validate(document.settings)
    plan = plan_models(settings, _name(settings, document), document.folder)
    study = cast(ModelStudy, plan.approaches[0].job.study)
    maker = study.model or study.generator
    inputs = [maker and maker.origin, _origin(settings.study.table, study.table)]
    if not document.path:
        inputs += [plan.seed, study.datasets, study.simulator and study.simulator.origin]
        inputs += [study.generator.origin] if study.generator else []
    return _calibrate(plan, _place(settings, document, out, *inputs), execution)


def _calibrate(plan: Plan, place: _Place, execution: Execution) -> Results:
    with claim(place.folder, CALIBRATION_FILES, place.owner):
        with open_engine(place.folder, execution) as engine:
            engine.prepare(plan.first_orders())
            import sbc_dropout.calibration.page  # noqa: F401  # While the workers start.
            from sbc_dropout.calibration.conduct import conduct

            write_recipes(place.folder, plan)
            plan = conduct(plan, engine)
        return _report_calibration(place.folder, plan, engine.reused)


def _report_calibration(folder: Path, plan: Plan | None, reused: Reused | None) -> Results:
    from sbc_dropout.calibration.collecting import load_results
    from sbc_dropout.calibration.page import write_calibration
    from sbc_dropout.calibration.wording import findings

    with open_store(folder, checked=plan is None) as store:
        results = load_results(store, folder, plan, reused)
    write_calibration(results)
    return replace(results, findings=findings(results))


def _analyse(
    document: Document, out: Out, execution: Execution
) -> AnalysisResults | BreakoffResults:
    settings = Analysis.model_validate(document.settings)
    name = _name(settings, document)
    from sbc_dropout.dropout.breakoff.design import make_design
    from sbc_dropout.dropout.breakoff.observed import life_table
    from sbc_dropout.dropout.breakoff.observed_wording import show_observed
    from sbc_dropout.dropout.reading.reader import read_responses

    data = settings.data
    responses = read_responses(data, settings.stated_layout, document.folder)
    observed = None
    if responses.items:
        design = make_design(responses, data.covariates, data.group)
        observed = design, life_table(design)
        if execution.progress:
            show_observed(*observed)
    plan = None
    if settings.posterior_sbc:
        plan = plan_posterior_sbc(settings, responses.starters(), name, document.folder)
    content = [responses.rows[column].to_numpy() for column in ("answered", "people")]
    origin = _origin(settings.data.path, content)
    folder, owner = _place(settings, document, out, origin, settings.data.sheet)
    with claim(folder, ANALYSIS_FILES, owner):
        posterior_sbc = (
            _calibrate(plan, _Place(folder / "posterior_sbc"), execution) if plan else None
        )
        with open_engine(folder, execution) as engine:
            from sbc_dropout.dropout.responses.run import analyse

            results = analyse(settings, responses, observed, name, folder, engine, posterior_sbc)
        from sbc_dropout.dropout.responses.page import write_analysis

        write_analysis(results)
    return results


def _compare(document: Document, out: Out, execution: Execution) -> ComparisonResults:
    settings = Comparison.model_validate(document.settings)
    name = _name(settings, document)
    jobs, codes, table = plan_comparison(settings, document.folder)
    models = [] if document.path else [code.origin for code in codes]
    folder, owner = _place(settings, document, out, _origin(settings.compare.table, table), models)
    with claim(folder, COMPARISON_FILES, owner):
        from sbc_dropout.comparison.page import write_comparison
        from sbc_dropout.comparison.pipeline import compare_own_models
        from sbc_dropout.comparison.wording import findings

        with open_engine(folder, execution) as engine:
            results = compare_own_models(settings, jobs, engine, name, folder)
        write_comparison(results)
    return replace(results, findings=findings(results))


def _recover(document: Document, out: Out, execution: Execution) -> RecoveryResults:
    settings = SurveyRecovery.model_validate(document.settings)
    folder, owner = _place(
        settings, document, out, None if document.path else settings.model_dump()
    )
    with claim(folder, REPORT_FILES, owner):
        from sbc_dropout.comparison.recovery_page import write_recovery
        from sbc_dropout.dropout.recovery import recover_models

        with open_engine(folder, execution) as engine:
            results = recover_models(settings, _name(settings, document), folder, engine)
        write_recovery(results)
    return results
