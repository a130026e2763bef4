"""Fits that were made elsewhere, scored and stored as ours are."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sbc_dropout.calibration.adapters import to_posterior
from sbc_dropout.calibration.manifest import Entry, Manifest, Subject
from sbc_dropout.calibration.scoring import score_fit
from sbc_dropout.calibration.sources import check_truth
from sbc_dropout.core import limits
from sbc_dropout.core.errors import InputError, describe
from sbc_dropout.core.naming import PLAIN, Naming
from sbc_dropout.core.records import Array, Data, Simulation, Values
from sbc_dropout.engine.fit import FailedFit, Fit, KeptData
from sbc_dropout.engine.hardware import describe_hardware
from sbc_dropout.engine.software import software_versions
from sbc_dropout.stats.scores import flatten

LABEL = "draws"
_OF_DATA = "log_likelihood"  # a test quantity, and no parameter


@dataclass(frozen=True)
class _AsGiven:
    """The log-likelihood, if there is one, travels as the data: the truth's, then the draws'."""

    discrete: frozenset[str]
    naming: Naming = PLAIN
    variables: tuple[str, ...] = ()

    def record(self, values: Values, data: Data, given: Mapping[str, Array]) -> Values:
        return {}

    def derive(self, values: Values, data: Data) -> Values:
        count = len(next(iter(values.values())))
        return {_OF_DATA: data["truth" if count == 1 else "draws"].reshape(count)} if data else {}

    def sketch(self, data: Data) -> dict[str, Array]:
        return {}


def _by_simulation(given: Any, what: str) -> Sequence[Any]:
    """From a list with an entry a simulation, or arrays whose first axis is the simulation."""
    if hasattr(given, "shape") and not hasattr(given, "columns"):
        given = {"theta": given}
    if not hasattr(given, "keys"):
        if isinstance(given, str) or not isinstance(given, Iterable):
            raise InputError(f"`{what}` should be a mapping of arrays, or a list of mappings.")
        return list(given)
    arrays = {str(name): np.asarray(given[name]) for name in given}
    lengths = {len(x) if x.ndim else 0 for x in arrays.values()}
    if len(lengths) != 1 or not min(lengths):
        raise InputError(f"every array of `{what}` needs the simulations on its first axis.")
    return [{name: x[index] for name, x in arrays.items()} for index in range(min(lengths))]


def _read_truths(given: object) -> list[Values]:
    rows = _by_simulation(given, "truths")
    if not 0 < len(rows) <= limits.SIMULATIONS or not all(isinstance(x, Mapping) for x in rows):
        raise InputError(
            f"`truths` needs from 1 to {limits.SIMULATIONS:,} mappings of names to values."
        )
    truths = [{str(name): np.asarray(value) for name, value in row.items()} for row in rows]
    shapes = {name: value.shape for name, value in truths[0].items()}
    if not shapes.keys() - {_OF_DATA}:
        raise InputError("`truths` has no parameters.")
    return [check_truth(truth, shapes) for truth in truths]


def score_ready_fits(truths: object, draws: object, seed: int) -> list[Fit]:
    """A fit that is None failed. Any other that can't be read stops the whole."""
    true, fits = _read_truths(truths), _by_simulation(draws, "draws")
    if len(true) != len(fits):
        raise InputError(f"there are {len(true):,} truths, but draws of {len(fits):,} fits.")
    whole = (name for name in true[0] if not any(np.any(truth[name] % 1) for truth in true))
    study = _AsGiven(frozenset(whole))
    scored = []
    for index, (truth, fit) in enumerate(zip(true, fits, strict=True)):
        try:
            scored.append(_score(study, seed, index, truth, fit))
        except (KeyError, TypeError, ValueError) as error:
            cause = describe(error)
            raise InputError(f"the draws of simulation {index} don't suit it: {cause}") from None
    return scored


def _score(study: _AsGiven, seed: int, index: int, truth: Values, fit: object) -> Fit:
    parameters = {name: value for name, value in truth.items() if name != _OF_DATA}
    draws = {} if fit is None else (posterior := to_posterior(fit)).draws
    if fit is None or not all(np.isfinite(draws.get(name, 0)).all() for name in parameters):
        names, values = flatten(parameters, lead=0)
        circumstances = dict(zip(names, values.tolist(), strict=True))
        error = "it has no draws, or some are not finite."
        return FailedFit(index, 0.0, error, circumstances=circumstances, truth=parameters)
    data = {}
    if _OF_DATA in truth:
        data = {"truth": truth[_OF_DATA], "draws": np.asarray(draws[_OF_DATA])}
    scored = score_fit(study, seed, index, Simulation(parameters, data), posterior)
    return replace(scored, data=KeptData((), {}))


def describe_ready_fits(name: str, seed: int, key: str, count: int) -> Manifest:
    entry = Entry(
        label=LABEL,
        key=key,
        adapter=LABEL,
        simulations=count,
        timeout=None,
        expect=(),
        about="Fits that were made elsewhere, and not timed.",
        caveat="",
        twin="",
        size=None,
        chains=None,
        warmup=None,
        draws=None,
        options={},
    )
    return Manifest(
        name=name,
        seed=seed,
        subject=Subject(title="your own data sets"),
        approaches={LABEL: entry},
        opinions={},
        versions=software_versions(),
        hardware=describe_hardware(),
        workers=1,
    )
