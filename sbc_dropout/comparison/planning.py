"""From a comparison of users' models to its jobs."""

import re
from pathlib import Path

import numpy as np

from sbc_dropout.comparison.job import Job
from sbc_dropout.comparison.settings import Comparison
from sbc_dropout.core.records import Array, Data, Settings
from sbc_dropout.engine.code import Builtin, StanCode, UserCode, user_code
from sbc_dropout.experiment.document import at
from sbc_dropout.experiment.fields import choose
from sbc_dropout.experiment.sources import load_table
from sbc_dropout.frameworks.loading import portable
from sbc_dropout.frameworks.stan_setup import require_stan

_CANDIDATE = Builtin("sbc_dropout.comparison.own_model", "OwnModel")


def plan_comparison(settings: Comparison, folder: Path) -> tuple[list[Job], list[UserCode], Data]:
    """A job for each model; and the models and the table, which are their input."""
    compare, codes, evidences = settings.compare, {}, {}
    for label, section in compare.models.items():
        with at("compare", "models", label):
            codes[label] = user_code(portable(section.model), folder)
            if isinstance(codes[label], StanCode):
                require_stan()
        with at("compare", "models", label, "evidence"):
            if section.evidence is not None:
                evidences[label] = _function(section.evidence, folder)
    with at("compare", "table"):
        table = load_table(compare.table, folder)
    with at("compare", "leave_out"):
        groups = compare.leave_out and _find_groups(table, compare.leave_out)
        if groups and compare.forward:
            _check_in_time_order(groups, table[groups])
    lengths = Settings(None, settings.chains, settings.warmup, settings.draws)
    jobs = [
        Job(
            seed=settings.seed,
            label=label,
            candidate=_CANDIDATE,
            arguments=(
                codes[label],
                table,
                section.transform,
                evidences.get(label),
                groups,
                compare.forward,
                bool(section.potentials),
            ),
            settings=lengths,
            has_user_code=True,
            forward=compare.forward or 0,
            refits=compare.refits,
        )
        for label, section in compare.models.items()
    ]
    return jobs, list(codes.values()), table


def _function(source: object, folder: Path) -> UserCode:
    if not callable(source) and ".py:" not in str(source):
        raise ValueError("it should be a function of the data and a seed, or file.py:function.")
    return user_code(source, folder)


def _find_groups(table: Data, name: str) -> str:
    import pandas as pd

    column = choose(name, "column", table)
    if (gaps := np.flatnonzero(pd.isna(table[column]))).size:
        raise ValueError(f"the column '{column}' has no value in record {gaps[0] + 1}.")
    if len(set(np.ravel(table[column]))) < 2:
        raise ValueError(f"the column '{column}' has only one group.")
    return column


def _check_in_time_order(name: str, column: Array) -> None:
    """Groups are predicted in sorted order, in which April comes before January."""
    labels = list(dict.fromkeys(np.ravel(column).tolist()))
    if getattr(column, "ordered", False) or not isinstance(labels[0], str):
        return
    if labels != sorted(labels) and not all(re.match(r"\d{4}-\d\d", x) for x in labels):
        raise ValueError(
            f"`forward` can't tell the order in time of the labels in '{name}'. Give numbers, "
            "dates as 2026-03-14, or an ordered categorical."
        )
