"""The store's fits and pairs, put through the statistics."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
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
from sbc_dropout.calibration.repeats import have_one_simulation
from sbc_dropout.core.naming import variable_of
from sbc_dropout.core.records import Array
from sbc_dropout.engine.fit import FailedFit, Fit, ScoredFit, timed_out
from sbc_dropout.engine.seeds import stream
from sbc_dropout.engine.store import Store
from sbc_dropout.stats import paired
from sbc_dropout.stats.accuracy import add_z_and_contraction
from sbc_dropout.stats.evidence import Evidence, Judgement, Reference, Stages
from sbc_dropout.stats.scores import COLUMNS, ESS_BULK, ESS_FOLDED, complete_scores
from sbc_dropout.stats.stopping import has_too_much_trouble
from sbc_dropout.stats.verdicts import choose_follow_ups, judge

type _Columns = dict[str, Array]


def judge_approaches(store: Store, manifest: Manifest) -> dict[str, Judged]:
    return judge_all(store, manifest, load_checks(store, manifest))


def load_checks(store: Store, manifest: Manifest) -> dict[str, DensityCheck]:
    entries = (
        x for each in manifest.approaches.values() for x in (each.check, each.reference_check)
    )
    distinct = {entry.key: entry for entry in entries if entry}
    return {key: DensityCheck.load(store, entry) for key, entry in distinct.items()}


class Judged(NamedTuple):
    series: _Series
    reference: Reference | None
    judgement: Judgement
    diagnosis: Diagnosis


def judge_all(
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
        if entry.reference_check:
            stages = stages._replace(study_density=checks[entry.reference_check.key].finding)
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
        good = sum(isinstance(fit, ScoredFit) and fit.converged for fit in load_fits(store, entry))
        return has_too_much_trouble(entry.simulations - good, entry.simulations)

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
        return list(load_fits(self._store, self.entry))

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


def load_fits(
    store: Store, entry: Entry, indices: Sequence[int] | None = None, draws: bool = False
) -> Iterator[Fit]:
    """A fit stored under a looser time limit counts as it would have under this one."""
    limit = entry.timeout or np.inf
    for fit in store.fits(
        entry.key, range(entry.simulations) if indices is None else indices, draws, data=False
    ):
        if fit.seconds > limit:
            yield replace(timed_out(fit.simulation, limit), circumstances=circumstances(fit))
        elif isinstance(fit, ScoredFit) and fit.scores.shape[1] < len(COLUMNS):
            whole = store.fit(entry.key, fit.simulation)
            assert isinstance(whole, ScoredFit)
            yield replace(fit, scores=complete_scores(whole.scores, whole.draws))
        elif not (isinstance(fit, FailedFit) and fit.timed_out) or fit.seconds == limit:
            yield fit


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


def _pair_ess(fit: ScoredFit) -> Array:
    return np.fmin(fit.scores[:, ESS_BULK], fit.scores[:, ESS_FOLDED])


def pair_table(parts: Sequence[_Columns]) -> pd.DataFrame:
    names = ["simulation", "quantity", *paired.Pair._fields]
    if not parts:
        return pd.DataFrame(columns=names)
    return pd.DataFrame({name: np.concatenate([part[name] for part in parts]) for name in names})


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
    for fit in load_fits(store, entry, indices, draws=True):
        other = next(load_fits(store, reference, [fit.simulation], True), None)
        if not isinstance(fit, ScoredFit) or other is None:
            continue
        is_sure = isinstance(other, ScoredFit) and other.converged and not other.doubted
        if not (isinstance(other, ScoredFit) and is_sure and have_one_simulation(fit, other)):
            left_out += 1
            continue
        tables.append(_compare(fit, other, stream(seed, "pairs", fit.simulation)))
    return pair_table(tables), left_out


def _compare(fit: ScoredFit, other: ScoredFit, rng: np.random.Generator) -> _Columns:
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
    return {
        "simulation": np.full(len(own), fit.simulation),
        "quantity": np.array(names),
    } | found._asdict()
