"""From a comparison's settings to its results."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from sbc_dropout.calibration.own_models import Comparison
from sbc_dropout.calibration.plan import software_versions
from sbc_dropout.comparison.records import CandidateFit, ComparisonResults
from sbc_dropout.core.errors import InputError
from sbc_dropout.core.records import Settings, Values
from sbc_dropout.engine.code import Builtin, Code
from sbc_dropout.engine.executors import call_each, open_workers
from sbc_dropout.engine.hardware import describe_hardware
from sbc_dropout.engine.running import Execution
from sbc_dropout.engine.seeds import fit_seed
from sbc_dropout.stats.loo import rank_models
from sbc_dropout.stats.posterior import has_converged

_FIT = Builtin("sbc_dropout.comparison.fitting", "fit_candidate")


def compare(
    settings: Comparison,
    codes: Mapping[str, Code],
    table: Values,
    name: str,
    folder: Path,
    execution: Execution,
) -> ComparisonResults:
    lengths = Settings(None, settings.chains, settings.warmup, settings.draws)
    calls = {
        label: (codes[label], table, given.transform, lengths, fit_seed(settings.seed, label, 0))
        for label, given in settings.compare.models.items()
    }
    with open_workers(execution.workers, execution.scheduler) as workers:
        fits: dict[str, CandidateFit] = call_each(workers, _FIT, calls)
    outcome = _shared_outcome(fits)
    converged = {label: has_converged(fit.parameters) for label, fit in fits.items()}
    ranking = rank_models({k: fit.loo for k, fit in fits.items()}, converged, np.ones(outcome.size))
    ranking = ranking.assign(
        mean_absolute_error={k: np.abs(outcome - fit.prediction).mean() for k, fit in fits.items()},
        fits_data={label: not fit.failed_checks for label, fit in fits.items()},
        divergences={label: fit.divergences for label, fit in fits.items()},
    )
    run = {"name": name, "seed": settings.seed, "source": settings.compare.source}
    run |= {"versions": software_versions(), "hardware": describe_hardware()}
    return ComparisonResults(ranking, str(ranking.index[0]), fits, run, folder)


def _shared_outcome(fits: Mapping[str, CandidateFit]) -> np.ndarray:
    """LOO can compare models only of the same numbers, all as densities or all as probabilities."""
    (first, fit), *others = fits.items()
    for label, other in others:
        if other.outcome.shape != fit.outcome.shape or not np.allclose(other.outcome, fit.outcome):
            raise InputError(
                f"'{first}' and '{label}' do not model the same outcome. If one of them observes "
                "a transform of it, say so, as in `transform: log`."
            )
        if other.counts != fit.counts and np.any(fit.outcome % 1):
            raise InputError(f"of '{first}' and '{label}', one is discrete and one is continuous.")
    return fit.outcome
