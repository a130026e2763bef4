"""From an analysis's settings to its results."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from sbc_dropout.calibration.plan import software_versions
from sbc_dropout.calibration.results import Results
from sbc_dropout.core.records import Settings
from sbc_dropout.dropout.models import Model
from sbc_dropout.dropout.responses.reading import Responses
from sbc_dropout.dropout.responses.records import AnalysisResults, ModelFit
from sbc_dropout.dropout.settings import Analysis
from sbc_dropout.engine.code import Builtin
from sbc_dropout.engine.executors import call_each, open_workers
from sbc_dropout.engine.hardware import describe_hardware
from sbc_dropout.engine.running import Execution
from sbc_dropout.engine.seeds import fit_seed
from sbc_dropout.stats.loo import rank_models
from sbc_dropout.stats.posterior import has_converged

_FIT = Builtin("sbc_dropout.dropout.responses.fitting", "fit_model")


def analyse(
    settings: Analysis,
    responses: Responses,
    name: str,
    folder: Path,
    execution: Execution,
    posterior_sbc: Results | None,
) -> AnalysisResults:
    survey, counts = settings.survey.layout, responses.starters()
    models = {key: Model(key, survey, settings.priors, True) for key in settings.model_names}
    given = Settings(None, settings.chains, settings.warmup, settings.draws)
    lengths = Settings(None, *given.lengths(chains=4, warmup=100, draws=1000))
    labels = responses.rows["group"].unique() if "group" in responses.rows else []
    samples = {label: found for label in labels if (found := responses.starters(label)).size}
    with open_workers(execution.workers, execution.scheduler) as workers:
        # The largest models first, so that none of them is left to run alone at the end.
        calls = {
            key: (model, [counts], lengths, fit_seed(settings.seed, key, 0))
            for key, model in reversed(models.items())
        }
        fitted = call_each(workers, _FIT, calls)
        fits = {key: fitted[key][0] for key in models}
        ranking = _rank(fits, np.unique(counts, return_counts=True)[1])
        chosen, groups = choose_model(ranking), {}
        if samples:
            call = models[chosen], [*samples.values()], lengths, fit_seed(settings.seed, chosen, 1)
            groups = dict(
                zip(samples, call_each(workers, _FIT, {chosen: call})[chosen], strict=True)
            )
    run = {"name": name, "seed": settings.seed, "source": settings.data.source}
    run |= {"versions": software_versions(), "hardware": describe_hardware()}
    return AnalysisResults(
        ranking, chosen, fits, responses, groups, _differences(groups), posterior_sbc, run, folder
    )


def _rank(fits: Mapping[str, ModelFit], people: np.ndarray) -> pd.DataFrame:
    rows = {
        name: {
            "size": len(fit.model.parameters),
            "divergences": fit.divergences,
            "fits_data": fit.check.passed,
            "check_p_value": fit.check.p_value,
            "check_freedom": fit.check.freedom,
            "misplaced": fit.check.misplaced,
            "misplaced_by_chance": fit.check.by_chance,
        }
        for name, fit in fits.items()
    }
    converged = {name: has_converged(fit.parameters) for name, fit in fits.items()}
    ranking = rank_models({name: fit.loo for name, fit in fits.items()}, converged, people)
    return ranking.join(pd.DataFrame.from_dict(rows, orient="index"))


def choose_model(ranking: pd.DataFrame) -> str:
    """Of the models that converged, fit and tie with the best, as far as any do: the smallest."""
    for quality in ("converged", "fits_data", "tied"):
        if ranking[quality].any():
            ranking = ranking[ranking[quality]]
    return str(ranking["size"].idxmin() if ranking["tied"].all() else ranking.index[0])


def _differences(groups: Mapping[str, ModelFit]) -> pd.DataFrame:
    """The groups are fitted apart, so differences of their draws are draws of the difference."""

    def values(fit: ModelFit) -> dict[str, np.ndarray]:
        return {"completion": fit.retention[:, -1]} | {k: x.ravel() for k, x in fit.draws.items()}

    first, *others = groups or [""]
    baseline = values(groups[first]) if others else {}
    rows = [
        (label, first, name, *np.quantile(x - baseline[name], (0.05, 0.5, 0.95)))
        for label in others
        for name, x in values(groups[label]).items()
    ]
    return pd.DataFrame(rows, columns=["group", "baseline", "quantity", "low", "median", "high"])
