"""The researcher's answers, from the file and the break-off model's draws."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from sbc_dropout.comparison.results import CHECK_LEVEL
from sbc_dropout.core.records import Array, Values
from sbc_dropout.dropout.breakoff.cells import FINISHED, UNKNOWN
from sbc_dropout.dropout.breakoff.design import Column, Design
from sbc_dropout.dropout.breakoff.observed import wilson
from sbc_dropout.dropout.reading.reader import BLANK
from sbc_dropout.engine.fit import Chain
from sbc_dropout.stats.posterior import has_converged, summarise_posterior
from sbc_dropout.stats.predictive import Check, check_histogram

_SHARE_DRAWS = 8000
_STANDS_OUT, _STRICT_Z = 1.5, 3.0  # times the usual hazard, at this many standard errors
_WORST = 3
_IN_DOUBT = 0.04  # a share of starters; it must also be most of those who leave
_NEGLIGIBLE, _CONTRARY = 0.005, 0.05  # shares of starters


class Interval(NamedTuple):
    """With 90% limits."""

    mean: float
    low: float
    high: float

    @staticmethod
    def around(centre: float, draws: Array) -> Interval:
        low, high = np.quantile(draws, (0.05, 0.95))
        return Interval(float(centre), float(min(low, centre)), float(max(high, centre)))


class Share(NamedTuple):
    """Of the people in the file, with draws of the share among all people like them."""

    hits: float
    people: int
    draws: Array

    @staticmethod
    def of(hits: Array, count: int, seed: int) -> Share:
        """`hits` has an entry for each of the model's draws, or a single one."""
        each = np.resize(hits, _SHARE_DRAWS).clip(0, count)
        draws = np.random.default_rng(seed).beta(each + 0.5, count - each + 0.5)
        return Share(float(hits.mean()), count, draws)

    @property
    def interval(self) -> Interval:
        return Interval.around(self.hits / self.people if self.people else np.nan, self.draws)

    def less(self, other: Share) -> Interval:
        return Interval.around(self.interval.mean - other.interval.mean, self.draws - other.draws)


class Group(NamedTuple):
    start: Share  # of everyone
    finish: Share  # of starters
    finish_of_all: Share


class Gain(NamedTuple):
    """If one step lost only the usual share, and those saved went on as the others did."""

    step: int | str
    usual: float
    finishers: float


@dataclass(frozen=True)
class Breakoff:
    design: Design
    table: pd.DataFrame  # the observed life table
    chains: Sequence[Chain]  # none if the model ran out of time

    @cached_property
    def draws(self) -> Values:
        """(chain, draw, ...)."""
        names = self.chains[0].draws if self.chains else {}
        return {name: np.array([chain.draws[name] for chain in self.chains]) for name in names}

    def predicted(self, name: str) -> Array:
        return np.concatenate([chain.predictions[name] for chain in self.chains])

    @cached_property
    def parameters(self) -> pd.DataFrame:
        return summarise_posterior(self.draws, {}) if self.chains else pd.DataFrame()

    @property
    def converged(self) -> bool:
        return bool(self.chains) and has_converged(self.parameters)

    @cached_property
    def last_answers(self) -> Array:
        """People by the step of their last answer; then those who are marked as finished."""
        design, steps = self.design, self.design.layout.steps
        is_marked = (design.ending == FINISHED) & design.layout.has_marker
        place = np.where(is_marked, steps, design.step_of[design.last_answer])
        return np.bincount(place, design.people * design.is_starter, steps + 1).astype(int)

    @cached_property
    def check(self) -> Check:
        """Of who gives their last answer where."""
        chances = self.predicted("last_answer").clip(1e-12)
        chances /= chances.sum(axis=1, keepdims=True)
        return check_histogram(self.last_answers, chances, np.random.default_rng(0))

    @property
    def misplaced(self) -> float:
        """The share of starters whose last answers lie beyond the model's 90% bands."""
        low, _, high = self.check.expected
        beyond = np.abs(self.last_answers - self.last_answers.clip(low, high))
        return float(beyond.sum() / self.last_answers.sum())

    @property
    def fits_data(self) -> bool:
        """In a large survey, the test alone would fail it for a misfit that moves no answer."""
        if not self.chains:
            return False
        return self.check.p_value >= CHECK_LEVEL or self.misplaced < _NEGLIGIBLE

    @property
    def is_sound(self) -> bool:
        return self.converged and self.fits_data

    @property
    def is_marked(self) -> bool:
        """The file itself says who finished."""
        return not np.any(
            self.design.is_starter & ~self.design.is_finisher & (self.design.ending == UNKNOWN)
        )

    @property
    def can_show_leaving(self) -> bool:
        """With one step and no marker, whoever starts is at the end."""
        return self.design.layout.hazards > 0

    def _finishers(self, rows: Array) -> Array:
        """Among these rows, for each draw. A model that is not sound gets no say."""
        design = self.design
        if not self.is_sound:
            return np.array([design.people[rows & design.is_finisher].sum()])
        cells, cell = design.cells
        people = np.bincount(cell, (design.people * rows)[design.is_starter], cells.people.size)
        return self.predicted("finished") @ people

    @cached_property
    def chance_finished(self) -> Array:
        """By row; NaN for a non-starter, and where only a sound model could tell."""
        design = self.design
        is_known = design.is_finisher | (design.is_starter & (design.ending != UNKNOWN))
        chances = np.where(is_known, design.is_finisher, np.nan)
        if self.is_sound:
            chances[design.is_starter] = self.predicted("finished").mean(axis=0)[design.cells[1]]
        return chances

    def _group(self, rows: Array, seed: int) -> Group:
        people, finishers = self.design.people * rows, self._finishers(rows)
        everyone, starters = int(people.sum()), int(people[self.design.is_starter].sum())
        return Group(
            Share.of(np.array([starters]), everyone, seed),
            Share.of(finishers, starters, seed),
            Share.of(finishers, everyone, seed),
        )

    @cached_property
    def everyone(self) -> Group:
        return self._group(np.full(self.design.people.size, True), 0)

    @cached_property
    def groups(self) -> dict[str, Group]:
        rows = enumerate(self.design.groups.items(), 1)
        return {label: self._group(own, seed) for seed, (label, own) in rows}

    @property
    def reached_the_end(self) -> float:
        """The share of starters whom the file itself shows there."""
        return self.design.people[self.design.is_finisher].sum() / self.everyone.finish.people

    @property
    def finish_rate(self) -> Interval | None:
        """Of starters; None if it would take a sound model to tell."""
        if not (self.is_sound or self.is_marked) or not self.can_show_leaving:
            return None
        rate = self.everyone.finish.interval
        return rate._replace(high=min(1.0, rate.high + self.in_doubt))

    @property
    def contrary_marker(self) -> float | None:
        """The share of starters who finish by the export's unused marker, if ours is far off."""
        design, marked = self.design, self.design.responses.unused_marker
        if marked is None or (rate := self.finish_rate) is None:
            return None
        share = float(design.people[marked & design.is_starter].sum() / self.everyone.finish.people)
        return share if abs(share - rate.mean) > _CONTRARY else None

    @cached_property
    def _leavers(self) -> Array:
        """By row: how many of its people probably left."""
        return self.design.people * (1 - np.nan_to_num(self.chance_finished))

    @cached_property
    def losses(self) -> pd.DataFrame:
        """The people who left, by the last page or item that they are known to have reached."""
        design, rows = self.design, self.design.is_starter
        last, names = design.step, design.step_names
        if not design.has_pages:
            last, names = design.last_answer, list(design.items.names)
        left = np.bincount(last[rows], self._leavers[rows], len(names))
        at_risk = self.everyone.finish.people - (left.cumsum() - left)
        # To leave at the very end takes a marker to see, and is no measure of the usual.
        is_inner = (np.arange(len(names)) < len(names) - 1) & (at_risk > 0.5)
        with np.errstate(all="ignore"):
            pool = left * is_inner, at_risk * is_inner
            others = (pool[0].sum() - pool[0] + 0.5) / (pool[1].sum() - pool[1])
            stands_out = wilson(left, at_risk, _STRICT_Z)[0] > _STANDS_OUT * others
            table = pd.DataFrame(
                {"step": names, "at_risk": at_risk, "left": left, "hazard": left / at_risk}
            )
        return table.assign(stands_out=stands_out)[is_inner | (left >= 0.5)]

    @property
    def worst(self) -> pd.DataFrame:
        """The greatest losses first."""
        return self.losses.query("left >= 0.5").nlargest(_WORST, "left")

    @property
    def usual_hazard(self) -> float:
        """Of the steps that are not the worst and do not stand out; 0 if there are none."""
        usual = self.losses.drop(self.worst.index[:1]).query("~stands_out")
        return float(usual["left"].sum() / usual["at_risk"].sum()) if len(usual) else 0.0

    @property
    def gain(self) -> Gain | None:
        if self.finish_rate is None or self.worst.empty:
            return None
        worst = self.worst.iloc[0]
        saved = worst["left"] - self.usual_hazard * worst["at_risk"]
        went_on = worst["at_risk"] - worst["left"]
        if not (saved >= 0.5 and went_on >= 0.5):
            return None
        return Gain(worst["step"], self.usual_hazard, saved * self.everyone.finish.hits / went_on)

    @cached_property
    def in_doubt(self) -> float:
        """The share of starters taken to have left who may only have skipped the last two items."""
        design = self.design
        if self.is_marked or design.layout.is_sure[-1]:
            return 0.0
        is_late = (design.last_answer >= max(1, len(design.items.names) - 3)) & (
            design.ending == UNKNOWN
        )
        shares = self._leavers / self.everyone.finish.people
        late = float(shares[is_late].sum())
        return late if late > max(_IN_DOUBT, shares[design.is_starter].sum() / 2) else 0.0

    @cached_property
    def effects(self) -> pd.DataFrame:
        """A row an effect: its hazard ratio, and the difference that it makes to finishing."""
        rows = [self._describe(k, x) for k, x in enumerate(self.design.columns) if self.chains]
        names = ["covariate", "level", "baseline", "hazard_ratio", "low", "high"]
        return pd.DataFrame(
            rows, columns=[*names, "completion", "completion_low", "completion_high"]
        )

    def _describe(self, index: int, column: Column) -> tuple[object, ...]:
        """Completion is standardised: everyone at the level, against everyone at the baseline. For
        a number it is everyone one unit higher, against as they are."""
        effects = self.draws["effect"].reshape(-1, len(self.design.columns))
        ratios = np.exp(np.quantile(effects[:, index] / column.scale, (0.5, 0.05, 0.95)))
        change = Interval(np.nan, np.nan, np.nan)
        if self.is_sound and self.design.layout.hazards and column.level != BLANK:
            before, people = (
                self.design.covariates.copy(),
                self.design.people[self.design.is_starter],
            )
            for k, other in enumerate(self.design.columns):
                if column.level and other.covariate == column.covariate:
                    before[:, k] -= other.values
            patterns, pattern = np.unique(before, axis=0, return_inverse=True)
            shares = np.bincount(pattern, people) / people.sum()
            step = 1 + len(effects) // 400
            total = np.exp(self.draws["log_hazard"]).sum(axis=2).reshape(-1, 1)[::step]
            rates = total * np.exp(effects[::step] @ patterns.T)
            ratio = np.exp(effects[::step, [index]] / column.scale)
            changes = (np.exp(-rates * ratio) - np.exp(-rates)) @ shares
            change = Interval.around(changes.mean(), changes)
        return column.covariate, column.level, column.baseline, *ratios, *change
