"""From an analysis's settings to its results, by the comparison's pipeline."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from sbc_dropout.calibration.results import Results
from sbc_dropout.comparison.job import Job
from sbc_dropout.comparison.pipeline import compare, describe_run, fit_further
from sbc_dropout.core.records import Array, Settings, Values
from sbc_dropout.dropout.breakoff.design import Design
from sbc_dropout.dropout.breakoff.findings import Breakoff
from sbc_dropout.dropout.breakoff.fitting import fit_breakoff
from sbc_dropout.dropout.models import Model
from sbc_dropout.dropout.reading.reader import Responses
from sbc_dropout.dropout.responses.results import AnalysisResults, BreakoffResults, SurveyFit
from sbc_dropout.dropout.settings import Analysis, ComparedSurveys
from sbc_dropout.engine.code import Builtin
from sbc_dropout.engine.running import Engine

UNSETTLED_SHARE = 1 / 3  # The default priors are so vague that a third of them settles nothing.
_CANDIDATE = Builtin(f"{__package__}.candidate", "DropoutModel")


def analyse(
    settings: Analysis,
    responses: Responses,
    observed: tuple[Design, pd.DataFrame] | None,
    name: str,
    folder: Path,
    engine: Engine,
    posterior_sbc: Results | None,
) -> AnalysisResults | BreakoffResults:
    """`observed` is the design and the life table of a survey in a fixed order."""
    breakoff = None
    if observed:
        breakoff, reused = fit_breakoff(*observed, settings, engine)
        if not settings.asks_for_count_models:
            run = describe_run(name, settings.seed, settings.data.source, {}, reused)
            return BreakoffResults(breakoff, responses, run, folder)
    return _fit_counts(settings, responses, name, folder, engine, posterior_sbc, breakoff)


def _fit_counts(
    settings: Analysis,
    responses: Responses,
    name: str,
    folder: Path,
    engine: Engine,
    posterior_sbc: Results | None,
    breakoff: Breakoff | None,
) -> AnalysisResults:
    labels = responses.rows["group"].unique() if "group" in responses.rows else []
    groups = {label: counts for label in labels if (counts := responses.starters(label)).size}
    # Data set 0 is everyone, and the groups follow. A fit depends on their histograms alone.
    histograms = [np.bincount(counts) for counts in (responses.starters(), *groups.values())]
    models = {
        key: Model(key, settings.survey.layout, settings.priors, starters_only=True)
        for key in settings.model_names
    }
    jobs = {key: plan_job(model, histograms, settings) for key, model in models.items()}
    found = compare([*jobs.values()], settings.timeout, engine, name, settings.data.source, folder)
    fits = {
        key: SurveyFit(each.fit, each.parameters, models[key]) for key, each in found.fits.items()
    }
    ranking = found.models.join(_describe_checks(fits))
    chosen = choose_model(ranking)
    by_group = {}
    if groups:
        further = fit_further(jobs[chosen], range(1, len(histograms)), settings.timeout, engine)
        for label, each in zip(groups, further, strict=True):
            by_group[label] = SurveyFit(each.fit, each.parameters, models[chosen])
    return AnalysisResults(
        models=ranking,
        chosen=chosen,
        fits=fits,
        run=found.run,
        folder=folder,
        responses=responses,
        groups=by_group,
        differences=_differences(by_group),
        posterior_sbc=posterior_sbc,
        breakoff=breakoff,
    )


def plan_job(model: Model, histograms: list[Array], settings: ComparedSurveys) -> Job:
    lengths = Settings(None, settings.chains, settings.warmup, settings.draws)
    arguments = model, histograms
    return Job(settings.seed, model.name, _CANDIDATE, arguments, lengths, False, UNSETTLED_SHARE)


def _describe_checks(fits: Mapping[str, SurveyFit]) -> pd.DataFrame:
    rows = {
        name: {
            "size": len(fit.model.parameters),
            "check_p_value": fit.check.p_value,
            "check_freedom": fit.check.freedom,
            "misplaced": fit.check.misplaced,
            "misplaced_by_chance": fit.check.by_chance,
        }
        for name, fit in fits.items()
    }
    return pd.DataFrame.from_dict(rows, orient="index")


def choose_model(ranking: pd.DataFrame) -> str:
    """Of the models that converged, fit and tie with the best, as far as any do: the smallest."""
    for quality in ("converged", "fits_data", "tied"):
        if ranking[quality].any():
            ranking = ranking[ranking[quality]]
    return str(ranking["size"].idxmin() if ranking["tied"].all() else ranking.index[0])


def _differences(groups: Mapping[str, SurveyFit]) -> pd.DataFrame:
    """The groups are fitted apart, so differences of their draws are draws of the difference."""

    def values(fit: SurveyFit) -> Values:
        completion = {} if fit.failed_checks else {"completion": fit.retention[:, -1]}
        return completion | {k: x.ravel() for k, x in fit.draws.items()}

    first, *others = groups or [""]
    baseline = values(groups[first]) if others else {}
    rows = [
        (label, first, name, *np.quantile(x - baseline[name], (0.05, 0.5, 0.95)))
        for label in others
        for name, x in values(groups[label]).items()
        if name in baseline
    ]
    return pd.DataFrame(rows, columns=["group", "baseline", "quantity", "low", "median", "high"])
