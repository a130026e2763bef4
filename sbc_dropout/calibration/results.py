"""A calibration's results: the store's fits, put through the statistics."""

import sys
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from sbc_dropout.calibration.plan import Plan
from sbc_dropout.core.records import DOUBTED, Array, Data, ShownAsTable, Values
from sbc_dropout.engine.fit import Fit
from sbc_dropout.engine.folder import claim
from sbc_dropout.engine.sandbox import timed_out
from sbc_dropout.engine.seeds import stream
from sbc_dropout.engine.store import Store, open_store
from sbc_dropout.stats.paired import compare
from sbc_dropout.stats.scores import COLUMNS, flatten, score
from sbc_dropout.stats.verdicts import add_z_and_contraction, decide, judge_quantities

type Entry = Mapping[str, Any]  # an approach in the manifest
_FIT_COLUMNS = (
    *("simulation", "status", "seconds", "divergences", "error"),
    *("converged", "worst_rhat", "rejected"),
)
_PAIR_COLUMNS = (
    *("simulation", "quantity", "shift", "width", "skew", "tails", "error", "offset", "ratio"),
)
_ESS = [COLUMNS.index("ess_bulk"), COLUMNS.index("ess_folded")]


@dataclass(frozen=True)
class Examples:
    """What the report shows of one approach besides the tables."""

    parameters: list[str]
    notes: Counter[str]
    sketches: list[dict[str, Any]]
    worst: Fit | None


@dataclass(frozen=True, repr=False)
class Results(ShownAsTable):
    verdicts: pd.DataFrame  # by approach
    quantities: pd.DataFrame  # a row an approach and quantity
    ranks: pd.DataFrame  # a row a fit and quantity
    fits: pd.DataFrame
    pairs: pd.DataFrame  # a row a fit and quantity that was compared with the reference
    opinions: pd.DataFrame  # other tools' ranks
    examples: dict[str, Examples]
    manifest: dict[str, Any]
    folder: Path
    plan: Plan | None = None

    @property
    def partial(self) -> bool:
        return bool(self.verdicts["missing"].any())

    @property
    def unmet(self) -> list[str]:
        """The approaches whose `expect` was not met."""
        return [
            label
            for label, entry in self.manifest["approaches"].items()
            if entry["expect"] and self.verdicts.loc[label, "verdict"] not in entry["expect"]
        ]

    def to_datatree(self, approach: str) -> Any:
        """PIT values in the group `prior_sbc`, for `arviz.plot_ecdf_pit(tree, group=...)`."""
        import xarray as xr

        rows = self.ranks[self.ranks["approach"] == self.verdicts.loc[approach].name]
        by_quantity = rows.groupby("quantity", sort=False)["pit"]
        pits = {name: (("chain", "draw"), pit.to_numpy()[None]) for name, pit in by_quantity}
        return xr.DataTree.from_dict({"prior_sbc": xr.Dataset(pits)})

    def rank_quantity(self, function: Callable[[Values, Data], Array]) -> pd.DataFrame:
        """Rank `function(draws, data)` without refitting. Each array's first axis is the draw."""
        if self.plan is None:
            raise ValueError("This needs the study: use the results of run_experiment.")
        rows = []
        with claim(self.folder, {}), open_store(self.folder) as store:
            for approach in self.plan.approaches:
                job = approach.job
                for fit in store.fits(job.key, approach.simulations, draws=True):
                    if fit.status == "ok":
                        scores = _score_new(fit, job.simulate(fit.simulation), function, job.seed)
                        rows.append((approach.label, fit.simulation, *scores))
        return pd.DataFrame(rows, columns=["approach", "simulation", *COLUMNS])

    @property
    def headline(self) -> pd.DataFrame:
        return self.verdicts[["verdict", "flagged", "simulations", "failed", "unconverged"]]


def _score_new(fit: Fit, simulation: Any, function: Callable[..., Array], seed: int) -> Array:
    draws, start = {}, 0
    for name, shape in fit.details["shapes"].items():
        size = int(np.prod(shape))
        draws[name] = fit.draws[start : start + size].reshape(size, -1).T.reshape(-1, *shape)
        start += size
    truth = {name: np.asarray(value, dtype=float)[None] for name, value in simulation.truth.items()}
    true, drawn = (flatten({"new": function(x, simulation.data)}, 1)[1] for x in (truth, draws))
    rng = stream(seed, "new ties", fit.simulation)
    return score(true[:, 0], drawn.reshape(1, *fit.draws.shape[1:]), rng)[0]


def load_results(store: Store, folder: Path, plan: Plan | None = None) -> Results:
    manifest = store.manifest()
    parts = {
        label: _load_approach(store, entry, manifest["seed"])
        for label, entry in manifest["approaches"].items()
    }

    def joined(table: str) -> pd.DataFrame:
        tables = [part[table].assign(approach=label) for label, part in parts.items()]
        whole = pd.concat([t for t in tables if len(t)] or tables[:1], ignore_index=True)
        return whole[["approach", *whole.columns.drop("approach")]]

    verdicts = pd.DataFrame([part["verdict"] for part in parts.values()], index=list(parts))
    return Results(
        verdicts.rename_axis("approach"),
        joined("quantities"),
        joined("ranks"),
        joined("fits"),
        joined("pairs"),
        _load_opinions(store, manifest["opinions"]),
        {label: part["examples"] for label, part in parts.items()},
        manifest,
        folder,
        plan,
    )


def _fits(
    store: Store, entry: Entry, stop: int | None = None, draws: bool = False
) -> Iterable[Fit]:
    """A fit stored under a looser time limit counts as it would have under this one."""
    limit = entry["timeout"] or np.inf
    for fit in store.fits(entry["key"], stop or entry["simulations"], draws=draws):
        if fit.seconds > limit:
            yield timed_out(fit.simulation, limit)
        elif fit.status != "timeout" or fit.seconds == limit:
            yield fit


def _load_approach(store: Store, entry: Entry, seed: int) -> dict[str, Any]:
    rows, scores, indices, shapes = [], [], [], {}
    names: list[str] = []
    notes, sketches = Counter[str](), []
    for fit in _fits(store, entry):
        details = fit.details
        rows.append((*fit[:3], *map(details.get, _FIT_COLUMNS[3:])))
        if fit.status == "ok":
            scores.append(fit.scores)
            indices += [fit.simulation] * len(fit.scores)
            names += map(sys.intern, details["names"])
            notes.update(details["notes"])
            shapes = details["shapes"]
            sketches += [details["sketch"]] if "sketch" in details else []
    kinds = {"seconds": float, "divergences": "Int64", "converged": "boolean", "worst_rhat": float}
    fits = pd.DataFrame(rows, columns=_FIT_COLUMNS).astype(kinds)
    ranks = pd.DataFrame(np.concatenate([np.empty((0, len(COLUMNS))), *scores]), columns=COLUMNS)
    ranks.insert(0, "quantity", pd.Series(names, dtype="str"))
    ranks.insert(0, "simulation", np.array(indices, dtype=int))
    ranks = add_z_and_contraction(ranks.astype({"rank": int, "max_rank": int}))
    pairs, left_out = _load_pairs(store, entry, seed)
    quantities = judge_quantities(ranks, pairs)
    parameters = names[: sum(int(np.prod(shape)) for shape in shapes.values())]
    worst = None
    if scores:
        index = int(fits.loc[fits["worst_rhat"].idxmax(), "simulation"])
        worst = next(store.fits(entry["key"], index + 1, index, draws=True))
    counts = {
        "planned": entry["simulations"],
        "missing": entry["simulations"] - len(fits) + _missing(store, entry["reference"]),
        "pairs": pairs["simulation"].nunique(),
        "pairs_left_out": left_out,
        "setup_seconds": store.setup_seconds(entry["key"]),
    }
    return {
        "verdict": _verdict(fits, ranks, quantities, parameters) | counts,
        "quantities": quantities,
        "ranks": ranks,
        "fits": fits,
        "pairs": pairs,
        "examples": Examples(parameters, notes, sketches, worst),
    }


def _missing(store: Store, entry: Entry | None) -> int:
    return entry["simulations"] - sum(1 for _ in _fits(store, entry)) if entry else 0


def _verdict(
    fits: pd.DataFrame, ranks: pd.DataFrame, quantities: pd.DataFrame, parameters: list[str]
) -> dict[str, Any]:
    failed, unconverged = int((fits["status"] != "ok").sum()), int((~fits["converged"]).sum())
    flagged = list(quantities.loc[quantities["flagged"], "quantity"])
    seen = quantities.loc[quantities["quantity"].isin(parameters), "detectable_shift"].max()
    own = ranks[ranks["quantity"].isin(parameters)]
    ess, seconds = own.groupby("simulation")["ess_bulk"].min().median(), fits["seconds"].mean()
    return {
        "verdict": decide(len(fits), failed + unconverged, bool(flagged), seen),
        "flagged": flagged,
        "simulations": len(fits),
        "failed": failed,
        "unconverged": unconverged,
        "divergent": int((fits["divergences"] > 0).sum()),
        "divergences": int(fits["divergences"].sum()),
        "rejected": int(fits["rejected"].sum()),
        "detectable_shift": seen,
        "seconds_per_fit": seconds,
        "ess_bulk": ess,
        "ess_per_second": ess / seconds if seconds else np.nan,
    }


def _load_pairs(store: Store, entry: Entry, seed: int) -> tuple[pd.DataFrame, int]:
    """The pairs, and how many were left out because the reference could not be relied on."""
    rows, left_out, reference = [], 0, entry["reference"]
    for fit in _fits(store, entry, reference["simulations"], draws=True) if reference else ():
        index = fit.simulation
        other = next(store.fits(reference["key"], index + 1, index, draws=True), None)
        if fit.status != "ok" or other is None:
            continue
        if not other.details.get("converged") or DOUBTED in other.details["notes"]:
            left_out += 1
            continue
        rng = stream(seed, "pairs", index)
        ess, other_ess = (np.fmin(*each.scores[:, _ESS].T) for each in (fit, other))
        for i, name in enumerate(fit.details["names"]):
            found = compare(fit.draws[i].ravel(), ess[i], other.draws[i].ravel(), other_ess[i], rng)
            rows.append({"simulation": index, "quantity": name} | found)
    return pd.DataFrame(rows, columns=_PAIR_COLUMNS), left_out


def _load_opinions(store: Store, opinions: Mapping[str, Entry]) -> pd.DataFrame:
    rows = [
        (label, fit.simulation, name, rank, fit.details.get("max_rank"), fit.details.get("error"))
        for label, entry in opinions.items()
        for fit in _fits(store, entry)
        for name, rank in fit.details.get("ranks", {None: None}).items()
    ]
    return pd.DataFrame(
        rows, columns=["tool", "simulation", "quantity", "rank", "max_rank", "error"]
    )
