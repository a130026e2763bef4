"""The files that every comparison writes for other programs."""

from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path

import xarray as xr

from sbc_dropout.comparison.results import ComparisonResults
from sbc_dropout.engine.folder import SIGNATURE, replacing
from sbc_dropout.report.exports import write_summary
from sbc_dropout.report.files import SUMMARY


def write_exports(
    results: ComparisonResults, cautions: Mapping[str, list[str]], more: Mapping[str, object]
) -> None:
    """`more` goes into the summary."""
    models = {}
    for name, row in results.models.iterrows():
        fitted = results.fits[str(name)]
        models[name] = {
            **row,
            "checks": fitted.fit.checks,
            "cautions": cautions[str(name)],
            "parameters": fitted.parameters.to_dict("index"),
        }
    trees = {name: results.to_datatree(name) for name in results.fits}
    write_posteriors(results.folder, trees, results.chosen)
    recovery = {"recovery": results.recovery and results.recovery.summary}
    content = {**asdict(results.run), "models": models, **recovery, **more}
    write_summary(results.folder / SUMMARY, content)


def write_posteriors(folder: Path, trees: Mapping[str, xr.DataTree], chosen: str) -> None:
    """posterior.nc for the chosen model, and in posteriors.nc a group for each model."""
    groups = {name.replace("/", "_").strip("."): tree for name, tree in trees.items()}
    files = {"posterior.nc": trees[chosen].copy(), "posteriors.nc": xr.DataTree.from_dict(groups)}
    for name, tree in files.items():
        tree.attrs |= {"generator": SIGNATURE, "chosen_model": chosen}
        with replacing(folder / name) as draft:
            tree.to_netcdf(draft, engine="h5netcdf")
