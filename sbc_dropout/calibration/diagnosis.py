"""An approach's fits as events and circumstances, for `stats.trouble` to relate."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from sbc_dropout.core.records import Array
from sbc_dropout.engine.fit import FailedFit, Fit, ScoredFit
from sbc_dropout.stats import misses, trouble
from sbc_dropout.stats.effects import errors_in_sds
from sbc_dropout.stats.evidence import Evidence, Judgement
from sbc_dropout.stats.scores import RHAT
from sbc_dropout.stats.trouble import Events, Trouble

_MOST_CIRCUMSTANCES = 60


class Diagnosis(NamedTuple):
    trouble: Trouble | None = None
    worst: str | None = None  # quantity
    example: int | None = None  # the simulation that shows the trouble best
    is_worth_more_fits: bool = False


def circumstances(fit: Fit) -> dict[str, float]:
    if isinstance(fit, ScoredFit):
        return dict(zip(fit.names, fit.scores[:, 0].tolist(), strict=True)) | fit.summaries
    return fit.circumstances if isinstance(fit, FailedFit) else {}


def circumstance_table(fits: Sequence[Fit]) -> dict[str, Array]:
    """Scalars first, since a long vector would only dilute the search."""
    first = next(filter(None, map(circumstances, fits)), {})
    names = sorted(first, key=lambda name: "[" in name)[:_MOST_CIRCUMSTANCES]
    rows = [[each.get(name, np.nan) for name in names] for each in map(circumstances, fits)]
    return dict(zip(names, np.array(rows, dtype=float).T, strict=True))


def diagnose_fits(
    fits: Sequence[Fit], evidence: Evidence, judgement: Judgement, pairs: pd.DataFrame | None
) -> Diagnosis:
    """Nothing is sought in a faithful approach, nor errors in one that has no flag."""
    if judgement.verdict == "faithful" or not fits:
        return Diagnosis()
    worst = _find_worst(fits, evidence, judgement)
    kinds = _sampling_events(fits) if judgement.verdict != "biased" or judgement.is_troubled else []
    if judgement.faults:
        kinds += _error_events(fits, evidence, judgement, pairs)
    table = circumstance_table(fits)
    table.pop("log_likelihood", None)
    summaries = {name: x for name, x in table.items() if name.startswith("the ") or "[" in name}
    truths = {name: x for name, x in table.items() if name not in summaries}
    sizes = {
        f"|{name}|": np.abs(x) for name, x in truths.items() if np.nanmin(x) < 0 < np.nanmax(x)
    }
    best = trouble.find_trouble(kinds, truths, sizes | summaries)
    found = best if best and best.p_value < trouble.LEVEL else None
    is_worth_more = found is None and trouble.is_worth_more_fits(kinds, best)
    # Not for gross errors, each of which puts its own estimate at the end of the range.
    if found is None and not any(each.kind == "far off" and each.mask.any() for each in kinds):
        found = _by_ranks(fits, evidence, judgement)
    if found and judgement.verdict == "unconverged" and not evidence.unconverged:
        worst = found.covariate if found.covariate in evidence.names else worst
    return Diagnosis(found, worst, _find_example(fits, kinds, found), is_worth_more)


def _find_example(
    fits: Sequence[Fit], kinds: Sequence[Events], found: Trouble | None
) -> int | None:
    """The severest of the commonest trouble, divergences apart; in its region, if it has one."""
    if found and found.is_estimate:
        return fits[
            int(np.where(found.inside, np.abs(found.events.severity), -1).argmax())
        ].simulation
    serious = [x for x in kinds if x.kind != "divergent" and x.mask.any()]
    if not serious:
        return None
    events = max(serious, key=lambda each: each.mask.sum())
    mask = (
        events.mask & found.inside if found and (events.mask & found.inside).any() else events.mask
    )
    return fits[int(np.where(mask, events.severity, -np.inf).argmax())].simulation


def _sampling_events(fits: Sequence[Fit]) -> list[Events]:
    scored = [fit if isinstance(fit, ScoredFit) else None for fit in fits]
    failed = np.array([fit is None for fit in scored])
    unconverged = np.array([fit is not None and not fit.converged for fit in scored])
    rhat = np.array([np.nan_to_num(x.worst_rhat, nan=1) if x else np.nan for x in scored])
    divergences = np.array([x.divergences if x else None for x in scored], dtype=float)
    return [
        Events("failed", failed, failed.astype(float)),
        Events("unconverged", unconverged, rhat),
        Events("divergent", divergences > 0, divergences),
    ]


def _for_all_fits(fits: Sequence[Fit], simulations: Array, values: Array) -> Array:
    return pd.Series(values, simulations).reindex([x.simulation for x in fits]).to_numpy(float)


def _error_events(
    fits: Sequence[Fit], evidence: Evidence, judgement: Judgement, pairs: pd.DataFrame | None
) -> list[Events]:
    """Ranks follow the truth even when they are right, so only errors beyond chance count."""
    flagged = judgement.flagged_elements
    c = {name: x[np.isin(evidence.names, flagged)] for name, x in evidence.columns.items()}
    far = ((c["gap"] > misses.FAR) & (c["gap_is_truth"] > 0)).any(axis=0)
    errors = np.abs(errors_in_sds(c["truth"], c["low"], c["median"], c["high"], c["sd"]))
    sizes = np.where(far, np.nan_to_num(errors, posinf=1e9).max(axis=0), 0)
    sizes = _for_all_fits(fits, c["simulation"][0], sizes)
    kinds = [Events("far off", sizes > 0, sizes)]
    if pairs is not None and len(own := pairs[pairs["quantity"].isin(flagged)]):
        gap = np.maximum(own["shift"].abs(), own["width"].abs() / 1.3)
        by_fit = (gap / (0.15 + 4 * own["error"])).groupby(own["simulation"]).max()
        ratios = _for_all_fits(fits, by_fit.index.to_numpy(), by_fit.to_numpy())
        kinds.append(Events("unlike the reference", ratios > 1, ratios))
    return kinds


def _by_ranks(fits: Sequence[Fit], evidence: Evidence, judgement: Judgement) -> Trouble | None:
    """A region in which the ranks are wrong, though no one fit stands out."""
    for name, fault in judgement.faults.items():
        if (region := fault.region) and not region.members.all():
            c, simulations = evidence.columns, evidence.ranks["simulation"].unique()
            own, other = evidence.names.index(name), evidence.names.index(region.covariate)
            errors = errors_in_sds(*(c[x][own] for x in ("truth", "low", "median", "high", "sd")))
            estimates = region.values
            values, severity = (_for_all_fits(fits, simulations, x) for x in (estimates, errors))
            events = Events("wrong", np.zeros(len(fits), dtype=bool), severity)
            bound = trouble.round_bound(region, estimates)
            p_value = float(judgement.quantities["p_value"].iloc[own])
            return Trouble(
                events, evidence.names[other], values, region.above, bound, p_value, True
            )
    return None


def distortion(rows: pd.DataFrame) -> pd.Series:
    """How far off each quantity is, in shift and width together."""
    return rows["shift"].abs().fillna(0) + np.log(rows["width_ratio"].clip(1e-9)).abs().fillna(0)


def _find_worst(fits: Sequence[Fit], evidence: Evidence, judgement: Judgement) -> str | None:
    if evidence.ranks.empty:
        return None
    table = judgement.quantities.set_index("quantity")
    unconverged = [x for x in fits if isinstance(x, ScoredFit) and not x.converged]
    if judgement.verdict == "unconverged" and not (unconverged or judgement.faults):
        return str(distortion(table.loc[list(evidence.parameters)]).idxmax())
    if judgement.verdict == "unconverged" and unconverged:
        names = unconverged[0].parameters
        rhats = np.array([x.scores[: len(names), RHAT] for x in unconverged])
        return names[int(np.median(np.nan_to_num(rhats, nan=1), axis=0).argmax())]
    if judgement.faults:
        rows = judgement.rows.loc[list(judgement.faults)]
        own = rows[rows.index.isin([*evidence.parameters, *judgement.variables["variable"]])]
        rows = own if len(own) else rows
        return str(rows.assign(size=-distortion(rows)).sort_values(["p_value", "size"]).index[0])
    shifts = table["detectable_shift"][list(evidence.parameters)].dropna()
    return str(shifts.idxmax()) if len(shifts) else None
