"""One fit made again in this process, where a debugger and the whole traceback work."""

import copy
import math
import re
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import xarray as xr

from sbc_dropout.calibration.adapters import AutomaticReference
from sbc_dropout.calibration.keeping import is_same, restore_data
from sbc_dropout.calibration.manifest import Manifest
from sbc_dropout.calibration.recipes import read_recipe, with_current_files
from sbc_dropout.calibration.repeats import are_same
from sbc_dropout.calibration.scoring import score_fit
from sbc_dropout.calibration.sharing import shared_study
from sbc_dropout.calibration.simulations import (
    FittedSimulation,
    from_stored,
    split_variables,
    to_dataset,
)
from sbc_dropout.core.errors import InputError
from sbc_dropout.core.records import Posterior, Simulation
from sbc_dropout.engine.fit import FailedFit, Fit, ScoredFit
from sbc_dropout.engine.folder import SIGNATURE, check_ours, claim, replacing
from sbc_dropout.engine.seeds import fit_seed
from sbc_dropout.engine.store import open_store


@dataclass(frozen=True)
class Replay:
    simulation: FittedSimulation  # with all its draws
    path: Path  # where it was saved for ArviZ
    is_as_stored: bool
    fit: ScoredFit


def replay(folder: Path, approach: str, index: int) -> Replay:
    """Whatever the fit raises is raised here. The store is left as it is."""
    with claim(folder, {}), open_store(folder) as store:
        entry = Manifest.model_validate_json(store.manifest()).find(approach, index)
        stored, first = store.fit(entry.key, index), store.fit(entry.key, 0)
    old = read_recipe(folder, entry.key)
    simulation = replace(old, study=shared_study(old.study)).simulate(index)
    simulation = _as_stored(simulation, stored, first)
    job = with_current_files(old)
    study = shared_study(job.study)
    assert not isinstance(job.adapter, AutomaticReference)
    fitter = job.adapter.prepare(study, job.settings)
    posterior = fitter.fit(
        copy.deepcopy(simulation.data), fit_seed(job.seed, job.adapter.name, index)
    )
    assert isinstance(posterior, Posterior)
    whole = score_fit(study, job.seed, index, simulation, posterior, thinned=False)
    found = from_stored(whole, entry.label, lambda: simulation.data)
    path = folder / "replays" / f"{re.sub(r'[^\w.-]+', '_', entry.label).strip('.')}-{index}.nc"
    _save(found, whole, posterior, path)
    thinned = score_fit(study, job.seed, index, simulation, posterior)
    return Replay(found, path, stored is not None and are_same(stored, thinned), whole)


def describe_replay(replay: Replay) -> str:
    fit = replay.fit
    rhat = f", and its largest R-hat is {fit.worst_rhat:.2f}" * (not math.isnan(fit.worst_rhat))
    divergences = f" Divergences: {fit.divergences:,}." if fit.divergences else ""
    same = "equals the stored fit" if replay.is_as_stored else "differs from what is stored"
    return (
        f"Simulation {fit.simulation} {same}{rhat}.{divergences}\n"
        f"Its draws, truth and data: {replay.path}\nOpen it with arviz.from_netcdf."
    )


def _as_stored(simulation: Simulation, stored: Fit | None, first: Fit | None) -> Simulation:
    """A simulator may not repeat itself in another process, so the store has the last word."""
    if not isinstance(stored, ScoredFit | FailedFit):
        return simulation
    known = (
        stored.truth
        if isinstance(stored, FailedFit)
        else split_variables(stored.scores[:, 0], stored.shapes)
    )
    truth = {name: value.astype(simulation.truth[name].dtype) for name, value in known.items()}
    data = restore_data(stored.data, getattr(first, "data", None))
    same = all(np.allclose(simulation.truth[name], x, 1e-9, 0) for name, x in truth.items())
    if data is None and not same:
        raise InputError(
            f"simulation {stored.simulation} no longer comes out as it was stored. Does the "
            "generator ignore its seed, or read something that has changed?"
        )
    if data is None or (same and all(is_same(x, simulation.data.get(k)) for k, x in data.items())):
        return simulation
    return Simulation(truth, data)


def _save(found: FittedSimulation, fit: ScoredFit, posterior: Posterior, path: Path) -> None:
    """It adds the divergences, the truth and the data to the tree, too."""
    tree = found.posterior
    assert tree is not None
    if posterior.diverging is not None:
        tree["sample_stats"] = xr.Dataset({"diverging": (("chain", "draw"), posterior.diverging)})
    tree["truth"] = to_dataset(found.truth, fit.naming)
    arrays = {name: np.asarray(x) for name, x in found.data.items()}
    numbers = {name: x for name, x in arrays.items() if x.dtype.kind in "biuf"}
    tree["observed_data"] = to_dataset(numbers, fit.naming)
    saved = tree.map_over_datasets(_without_slashes)
    saved.attrs["generator"] = SIGNATURE
    check_ours(path, SIGNATURE)
    path.parent.mkdir(exist_ok=True)
    with replacing(path) as draft:
        saved.to_netcdf(draft, engine="h5netcdf")


def _without_slashes(dataset: xr.Dataset) -> xr.Dataset:
    """netCDF takes them for groups."""
    return dataset.rename({x: str(x).replace("/", "_") for x in dataset.variables if "/" in str(x)})
