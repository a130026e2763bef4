"""One simulated survey, as a table and the truth behind it."""

import shlex
from collections.abc import Iterator, Mapping
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import csv

from sbc_dropout.core.errors import InputError, nearest
from sbc_dropout.dropout.generator import Respondents, draw_parameters, draw_respondents
from sbc_dropout.dropout.models import Model
from sbc_dropout.dropout.priors import SUPPORT
from sbc_dropout.dropout.settings import SimulatedSurveys
from sbc_dropout.dropout.survey import SAPA
from sbc_dropout.engine.folder import SIGNATURE, check_ours, numbered, replacing
from sbc_dropout.engine.seeds import stream
from sbc_dropout.experiment.document import Document
from sbc_dropout.report.exports import write_summary

_SAPA_ITEM_COLUMNS, _SAPA_BACKGROUND_COLUMNS = 696, 23
_CELLS_A_CHUNK = 4_000_000


class SimulatedSurvey(NamedTuple):
    table: pd.DataFrame
    truth: dict[str, float]


def draw_survey(
    settings: Mapping[str, object], truth: Mapping[str, float], wide: bool
) -> SimulatedSurvey:
    values, chunks = _simulate(settings, truth, wide)
    return SimulatedSurvey(pd.concat(chunks, ignore_index=True), values)


def free_path(usual: Path) -> Path:
    """A name that neither a table nor a truth has yet."""
    paths = numbered(usual, usual.suffix)
    return next(p for p in paths if not (p.exists() or p.with_suffix(".truth.json").exists()))


def write_survey(
    path: Path, settings: Mapping[str, object], truth: Mapping[str, float], wide: bool
) -> Path:
    """Write the table, and return the path of the truth beside it."""
    values, chunks = _simulate(settings, truth, wide)
    if path.suffix.lower() not in (".csv", ".tsv", ".tab"):
        raise InputError(f"{path} should end in .csv, .tsv or .tab.")
    beside = path.with_suffix(".truth.json")
    check_ours(beside, SIGNATURE)
    check_ours(path, "simulated_id")
    separator = "," if path.suffix.lower() == ".csv" else "\t"
    options = csv.WriteOptions(include_header=False, delimiter=separator)
    with replacing(path) as draft, draft.open("wb") as file:
        for index, chunk in enumerate(chunks):
            if index == 0:  # Arrow would quote the names.
                file.write(f"{separator.join(chunk.columns)}\n".encode())
            csv.write_csv(pa.Table.from_pandas(chunk, nthreads=1), file, options)
    write_summary(beside, {"simulated": True, **values, "settings": settings})
    return beside


def fit_command(path: Path, settings: Mapping[str, object], wide: bool) -> str:
    survey = SimulatedSurveys.model_validate(settings).survey.layout
    runs = ((size, len(list(run))) for size, run in groupby(survey.items_per_page))
    pages = ",".join(f"{size}x{count}" if count > 1 else str(size) for size, count in runs)
    columns = ["--items", "q_*"] if wide else ["--count", "items_answered"]
    stop = ["--stop-page", str(survey.stop_page)] if survey.stop_page else []
    return shlex.join(["sbc-dropout", "fit", str(path), *columns, "--pages", pages, *stop])


def _simulate(
    settings: Mapping[str, object], fixed: Mapping[str, float], wide: bool
) -> tuple[dict[str, float], Iterator[pd.DataFrame]]:
    with Document({}).explaining():
        checked = SimulatedSurveys.model_validate(settings)
    model = Model(checked.model, checked.survey.layout, checked.priors)
    rng = stream(checked.seed, "simulate", 0)
    truth = draw_parameters(model, rng)
    known = [*truth, *model.page_hazards(truth)]
    for name, value in fixed.items():
        if name not in known:
            raise InputError(f"unknown parameter '{name}'. {nearest(name, known)}")
        low, high = SUPPORT[name.split("_")[0]]
        closed = name not in ("a", "b", "rho") and np.isfinite(value)
        if not (low < value < high or (closed and low <= value <= high)):
            raise InputError(f"{name} must lie between {low:g} and {high:g}, not at {value:g}.")
    truth |= fixed
    truth |= {name: float(x) for name, x in model.page_hazards(truth).items()} | dict(fixed)
    people = draw_respondents(model, truth, checked.respondents, rng)
    counts = {
        "simulated_id": np.arange(1, checked.respondents + 1),
        "items_answered": people.answered,
    }
    return truth, _wide_chunks(model, people, rng) if wide else iter([pd.DataFrame(counts)])


def _wide_chunks(
    model: Model, people: Respondents, rng: np.random.Generator
) -> Iterator[pd.DataFrame]:
    """As SAPA does, its layout shows each person a random subset of a larger pool of items."""
    sapa = model.survey.items_per_page == SAPA.items_per_page
    columns = _SAPA_ITEM_COLUMNS if sapa else model.survey.items
    seen = np.array(model.survey.items_seen)[people.pages - 1]
    rows = _CELLS_A_CHUNK // columns
    for start in range(0, seen.size, rows):
        answered = people.answered[start : start + rows, None]
        keys = rng.random((answered.size, columns))
        if not sapa:
            keys += np.arange(columns) >= seen[start : start + rows, None]
        last = np.take_along_axis(np.sort(keys), np.maximum(answered - 1, 0), axis=1)
        blank = np.asfortranarray((keys > last) | (answered == 0))
        answers = np.asfortranarray(rng.integers(1, 7, keys.shape, dtype=np.int8))
        table: dict[str, object] = {"simulated_id": start + 1 + np.arange(answered.size)}
        for k in range(1, _SAPA_BACKGROUND_COLUMNS if sapa else 1):
            table[f"background_{k}"] = rng.integers(1, 9, answered.size)
        for k in range(columns):
            table[f"q_{k + 1}"] = pd.arrays.IntegerArray(answers[:, k], blank[:, k])
        yield pd.DataFrame(table)
