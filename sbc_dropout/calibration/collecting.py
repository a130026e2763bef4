"""The store's fits, put through the statistics."""

import sys
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from sbc_dropout.calibration.manifest import Entry, Manifest
from sbc_dropout.calibration.plan import Plan
from sbc_dropout.calibration.results import ApproachResults, Results, Summary
from sbc_dropout.core.records import Array
from sbc_dropout.engine.fit import FailedFit, Fit, RankedFit, ScoredFit, timed_out
from sbc_dropout.engine.seeds import stream
from sbc_dropout.engine.store import Store
from sbc_dropout.stats import paired
from sbc_dropout.stats.cost import Timing
from sbc_dropout.stats.scores import COLUMNS, ESS_BULK, ESS_FOLDED
from sbc_dropout.stats.verdicts import add_z_and_contraction, decide, judge_quantities

_FIT_COLUMNS = {
    "simulation": "int",
    "status": "str",
    "seconds": "float",
    "divergences": "Int64",
    "error": "str",
    "converged": "boolean",
    "worst_rhat": "float",
    "rejected": "Int64",
}


def load_results(store: Store, folder: Path, plan: Plan | None = None) -> Results:
    manifest = Manifest.model_validate_json(store.manifest())
    approaches = {
        label: _load_approach(store, entry, manifest.seed)
        for label, entry in manifest.approaches.items()
    }
    return Results(approaches, _load_opinions(store, manifest.opinions), manifest, folder, plan)


def _fits(
    store: Store, entry: Entry, stop: int | None = None, draws: bool = False
) -> Iterator[Fit]:
    """A fit stored under a looser time limit counts as it would have under this one."""
    limit = entry.timeout or np.inf
    for fit in store.fits(entry.key, range(stop or entry.simulations), draws):
        if fit.seconds > limit:
            yield timed_out(fit.simulation, limit)
        elif not (isinstance(fit, FailedFit) and fit.timed_out) or fit.seconds == limit:
            yield fit


def _fit_table(fits: Sequence[Fit]) -> pd.DataFrame:
    def row(fit: Fit) -> dict[str, object]:
        shared = {"simulation": fit.simulation, "seconds": fit.seconds}
        if isinstance(fit, FailedFit):
            return shared | {"status": "timeout" if fit.timed_out else "failed", "error": fit.error}
        assert isinstance(fit, ScoredFit)
        return shared | {
            "status": "ok",
            "divergences": fit.divergences,
            "converged": fit.converged,
            "worst_rhat": fit.worst_rhat,
            "rejected": fit.rejected,
        }

    return pd.DataFrame(list(map(row, fits)), columns=list(_FIT_COLUMNS)).astype(_FIT_COLUMNS)


def _rank_table(fits: Sequence[ScoredFit]) -> pd.DataFrame:
    scores = np.concatenate([np.empty((0, len(COLUMNS))), *(fit.scores for fit in fits)])
    ranks = pd.DataFrame(scores, columns=COLUMNS).astype({"rank": int, "max_rank": int})
    names = [sys.intern(name) for fit in fits for name in fit.names]
    simulations = [fit.simulation for fit in fits for _ in fit.names]
    ranks.insert(0, "quantity", pd.Series(names, dtype="str"))
    ranks.insert(0, "simulation", np.array(simulations, dtype=int))
    return add_z_and_contraction(ranks)


def _smallest_ess(fits: Sequence[ScoredFit]) -> float:
    """Of the median fit, among its parameters."""
    smallest = [np.fmin.reduce(fit.scores[: len(fit.parameters), ESS_BULK]) for fit in fits]
    return float(pd.Series(smallest, dtype=float).median())


def _load_approach(store: Store, entry: Entry, seed: int) -> ApproachResults:
    stored = list(_fits(store, entry))
    scored = [fit for fit in stored if isinstance(fit, ScoredFit)]
    parameters = list(scored[0].parameters) if scored else []
    fits, ranks = _fit_table(stored), _rank_table(scored)
    pairs, left_out = _load_pairs(store, entry, seed)
    quantities = judge_quantities(ranks, pairs)
    failed = len(stored) - len(scored)
    unconverged = sum(not fit.converged for fit in scored)
    flagged = list(quantities.loc[quantities["flagged"], "quantity"])
    seen = quantities.loc[quantities["quantity"].isin(parameters), "detectable_shift"].max()
    ess, seconds = _smallest_ess(scored), fits["seconds"].mean()
    others = [entry.reference, *entry.timings] if entry.reference else entry.timings
    summary = Summary(
        verdict=decide(len(stored), failed + unconverged, bool(flagged), seen),
        model=entry.model,
        sampler=entry.sampler,
        flagged=flagged,
        simulations=len(stored),
        failed=failed,
        unconverged=unconverged,
        divergent=sum(bool(fit.divergences) for fit in scored),
        divergences=sum(fit.divergences or 0 for fit in scored),
        rejected=sum(fit.rejected for fit in scored),
        detectable_shift=seen,
        seconds_per_fit=seconds,
        ess_bulk=ess,
        ess_per_second=ess / seconds if seconds else np.nan,
        planned=entry.simulations,
        missing=entry.simulations - len(stored) + sum(_missing(store, other) for other in others),
        pairs=pairs["simulation"].nunique(),
        pairs_left_out=left_out,
        setup_seconds=store.setup_seconds(entry.key),
    )
    return ApproachResults(
        entry=entry,
        summary=summary,
        quantities=quantities,
        ranks=ranks,
        fits=fits,
        pairs=pairs,
        parameters=parameters,
        notes=Counter(note for fit in scored for note in _notes(fit)),
        sketches=[fit.sketch for fit in scored if fit.sketch],
        worst=_load_worst(store, entry, scored),
        timings=_load_timings(store, entry),
    )


def _notes(fit: ScoredFit) -> tuple[str, ...]:
    return (*fit.notes, "doubted its own result") if fit.doubted else fit.notes


def _missing(store: Store, entry: Entry) -> int:
    return entry.simulations - sum(1 for _ in _fits(store, entry))


def _load_worst(store: Store, entry: Entry, fits: Sequence[ScoredFit]) -> ScoredFit | None:
    """The fit with the largest R-hat, and its draws."""
    with_chains = [fit for fit in fits if not np.isnan(fit.worst_rhat)]
    if not with_chains:
        return None
    worst = store.fit(entry.key, max(with_chains, key=lambda fit: fit.worst_rhat).simulation)
    assert isinstance(worst, ScoredFit)
    return worst


def _load_timings(store: Store, entry: Entry) -> list[Timing]:
    timings = []
    for each in (entry, *entry.timings) if entry.timings else ():
        fits = [fit for fit in _fits(store, each) if isinstance(fit, ScoredFit)]
        if fits and each.size:
            seconds = float(np.median([fit.seconds for fit in fits]))
            timings.append(Timing(each.size, seconds, _smallest_ess(fits)))
    return timings


def _pair_ess(fit: ScoredFit) -> Array:
    return np.fmin(fit.scores[:, ESS_BULK], fit.scores[:, ESS_FOLDED])


def _load_pairs(store: Store, entry: Entry, seed: int) -> tuple[pd.DataFrame, int]:
    """The pairs, and how many were left out because the reference could not be relied on."""
    rows, left_out, reference = [], 0, entry.reference
    for fit in _fits(store, entry, reference.simulations, draws=True) if reference else ():
        assert reference is not None
        other = store.fit(reference.key, fit.simulation)
        if not isinstance(fit, ScoredFit) or other is None:
            continue
        if not isinstance(other, ScoredFit) or not other.converged or other.doubted:
            left_out += 1
            continue
        rng = stream(seed, "pairs", fit.simulation)
        columns = fit.names, fit.draws, _pair_ess(fit), other.draws, _pair_ess(other)
        for name, draws, ess, other_draws, other_ess in zip(*columns, strict=True):
            found = paired.compare(draws.ravel(), ess, other_draws.ravel(), other_ess, rng)
            rows.append((fit.simulation, name, *found))
    return pd.DataFrame(rows, columns=["simulation", "quantity", *paired.Pair._fields]), left_out


def _load_opinions(store: Store, opinions: Mapping[str, Entry]) -> pd.DataFrame:
    rows: list[tuple[object, ...]] = []
    for label, entry in opinions.items():
        for fit in _fits(store, entry):
            if isinstance(fit, RankedFit):
                ranks = fit.ranks.items()
                rows += [(label, fit.simulation, *rank, fit.max_rank, None) for rank in ranks]
            elif isinstance(fit, FailedFit):
                rows.append((label, fit.simulation, None, None, None, fit.error))
    return pd.DataFrame(
        rows, columns=["tool", "simulation", "quantity", "rank", "max_rank", "error"]
    )
