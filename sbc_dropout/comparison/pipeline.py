"""From models to their ranking, through the engine and the store."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from sbc_dropout.comparison.job import OWN_FUNCTION, UNCONVERGED, Job, RecoveryJob
from sbc_dropout.comparison.recovery import recover
from sbc_dropout.comparison.results import ComparisonResults, FittedModel, Run
from sbc_dropout.comparison.settings import Comparison
from sbc_dropout.core.errors import InputError, SetupError
from sbc_dropout.core.records import LogEvidence
from sbc_dropout.engine.fit import FailedFit, Fit, ModelFit
from sbc_dropout.engine.hardware import describe_hardware
from sbc_dropout.engine.orders import Order
from sbc_dropout.engine.running import Engine
from sbc_dropout.engine.software import software_versions
from sbc_dropout.stats.loo import rank_models
from sbc_dropout.stats.model_probabilities import to_probabilities
from sbc_dropout.stats.posterior import has_converged, percent_effects, summarise_posterior


def compare(
    jobs: Sequence[Job],
    timeout: float | None,
    engine: Engine,
    name: str,
    source: str,
    folder: Path,
    beside: Sequence[Order] = (),
) -> ComparisonResults:
    """Each job's data set 0. A model that runs out of time is named and left unranked.

    The orders `beside` are set up with these, so that their faults show before any fit.
    """
    # The later models are mostly the larger ones, and none should be left to run alone at the end.
    engine.run([job.order(range(1), timeout) for job in reversed(jobs)] + [*beside])
    reused = dict(engine.reused)
    fits, timed_out = {}, {}
    for job in jobs:
        fit = engine.store.fit(job.key, 0)
        if isinstance(fit, FailedFit) and fit.timed_out:
            timed_out[job.label] = fit.error
        else:
            fits[job.label] = _summarise(job, fit)
    if not fits:
        raise InputError(f"no model was fitted within the `timeout` of {timeout:g} s.")
    _check_comparable({label: each.fit for label, each in fits.items()})
    ranking = _rank(fits)
    count = sum(len(reused[job.key]) for job in jobs if job.label in fits)
    run = describe_run(name, jobs[0].seed, source, timed_out, count)
    return ComparisonResults(ranking, str(ranking.index[0]), fits, run, folder)


def describe_run(name: str, seed: int, source: str, timed_out: dict[str, str], reused: int) -> Run:
    return Run(name, seed, source, software_versions(), describe_hardware(), timed_out, reused)


def compare_own_models(
    settings: Comparison, jobs: Sequence[Job], engine: Engine, name: str, folder: Path
) -> ComparisonResults:
    section, timeout, study = settings.compare, settings.timeout, RecoveryJob(tuple(jobs))
    beside = [study.order(range(1), timeout, section.recovery)] if section.recovery else []
    results = compare(jobs, timeout, engine, name, section.source, folder, beside)
    rows = results.fits[results.chosen].fit.outcome.size
    recovery = None
    if section.recovery:
        recovery = recover(study, section.recovery, timeout, engine, "observations", rows)
    return replace(results, recovery=recovery, leave_out=section.leave_out, forward=section.forward)


def fit_further(
    job: Job, indices: range, timeout: float | None, engine: Engine
) -> list[FittedModel]:
    """One model on other data sets of its job."""
    engine.run([job.order(indices, timeout)])
    return [_summarise(job, fit) for fit in engine.store.fits(job.key, indices)]


def _summarise(job: Job, fit: Fit | None) -> FittedModel:
    if isinstance(fit, FailedFit):
        raise SetupError(f"'{job.label}' could not be fitted. {fit.error}")
    assert isinstance(fit, ModelFit)
    parameters = summarise_posterior(fit.draws, fit.prior, fit.discrete, job.unsettled_share)
    if fit.log_effects:
        effects = {name: fit.draws[name] for name in fit.log_effects}
        parameters = parameters.join(percent_effects(effects))
    return FittedModel(fit, parameters)


def _check_comparable(fits: Mapping[str, ModelFit]) -> None:
    """LOO can compare models only of the same numbers, all as densities or all as probabilities."""
    (first, fit), *others = fits.items()
    for label, other in others:
        if other.outcome.shape != fit.outcome.shape or not np.allclose(other.outcome, fit.outcome):
            raise InputError(
                f"'{first}' and '{label}' do not model the same outcome. If one of them observes "
                "its log, log1p or sqrt, say so, as in `transform: log`. No other is known."
            )
        if other.weights.shape != fit.weights.shape:
            raise InputError(
                f"'{first}' has {fit.weights.size:,} terms in its likelihood and '{label}' has "
                f"{other.weights.size:,}, so LOO would leave out different things. State both row "
                "by row, or both number by number."
            )
        if not np.array_equal(other.weights, fit.weights):
            raise InputError(f"'{first}' and '{label}' mask different observations.")
        if (differing := (other.is_mass != fit.is_mass) & (fit.weights > 0)).any():
            mass, density = (first, label) if fit.is_mass[differing][0] else (label, first)
            raise InputError(
                f"'{mass}' is discrete or censored and gives probabilities, where '{density}' is "
                f"continuous and gives densities, for {differing.sum():,} of the observations. The "
                "two can't be ranked against each other. Make both discrete or censored there, or "
                "neither."
            )


def _rank(fits: Mapping[str, FittedModel]) -> pd.DataFrame:
    converged = {k: has_converged(x.parameters) and not x.fit.unconverged for k, x in fits.items()}
    ranking = rank_models({label: each.fit.loo for label, each in fits.items()}, converged)
    ranking = ranking.join(_weigh({k: x.fit.evidence for k, x in fits.items()}, converged))
    errors = {
        label: np.abs(each.fit.outcome - each.fit.predictions["mean"]).mean()
        for label, each in fits.items()
        if "mean" in each.fit.predictions
    }
    if errors:
        ranking = ranking.assign(mean_absolute_error=errors)
    return ranking.assign(
        fits_data={
            k: not each.failed_checks if each.fit.checks else None for k, each in fits.items()
        },
        divergences={label: each.fit.divergences for label, each in fits.items()},
    )


def _weigh(evidences: Mapping[str, LogEvidence], converged: Mapping[str, bool]) -> pd.DataFrame:
    """Bayes factors are against the most probable model, and all models start equally probable."""
    sound = [
        x if converged[label] or x.method == OWN_FUNCTION else LogEvidence(withheld=UNCONVERGED)
        for label, x in evidences.items()
    ]
    values, errors, reasons, methods = zip(*sound, strict=True)
    table = pd.DataFrame({"log_evidence": values, "log_evidence_se": errors}, list(evidences))
    return table.assign(
        log_bayes_factor=table["log_evidence"] - table["log_evidence"].max(),
        probability=to_probabilities(np.array(values)),
        evidence_method=["" if why else how for why, how in zip(reasons, methods, strict=True)],
        evidence_withheld=reasons,
    )
