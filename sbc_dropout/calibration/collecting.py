"""The store's fits, put through the statistics."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from sbc_dropout.calibration.check_results import DensityCheck
from sbc_dropout.calibration.diagnosis import (
    Diagnosis,
    circumstance_table,
    circumstances,
    diagnose_fits,
)
from sbc_dropout.calibration.manifest import Entry, Manifest
from sbc_dropout.calibration.plan import Plan
from sbc_dropout.calibration.results import ApproachResults, Results, Summary
from sbc_dropout.core.naming import variable_of
from sbc_dropout.core.records import Array
from sbc_dropout.engine.fit import FailedFit, Fit, RankedFit, ScoredFit, timed_out
from sbc_dropout.engine.seeds import stream
from sbc_dropout.engine.store import Store
from sbc_dropout.stats import paired
from sbc_dropout.stats.accuracy import add_z_and_contraction
from sbc_dropout.stats.cost import Timing
from sbc_dropout.stats.scores import COLUMNS, ESS_BULK, ESS_FOLDED, complete_scores
from sbc_dropout.stats.stopping import TOLERATED_TROUBLE
from sbc_dropout.stats.verdicts import (
    Evidence,
    Judgement,
    Reference,
    Stages,
    choose_follow_ups,
    judge,
)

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
    checks = _load_checks(store, manifest)
    approaches = {
        label: _load_approach(store, judged, (reused or {}).get(judged.series.entry.key), checks)
        for label, judged in _judge_all(store, manifest, checks).items()
    }
    opinions = _load_opinions(store, manifest.opinions)
    return Results(approaches, opinions, manifest, folder, plan, list(checks.values()))


def judge_approaches(store: Store, manifest: Manifest) -> dict[str, "Judged"]:
    return _judge_all(store, manifest, _load_checks(store, manifest))


def _load_checks(store: Store, manifest: Manifest) -> dict[str, DensityCheck]:
    entries = (
        x for each in manifest.approaches.values() for x in (each.check, each.reference_check)
    )
    return {entry.key: DensityCheck.load(store, entry) for entry in entries if entry}


class Judged(NamedTuple):
    series: "_Series"
    reference: Reference | None
    judgement: Judgement
    diagnosis: Diagnosis


def _judge_all(
    store: Store, manifest: Manifest, checks: Mapping[str, DensityCheck]
) -> dict[str, Judged]:
    series = {entry.key: _Series(store, entry) for entry in _longest_first(manifest)[::-1]}
    references = {each.reference.key for each in manifest.approaches.values() if each.reference}
    judged: dict[str, Judged] = {}
    # An approach that others are held to comes first, since they need its verdict.
    for entry in sorted(manifest.approaches.values(), key=lambda x: x.key not in references):
        own = series[entry.key] if series[entry.key].entry == entry else _Series(store, entry)
        reference = _load_reference(store, entry, series, checks, manifest.seed)
        stages = Stages(max(len(entry.looks), 1), bool(entry.check))
        if entry.check:
            stages = stages._replace(density=checks[entry.check.key].finding)
        own.judgement = judge(own.evidence, reference, stages)
        usable = reference and own.judgement.pairs in ("counted", "too few")
        pairs = reference.pairs if reference and usable else None
        diagnosis = diagnose_fits(own.fits, own.evidence, own.judgement, pairs)
        judged[entry.label] = Judged(own, reference, own.judgement, diagnosis)
    return {label: judged[label] for label in manifest.approaches}


def find_follow_ups(store: Store, manifest: Manifest) -> dict[str, list[int]]:
    return {
        label: choose_follow_ups(_Series(store, entry).evidence, entry.reference.simulations)
        for label, entry in manifest.approaches.items()
        if entry.reference and entry.simulations > entry.reference.simulations
    }


def find_troubled(store: Store, manifest: Manifest) -> set[str]:
    """The approaches of whose fits too many failed, or did not converge."""

    def is_troubled(entry: Entry) -> bool:
        good = sum(isinstance(fit, ScoredFit) and fit.converged for fit in _fits(store, entry))
        return entry.simulations - good > TOLERATED_TROUBLE * entry.simulations

    return {label for label, entry in manifest.approaches.items() if is_troubled(entry)}


def _longest_first(manifest: Manifest) -> list[Entry]:
    entries = list(manifest.approaches.values())
    entries += [entry.reference for entry in entries if entry.reference]
    return sorted(entries, key=lambda entry: -entry.simulations)


class _Series:
    """One entry's stored fits, read when they are first needed."""

    def __init__(self, store: Store, entry: Entry) -> None:
        self._store = store
        self.entry = entry

    @cached_property
    def fits(self) -> list[Fit]:
        return list(_fits(self._store, self.entry))

    @cached_property
    def scored(self) -> list[ScoredFit]:
        return [fit for fit in self.fits if isinstance(fit, ScoredFit)]

    @cached_property
    def evidence(self) -> Evidence:
        failed = np.array([isinstance(fit, FailedFit) for fit in self.fits], dtype=bool)
        scored, untested = self.scored, set[str]()
        parameters: Sequence[str] = scored[0].parameters if scored else ()
        if scored:
            untested = set(scored[0].constant).intersection(*(fit.constant for fit in scored))
        if scored and (chosen := scored[0].variables):
            others = {*scored[0].shapes, *scored[0].deterministics} - set(chosen)
            untested |= {name for name in scored[0].names if variable_of(name) in others}
            parameters = [name for name in scored[0].names if variable_of(name) in chosen]
        return Evidence(
            ranks=_rank_table(scored, untested),
            parameters=[name for name in parameters if name not in untested],
            unconverged=sum(not fit.converged for fit in self.scored),
            failed=failed,
            circumstances=circumstance_table(self.fits) if failed.any() else {},
        )

    @cached_property
    def judgement(self) -> Judgement:
        """By its ranks alone, unless it is an approach, which is given its whole judgement."""
        return judge(self.evidence)


def _fits(
    store: Store, entry: Entry, indices: Sequence[int] | None = None, draws: bool = False
) -> Iterator[Fit]:
    """A fit stored under a looser time limit counts as it would have under this one."""
    limit = entry.timeout or np.inf
    for fit in store.fits(
        entry.key, range(entry.simulations) if indices is None else indices, draws
    ):
        if fit.seconds > limit:
            yield replace(timed_out(fit.simulation, limit), circumstances=circumstances(fit))
        elif isinstance(fit, ScoredFit) and fit.scores.shape[1] < len(COLUMNS):
            whole = store.fit(entry.key, fit.simulation)
            assert isinstance(whole, ScoredFit)
            yield replace(fit, scores=complete_scores(whole.scores, whole.draws))
        elif not (isinstance(fit, FailedFit) and fit.timed_out) or fit.seconds == limit:
            yield fit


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


def _rank_table(fits: Sequence[ScoredFit], untested: Collection[str]) -> pd.DataFrame:
    names = fits[0].names if fits else ()
    kept = np.flatnonzero([name not in untested for name in names])
    scores = np.concatenate([np.empty((0, len(COLUMNS))), *(x.scores[kept] for x in fits)])
    ranks = pd.DataFrame(scores, columns=COLUMNS, copy=False).astype({"rank": int, "max_rank": int})
    ranks.insert(0, "quantity", pd.array(names, dtype="str").take(np.tile(kept, len(fits))))
    ranks.insert(
        0, "simulation", np.repeat([fit.simulation for fit in fits], kept.size).astype(int)
    )
    return add_z_and_contraction(ranks)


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
    pairs = reference.pairs if reference else _pair_table([])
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
    return entry.simulations - sum(1 for _ in _fits(store, entry))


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
        fits = [fit for fit in _fits(store, each) if isinstance(fit, ScoredFit)]
        if fits and each.size:
            seconds = float(np.median([fit.seconds for fit in fits]))
            timings.append(Timing(each.size, seconds, _smallest_ess(fits)))
    return timings


def _pair_ess(fit: ScoredFit) -> Array:
    return np.fmin(fit.scores[:, ESS_BULK], fit.scores[:, ESS_FOLDED])


def _pair_table(tables: Sequence[pd.DataFrame]) -> pd.DataFrame:
    columns = ["simulation", "quantity", *paired.Pair._fields]
    return (
        pd.concat(tables, ignore_index=True)[columns] if tables else pd.DataFrame(columns=columns)
    )


def _load_reference(
    store: Store,
    entry: Entry,
    series: Mapping[str, _Series],
    checks: Mapping[str, DensityCheck],
    seed: int,
) -> Reference | None:
    if (reference := entry.reference) is None:
        return None
    pairs, left_out = _load_pairs(store, entry, reference, range(reference.simulations), seed)
    if reference.is_exact:
        follow_ups, _ = _load_pairs(store, entry, reference, entry.follow_ups, seed)
        return Reference(pairs, left_out, follow_ups=follow_ups)
    own = series[reference.key]
    if not (reference.is_automatic and entry.reference_check):
        return Reference(pairs, left_out, (own.evidence, own.judgement))
    # It is looked at as often as the approach, so its own tests are no likelier to fail by chance.
    judgement = judge(own.evidence, None, Stages(max(len(entry.looks), 1), checked=True))
    vouched = checks[entry.reference_check.key].detectable_shift
    return Reference(pairs, left_out, (own.evidence, judgement), vouched=vouched)


def _load_pairs(
    store: Store, entry: Entry, reference: Entry, indices: Sequence[int], seed: int
) -> tuple[pd.DataFrame, int]:
    """The pairs, and how many were left out because the reference's fit can't be relied on."""
    tables, left_out = [], 0
    for fit in _fits(store, entry, indices, draws=True):
        other = next(_fits(store, reference, [fit.simulation], True), None)
        if not isinstance(fit, ScoredFit) or other is None:
            continue
        if not isinstance(other, ScoredFit) or not other.converged or other.doubted:
            left_out += 1
            continue
        tables.append(_compare(fit, other, stream(seed, "pairs", fit.simulation)))
    return _pair_table(tables), left_out


def _compare(fit: ScoredFit, other: ScoredFit, rng: np.random.Generator) -> pd.DataFrame:
    """In the quantities that both have."""
    places, constant = (
        {x: i for i, x in enumerate(other.names)},
        {*fit.constant} & {*other.constant},
    )
    own = [i for i, name in enumerate(fit.names) if name in places and name not in constant]
    names = [fit.names[i] for i in own]
    theirs = [places[name] for name in names]
    draws, reference = (x.reshape(len(x), -1) for x in (fit.draws[own], other.draws[theirs]))
    found = paired.compare(draws, _pair_ess(fit)[own], reference, _pair_ess(other)[theirs], rng)
    return pd.DataFrame({"simulation": fit.simulation, "quantity": names} | found._asdict())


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
