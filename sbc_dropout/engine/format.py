"""A fit as a row of the store. Every stored name is written out here, and in docs/long-runs.md.

Rows of earlier formats are rows of this one: what they lack is read with a default.
"""

import hashlib
import io
import json
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from sbc_dropout.core.naming import Naming
from sbc_dropout.core.records import STATISTICS, Array, LogEvidence, Pointwise, Probe, Tally, Values
from sbc_dropout.engine.arrays import pack, pack_draws, unpack, unpack_draws
from sbc_dropout.engine.fit import (
    NO_EVIDENCE,
    Bars,
    Chain,
    CheckedBlock,
    FailedFit,
    Fit,
    KeptData,
    ModelFit,
    RankedFit,
    ScoredFit,
    Trial,
)

type Details = dict[str, Any]  # as the json module reads and writes it
_DOUBTED = "doubted its own result"  # stored among the notes
_TALLIED = (
    *("simulations", "left_out", "impossible", "gains", "probes", "terms", "prior", "cost"),
    *("mismatched", "error", "may_be_filtered", "unavailable"),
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
            details: Details = {
                "error": fit.error,
                "circumstances": fit.circumstances,
                "traceback": fit.traceback,
                "data": fit.data and fit.data.names,
            }
            truth, data = pack(fit.truth), _pack_data(fit.data)
            return row("timeout" if fit.timed_out else "failed", details, truth, data)
        case RankedFit():
            return row("ranked", {"ranks": fit.ranks, "max_rank": fit.max_rank})
        case ScoredFit():
            kind, draws = pack_draws(fit.draws, *_locations(fit.scores))
            details = _scored_details(fit) | {"draw_type": kind, "draw_bytes": len(draws)}
            return row("ok", details, _to_bytes(fit.scores), draws + _pack_data(fit.data))
        case CheckedBlock():
            details = {name: getattr(fit.tally, name) for name in _TALLIED}
            return row("checked", details, _to_bytes(fit.tally.sums))
        case ModelFit():
            return row("model", _model_details(fit), b"", _model_arrays(fit))
        case Chain():
            details = {"divergences": fit.divergences}
            return row("chain", details, pack(fit.predictions), pack(fit.draws))
        case Trial():
            details = {name: getattr(fit, name) for name in ("true_model", "is_clear", "troubles")}
            figures = np.array([fit.elpd, fit.log_evidence, fit.by_sampling])
            return row("trial", details, _to_bytes(figures))
    raise TypeError(f"{type(fit).__name__} has no stored form")


def decode(row: Row, data: bool = True) -> Fit:
    details = json.loads(row.details)
    match row.status:
        case "ok":
            return _scored_fit(row, details, data)
        case "ranked":
            return RankedFit(row.simulation, row.seconds, details["ranks"], details["max_rank"])
        case "checked":
            details["probes"] = tuple(Probe(*probe) for probe in details["probes"])
            sums = np.frombuffer(row.scores, "<f8").reshape(-1, len(STATISTICS), 4)
            return CheckedBlock(row.simulation, row.seconds, Tally(**details, sums=sums))
        case "model":
            return _model_fit(row, details)
        case "chain":
            draws, predictions = unpack(row.draws), unpack(row.scores)
            return Chain(row.simulation, row.seconds, draws, details["divergences"], predictions)
        case "trial":
            elpd, log_evidence, by_sampling = np.frombuffer(row.scores, "<f8").reshape(3, -1)
            return Trial(
                simulation=row.simulation,
                seconds=row.seconds,
                true_model=details["true_model"],
                elpd=elpd,
                is_clear=details["is_clear"],
                log_evidence=log_evidence,
                by_sampling=by_sampling,
                troubles=tuple(details["troubles"]),
            )
    return FailedFit(
        simulation=row.simulation,
        seconds=row.seconds,
        error=details["error"],
        timed_out=row.status == "timeout",
        circumstances=details.get("circumstances", {}),
        traceback=details.get("traceback", ""),
        truth=unpack(row.scores) if row.scores else {},
        data=_unpack_data(details, row.draws),
    )


def _pack_data(data: KeptData | None) -> bytes:
    return b"" if data is None else pack(data.arrays)


def _unpack_data(details: Details, packed: bytes) -> KeptData | None:
    return KeptData(tuple(details["data"]), unpack(packed)) if packed else None


def _locations(scores: Array) -> tuple[Array, Array]:
    """The medians, and the widths of the 90% intervals."""
    low, median, high = np.nan_to_num(scores[:, 3:6], posinf=0, neginf=0).T
    return median, high - low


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
        "deterministics": fit.deterministics,
        "dims": fit.naming.dims,
        "coords": fit.naming.coords,
        "variables": fit.variables,
        "data": fit.data and fit.data.names,
    }


def _scored_fit(row: Row, details: Details, data: bool) -> ScoredFit:
    scores = np.frombuffer(row.scores, "<f8").reshape(len(details["names"]), -1)
    kind, end = details.get("draw_type", "<f8"), details.get("draw_bytes", len(row.draws))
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
        scores=scores,
        draws=unpack_draws(kind, row.draws[:end], details["chains"], *_locations(scores)),
        constant=tuple(details.get("constant", ())),
        retried=details.get("retried", False),
        conditions=tuple(details.get("conditions", ())),
        deterministics={x: tuple(shape) for x, shape in details.get("deterministics", {}).items()},
        naming=Naming(details.get("dims", {}), details.get("coords", {})),
        variables=tuple(details.get("variables", ())),
        data=_unpack_data(details, row.draws[end:]) if data else None,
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
        "evidence": fit.evidence,
        "shared_error": fit.loo.shared_error,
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
        "elpd_error": fit.loo.error,
        "refitted": fit.loo.refitted,
        "counts": fit.loo.counts,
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
        loo=Pointwise(
            elpd=arrays["elpd"],
            pareto_k=arrays["pareto_k"],
            p_loo=arrays["p_loo"],
            error=arrays.get("elpd_error", np.full(arrays["elpd"].shape, np.nan)),
            refitted=arrays.get("refitted", np.zeros(arrays["elpd"].shape, bool)),
            counts=arrays.get("counts", arrays["weights"]),
            shared_error=details.get("shared_error", np.nan),
        ),
        checks=details["checks"],
        log_density=details["log_density"],
        predictions=values("predictions"),
        unconverged=details.get("unconverged", False),
        evidence=LogEvidence(*details.get("evidence", NO_EVIDENCE)),
    )
