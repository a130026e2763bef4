"""A test quantity that uses the data, for studies that have no likelihood.

Ranks of the parameters alone pass a fit that returns the prior. But the truth lies nearer than
such draws do to any fair guess from the data. Every function of parameters and data is a valid
quantity, so a poor guess costs only power.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sbc_dropout.core.records import Array, Data, Values

QUANTITY = "distance_from_guess"
_PENALTIES = np.geomspace(1e-3, 1e4, 8)
_MOST_RAW, _MOST_COLUMNS, _FAR = 2000, 24, 5.0


def _summaries(x: Array) -> list[float]:
    x = x[np.isfinite(x)]
    if not x.size:
        return [0.0] * 7
    lagged = np.mean((x[1:] - x.mean()) * (x[:-1] - x.mean())) / x.var() if x.std() else 0.0
    return [x.mean(), x.std(), np.log(x.std() + 1e-300), *np.quantile(x, (0.1, 0.5, 0.9)), lagged]


def _relations(arrays: Sequence[Array]) -> Array:
    """Of arrays with a row an observation: their columns' covariances, and the regression of each
    lone column on all the others."""
    blocks = [np.nan_to_num(x.reshape(len(x), -1).astype(float)) for x in arrays]
    table = np.column_stack([np.ones(len(blocks[0])), *blocks])
    moments = table.T @ table / max(len(table), 1)
    precision = np.linalg.pinv(np.nan_to_num(moments + np.diag(np.diag(moments)) / 1e3))
    ends = np.cumsum([block.shape[1] for block in blocks])
    lone = [end for end, block in zip(ends, blocks, strict=True) if block.shape[1] == 1]
    fits = [np.r_[precision[i] / precision[i, i], np.log(precision[i, i])] for i in lone]
    return np.concatenate([moments[np.triu_indices(len(moments), 1)], *fits])


def _aligned(datasets: Sequence[Data], names: Sequence[str]) -> list[list[str]]:
    """Groups of arrays that always have the same number of rows, and few columns in all."""
    groups: dict[tuple[int, ...], list[str]] = {}
    for name in names:
        shapes = [data[name].shape for data in datasets]
        if all(shape and shape[0] for shape in shapes) and len({x[1:] for x in shapes}) == 1:
            group = groups.setdefault(tuple(shape[0] for shape in shapes), [])
            if sum(datasets[0][x][0].size for x in (*group, name)) <= _MOST_COLUMNS:
                group.append(name)
    return [group for group in groups.values() if group]


def _flat(values: Values) -> Array:
    return np.hstack([x.reshape(len(x), -1) for x in values.values()]).astype(float)


@dataclass(frozen=True)
class _Scale:
    centre: Array
    spread: Array

    @staticmethod
    def of(rows: Array) -> _Scale:
        low, centre, high = np.quantile(np.nan_to_num(rows), (0.1, 0.5, 0.9), axis=0)
        return _Scale(centre, np.where(high > low, (high - low) / 2.5, 1.0))

    def apply(self, rows: Array) -> Array:
        """Linear in the bulk, and logarithmic in heavy tails."""
        return _FAR * np.arcsinh(np.nan_to_num((rows - self.centre) / self.spread) / _FAR)


def _ridge(x: Array, y: Array) -> tuple[Array, Array]:
    """For each column of y, the coefficients with the least leave-one-out error, and that error."""
    u, s, vt = np.linalg.svd(x, full_matrices=False)
    fits, errors = [], []
    for penalty in _PENALTIES:
        shrinking = s**2 / (s**2 + penalty)
        residuals = (y - (u * shrinking) @ (u.T @ y)) / (1 - u**2 @ shrinking)[:, None]
        errors.append(np.sqrt(np.mean(residuals**2, axis=0)))
        fits.append((vt.T * (s / (s**2 + penalty))) @ (u.T @ y))
    best, columns = np.argmin(errors, axis=0), np.arange(y.shape[1])
    return np.array(fits)[best, :, columns].T, np.array(errors)[best, columns]


class Guess:
    """A ridge regression of the parameters on the data, learnt from simulations of its own."""

    def __init__(self, pilot: Sequence[tuple[Values, Data]]) -> None:
        first = pilot[0][1]
        self._names = [name for name, x in first.items() if x.dtype.kind in "biuf"]
        steady = [x for x in self._names if len({data[x].shape for _, data in pilot}) == 1]
        self._sizes = {name: first[name].size for name in steady if first[name].size <= _MOST_RAW}
        self._groups = _aligned([data for _, data in pilot], self._names)
        with np.errstate(all="ignore"):
            parts = [self._features(data) for _, data in pilot]
            rows = np.array([np.concatenate(each) for each in parts])
            truths = _flat({x: np.array([truth[x] for truth, _ in pilot]) for x in pilot[0][0]})
            self._x, self._y = _Scale.of(rows), _Scale.of(truths)
            x, y = self._design(rows), self._y.apply(truths)
        # Many raw values would drown the few summaries that tell of a scale.
        brief = np.where(np.arange(x.shape[1]) <= parts[0][0].size, x, 0.0)
        (of_all, error_of_all), (of_brief, error_of_brief) = _ridge(x, y), _ridge(brief, y)
        self._coefficients = np.where(error_of_all < error_of_brief, of_all, of_brief)
        self._errors = np.maximum(np.minimum(error_of_all, error_of_brief), 1e-9)

    def _features(self, data: Data) -> tuple[Array, Array]:
        """Summaries of the data, and the data whole."""
        arrays = {name: np.asarray(data[name], dtype=float) for name in self._names}
        summaries = [_summaries(x.ravel()) for x in arrays.values()]
        relations = [_relations([arrays[name] for name in group]) for group in self._groups]
        whole = [np.resize(arrays[name], size) for name, size in self._sizes.items()]
        return np.concatenate([[], *summaries, *relations]), np.concatenate([[], *whole])

    def _design(self, rows: Array) -> Array:
        return np.column_stack([np.ones(len(rows)), self._x.apply(rows)])

    def distance(self, draws: Values, data: Data) -> Array:
        """Of each draw from the guess, in the guess's own errors."""
        row = np.concatenate(self._features(data))
        guess = self._design(row[None]) @ self._coefficients
        return np.linalg.norm((self._y.apply(_flat(draws)) - guess) / self._errors, axis=1)
