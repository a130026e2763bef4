"""A calibration's results, collected from its store."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from sbc_dropout.calibration.check_results import DensityCheck
from sbc_dropout.calibration.judging import (
    Judged,
    judge_all,
    load_checks,
    load_fits,
    pair_table,
)
from sbc_dropout.calibration.manifest import Entry, Manifest
from sbc_dropout.calibration.plan import Plan
from sbc_dropout.calibration.results import ApproachResults, Results, Summary
from sbc_dropout.engine.fit import FailedFit, Fit, RankedFit, ScoredFit
from sbc_dropout.engine.store import Store
from sbc_dropout.stats.cost import Timing
from sbc_dropout.stats.scores import ESS_BULK

_FIT_COLUMNS = {
    "simulation": "int",
    "status": "str",
    "seconds": "float",
    "divergences": "Int64",
    "error": "str",
    "converged": "boolean",
    "worst_rhat": "float",
    "rejected": "Int64",
    "traceback": "str",
}


def load_results(
    store: Store,
    folder: Path,
    plan: Plan | None = None,
    reused: Mapping[str, Collection[int]] | None = None,
) -> Results:
    """`reused` has, by key, the simulations that this run took from the store."""
    manifest = Manifest.model_validate_json(store.manifest())
    checks = load_checks(store, manifest)
    approaches = {
        label: _load_approach(store, judged, (reused or {}).get(judged.series.entry.key), checks)
        for label, judged in judge_all(store, manifest, checks).items()
    }
    opinions = _load_opinions(store, manifest.opinions)
    return Results(approaches, opinions, manifest, folder, plan, list(checks.values()))


def _fit_table(fits: Sequence[Fit]) -> pd.DataFrame:
    def row(fit: Fit) -> dict[str, object]:
        shared = {"simulation": fit.simulation, "seconds": fit.seconds}
        if isinstance(fit, FailedFit):
            status = "timeout" if fit.timed_out else "failed"
            return shared | {
                "status": status,
                "error": fit.error,
                "traceback": fit.traceback or None,
            }
        assert isinstance(fit, ScoredFit)
        return shared | {
            "status": "ok",
            "divergences": fit.divergences,
            "converged": fit.converged,
            "worst_rhat": fit.worst_rhat,
            "rejected": fit.rejected,
        }

    return pd.DataFrame(list(map(row, fits)), columns=list(_FIT_COLUMNS)).astype(_FIT_COLUMNS)


def _smallest_ess(fits: Sequence[ScoredFit]) -> float:
    """Of the median fit, among its parameters."""
    smallest = [np.fmin.reduce(fit.scores[: len(fit.parameters), ESS_BULK]) for fit in fits]
    return float(pd.Series(smallest, dtype=float).median())


def _load_approach(
    store: Store,
    judged: Judged,
    reused: Collection[int] | None,
    checks: Mapping[str, DensityCheck],
) -> ApproachResults:
    series, reference, judgement, diagnosis = judged
    entry, stored, scored, evidence = series.entry, series.fits, series.scored, series.evidence
    check, reference_check = (
        checks[x.key] if x else None for x in (entry.check, entry.reference_check)
    )
    suspects = check.suspects if check and check.flagged else []
    fits = _fit_table(stored)
    pairs = reference.pairs if reference else pair_table([])
    ess, seconds = _smallest_ess(scored), fits["seconds"].mean()
    others = [entry.reference, *entry.timings] if entry.reference else entry.timings
    summary = Summary(
        verdict=judgement.verdict,
        model=entry.model,
        sampler=entry.sampler,
        cause=judgement.cause,
        example=diagnosis.example,
        worst=suspects[0] if suspects else diagnosis.worst,
        flagged=list(dict.fromkeys([*suspects * bool(judgement.cause), *judgement.faults])),
        simulations=len(stored),
        reused=None if reused is None else sum(fit.simulation in reused for fit in stored),
        failed=len(stored) - len(scored),
        unconverged=evidence.unconverged,
        retried=sum(fit.retried for fit in scored),
        divergent=sum(bool(fit.divergences) for fit in scored),
        divergences=sum(fit.divergences or 0 for fit in scored),
        rejected=sum(fit.rejected for fit in scored),
        detectable_shift=judgement.detectable_shift,
        detectable_share=judgement.detectable_share,
        seconds_per_fit=seconds,
        ess_bulk=ess,
        ess_per_second=ess / seconds if seconds else np.nan,
        planned=entry.simulations,
        missing=entry.simulations - len(stored) + sum(_missing(store, other) for other in others),
        pairs=pairs["simulation"].nunique(),
        pairs_left_out=reference.left_out if reference else 0,
        setup_seconds=store.setup_seconds(entry.key),
    )
    return ApproachResults(
        entry=entry,
        summary=summary,
        judgement=judgement,
        ranks=evidence.ranks,
        fits=fits,
        pairs=pairs,
        parameters=list(evidence.parameters),
        notes=Counter(note for fit in scored for note in _notes(fit)),
        conditions=scored[0].conditions if scored else (),
        sketches=[fit.sketch for fit in scored if fit.sketch],
        worst=_load_worst(store, entry, scored, diagnosis.example),
        timings=_load_timings(store, entry),
        diagnosis=diagnosis,
        check=check,
        reference_check=reference_check,
    )


def _notes(fit: ScoredFit) -> tuple[str, ...]:
    return (*fit.notes, "doubted its own result") if fit.doubted else fit.notes


def _missing(store: Store, entry: Entry) -> int:
    return entry.simulations - sum(1 for _ in load_fits(store, entry))


def _load_worst(
    store: Store, entry: Entry, fits: Sequence[ScoredFit], example: int | None
) -> ScoredFit | None:
    """The unconverged `example`, or else the fit with the largest R-hat; and its draws."""
    with_chains = [fit for fit in fits if not np.isnan(fit.worst_rhat)]
    if not with_chains:
        return None
    with_chains = [
        x for x in with_chains if x.simulation == example and not x.converged
    ] or with_chains
    worst = store.fit(entry.key, max(with_chains, key=lambda fit: fit.worst_rhat).simulation)
    assert isinstance(worst, ScoredFit)
    return worst


def _load_timings(store: Store, entry: Entry) -> list[Timing]:
    timings = []
    for each in (entry, *entry.timings) if entry.timings else ():
        fits = [fit for fit in load_fits(store, each) if isinstance(fit, ScoredFit)]
        if fits and each.size:
            seconds = float(np.median([fit.seconds for fit in fits]))
            timings.append(Timing(each.size, seconds, _smallest_ess(fits)))
    return timings


def _load_opinions(store: Store, opinions: Mapping[str, Entry]) -> pd.DataFrame:
    rows: list[tuple[object, ...]] = []
    for label, entry in opinions.items():
        for fit in load_fits(store, entry):
            if isinstance(fit, RankedFit):
                ranks = fit.ranks.items()
                rows += [(label, fit.simulation, *rank, fit.max_rank, None) for rank in ranks]
            elif isinstance(fit, FailedFit):
                rows.append((label, fit.simulation, None, None, None, fit.error))
    return pd.DataFrame(
        rows, columns=["tool", "simulation", "quantity", "rank", "max_rank", "error"]
    )
