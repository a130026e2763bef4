"""A fit as a row of the store. Every stored name is written out here, and in docs/long-runs.md.

Rows of format 1 are rows of format 2, which adds the statuses `model` and `checked`, three columns
of scores, and the details that are read here with a default.
"""

import hashlib
import io
import json
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from sbc_dropout.core.records import STATISTICS, Array, Pointwise, Probe, Tally, Values
from sbc_dropout.engine.fit import (
    Bars,
    CheckedBlock,
    FailedFit,
    Fit,
    ModelFit,
    RankedFit,
    ScoredFit,
)

type Details = dict[str, Any]  # as the json module reads and writes it
_DOUBTED = "doubted its own result"  # stored among the notes
_TALLIED = (
    *("simulations", "left_out", "impossible", "gains", "probes", "terms", "prior", "cost"),
    *("error", "may_be_filtered", "unavailable"),
)


class Row(NamedTuple):
    simulation: int
    status: str
    seconds: float
    details: str
    scores: bytes = b""
    draws: bytes = b""


def encode(fit: Fit) -> Row:
    def row(status: str, details: Details, *blobs: bytes) -> Row:
        return Row(fit.simulation, status, float(fit.seconds), json.dumps(details), *blobs)

    match fit:
        case FailedFit():
            details = {"error": fit.error, "circumstances": fit.circumstances}
            return row("timeout" if fit.timed_out else "failed", details)
        case RankedFit():
            return row("ranked", {"ranks": fit.ranks, "max_rank": fit.max_rank})
        case ScoredFit():
            return row("ok", _scored_details(fit), _to_bytes(fit.scores), _to_bytes(fit.draws))
        case CheckedBlock():
            details = {name: getattr(fit.tally, name) for name in _TALLIED}
            return row("checked", details, _to_bytes(fit.tally.sums))
        case ModelFit():
            return row("model", _model_details(fit), b"", _model_arrays(fit))
    raise TypeError(f"{type(fit).__name__} has no stored form")


def decode(row: Row) -> Fit:
    details = json.loads(row.details)
    match row.status:
        case "ok":
            return _scored_fit(row, details)
        case "ranked":
            return RankedFit(row.simulation, row.seconds, details["ranks"], details["max_rank"])
        case "checked":
            details["probes"] = tuple(Probe(*probe) for probe in details["probes"])
            sums = np.frombuffer(row.scores, "<f8").reshape(-1, len(STATISTICS), 4)
            return CheckedBlock(row.simulation, row.seconds, Tally(**details, sums=sums))
        case "model":
            return _model_fit(row, details)
    return FailedFit(
        simulation=row.simulation,
        seconds=row.seconds,
        error=details["error"],
        timed_out=row.status == "timeout",
        circumstances=details.get("circumstances", {}),
    )


def digest_fits(fits: Iterable[Fit]) -> str:
    total = hashlib.sha256()
    for row in map(encode, fits):
        total.update(row.details.encode() + row.scores + row.draws)
    return total.hexdigest()[:32]


def _to_bytes(array: Array) -> bytes:
    return array.astype("<f8").tobytes()


def _scored_details(fit: ScoredFit) -> Details:
    return {
        "names": fit.names,
        "shapes": fit.shapes,
        "chains": fit.draws.shape[1],
        "converged": fit.converged,
        "worst_rhat": fit.worst_rhat,
        "divergences": fit.divergences,
        "notes": [*fit.notes, _DOUBTED] if fit.doubted else fit.notes,
        "rejected": fit.rejected,
        "sketch": {label: [bars.counts, bars.edges] for label, bars in fit.sketch.items()},
        "summaries": fit.summaries,
        "constant": fit.constant,
        "retried": fit.retried,
        "conditions": fit.conditions,
    }


def _scored_fit(row: Row, details: Details) -> ScoredFit:
    count, chains = len(details["names"]), details["chains"]
    draws = np.frombuffer(row.draws, "<f8")
    return ScoredFit(
        simulation=row.simulation,
        seconds=row.seconds,
        names=tuple(details["names"]),
        shapes={name: tuple(shape) for name, shape in details["shapes"].items()},
        converged=details["converged"],
        worst_rhat=details["worst_rhat"],
        divergences=details["divergences"],
        notes=tuple(note for note in details["notes"] if note != _DOUBTED),
        doubted=_DOUBTED in details["notes"],
        rejected=details["rejected"],
        sketch={label: Bars(*bars) for label, bars in details.get("sketch", {}).items()},
        summaries=details.get("summaries", {}),
        scores=np.frombuffer(row.scores, "<f8").reshape(count, -1),
        draws=draws.reshape(count, chains, draws.size // (count * chains)),
        constant=tuple(details.get("constant", ())),
        retried=details.get("retried", False),
        conditions=tuple(details.get("conditions", ())),
    )


def _model_details(fit: ModelFit) -> Details:
    return {
        "draws": list(fit.draws),
        "prior": list(fit.prior),
        "predictions": list(fit.predictions),
        "discrete": fit.discrete,
        "log_effects": fit.log_effects,
        "labels": fit.labels,
        "divergences": fit.divergences,
        "notes": fit.notes,
        "checks": fit.checks,
        "log_density": fit.log_density,
        "unconverged": fit.unconverged,
    }


def _model_arrays(fit: ModelFit) -> bytes:
    """An .npz file. Users' names may be any text, so it has their numbers in the details' lists."""
    arrays: dict[str, Any] = {
        "outcome": fit.outcome,
        "weights": fit.weights,
        "is_mass": fit.is_mass,
        "elpd": fit.loo.elpd,
        "pareto_k": fit.loo.pareto_k,
        "p_loo": fit.loo.p_loo,
    }
    groups = {"draws": fit.draws, "prior": fit.prior, "predictions": fit.predictions}
    for group, values in groups.items():
        arrays |= {f"{group}_{index}": array for index, array in enumerate(values.values())}
    file = io.BytesIO()
    np.savez(file, allow_pickle=False, **arrays)
    return file.getvalue()


def _model_fit(row: Row, details: Details) -> ModelFit:
    arrays = np.load(io.BytesIO(row.draws), allow_pickle=False)

    def values(group: str) -> Values:
        return {name: arrays[f"{group}_{index}"] for index, name in enumerate(details[group])}

    return ModelFit(
        simulation=row.simulation,
        seconds=row.seconds,
        draws=values("draws"),
        prior=values("prior"),
        discrete=tuple(details["discrete"]),
        log_effects=tuple(details["log_effects"]),
        labels=details["labels"],
        divergences=details["divergences"],
        notes=tuple(details["notes"]),
        outcome=arrays["outcome"],
        weights=arrays["weights"],
        is_mass=arrays["is_mass"],
        loo=Pointwise(arrays["elpd"], arrays["pareto_k"], arrays["p_loo"]),
        checks=details["checks"],
        log_density=details["log_density"],
        predictions=values("predictions"),
        unconverged=details.get("unconverged", False),
    )
